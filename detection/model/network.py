"""The detector's four steps, and the losses that train them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

import backbones
from detection.config import Architecture, SamplingOptions
from detection.model.heads import DenseHead, RegionHead, StageHead
from detection.model.losses import box_loss
from detection.model.matching import Matches, match, sample
from detection.model.proposals import ProposalNetwork
from detection.model.structures import PADDING, Features, Regions, Scored, Table, Targets, clipped, rows
from detection.model.transform import Transform
from detection.model.trunk import Trunk
from resight.runtime.private import BoxCoder

FOREGROUND_IOU = 0.5
SLACK = 7e-4
"""Added to a resized side before it is rounded down, or 600 / side × side could come to 599, as in torchvision."""


class FasterRCNN(GeneralizedRCNN):
    """Testing composes `features`, `propose`, `describe` and `predict`. `forward` returns the losses, in any mode."""

    transform: Transform
    backbone: Trunk
    rpn: ProposalNetwork
    roi_heads: RegionHead

    def __init__(self, architecture: Architecture, backbone: backbones.Backbone | None = None) -> None:
        """`backbone` is the architecture's, where the caller has built it to load pretrained weights."""
        backbone = backbone or create_backbone(architecture)
        trunk = Trunk(backbone, architecture)
        c4 = architecture.arch == "c4"
        head = StageHead(backbone, architecture) if c4 else DenseHead(trunk.pooled_levels, architecture)
        super().__init__(trunk, ProposalNetwork(trunk.levels, architecture), head, Transform(architecture))
        self.architecture, self.sampling = architecture, SamplingOptions()
        self.slack = 0 if architecture.torchvision_geometry else SLACK
        self.coder = BoxCoder(architecture.box_weights)
        self.predictor = FastRCNNPredictor(head.width * (1 + architecture.context), len(architecture.classes) + 1)
        if architecture.shared_boxes:
            self.predictor.bbox_pred = nn.Linear(self.predictor.bbox_pred.in_features, 4)
        for layer, std in (self.predictor.cls_score, 0.01), (self.predictor.bbox_pred, 0.001):
            nn.init.normal_(layer.weight[:, : head.width], std=std)
            nn.init.zeros_(layer.weight[:, head.width :])  # context earns its place
            nn.init.zeros_(layer.bias)
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d) and architecture.bn_eps is not None:
                norm.eps = architecture.bn_eps

    def features(self, images: Sequence[Tensor], scales: Sequence[float] | None = None) -> Features:
        """Step 1. images: B × uint8 RGB [height, width, 3], each resized by its scale."""
        shapes = [(image.shape[0], image.shape[1]) for image in images]
        sizes = [
            (max(int(height * scale + self.slack), 1), max(int(width * scale + self.slack), 1))
            for (height, width), scale in zip(shapes, scales or [1] * len(images), strict=True)
        ]
        batch = self.transform(images, sizes)
        extent, resized = torch.tensor([shapes, sizes], dtype=torch.float32).flip(2).repeat(1, 1, 2).to(batch.device)
        return self.features_of(batch, extent, resized)

    def features_of(self, batch: Tensor, extent: Tensor, resized: Tensor) -> Features:
        """Of a transformed batch [B, 3, H, W], given its images' extents [B, 4] before and after resizing."""
        maps = self.backbone(batch)
        return Features(maps, self.roi_heads.tables(maps), resized / extent, extent, (batch.shape[2], batch.shape[3]))

    def propose(self, features: Features, candidates: int, proposals: int) -> Regions:
        """Step 2. Each image's proposals, best first."""
        boxes, in_use = self.rpn(features, candidates, proposals)
        return Regions.of_batch(boxes).where(in_use.flatten())

    def describe(self, features: Features, regions: Regions) -> Tensor:
        """Step 3. Vectors [R, D]; with context [R, 2 × D], the second half being that of the region's whole image."""
        if not self.architecture.context:
            return self.roi_heads(features, regions)
        whole_images = Regions.of_batch(F.pad(features.extent[:, None, :2], (2, 0)))
        vectors = self.roi_heads(features, Regions.joined([whole_images, regions]))
        return torch.cat([vectors[len(features.extent) :], vectors.index_select(0, regions.images)], 1)

    def predict(self, vectors: Tensor, regions: Regions, extent: Tensor) -> Scored:
        """Step 4. Scores and boxes for each class, clipped to the images' extents [B, 4]."""
        logits, deltas = self._outputs(vectors)
        boxes = self.coder.decode_single(deltas[:, 4:], regions.boxes).unflatten(1, (len(self.architecture.classes), 4))
        return Scored(logits.softmax(1)[:, 1:], clipped(boxes, extent[regions.images, None]), regions.images)

    def forward(self, images: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        """The four losses, for images that are already resized."""
        features = self.features(images)
        table = features.tables[0] if self.architecture.arch == "fpn" else Table.of(features.maps)
        return self.rpn.losses(features, table, targets, self.sampling) | self._region_losses(features, targets)

    def _region_losses(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        proposals, in_use = self.rpn(features, self.sampling.train_candidates, self.sampling.train_proposals)
        boxes, in_use = torch.cat([proposals, targets.boxes], 1), torch.cat([in_use, targets.labels > PADDING], 1)
        objects, positive, negative = match(boxes, targets, FOREGROUND_IOU, FOREGROUND_IOU)
        matches = Matches(objects, positive & in_use, negative & in_use)
        chosen, (objects, positive, negative) = sample(matches, self.sampling.regions, self.sampling.foreground)
        boxes, labels = rows(boxes, chosen), (targets.labels.gather(1, objects) * positive).flatten()
        logits, deltas = self._outputs(self.describe(features, Regions.of_batch(boxes)))
        deltas = rows(deltas.unflatten(1, (-1, 4)), labels[:, None]).view_as(boxes)
        used = (positive | negative).flatten()
        total = used.sum().clamp(min=1)
        return {
            "region_class_loss": (F.cross_entropy(logits, labels, reduction="none") * used).sum() / total,
            "region_box_loss": box_loss(self.coder, deltas, boxes, rows(targets.boxes, objects), positive) / total,
        }

    def _outputs(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [R, 1 + K] and deltas [R, 4 × (1 + K)], in float32: bf16 would tie scores and shift boxes."""
        with torch.autocast(vectors.device.type, enabled=False):
            logits, deltas = self.predictor(vectors.float())
        if self.architecture.shared_boxes:
            deltas = deltas.repeat(1, len(self.architecture.classes) + 1)
        return logits, deltas


def create_backbone(architecture: Architecture) -> backbones.Backbone:
    return backbones.create(architecture.backbone, num_classes=0, dense=True, **architecture.backbone_options)
