"""The unit that every network here is made of, and the folding of fixed BN into it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import FrozenBatchNorm2d

Pair = int | tuple[int, int]


class ConvUnit(nn.Module):
    """ReLU(BN(conv(x)) + residual), where BN, residual and ReLU are each optional.

    Whenever the BN statistics are fixed (frozen, or in eval mode), the unit runs as one convolution.
    The stored weights stay unfolded, so gradients and weight decay are those of the plain composition.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Pair = 1,
        stride: int = 1,
        padding: Pair | None = None,
        groups: int = 1,
        dilation: int = 1,
        bn: bool = True,
        relu: bool = True,
        eps: float = 1e-5,
    ) -> None:
        """`padding=None` centres the kernel on its input cell. A unit without BN has a bias."""
        super().__init__()
        height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (height // 2 * dilation, width // 2 * dilation) if padding is None else padding
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, dilation, groups, bias=not bn)
        self.bn: nn.BatchNorm2d | FrozenBatchNorm2d | None = nn.BatchNorm2d(out_channels, eps) if bn else None
        self.relu = relu

    @property
    def foldable(self) -> bool:
        return not (isinstance(self.bn, nn.BatchNorm2d) and self.bn.training)

    def folded(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The weight [out, in / groups, kh, kw] and bias [out] of the one convolution that equals BN(conv(x))."""
        weight, bias = self.conv.weight, self.conv.bias
        if self.bn is not None:
            assert self.bn.running_var is not None and self.bn.running_mean is not None
            scale = self.bn.weight * (self.bn.running_var + self.bn.eps).rsqrt()
            weight, bias = weight * scale[:, None, None, None], self.bn.bias - self.bn.running_mean * scale
        assert bias is not None
        return weight.to(dtype), bias.to(dtype)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        conv = self.conv
        if self.foldable:
            x = F.conv2d(x, *self.folded(x.dtype), conv.stride, conv.padding, conv.dilation, conv.groups)
        else:
            assert self.bn is not None
            x = self.bn(conv(x))
        if residual is not None:
            x = x.add_(residual)
        return x.relu_() if self.relu else x
