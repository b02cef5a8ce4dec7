"""Residual blocks and their interchangeable parts: shortcuts, middles and the widening last convolution."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backbones.layers import pooled_unit
from backbones.units import ConvUnit
from resight.errors import UserError

Shortcut = Literal["A", "B", "C", "none"]
Reuse = Literal["none", "copy", "stop_gradient", "outside_se"]


class NoShortcut(nn.Module):
    """What a plain net has in place of a shortcut."""

    def forward(self, x: Tensor) -> None:
        return None


class PaddedShortcut(nn.Module):
    """Shortcut A: subsample, and fill the new channels with zeros."""

    def __init__(self, new_channels: int, stride: int) -> None:
        super().__init__()
        self.new_channels, self.stride = new_channels, stride

    def forward(self, x: Tensor) -> Tensor:
        # As [B, H, W, C], or the slice's gradient would not be channels-last, and would slow all that it meets.
        cells = x.permute(0, 2, 3, 1)[:, :: self.stride, :: self.stride]
        return F.pad(cells, (0, self.new_channels)).permute(0, 3, 1, 2)


def make_shortcut(kind: Shortcut, in_channels: int, out_channels: int, stride: int, bn: bool = True) -> nn.Module:
    if kind == "none":
        return NoShortcut()
    if kind != "C" and in_channels == out_channels and stride == 1:
        return nn.Identity()
    if kind == "A":
        return PaddedShortcut(out_channels - in_channels, stride)
    return ConvUnit(in_channels, out_channels, 1, stride, bn=bn, relu=False)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from the means of all channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 16)
        self.squeeze = ConvUnit(channels, hidden, bn=False)
        self.excite = ConvUnit(hidden, channels, bn=False, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(self.squeeze(x.mean((2, 3), keepdim=True))).sigmoid()


class Res2Conv(nn.Module):
    """Res2Net's middle: four slices of the channels, each 3×3 also seeing the output of the one before.

    A block that opens a stage convolves its slices independently, and average-pools the fourth.
    """

    def __init__(self, channels: int, stride: int, groups: int, opens_stage: bool) -> None:
        super().__init__()
        self.slice_channels = width = channels // 4
        self.convs = nn.ModuleList(ConvUnit(width, width, 3, stride, groups=groups) for _ in range(3))
        self.rest = nn.AvgPool2d(3, stride, 1) if opens_stage else nn.Identity()
        self.chained = not opens_stage

    def forward(self, x: Tensor) -> Tensor:
        *slices, rest = x.split(self.slice_channels, 1)
        outputs: list[Tensor] = []
        for conv, part in zip(self.convs, slices, strict=True):
            outputs.append(conv(part + outputs[-1] if outputs and self.chained else part))
        return torch.cat([*outputs, self.rest(rest)], 1)


class SelectiveKernel(nn.Module):
    """SKNet's middle: a 3×3 and a dilated 3×3, mixed channel by channel with softmax attention."""

    def __init__(self, channels: int, stride: int, groups: int) -> None:
        super().__init__()
        hidden = max(32, channels // 16)
        self.near = ConvUnit(channels, channels, 3, stride, groups=groups)
        self.far = ConvUnit(channels, channels, 3, stride, groups=groups, dilation=2)
        self.squeeze = pooled_unit(channels, hidden)
        self.select = ConvUnit(hidden, 2 * channels, bn=False, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        near = self.near(x)
        if torch.is_autocast_enabled("cpu") and torch.is_grad_enabled():
            # PyTorch 2.16's CPU kernel gives a dilated, grouped, channels-last bfloat16 convolution
            # a wrong weight gradient.
            with torch.autocast("cpu", enabled=False):
                far = self.far(x.float()).to(near.dtype)
        else:
            far = self.far(x)
        summary = near.mean((2, 3), keepdim=True) + far.mean((2, 3), keepdim=True)
        near_logit, far_logit = self.select(self.squeeze(summary)).chunk(2, 1)
        return torch.lerp(far, near, (near_logit - far_logit).sigmoid())  # the softmax of two logits


class Expansion(nn.Module):
    """A bottleneck's last 1×1, from n channels to m, with the sum that closes the block.

    With RC it computes only m − n channels, and its n input channels follow them unchanged.
    """

    def __init__(
        self, n: int, m: int, rc: Reuse = "none", se: bool = False, preact: bool = False, bn_after_join: bool = False
    ) -> None:
        super().__init__()
        computed = m if rc == "none" else m - n
        if computed <= 0:
            raise UserError(
                f"RC needs a block's output ({m} channels) to be wider than its middle ({n}). "
                "Raise output_scale or expansion."
            )
        self.rc, self.relu = rc, not preact
        self.unit_closes = rc == "none" and not se
        self.unit = ConvUnit(n, computed, bn=not (preact or bn_after_join), relu=self.relu and self.unit_closes)
        self.bn = nn.BatchNorm2d(m) if bn_after_join else nn.Identity()
        self.se = SqueezeExcite(computed if rc == "outside_se" else m) if se else nn.Identity()
        self.copy_scale: nn.Parameter | None = None

    def silence(self) -> None:
        """Start with an output of zero, so that the block starts as its shortcut."""
        if isinstance(self.bn, nn.BatchNorm2d):
            nn.init.zeros_(self.bn.weight)
            return
        nn.init.zeros_(self.unit.conv.weight if self.unit.bn is None else self.unit.bn.weight)
        if self.rc != "none":  # silencing the middle instead would leave its ReLU without a gradient for good
            self.copy_scale = nn.Parameter(torch.zeros(self.unit.conv.in_channels))

    def forward(self, x: Tensor, residual: Tensor | None) -> Tensor:
        if self.unit_closes:
            return self.unit(x, residual)
        out = self.unit(x)
        if self.rc == "outside_se":
            out = self._joined(self.se(out), x)
        else:
            out = self.se(out if self.rc == "none" else self.bn(self._joined(out, x)))
        if residual is not None:
            out = out.add_(residual)
        return out.relu_() if self.relu else out

    def _joined(self, new: Tensor, x: Tensor) -> Tensor:
        if new.requires_grad:
            # The join hands back a strided slice of its gradient, on which BN's backward is far slower.
            new.register_hook(torch.clone)
        copied = x.detach() if self.rc == "stop_gradient" else x
        if self.copy_scale is not None:
            copied = copied * self.copy_scale.to(x.dtype)[:, None, None]
        return torch.cat([new, copied], 1)


class BasicBlock(nn.Module):
    """Two 3×3 convolutions and a shortcut, or only one (ResNet#)."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, shortcut: Shortcut, single: bool) -> None:
        super().__init__()
        self.first = nn.Identity() if single else ConvUnit(in_channels, out_channels, 3, stride)
        self.last = ConvUnit(in_channels if single else out_channels, out_channels, 3, stride if single else 1)
        self.shortcut = make_shortcut(shortcut, in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.first(x), self.shortcut(x))


class _ThreeLayers(nn.Module):
    def __init__(self, reduce: ConvUnit, middle: nn.Module, expand: Expansion, shortcut: nn.Module) -> None:
        super().__init__()
        self.reduce, self.middle, self.expand, self.shortcut = reduce, middle, expand, shortcut

    def finish(self, reduced: Tensor, shortcut_output: Tensor | None) -> Tensor:
        """The rest of the block, given the outputs of `reduce` and `shortcut`."""
        return self.expand(self.middle(reduced), shortcut_output)


class Bottleneck(_ThreeLayers):
    """1×1, a middle, 1×1 and a shortcut. A detector may run `reduce` and `shortcut` before it pools regions."""

    def forward(self, x: Tensor) -> Tensor:
        return self.finish(self.reduce(x), self.shortcut(x))


class PreActivationBottleneck(_ThreeLayers):
    """A bottleneck with BN and ReLU before each convolution, and nothing after the sum."""

    def __init__(self, reduce: ConvUnit, middle: nn.Module, expand: Expansion, shortcut: nn.Module) -> None:
        super().__init__(reduce, middle, expand, shortcut)
        self.bn = nn.BatchNorm2d(reduce.conv.in_channels)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.bn(x).relu_()
        projects = isinstance(self.shortcut, ConvUnit)
        return self.finish(self.reduce(activated), self.shortcut(activated if projects else x))
