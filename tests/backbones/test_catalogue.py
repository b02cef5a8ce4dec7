"""What must hold for every registered network."""

import math

import pytest
import safetensors.torch
import torch
from torch import nn

import backbones
from backbones.blocks import Bottleneck

NARROW = 1 / 16


def narrow(name, **options):
    if name == "resnet1202":
        options["blocks"] = [2, 2, 2]  # test_counting.py builds all of it
    return backbones.create(name, width=NARROW, **options)


@pytest.mark.parametrize("name", backbones.names())
def test_trains_and_its_saved_weights_run_in_the_dense_form(name):
    torch.manual_seed(0)
    net = narrow(name, num_classes=5)
    side = 80 if "inception" in name else 32 if name == "vgg16" else 24
    logits, auxiliary = net.logits_with_auxiliary(torch.randn(3, 3, side, side))
    assert logits.shape == (3, 5)
    assert (auxiliary is not None) == ("inception" in name)
    (logits if auxiliary is None else logits + auxiliary).square().mean().backward()
    assert [key for key, weight in net.named_parameters() if weight.grad is None] == []

    dense = narrow(name, num_classes=5, dense=True).eval()
    transfer = backbones.load_weights(dense, safetensors.torch.load(safetensors.torch.save(net.state_dict())))
    assert transfer.left_out == transfer.fresh == []
    saved = net.state_dict()
    assert all(torch.equal(tensor, saved[key]) for key, tensor in dense.state_dict().items())

    assert [spec.stride for spec in dense.specs] == [4, 8, 16, 32][: len(dense.specs)]
    assert all(isinstance(stage, nn.Sequential) for stage in dense.stages)
    with torch.no_grad():
        for features, (channels, stride, _) in zip(dense.features(torch.randn(1, 3, 33, 46)), dense.specs, strict=True):
            assert features.shape == (1, channels, math.ceil(33 / stride), math.ceil(46 / stride))
        regions = dense.stages[-1](torch.randn(2, dense.specs[-2].channels, 7, 6))
    assert regions.shape[2:] == (4, 3)
    assert regions.min() >= 0


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18", {"blocks": [1, 1, 1, 1]}),
        ("resnet50_paper", {"blocks": [1, 1, 1, 1]}),
        ("resnet8", {}),
        ("rc_res2net29", {"blocks": [1, 1, 1]}),
        ("preact_resnet29", {"blocks": [1, 1, 1]}),
        ("inception_v2", {"stem": "7x7"}),
        ("inception_v2_151", {}),
        ("inception_v3", {}),
        ("inception_v3_79", {}),
    ],
)
def test_cells_are_centred_where_the_specs_say(name, options, dense):
    net = narrow(name, num_classes=0, dense=dense, **options).eval()
    # With even, positive weights and no maxima, a cell's input gradient is symmetric about its centre.
    for module in list(net.modules()):
        if isinstance(module, nn.Conv2d):
            nn.init.constant_(module.weight, 1 / module.weight[0].numel())
        for key, child in module.named_children():
            if isinstance(child, nn.MaxPool2d):
                setattr(module, key, nn.AvgPool2d(child.kernel_size, child.stride, child.padding))
    image = torch.ones(1, 3, max(1, getattr(net, "smallest_side", 0)), 48 * net.specs[-1].stride, requires_grad=True)
    for features, spec in zip(net.features(image), net.specs, strict=True):
        cell = features.shape[3] // 2
        (gradient,) = torch.autograd.grad(features[..., cell].sum(), image, retain_graph=True)
        profile = gradient.sum((0, 1, 2)).double()
        centre = (profile * (torch.arange(len(profile)) + 0.5)).sum() / profile.sum()
        assert features.shape[1] == spec.channels
        assert centre.item() == pytest.approx(spec.offset + cell * spec.stride, abs=0.01)


KINDS = ["resnet8", "rcse_seresnet29", "rc_res2net29", "sknet29", "rc_preact_resnet29", "inception_v3_79"]


@pytest.mark.parametrize("name", KINDS)
def test_one_image_trains_in_bfloat16_and_stays_channels_last(name):
    net = narrow(name, num_classes=3).to(memory_format=torch.channels_last)
    image = torch.randn(1, 3, 32, 40).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        maps = net.features(image)
        outputs = [logits for logits in net.logits_with_auxiliary(image) if logits is not None]
    assert all(m.dtype == torch.bfloat16 and m.is_contiguous(memory_format=torch.channels_last) for m in maps)
    sum(outputs).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in net.parameters())


@pytest.mark.parametrize("shortcut", ["A", "B", "C", "none"])
def test_a_bottleneck_can_be_finished_from_its_first_convolutions(shortcut):
    block = narrow("rc_seresnet29", shortcut=shortcut).stages[-1][0].eval()
    x = torch.randn(2, block.reduce.conv.in_channels, 6, 6)
    assert isinstance(block, Bottleneck)
    assert isinstance(block.shortcut, backbones.ConvUnit) == (shortcut in "BC")
    assert torch.equal(block(x), block.finish(block.reduce(x), block.shortcut(x)))


def test_pre_activation_blocks_are_not_offered_for_finishing():
    assert not any(isinstance(module, Bottleneck) for module in narrow("preact_resnet29").modules())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {}) for name in ("resnet20", "seresnet29", "preact_resnet29", "rc_preact_resnet29")],
        *[(name, {}) for name in ("rc_resnet29", "rcs_resnet29", "rc_seresnet29", "rcse_seresnet29")],
        ("rc_resnet29", {"rc_bn": "joined"}),
    ],
)
def test_zero_init_starts_blocks_as_the_identity_and_they_learn(name, options):
    torch.manual_seed(0)
    net = narrow(name, zero_init=True, **options)
    block, x = net.stages[0][1], torch.rand(2, net.specs[0].channels, 4, 4)
    assert torch.equal(block(x), x)
    block(x).square().sum().backward()
    torch.optim.SGD(block.parameters(), 1e-3).step()
    assert (block(x) != x).sum((0, 2, 3)).all()


def test_inception_ablations():
    def units(**options):
        return [unit for unit in narrow("inception_v2", **options).modules() if isinstance(unit, backbones.ConvUnit)]

    assert [unit.conv.kernel_size for unit in units(linear_first=True) if not unit.relu] == [(3, 3)] * 3
    assert [unit.conv.kernel_size for unit in units(auxiliary="no_bn") if unit.bn is None] == [(5, 5)]
    assert len(units()) == len(units(stem="7x7")) + 2 == len(units(auxiliary="none")) + 2


@pytest.mark.parametrize("name", [name for name in backbones.names() if "inception" in name])
def test_inception_has_the_papers_grids_and_refuses_images_too_small(name):
    net = narrow(name).eval()
    maps = net.features(torch.zeros(0, 3, net.image_size, net.image_size))
    assert [features.shape[3] for features in maps[2:]] == [17, 8]
    assert net(torch.zeros(1, 3, net.smallest_side, net.smallest_side)).shape == (1, 1000)
    with pytest.raises(ValueError, match="at least"):
        net(torch.zeros(1, 3, net.smallest_side - 1, 300))
