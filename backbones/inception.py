"""Inception v2 (the paper's Table 1) and v3 (the released net), from the same modules."""

from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from backbones.base import Backbone, Stage
from backbones.layers import Multiplier, he_initialise, pooled_unit, scaled, shrink
from backbones.units import ConvUnit, Pair
from resight.errors import UserError

EPS = 1e-3
ROW, COLUMN = (1, 7), (7, 1)


class Conv(NamedTuple):
    channels: int
    kernel: Pair = 1
    stride: int = 1
    padded: bool = True
    relu: bool = True


# A net is written as a table. Each entry is a Conv, a pooling ("max" halves the grid, "average" keeps it),
# a list of entries that run in series, or a dict of named entries that run in parallel and are concatenated.
Entry = Conv | Literal["max", "average"] | list["Entry"] | dict[str, "Entry"]


def _halve(channels: int) -> Conv:
    return Conv(channels, 3, stride=2, padded=False)


def _module_35(kernel: int, pooled: int, linear_first: bool) -> Entry:
    return {
        "point": Conv(64),
        "short": [Conv(48), Conv(64, kernel)],
        "long": [Conv(64), Conv(96, 3, relu=not linear_first), Conv(96, 3)],
        "pool": ["average", Conv(pooled)],
    }


def _module_17(inner: int) -> Entry:
    return {
        "point": Conv(192),
        "short": [Conv(inner), Conv(inner, ROW), Conv(192, COLUMN)],
        "long": [Conv(inner), Conv(inner, COLUMN), Conv(inner, ROW), Conv(inner, COLUMN), Conv(192, ROW)],
        "pool": ["average", Conv(192)],
    }


_FORK: Entry = {"a": Conv(384, (1, 3)), "b": Conv(384, (3, 1))}
_MODULE_8: Entry = {
    "point": Conv(320),
    "short": [Conv(384), _FORK],
    "long": [Conv(448), Conv(384, 3), _FORK],
    "pool": ["average", Conv(192)],
}
_REDUCE_35: Entry = {"short": _halve(384), "long": [Conv(64), Conv(96, 3), _halve(96)], "pool": "max"}
_REDUCE_17: Entry = {
    "short": [Conv(192), _halve(320)],
    "long": [Conv(192), Conv(192, ROW), Conv(192, COLUMN), _halve(192)],
    "pool": "max",
}


def _stem(kind: str, resolution: int) -> list[Entry]:
    stride = 2 if resolution == 299 else 1
    convs: list[Entry] = [Conv(32, 3, stride, padded=False), Conv(32, 3, padded=False), Conv(64, 3)]
    if kind == "7x7":
        convs = [Conv(64, 7, stride, padded=False)]
    return convs if resolution == 79 else [*convs, "max"]


def _stages(version: int, linear_first: bool, modules_17: int) -> list[list[Entry]]:
    middle = [_REDUCE_35, *map(_module_17, (128, *[160] * (modules_17 - 2), 192))]
    last = [_REDUCE_17, _MODULE_8, _MODULE_8]
    if version == 2:
        return [
            [Conv(80, 3, padded=False)],
            [_halve(192), Conv(288, 3), *[_module_35(3, 64, linear_first)] * 3],
            middle,
            last,
        ]
    return [
        [Conv(80), Conv(192, 3, padded=False)],
        ["max", *(_module_35(5, pooled, linear_first) for pooled in (32, 64, 64))],
        middle,
        last,
    ]


