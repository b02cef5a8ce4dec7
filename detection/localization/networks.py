"""The two networks. Each is told a class, and computes only that class's scores and boxes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from backbones import Backbone, ConvUnit
from detection.config import SamplingOptions
from detection.localization.config import LocalizerArchitecture
from detection.localization.windows import MARGIN
from detection.model.anchors import Anchors
from detection.model.box_coding import BoxCoder
from detection.model.heads import FOREGROUND_IOU
from detection.model.matching import Matches, box_loss, match, sample
from detection.model.structures import Targets, rows
from detection.model.transform import Transform
from detection.model.trunk import Trunk
from resight.runtime.devices import without_autocast
from resight.runtime.parameter_groups import ParameterGroups


class PerClass(nn.Module):
    """A linear layer for each class. Its weights are an offset from shared ones, so a rare class learns from all."""

    def __init__(self, classes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shared = nn.Linear(inputs, outputs)
        nn.init.normal_(self.shared.weight, std=0.001)
        nn.init.zeros_(self.shared.bias)
        self.weight = nn.Parameter(torch.zeros(classes, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(classes, outputs))

    def forward(self, vectors: Tensor, labels: Tensor) -> Tensor:
        """[Q, n, inputs] and a class for each [Q] -> [Q, n, outputs], in float32."""
        with without_autocast(vectors.device):
            weight = self.shared.weight + self.weight.index_select(0, labels)
            bias = self.shared.bias + self.bias.index_select(0, labels)
            return torch.baddbmm(bias[:, None], vectors.float(), weight.mT)


class ClassRPN(nn.Module):
    """Stage one: for each anchor and class, a logit and four deltas."""

    def __init__(self, architecture: LocalizerArchitecture, backbone: Backbone) -> None:
        super().__init__()
        self.transform, self.trunk = Transform(architecture), Trunk(backbone, architecture)
        self.anchors, self.coder = Anchors(self.trunk.levels, architecture), BoxCoder()
        width = architecture.fpn_width
        self.conv = ConvUnit(width, width, 3, bn=False)
        self.outputs = PerClass(len(architecture.classes), width, 5 * self.anchors.per_cell)
        nn.init.constant_(self.outputs.shared.bias[::5], -3)  # few anchors are objects
        self.sampled, self.ious = 8, SamplingOptions().anchor_ious

    def parameter_groups(self) -> ParameterGroups:
        return ParameterGroups(no_muon=[self.trunk.fpn] if self.trunk.fpn else [])

    def dense(self, images: Tensor, owners: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 [B, H, W, 3], and each query's image and class [Q] -> outputs [Q, N, 5] and anchors [N, 4]."""
        batch = _normalised(self.transform, images)
        maps = [self.conv(level) for level in self.trunk(batch)]
        cells = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)
        grids = tuple((level.shape[2], level.shape[3]) for level in maps)
        anchors = self.anchors.on_grids(grids, (batch.shape[2], batch.shape[3])).to(cells.device)
        return self.outputs(cells.index_select(0, owners), labels).view(len(labels), -1, 5), anchors

    def best(self, images: Tensor, owners: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each query's best anchors: their boxes [Q, n, 4] and scores [Q, n]."""
        outputs, anchors = self.dense(images, owners, labels)
        logits, chosen = outputs[..., 0].topk(min(count, len(anchors)))
        boxes = self.coder.decode(rows(outputs, chosen)[..., 1:], anchors[chosen])
        return boxes, logits.sigmoid()

    def forward(self, crops: Tensor, labels: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The losses, for one class [B] in each crop. `targets` holds the objects of that class."""
        outputs, anchors = self.dense(crops, torch.arange(len(crops), device=labels.device), labels)
        chosen, matches = sample(match(anchors[None], targets, *self.ious, best_is_positive=True), self.sampled, 0.5)
        scores, moves = _summed_losses(self.coder, rows(outputs, chosen), anchors[chosen], targets, matches)
        total = matches.positive.sum().clamp(min=1)
        return {"rpn_class_loss": scores / total, "rpn_box_loss": moves / total}


class RegionCNN(nn.Module):
    """Stage two: a whole backbone on each warped region, then a logit and four deltas for each class."""

    region: Tensor
    """[1, 1, 4] where the region lies in its window."""

    def __init__(self, architecture: LocalizerArchitecture, backbone: Backbone) -> None:
        super().__init__()
        self.transform, self.trunk = Transform(architecture), nn.Sequential(backbone.stem, *backbone.stages)
        self.coder = BoxCoder(architecture.box_weights)
        self.outputs = PerClass(len(architecture.classes), backbone.specs[-1].channels, 5)
        corners = torch.tensor([[[MARGIN, MARGIN, 1 + MARGIN, 1 + MARGIN]]]) / (1 + 2 * MARGIN)
        self.register_buffer("region", corners * architecture.region_size, persistent=False)

    def predict(self, windows: Tensor, labels: Tensor) -> Tensor:
        """uint8 [R, side, side, 3] and a class for each [R] -> [R, 1, 5]"""
        return self.outputs(self.trunk(_normalised(self.transform, windows)).mean((2, 3))[:, None], labels)

    def forward(self, windows: Tensor, labels: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The losses. Warping changes neither IoUs nor deltas, so they are taken in the window's pixels."""
        regions = self.region.expand(len(windows), 1, 4)
        matches = match(regions, targets, FOREGROUND_IOU, FOREGROUND_IOU)
        scores, moves = _summed_losses(self.coder, self.predict(windows, labels), regions, targets, matches)
        return {"region_class_loss": scores / len(windows), "region_box_loss": moves / len(windows)}

    def parameter_groups(self) -> ParameterGroups:
        return ParameterGroups(backbone=[self.trunk])

    def freeze(self, parts: int) -> None:
        self.trunk[:parts].requires_grad_(False)


def _normalised(transform: Transform, images: Tensor) -> Tensor:
    return transform(images.unbind(), [(images.shape[1], images.shape[2])] * len(images))


def _summed_losses(
    coder: BoxCoder, outputs: Tensor, boxes: Tensor, targets: Targets, matches: Matches
) -> tuple[Tensor, Tensor]:
    """The class and box loss of outputs [B, S, 5] for boxes [B, S, 4]."""
    objects, positive, negative = matches
    scores = F.binary_cross_entropy_with_logits(outputs[..., 0], positive.float(), reduction="none")
    # In units of the boxes' sides, whatever the coder's weights, so that neither loss drowns the other.
    moves = box_loss(coder, outputs[..., 1:], boxes, rows(targets.boxes, objects), positive) / coder.weights[-1]
    return (scores * (positive | negative)).sum(), moves
