import copy

import pytest
import torch
from torch import nn

from backbones import ConvUnit, fix_weights, freeze_bn


def unit_and_plain(enliven, relu=True, **geometry):
    torch.manual_seed(0)
    unit = enliven(ConvUnit(8, 16, relu=relu, **geometry)).eval()
    plain = copy.deepcopy(nn.Sequential(unit.conv, unit.bn))
    return unit, plain


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    "geometry", [{}, {"kernel": 3, "stride": 2}, {"kernel": (1, 7)}, {"kernel": 3, "groups": 4, "dilation": 2}]
)
def test_folded_unit_has_the_plain_outputs_and_gradients(enliven, geometry, relu, frozen):
    unit, plain = unit_and_plain(enliven, relu, **geometry)
    if frozen:
        freeze_bn(unit.train())
    x = torch.randn(2, 8, 9, 11, requires_grad=True)
    residual = torch.randn_like(plain(x), requires_grad=True)
    expected, got = plain(x) + residual, unit(x, residual)
    expected, upstream = expected.relu() if relu else expected, torch.randn_like(expected)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(
        torch.autograd.grad(got, (x, residual, unit.conv.weight), upstream),
        torch.autograd.grad(expected, (x, residual, plain[0].weight), upstream),
        atol=1e-4,
        rtol=1e-4,
    )


@torch.no_grad()
def test_fixed_weights_serve_any_shape_survive_copying_and_end_with_eval(enliven):
    unit, plain = unit_and_plain(enliven, relu=False, kernel=3)
    fix_weights(unit)
    for side in 5, 12, 5:
        x = torch.randn(1, 8, side, side)
        torch.testing.assert_close(unit(x), plain(x))
    torch.testing.assert_close(copy.deepcopy(unit)(x), plain(x))
    unit.conv.weight *= 2
    plain[0].weight *= 2
    torch.testing.assert_close(unit.eval()(x), plain(x))


def test_frozen_bn_neither_learns_nor_promotes_bf16(enliven):
    net = enliven(nn.Sequential(nn.BatchNorm2d(4, eps=1e-3)))
    x = torch.randn(2, 4, 3, 3)
    expected = net.eval()(x)
    freeze_bn(net.train())
    torch.testing.assert_close(net(x), expected)
    assert not list(net.parameters())
    assert net(x.bfloat16()).dtype == torch.bfloat16


def test_a_wide_bf16_unit_has_the_plain_weight_gradient(enliven):
    unit = enliven(ConvUnit(256, 1024, relu=False)).eval()
    plain = copy.deepcopy(nn.Sequential(unit.conv, unit.bn))
    freeze_bn(unit)
    x, upstream = torch.randn(2, 256, 3, 5), torch.randn(2, 1024, 3, 5)
    unit(x.bfloat16()).backward(upstream.bfloat16())
    plain(x).backward(upstream)
    assert (unit.conv.weight.grad - plain[0].weight.grad).norm() < 0.01 * plain[0].weight.grad.norm()