class Branches(nn.ModuleDict):
    """Parallel branches whose outputs are concatenated."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.values()], 1)


def _build(entry: Entry, grid: Stage, dense: bool, width: float) -> tuple[nn.Module, Stage]:
    """The module for a table entry whose input map is `grid`, and the map that it outputs."""

    def after(channels: int, stride: int, unpadded_kernel: int) -> Stage:
        shift = 0 if dense else unpadded_kernel // 2
        return Stage(channels, grid.stride * stride, grid.offset + shift * grid.stride)

    if isinstance(entry, Conv):
        channels, padding = scaled(entry.channels, width), None if entry.padded or dense else 0
        unit = ConvUnit(grid.channels, channels, entry.kernel, entry.stride, padding, relu=entry.relu, eps=EPS)
        return unit, after(channels, entry.stride, 1 if entry.padded else unit.conv.kernel_size[0])
    if isinstance(entry, list):
        series = nn.Sequential()
        for step in entry:
            module, grid = _build(step, grid, dense, width)
            series.append(module)
        return series, grid
    if isinstance(entry, dict):
        modules, grids = zip(*(_build(branch, grid, dense, width) for branch in entry.values()), strict=True)
        joined = grids[0]._replace(channels=sum(branch.channels for branch in grids))
        return Branches(dict(zip(entry, modules, strict=True))), joined
    if entry == "max":
        return nn.MaxPool2d(3, 2, int(dense)), after(grid.channels, 2, 3)
    return nn.AvgPool2d(3, 1, 1), grid


class AuxiliaryHead(nn.Module):
    """The side classifier on the last 17×17 map."""

    def __init__(self, in_channels: int, reduced: int, hidden: int, num_classes: int, bn: bool) -> None:
        super().__init__()
        self.reduce = ConvUnit(in_channels, reduced, eps=EPS)
        self.hidden = pooled_unit(reduced, hidden, 5, EPS) if bn else ConvUnit(reduced, hidden, 5, padding=0, bn=False)
        self.fc = nn.Linear(hidden, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        # Smaller crops than the paper's must still leave the 5×5 cells that the hidden layer covers.
        x = F.avg_pool2d(x, 5, 3) if min(x.shape[2:]) >= 17 else F.adaptive_avg_pool2d(x, 5)
        return self.fc(self.hidden(self.reduce(x)).mean((2, 3)))


class Inception(Backbone):
    """The keyword arguments are the options of `create`."""

    def __init__(
        self,
        num_classes: int,
        dense: bool,
        *,
        version: Literal[2, 3],
        stem: Literal["3x3", "7x7"] = "3x3",
        resolution: Literal[299, 151, 79] = 299,
        modules_17: Annotated[int, Field(ge=2)] = 4,
        linear_first: bool = False,
        auxiliary: Literal["bn", "no_bn", "none"] = "bn",
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2,
        width: Multiplier = 1.0,
    ) -> None:
        shrinkage = round(299 / resolution) if dense else 1
        layers, grid = _build(_stem(stem, resolution), Stage(3, shrinkage, shrinkage / 2), dense, width)
        stages, specs = [], []
        for entries in _stages(version, linear_first, modules_17):
            stage, grid = _build(entries, grid, dense, width)
            stages.append(stage)
            specs.append(grid)
        super().__init__(nn.Sequential(shrink(shrinkage), *layers.children()), stages, specs, num_classes)
        self.image_size = resolution
        self.smallest_side = 0 if dense else round(2 * grid.offset)
        self.dropout = nn.Dropout(dropout)
        self.auxiliary = None
        if num_classes and auxiliary != "none":
            reduced, hidden = scaled(128, width), scaled(1024 if version == 2 else 768, width)
            self.auxiliary = AuxiliaryHead(specs[-2].channels, reduced, hidden, num_classes, auxiliary == "bn")
        he_initialise(self)

    def features(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        if height < self.smallest_side or width < self.smallest_side:
            raise UserError(
                f"This Inception needs images of at least {self.smallest_side} pixels a side, not {width}×{height}. "
                f"Raise the image size (it is made for {self.image_size})."
            )
        return super().features(images)

    def head(self, last_map: Tensor) -> Tensor:
        return self.fc(self.dropout(last_map.mean((2, 3))))

    def logits_with_auxiliary(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = self.features(images)
        return self.head(maps[-1]), None if self.auxiliary is None else self.auxiliary(maps[-2])
