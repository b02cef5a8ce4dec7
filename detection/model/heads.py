"""The region heads: from feature maps and boxes to a vector for each region, its scores and boxes, and their losses."""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

from backbones import Backbone, ConvUnit, Stage
from backbones.base import global_average
from backbones.blocks import Bottleneck
from detection.config import Architecture, SamplingOptions
from detection.model.box_coding import BoxCoder
from detection.model.matching import Matches, box_loss, match, sample
from detection.model.pooling import on_levels, roi_align, roi_max_pool
from detection.model.structures import (
    PADDING,
    Features,
    Regions,
    Scored,
    Table,
    Targets,
    clipped,
    in_chunks,
    rows,
)
from resight.runtime.devices import without_autocast
from resight.runtime.parameter_groups import ParameterGroups

OUTPUT_SIDE = 7
FOREGROUND_IOU = 0.5


class RegionHead(nn.Module):
    """Pools regions and runs the per-region layers."""

    width: int
    """D, the length of a vector."""
    chunk: int
    """Regions whose activations fit a CPU's cache together."""

    def __init__(self, levels: list[Stage], architecture: Architecture, default_size: int) -> None:
        super().__init__()
        self.levels, self.architecture = levels, architecture
        self.size, self.coder = architecture.pool_size or default_size, BoxCoder(architecture.box_weights)

    def add_output_layers(self) -> None:
        inputs = self.width * (1 + self.architecture.context)
        self.predictor = FastRCNNPredictor(inputs, len(self.architecture.classes) + 1)
        if self.architecture.shared_boxes:
            self.predictor.bbox_pred = nn.Linear(inputs, 4)
        for layer, std in (self.predictor.cls_score, 0.01), (self.predictor.bbox_pred, 0.001):
            nn.init.normal_(layer.weight[:, : self.width], std=std)
            nn.init.zeros_(layer.weight[:, self.width :])  # context earns its place
            nn.init.zeros_(layer.bias)

    def tables(self, maps: list[Tensor]) -> list[Table]:
        """The work that is done once for each image, however often it is pooled from."""
        return [Table.of(maps)]

    def forward(self, features: Features, regions: Regions) -> Tensor:
        """Regions in original pixels -> vectors [R, D]"""
        boxes = regions.boxes * features.scale[regions.images]
        level, boxes = on_levels(boxes, self.levels, aligned=not self.architecture.torchvision_geometry)

        def describe(boxes: Tensor, images: Tensor, level: Tensor) -> Tensor:
            return self.describe(features, Regions(boxes, images), level)

        chunk = self.chunk if boxes.is_cpu and not self.training else sys.maxsize
        return in_chunks(describe, (boxes, regions.images, level), chunk)

    def describe(self, features: Features, regions: Regions, level: Tensor) -> Tensor:
        """Regions in the cells of their levels -> vectors [R, D]"""
        raise NotImplementedError

    def align(self, table: Table, regions: Regions, level: Tensor, step: int = 1) -> Tensor:
        return roi_align(table, regions, level, self.size, self.architecture.pool_samples, step)

    def with_context(self, features: Features, regions: Regions) -> Tensor:
        if not self.architecture.context:
            return self(features, regions)
        whole_images = Regions.of_batch(F.pad(features.extent[:, None, :2], (2, 0)))
        vectors = self(features, Regions.joined([whole_images, regions]))
        return torch.cat([vectors[features.extent.shape[0] :], vectors.index_select(0, regions.images)], 1)

    def predict(self, vectors: Tensor, regions: Regions, extent: Tensor) -> Scored:
        logits, deltas = self._outputs(vectors)
        boxes = self.coder.decode(
            deltas[:, 4:].unflatten(1, (len(self.architecture.classes), 4)), regions.boxes[:, None]
        )
        return Scored(logits.softmax(1)[:, 1:], clipped(boxes, extent[regions.images, None]), regions.images)

    def losses(
        self, features: Features, proposals: Tensor, in_use: Tensor, targets: Targets, sampling: SamplingOptions
    ) -> dict[str, Tensor]:
        """Over a sample of the objects and the proposals [B, n, 4] that are in use [B, n]."""
        boxes, in_use = torch.cat([proposals, targets.boxes], 1), torch.cat([in_use, targets.labels > PADDING], 1)
        objects, positive, negative = match(boxes, targets, FOREGROUND_IOU, FOREGROUND_IOU)
        matches = Matches(objects, positive & in_use, negative & in_use)
        chosen, (objects, positive, negative) = sample(matches, sampling.regions, sampling.foreground)
        boxes, labels = rows(boxes, chosen), (targets.labels.gather(1, objects) * positive).flatten()
        logits, deltas = self._outputs(self.with_context(features, Regions.of_batch(boxes)))
        deltas = rows(deltas.unflatten(1, (-1, 4)), labels[:, None]).view_as(boxes)
        used = (positive | negative).flatten()
        total = used.sum().clamp(min=1)
        return {
            "region_class_loss": (F.cross_entropy(logits, labels, reduction="none") * used).sum() / total,
            "region_box_loss": box_loss(self.coder, deltas, boxes, rows(targets.boxes, objects), positive) / total,
        }

    def _outputs(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [R, 1 + K] and deltas [R, 4 × (1 + K)], in float32: bf16 would tie scores and shift boxes."""
        with without_autocast(vectors.device):
            logits, deltas = self.predictor(vectors.float())
        if self.architecture.shared_boxes:
            deltas = deltas.repeat(1, len(self.architecture.classes) + 1)
        return logits, deltas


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
        return global_average(x)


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
        flat = pooled.permute(0, 2, 3, 1).flatten(1)
        # The regions as one column of cells: a 1×1 unit is then a linear layer, fused with its ReLU.
        return self.dense(flat[None, :, None].permute(0, 3, 1, 2))[0, :, :, 0].T
