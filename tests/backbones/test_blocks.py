import pytest
import torch
from timm.layers import BatchNormAct2d
from timm.layers import SelectiveKernel as TimmSelectiveKernel
from timm.models.resnetv2 import DownsampleConv, PreActBottleneck
from torch import nn
from torch.nn import functional as F

import backbones
from backbones.blocks import Expansion, PaddedShortcut, SelectiveKernel


def copy_layers(pairs):
    """Randomise each reference layer and copy it into ours."""
    torch.manual_seed(0)
    for ours, theirs in pairs:
        if isinstance(theirs, nn.BatchNorm2d):
            for tensor in theirs.weight, theirs.running_var:
                nn.init.uniform_(tensor, 0.5, 1.5)
            for tensor in theirs.bias, theirs.running_mean:
                nn.init.normal_(tensor, std=0.3)
        ours.load_state_dict(ours.state_dict() | theirs.state_dict())


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("projects", [False, True])
def test_pre_activation_block_equals_timms(projects, training):
    ours = backbones.create("preact_resnet29", width=1 / 8).stages[1][0 if projects else 1]
    channels = ours.bn.num_features
    theirs = PreActBottleneck(
        channels,
        64,
        stride=2 if projects else 1,
        conv_layer=lambda i, o, k, **kw: nn.Conv2d(
            i, o, k, kw.get("stride", 1), k // 2, groups=kw.get("groups", 1), bias=False
        ),
        norm_layer=BatchNormAct2d,
        proj_layer=DownsampleConv if projects else None,
    )
    copy_layers(
        [
            (ours.bn, theirs.norm1),
            (ours.reduce.conv, theirs.conv1),
            (ours.reduce.bn, theirs.norm2),
            (ours.middle.conv, theirs.conv2),
            (ours.middle.bn, theirs.norm3),
            (ours.expand.unit.conv, theirs.conv3),
            *([(ours.shortcut.conv, theirs.downsample.conv)] if projects else []),
        ]
    )
    x = torch.randn(2, channels, 7, 7)
    torch.testing.assert_close(ours.train(training)(x), theirs.train(training)(x))


def test_selective_kernel_equals_timms():
    ours = SelectiveKernel(16, 2, 4).eval()
    theirs = TimmSelectiveKernel(16, stride=2, groups=4, rd_channels=32, split_input=False).eval()
    nn.init.zeros_(ours.select.conv.bias)
    pairs = [(ours.squeeze.conv, theirs.attn.fc_reduce), (ours.squeeze.bn, theirs.attn.bn)]
    pairs.append((ours.select.conv, theirs.attn.fc_select))
    for unit, path in zip((ours.near, ours.far), theirs.paths, strict=True):
        pairs += [(unit.conv, path.conv), (unit.bn, path.bn)]
    copy_layers(pairs)
    x = torch.randn(2, 16, 7, 7)
    torch.testing.assert_close(ours(x), theirs(x))


def test_shortcut_a_subsamples_and_pads_with_zeros():
    x = torch.arange(9.0).view(1, 1, 3, 3)
    assert PaddedShortcut(1, 2)(x).tolist() == [[[[0, 2], [6, 8]], [[0, 0], [0, 0]]]]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("rc", ["copy", "stop_gradient"])
def test_rc_equals_its_formula_in_outputs_and_gradients(rc, training):
    torch.manual_seed(0)
    expand = Expansion(4, 16, rc).train(training)
    x, residual = (torch.randn(2, channels, 3, 3, requires_grad=True) for channels in (4, 16))
    new = expand.unit.bn(expand.unit.conv(x))
    expected = F.relu(torch.cat([new, x if rc == "copy" else x.detach()], 1) + residual)
    actual = expand(x, residual)
    torch.testing.assert_close(actual, expected)
    inputs, upstream = [x, residual, *expand.parameters()], torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, upstream) for out in (actual, expected)))


@pytest.mark.parametrize("bn", ["learning", "eval", "frozen"])
def test_rc_with_bn_after_the_join_equals_its_formula(bn):
    expand = backbones.create("rc_resnet29", width=1 / 16, rc_bn="joined").stages[0][0].expand.train(bn == "learning")
    reference = nn.BatchNorm2d(16).train(bn == "learning")
    copy_layers([(expand.bn, reference)])
    if bn == "frozen":
        backbones.freeze_bn(expand)
    x, residual = torch.randn(2, 4, 3, 3), torch.randn(2, 16, 3, 3)
    expected = F.relu(reference(torch.cat([expand.unit.conv(x), x], 1)) + residual)
    torch.testing.assert_close(expand(x, residual), expected)


@pytest.mark.parametrize(("name", "gradient"), [("rc_resnet29", 1), ("rcs_resnet29", 0)])
def test_only_rc_s_stops_the_gradient_through_the_copy(name, gradient):
    expand = backbones.create(name, width=1 / 16).stages[0][0].expand
    x = torch.rand(2, 4, 3, 3).add(1).requires_grad_()
    expand(x, None)[:, -4:].sum().backward()
    assert (x.grad == gradient).all()


@pytest.mark.parametrize(("name", "untouched"), [("rc_seresnet29", False), ("rcse_seresnet29", True)])
def test_only_rc_se_keeps_the_copy_out_of_the_gate(name, untouched):
    expand = backbones.create(name, width=1 / 16).stages[0][0].expand
    x = torch.rand(2, 4, 3, 3)
    assert torch.equal(expand(x, None)[:, -4:], x) == untouched


def test_rc_res2_spares_the_last_block():
    net = backbones.create("rcres2_res2net29", width=1 / 16)
    assert [block.expand.rc for stage in net.stages for block in stage] == ["copy"] * 8 + ["none"]


def test_rc_hands_its_bn_a_dense_gradient():
    """A strided one would make RC train more slowly than its baseline."""
    expand, gradients = Expansion(4, 16, "copy"), []
    x = torch.randn(2, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    nodes = []
    expand.unit.bn.register_forward_hook(lambda unit, inputs, output: nodes.append(output.grad_fn))
    out = expand(x, None)
    nodes[0].register_prehook(gradients.extend)
    out.backward(torch.ones_like(out))
    assert gradients[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("bn", ["learning", "eval", "frozen"])
def test_selective_kernel_has_the_right_gradients_under_autocast(bn):
    torch.manual_seed(0)
    middle = SelectiveKernel(128, 1, 32).to(memory_format=torch.channels_last).train(bn != "eval")
    if bn == "frozen":
        backbones.freeze_bn(middle)
    middle.squeeze.eval()  # BN over two images would magnify the rounding
    x = torch.randn(2, 128, 32, 32).contiguous(memory_format=torch.channels_last)
    weights, upstream = [middle.near.conv.weight, middle.far.conv.weight], torch.randn_like(x)
    expected = torch.autograd.grad(middle(x), weights, upstream)
    with torch.autocast("cpu", torch.bfloat16):
        out = middle(x.bfloat16())
    for actual, wanted in zip(torch.autograd.grad(out, weights, upstream), expected, strict=True):
        assert (actual - wanted).norm() < 0.15 * wanted.norm()
