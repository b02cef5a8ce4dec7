import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import backbones
from backbones.catalogue import FAMILIES


def on_meta(name, *args, **options):
    with torch.device("meta"):
        return backbones.create(name, *args, **options)


@pytest.mark.parametrize(
    ("name", "gmacs"),
    [
        ("resnet18", 1.8),
        ("resnet34", 3.6),
        ("resnet50_paper", 3.8),
        ("resnet101_paper", 7.6),
        ("resnet152_paper", 11.3),
    ],
)
def test_macs_are_the_resnet_papers(name, gmacs):
    assert backbones.count(on_meta(name), 224)[1] / 1e9 == pytest.approx(gmacs, rel=0.03)


@pytest.mark.parametrize(
    ("depth", "millions"), [(20, 0.27), (32, 0.46), (44, 0.66), (56, 0.85), (110, 1.7), (1202, 19.4)]
)
def test_cifar_parameters_are_the_resnet_papers(depth, millions):
    assert backbones.count(on_meta(f"resnet{depth}", 10), 32)[0] / 1e6 == pytest.approx(millions, rel=0.03)


def test_inception_v3_is_the_released_size():
    parameters, macs = backbones.count(on_meta("inception_v3"), 299)
    assert (parameters, round(macs / 1e6)) == (27_161_264, 5713)  # torchvision's figures


@pytest.mark.parametrize("depth", [29, 50])
@pytest.mark.parametrize("family", FAMILIES)
def test_rc_saves_n_squared_weights_in_each_block(family, depth):
    plain, reusing = on_meta(f"{family}{depth}"), on_meta(f"rc_{family}{depth}")
    saved = conv_weights(plain) - conv_weights(reusing)
    blocks = [block for stage in plain.stages for block in stage if hasattr(block, "reduce")]
    assert saved == sum(block.reduce.conv.out_channels**2 for block in blocks)
    if (family, depth) == ("resnet", 50):
        assert saved == 1_257_472


def conv_weights(net):
    return sum(module.weight.numel() for module in net.modules() if isinstance(module, nn.Conv2d))


@pytest.mark.parametrize("training", [False, True])
def test_count_equals_torchs_counter_and_leaves_the_net_alone(training):
    net = backbones.create("sknet29", 10, width=1 / 8, se=True).train(training)
    net.stem.append(nn.Conv2d(8, 8, 3))
    before = {key: tensor.clone() for key, tensor in net.state_dict().items()}
    _, macs = backbones.count(net, 20)
    assert all(module.training == training for module in net.modules() if module is not net.stem[-1])
    torch.testing.assert_close(dict(net.state_dict()), before, rtol=0, atol=0)
    with FlopCounterMode(display=False) as counter:
        net.to("meta").train()(torch.zeros(2, 3, 20, 20, device="meta"))  # it cannot see fused CPU kernels
    assert counter.get_total_flops() == 2 * 2 * macs


@pytest.mark.parametrize("fix", [backbones.fix_weights, backbones.freeze_bn])
@pytest.mark.parametrize(
    ("name", "options"), [("rc_resnet29", {}), ("rcs_resnet29", {}), ("rc_sknet29", {"rc_bn": "joined"})]
)
@torch.no_grad()
def test_rc_executes_the_macs_that_it_reports_when_its_bn_is_fixed(monkeypatch, name, options, fix):
    monkeypatch.setattr("backbones.units.can_fuse", lambda x: False)  # the counter cannot see fused kernels
    net = backbones.create(name, 10, width=1 / 8, **options)
    _, macs = backbones.count(net, 16)
    fix(net)
    with FlopCounterMode(display=False) as counter:
        net(torch.zeros(1, 3, 16, 16))
    assert counter.get_total_flops() == 2 * macs


def test_inception_v2_is_under_the_papers_25_million_parameters():
    parameters, macs = backbones.count(on_meta("inception_v2", auxiliary="none"), 299)
    assert (round(parameters / 1e6, 2), round(macs / 1e9, 2)) == (24.26, 5.86)


def test_vgg16_is_the_published_size():
    parameters, macs = backbones.count(on_meta("vgg16"), 224)
    assert (parameters, round(macs / 1e7)) == (138_357_544, 1547)  # torchvision's figures
