"""Small pieces that the ResNet and Inception families share."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from backbones.units import ConvUnit

Multiplier = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def scaled(channels: float, width: float) -> int:
    """`channels * width`, to the nearest positive multiple of 4."""
    return 4 * max(1, round(channels * width / 4))


def shrink(factor: int) -> nn.Module:
    """Average pooling of the image, which gives a net for small images the strides that a detector expects."""
    return nn.AvgPool2d(factor, ceil_mode=True) if factor > 1 else nn.Identity()


class PooledNorm(nn.BatchNorm2d):
    """BN for 1×1 maps. A batch of one image has no variance there, so it uses the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.numel() == self.num_features:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def pooled_unit(in_channels: int, out_channels: int, kernel: int = 1, eps: float = 1e-5) -> ConvUnit:
    """An unpadded unit whose output may be a single cell."""
    unit = ConvUnit(in_channels, out_channels, kernel, padding=0)
    unit.bn = PooledNorm(out_channels, eps)
    return unit


def he_initialise(net: nn.Module) -> None:
    for conv in net.modules():
        if isinstance(conv, nn.Conv2d) and not conv.weight.is_meta:
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
            if conv.bias is not None:
                nn.init.zeros_(conv.bias)
