"""From scored regions to an image's detections: threshold, NMS and box voting."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from detection.config import DetectorOptions
from detection.inference.detections import Rows
from detection.model import Scored
from detection.model.structures import in_chunks
from resight.errors import UserError
from resight.export.replacing import replaceable
from resight.runtime.devices import without_autocast

MIN_SIDE = 1e-2
VOTERS_AT_ONCE = 256


class Found(NamedTuple):
    """n detections in one image."""

    boxes: Tensor
    """[n, 4]"""
    scores: Tensor
    """[n]"""
    labels: Tensor
    """[n] indices into the classes."""

    def where(self, chosen: Tensor) -> "Found":
        return Found(self.boxes[chosen], self.scores[chosen], self.labels[chosen])

    def rows(self) -> Rows:
        return Rows(*(column.numpy(force=True) for column in self))

    @classmethod
    def of(cls, rows: Rows, device: torch.device | str = "cpu") -> "Found":
        return cls(*(torch.as_tensor(column, device=device) for column in rows))


def select(scored: Scored, image_count: int, options: DetectorOptions) -> list[Found]:
    """Each image's detections, best first."""
    if scored.scores.isnan().any():
        raise UserError("The model's scores are not finite. Try --precision fp32, or train it with a lower --lr.")
    found, images = selected(scored, image_count, options)
    counts = images.bincount(minlength=image_count).tolist()
    return [Found(*columns) for columns in zip(*(column.split(counts) for column in found), strict=True)]


def selected(scored: Scored, image_count: int, options: DetectorOptions) -> tuple[Found, Tensor]:
    """The detections of all images, by image and then best first, and the image of each."""
    regions, labels = (scored.scores > options.min_score).nonzero().unbind(1)
    everything = Found(scored.boxes[regions, labels], scored.scores[regions, labels], labels)
    usable = ((everything.boxes[:, 2:] - everything.boxes[:, :2]).amin(1) >= MIN_SIDE).nonzero()[:, 0]
    candidates, images = everything.where(usable), scored.images[regions[usable]]
    kept = best_detections(candidates, images, image_count, options.nms_iou, options.max_detections)
    survivors = candidates.where(kept)
    if options.voting_iou < 1:
        voters = candidates._replace(labels=candidates.labels * image_count + images)  # a class within an image
        survivors = survivors._replace(boxes=voted(voters.where(kept), voters, options.voting_iou).boxes)
    return survivors, images[kept]


@replaceable
def best_detections(found: Found, images: Tensor, image_count: int, iou: float, limit: int) -> Tensor:
    """NMS within each image and class -> the places of each image's best `limit` survivors, best first."""
    kept = batched_nms(found.boxes, found.scores, found.labels * image_count + images, iou)
    images, order = images[kept].sort(stable=True)
    ranks = torch.arange(len(kept), device=kept.device) - torch.searchsorted(images, images)
    return kept[order[ranks < limit]]


def suppress(found: Found, iou: float, limit: int) -> Found:
    """NMS within each class, then the limit on detections."""
    return found.where(best_detections(found, torch.zeros_like(found.labels), 1, iou, limit))


def voted(survivors: Found, candidates: Found, iou: float) -> Found:
    """Each survivor becomes the score-weighted mean of its class's candidates that overlap it. It keeps its score."""

    def mean(boxes: Tensor, labels: Tensor) -> Tensor:
        votes = (box_iou(boxes, candidates.boxes) >= iou) & (labels[:, None] == candidates.labels)
        weights = votes * candidates.scores
        with without_autocast(boxes.device):
            means = weights @ candidates.boxes / weights.sum(1, keepdim=True)
        return torch.minimum(means, torch.cat([boxes, candidates.boxes]).amax(0))  # rounding could leave the image

    return survivors._replace(boxes=in_chunks(mean, (survivors.boxes, survivors.labels), VOTERS_AT_ONCE))
