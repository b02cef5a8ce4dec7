import pytest
import timm
import torch
import torchvision
from torch import nn

import backbones
from resight.errors import UserError

SHALLOW = {"blocks": [2, 1, 1, 1]}


def on_meta(build, *args, **options):
    with torch.device("meta"):
        return build(*args, **options)


def randomised(net):
    """Give a net on the meta device weights that keep the signal alive, and BN that is far from the identity."""
    torch.manual_seed(0)
    for key, tensor in net.to_empty(device="cpu").state_dict().items():
        if tensor.dim() > 1:
            bound = (5 / tensor[0].numel()) ** 0.5
            tensor.uniform_(-bound, bound)
        elif tensor.dim() == 1:
            tensor.uniform_(*((0.7, 1.3) if key.endswith(("weight", "var")) else (-0.2, 0.2)))
        else:
            tensor.zero_()
    return net.eval()


def assert_same_logits(actual, expected):
    scale = (expected[0] - expected[1]).abs().max()  # the part that depends on the image
    assert scale > 1e-3
    assert (actual - expected).abs().max() < 1e-3 * scale


def torchvision_bottlenecks(**options):
    return torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, SHALLOW["blocks"], **options)


def timm_bottlenecks(name):
    return timm.create_model(name, layers=SHALLOW["blocks"])


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        ("resnet18", {}, torchvision.models.resnet18),
        ("resnet50", {}, torchvision.models.resnet50),
        ("resnext50", SHALLOW, lambda: torchvision_bottlenecks(groups=32, width_per_group=4)),
        ("wide_resnet50", SHALLOW, lambda: torchvision_bottlenecks(width_per_group=128)),
        ("seresnet50", SHALLOW, lambda: timm_bottlenecks("seresnet50")),
        ("res2net50", SHALLOW, lambda: timm_bottlenecks("res2net50_26w_4s")),
    ],
)
@torch.no_grad()
def test_resnets_give_the_references_logits(name, options, reference):
    theirs = randomised(on_meta(reference))
    ours = on_meta(backbones.create, name, **options).to_empty(device="cpu").eval()
    transfer = backbones.load_weights(ours, theirs.state_dict())
    assert transfer.left_out == transfer.fresh == []
    images = torch.randn(2, 3, 49, 64)
    assert_same_logits(ours(images), theirs(images))


@torch.no_grad()
def test_inception_v3_gives_torchvisions_logits():
    theirs = randomised(on_meta(torchvision.models.inception_v3, init_weights=False, transform_input=True))
    ours = on_meta(backbones.create, "inception_v3").to_empty(device="cpu").eval()
    backbones.load_weights(ours, theirs.state_dict())
    # transform_input turns ImageNet's normalisation into mean = std = 0.5, which is what we take.
    images = torch.rand(2, 3, 107, 107) * torch.tensor([1, 0.3]).view(2, 1, 1, 1)
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_same_logits(ours((images - 0.5) / 0.5), theirs(normalise(images)))
    maps = torch.randn(2, 768, 17, 17)
    assert_same_logits(ours.auxiliary(maps), theirs.AuxLogits(maps))


@pytest.mark.parametrize(
    ("published", "name"),
    [
        *[(name, name) for name in ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "seresnet50")],
        *[(name, name) for name in ("inception_v3", "resnext101_32x8d", "resnext101_64x4d")],
        ("resnext50_32x4d", "resnext50"),
        ("wide_resnet50_2", "wide_resnet50"),
        ("wide_resnet101_2", "wide_resnet101"),
        ("res2net50_26w_4s", "res2net50"),
        ("resnet50d", None),
        ("resnet50_gn", None),
        ("mobilenetv2_050", None),
    ],
)
def test_identify(published, name, monkeypatch):
    monkeypatch.setattr(timm.models.ResNet, "init_weights", lambda *args, **options: None)  # slow on meta
    assert backbones.identify(on_meta(timm.create_model, published, num_classes=7).state_dict()) == name


def small(name="resnet8", classes=10, **options):
    return backbones.create(name, classes, width=1 / 16, **options)


def test_a_classifier_for_other_classes_is_replaced_and_reported():
    source, net = small("inception_v3"), small("inception_v3", 3)
    transfer = backbones.load_weights(net, source.state_dict())
    assert transfer.left_out == transfer.fresh == ["fc.weight", "fc.bias", "auxiliary.fc.weight", "auxiliary.fc.bias"]
    assert str(transfer) == "480 tensors loaded, 4 left out (auxiliary, fc), 4 fresh (auxiliary, fc)"
    assert all(torch.equal(net.state_dict()[key], source.state_dict()[key]) for key in transfer.loaded[::20])


def test_the_classifier_may_be_absent_on_either_side():
    assert backbones.load_weights(small(classes=0), small().state_dict()).left_out == ["fc.weight", "fc.bias"]
    assert backbones.load_weights(small(), small(classes=0).state_dict()).fresh == ["fc.weight", "fc.bias"]


def test_batch_counters_and_wrapper_prefixes_do_not_matter():
    source, net = small(), small()
    weights = {key: value for key, value in nn.DataParallel(source).state_dict().items() if "num_batches" not in key}
    assert len(backbones.load_weights(net, weights).loaded) == len(weights)
    assert torch.equal(net.fc.weight, source.fc.weight.cpu())

    net.stem.unit.bn = torchvision.ops.FrozenBatchNorm2d(4)
    assert backbones.load_weights(net, source.state_dict()).left_out == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("stem.unit.bn.running_var"), r"1 missing \(stem.unit.bn.running_var\)"),
        (lambda weights: weights.update(extra=torch.zeros(1)), r"1 with no place in the network \(extra\)"),
        (lambda weights: weights.update({"stem.unit.bn.bias": torch.zeros(9)}), r"bias is \[9\], not \[4\]"),
        (lambda weights: weights.update({"fc.weight": torch.zeros(10, 9)}), "fc.weight is"),
        (lambda weights: weights.update(epoch=3), "not tensors"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_nothing_is_loaded(change, message):
    net, weights = small(), small().state_dict()
    before = net.stem.unit.conv.weight.clone()
    change(weights)
    with pytest.raises(UserError, match=message):
        backbones.load_weights(net, weights)
    assert torch.equal(net.stem.unit.conv.weight, before)


@pytest.mark.parametrize(("name", "warns"), [("resnet50", False), ("resnet50_paper", True)])
def test_published_weights_in_a_net_with_the_other_stride_are_pointed_out(name, warns, caplog):
    net = on_meta(backbones.create, name, **SHALLOW)
    backbones.load_weights(net, on_meta(torchvision_bottlenecks).state_dict())
    assert ("stride" in caplog.text) == warns
