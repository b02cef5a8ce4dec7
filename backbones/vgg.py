"""VGG-16 (Simonyan and Zisserman 2014), the baseline of the ResNet paper's detection results."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from backbones.base import Backbone, Stage
from backbones.layers import Multiplier, he_initialise, scaled
from backbones.units import ConvUnit

GROUPS = (64, 2), (128, 2), (256, 3), (512, 3), (512, 3)
"""The channels and the number of 3×3 convolutions, from conv1 to conv5."""
HIDDEN, FC_SIDE = 4096, 7


class FullyConnected(ConvUnit):
    """fc6 as a 7×7 convolution, so that it also slides over larger maps. Unpadded, it enlarges smaller ones."""

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.conv.padding == (0, 0) and min(x.shape[2:]) < FC_SIDE:
            x = F.interpolate(x, (FC_SIDE, FC_SIDE), mode="bilinear")
        return super().forward(x, residual)


class VGG(Backbone):
    """The stem is conv1 and conv2. The stages are conv3, conv4, conv5, and the two fully connected layers."""

    def __init__(
        self,
        num_classes: int,
        dense: bool,
        *,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5,
        width: Multiplier = 1.0,
    ) -> None:
        groups: list[list[nn.Module]] = []
        widths, hidden = [3, *(scaled(channels, width) for channels, _ in GROUPS)], scaled(HIDDEN, width)
        for (before, channels), (_, length) in zip(pairwise(widths), GROUPS, strict=True):
            groups.append([ConvUnit(channels if place else before, channels, 3, bn=False) for place in range(length)])
        fc6 = FullyConnected(widths[-1], hidden, FC_SIDE, padding=None if dense else 0, bn=False)
        head: list[nn.Module] = [fc6, nn.Dropout(dropout), ConvUnit(hidden, hidden, bn=False), nn.Dropout(dropout)]
        conv2, *stages = (nn.Sequential(nn.MaxPool2d(2, ceil_mode=dense), *layers) for layers in [*groups[1:], head])
        specs = [Stage(channels, 4 << index, 2 << index) for index, channels in enumerate([*widths[3:], hidden])]
        if not dense:
            specs[-1] = specs[-1]._replace(offset=32 * FC_SIDE / 2)
        super().__init__(nn.Sequential(*groups[0], *conv2.children()), stages, specs, num_classes)
        he_initialise(self)

    def region_stage(self) -> nn.Module:
        """Unpadded: a region of 14×14 is pooled to 7×7, and becomes one vector as in Fast R-CNN."""
        stage = super().region_stage()
        fc6 = stage.get_submodule("1")
        assert isinstance(fc6, FullyConnected)
        fc6.conv.padding = 0, 0
        return stage
