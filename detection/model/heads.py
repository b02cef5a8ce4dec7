"""From feature maps and boxes to one vector for each region."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backbones import Backbone, ConvUnit, Stage
from backbones.base import global_average
from backbones.blocks import Bottleneck
from detection.config import Architecture
from detection.model.pooling import on_levels, roi_align, roi_max_pool
from detection.model.structures import Features, Regions, Table
from resight.training.parameter_groups import ParameterGroups

OUTPUT_SIDE = 7


class RegionHead(nn.Module):
    """Pools regions and runs the per-region layers."""

    width: int
    """D, the length of a vector."""
    chunk: int
    """Regions whose activations fit a CPU's cache together."""

    def __init__(self, levels: list[Stage], architecture: Architecture, default_size: int) -> None:
        super().__init__()
        self.levels, self.architecture = levels, architecture
        self.size = architecture.pool_size or default_size

    def tables(self, maps: list[Tensor]) -> list[Table]:
        """The work that is done once for each image, however often it is pooled from."""
        return [Table.of(maps)]

    def forward(self, features: Features, regions: Regions) -> Tensor:
        """Regions in original pixels -> vectors [R, D]"""
        boxes = regions.boxes * features.scale[regions.images]
        level, boxes = on_levels(boxes, self.levels, aligned=not self.architecture.torchvision_geometry)
        regions = Regions(boxes, regions.images)
        if torch.jit.is_tracing():  # with a spare region, since runtimes cannot convolve none
            spare = Regions(boxes.new_zeros(1, 4), level.new_zeros(1))
            return self.describe(features, Regions.joined([spare, regions]), torch.cat([spare.images, level]))[1:]
        if not len(boxes):
            return boxes.new_zeros(0, self.width)
        if self.training or not boxes.is_cpu:
            return self.describe(features, regions, level)
        parts = [slice(first, first + self.chunk) for first in range(0, len(boxes), self.chunk)]
        return torch.cat([self.describe(features, regions.where(part), level[part]) for part in parts])

    def describe(self, features: Features, regions: Regions, level: Tensor) -> Tensor:
        """Regions in the cells of their levels -> vectors [R, D]"""
        raise NotImplementedError

    def align(self, table: Table, regions: Regions, level: Tensor, step: int = 1) -> Tensor:
        return roi_align(table, regions, level, self.size, self.architecture.pool_samples, step)


class StageHead(RegionHead):
    """C4: the backbone's last stage, then average pooling."""

    def __init__(self, backbone: Backbone, architecture: Architecture) -> None:
        shared, last = backbone.specs[-2:]
        super().__init__([shared], architecture, OUTPUT_SIDE * last.stride // shared.stride)
        self.stage = backbone.region_stage()
        self.width, self.chunk = last.channels, max(1, 2**24 // (last.channels * self.size**2))

    def parameter_groups(self) -> ParameterGroups:
        return ParameterGroups(backbone=[self.stage])

    def _leading_units(self) -> tuple[ConvUnit, ConvUnit] | None:
        """The stage's first two 1×1 convolutions, if they can run before pooling.

        RoIAlign is linear, so they can run once on the map instead of once for each region.
        """
        block = self.stage[0] if isinstance(self.stage, nn.Sequential) else None
        if not (isinstance(block, Bottleneck) and isinstance(block.shortcut, ConvUnit)):
            return None
        return (
            (block.reduce, block.shortcut) if block.reduce.foldable and self.architecture.pooling == "align" else None
        )

    def tables(self, maps: list[Tensor]) -> list[Table]:
        if units := self._leading_units():
            return [Table.of([unit.linear_part(maps[0])]) for unit in units]
        return [Table.of(maps)]

    def describe(self, features: Features, regions: Regions, level: Tensor) -> Tensor:
        if units := self._leading_units():
            # Biases come after pooling, where samples that fall outside the map get them too.
            reduced, shortcut = (
                unit.finish(self.align(table, regions, level, step=unit.conv.stride[0]))
                for unit, table in zip(units, features.tables, strict=True)
            )
            first, *rest = self.stage.children()
            assert isinstance(first, Bottleneck)
            x = first.finish(reduced, shortcut)
            for block in rest:
                x = block(x)
        elif self.architecture.pooling == "max":
            x = self.stage(roi_max_pool(features.maps[0], regions, self.size))
        else:
            x = self.stage(self.align(features.tables[0], regions, level))
        return x.mean((2, 3)) if torch.jit.is_tracing() else global_average(x)


class DenseHead(RegionHead):
    """FPN: one or two fully connected layers, or torchvision's four convolutions and one."""

    def __init__(self, levels: list[Stage], architecture: Architecture) -> None:
        super().__init__(levels, architecture, OUTPUT_SIDE)
        channels, v2 = levels[0].channels, architecture.torchvision_v2
        self.width, self.chunk = architecture.head_width, 500
        self.convs = nn.Sequential(*(ConvUnit(channels, channels, 3) for _ in range(4 if v2 else 0)))
        inputs = [channels * self.size**2] + ([] if v2 or architecture.light else [self.width])
        self.dense = nn.Sequential(*(ConvUnit(count, self.width, bn=False) for count in inputs))

    def describe(self, features: Features, regions: Regions, level: Tensor) -> Tensor:
        pooled = self.convs(self.align(features.tables[0], regions, level))
        if torch.jit.is_tracing():  # other runtimes would copy for each permutation below, so permute the weights
            flat = pooled.flatten(1)
            for unit, cells in zip(self.dense, (self.size**2, 1), strict=False):
                assert isinstance(unit, ConvUnit)
                weight = unit.conv.weight.reshape(self.width, cells, -1).transpose(1, 2).reshape(self.width, -1)
                flat = F.linear(flat, weight, unit.conv.bias).relu()
            return flat
        flat = pooled.permute(0, 2, 3, 1).flatten(1)
        # The regions as one column of cells: a 1×1 unit is then a linear layer, fused with its ReLU.
        return self.dense(flat[None, :, None].permute(0, 3, 1, 2))[0, :, :, 0].T
