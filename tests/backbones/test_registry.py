import pytest
import torch
from torch import nn

import backbones
from backbones import registry
from resight.errors import UserError


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet_50", {}, "Did you mean resnet50"),
        ("ResNet18", {}, "Did you mean resnet18"),
        ("resnet21", {}, "Unknown backbone"),
        ("resnet2", {}, "Unknown backbone"),
        ("resnet18", {"shortcuts": "A"}, "Did you mean shortcut"),
        ("resnet18", {"rc": "copy"}, "no option 'rc'"),
        ("resnet18", {"shortcut": "D"}, "'A', 'B', 'C' or 'none'"),
        ("resnet18", {"width": 0}, "greater than 0"),
        ("resnet18", {"zero_init": "no"}, "boolean"),
        ("resnet18", {"blocks": [2, 0]}, "greater than 0"),
        ("resnet18", {"num_classes": -1}, "num_classes"),
        ("plain20", {"zero_init": True}, "no shortcuts"),
        ("resnet29", {"rc": "outside_se"}, "se=true"),
        ("rc_wide_resnet29", {"output_scale": 0.5}, "wider than its middle"),
        ("inception_v3", {"resolution": 224}, "299, 151 or 79"),
    ],
)
def test_mistakes_are_explained(name, options, message):
    with pytest.raises(UserError, match=message):
        backbones.create(name, **options)


@pytest.mark.parametrize(
    ("name", "blocks", "size"),
    [
        ("resnet8", [1, 1, 1], 32),
        ("plain14", [2, 2, 2], 32),
        ("cifar_resnet50", [8, 8, 8], 32),
        ("resnet50", [3, 4, 6, 3], 224),
        ("resnext50_32x4d", [3, 4, 6, 3], 224),
        ("rc_resnet29", [3, 3, 3], 32),
    ],
)
def test_names_give_depth_and_image_size(name, blocks, size):
    with torch.device("meta"):
        net = backbones.create(name)
    assert ([len(stage) for stage in net.stages], net.image_size) == (blocks, size)


def test_output_scale_and_expansion_set_the_two_widths_of_a_bottleneck():
    with torch.device("meta"):
        net = backbones.create("rc_sknet29", output_scale=0.75, expansion=8)
    assert [spec.channels for spec in net.specs] == [192, 384, 768]
    assert [stage[0].reduce.conv.out_channels for stage in net.stages] == [32, 64, 128]


def test_no_classes_means_no_classifier():
    net = backbones.create("inception_v3", 0, width=1 / 16)
    assert {key.split(".")[0] for key in net.state_dict()} == {"stem", "stages"}


def test_users_register_their_own(monkeypatch):
    monkeypatch.setattr(registry, "_builders", dict(registry._builders))

    def tiny(num_classes, dense, channels: int = 4):
        stages = [nn.Sequential(backbones.ConvUnit(3, channels, 3, 2))]
        return backbones.Backbone(nn.Identity(), stages, [backbones.Stage(channels, 2)], num_classes)

    backbones.register("tiny", tiny)
    assert [backbones.is_built_in(name) for name in ("tiny", "resnet50", "plain26")] == [False, True, True]
    assert "tiny" in backbones.names()
    assert backbones.create("tiny", 2, channels=6).fc.weight.shape == (2, 6)
    with pytest.raises(UserError, match="integer"):
        backbones.create("tiny", channels="six")
    for taken in "tiny", "resnet8":
        with pytest.raises(UserError, match="already"):
            backbones.register(taken, tiny)
