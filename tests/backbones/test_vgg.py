import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.ops import roi_pool

import backbones
from detection.model import Regions


@pytest.fixture(scope="module")
def theirs():
    """torchvision's VGG-16, at a sixteenth of its width."""
    torch.manual_seed(0)
    widths = [width if width == "M" else width // 16 for width in torchvision.models.vgg.cfgs["D"]]
    with torch.device("meta"):
        net = torchvision.models.VGG(nn.Identity(), init_weights=False)
    net.features = torchvision.models.vgg.make_layers(widths)
    net.classifier[0], net.classifier[3], net.classifier[6] = map(nn.Linear, (32 * 49, 256, 256), (256, 256, 7))
    for weight in net.parameters():
        nn.init.kaiming_normal_(weight) if weight.ndim > 1 else nn.init.normal_(weight, std=0.05)
    return net.eval()


@torch.no_grad()
def test_it_gives_torchvisions_logits(theirs):
    ours, images = backbones.create("vgg16", 7, width=1 / 16).eval(), torch.randn(2, 3, 224, 230)
    assert backbones.load_weights(ours, theirs.state_dict()).fresh == []
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("build", [timm.create_model, torchvision.models.get_model])
def test_published_weights_fit_it_and_no_other_vgg_does(build):
    with torch.device("meta"):
        assert [backbones.identify(build(name).state_dict()) for name in ("vgg16", "vgg19", "vgg16_bn")] == [
            "vgg16",
            None,
            None,
        ]


@torch.no_grad()
def test_a_detectors_regions_are_pooled_to_7_by_7_and_pass_the_two_pretrained_layers(theirs, make_network, make_image):
    network = make_network("c4", backbone="vgg16", backbone_options={"width": 1 / 16}, pooling="max")
    for key, tensor in backbones.native_keys(theirs.state_dict()).items():
        if not key.startswith("fc."):
            place = key.replace("stages.3", "roi_heads.stage") if "stages.3" in key else f"backbone.{key}"
            network.get_parameter(place).copy_(tensor)
    pixels = torch.from_numpy(make_image(160, 192))
    conv5 = theirs.features[:-1](network.transform([pixels], [(160, 192)]))
    cells = torch.tensor([[0.0, 0, 11, 9], [2, 1, 9, 5]])
    expected = theirs.classifier[:6](roi_pool(conv5, [cells], 7).flatten(1))
    found = network.describe(network.features([pixels]), Regions(16 * cells + 8, torch.zeros(2, dtype=torch.long)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
