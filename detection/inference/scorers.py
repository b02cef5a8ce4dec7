"""Ways to score regions. Each gives a `Scorer`, and most take one, so they combine freely."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from detection.inference.selection import Found, suppress
from detection.model import FasterRCNN, Features, Regions, Scored
from resight.runtime.replay import constant

Scorer = Callable[[Regions], Scored]
Pyramid = Callable[[float], Features]
"""A batch's features at a multiple of the test size."""

IDEAL_SIDE = 224 / 600
"""The side at which a region is best seen, as a share of the test size."""
ALIKE_IOU = 0.9
NO_LIMIT = 10**5


def image_pyramid(network: FasterRCNN, images: Sequence[Tensor], scales: Sequence[float]) -> Pyramid:
    """Each level is built once, and only if it is asked for."""
    return cache(lambda factor: network.features(images, [factor * scale for scale in scales]))


def single_scale(network: FasterRCNN, features: Features) -> Scorer:
    return lambda regions: network.predict(network.describe(features, regions), regions, features.extent)


def maxout(network: FasterRCNN, pyramid: Pyramid, factors: Sequence[float], size: int) -> Scorer:
    """A region's vector is the element-wise maximum of its vectors at two adjacent scales."""
    base, factors = pyramid(1.0), sorted(factors)

    def score(regions: Regions) -> Scored:
        first = nearest_pair(regions.boxes * base.scale[regions.images], factors, IDEAL_SIDE * size)
        vectors = base.extent.new_full((len(first), network.roi_heads.predictor.cls_score.in_features), -torch.inf)
        for level, factor in enumerate(factors):
            chosen = ((first == level) | (first == level - 1)).nonzero()[:, 0]
            if len(chosen):
                vectors[chosen] = vectors[chosen].maximum(network.describe(pyramid(factor), regions.where(chosen)))
        return network.predict(vectors, regions, base.extent)

    return score


def nearest_pair(boxes: Tensor, factors: Sequence[float], side: float) -> Tensor:
    """For boxes [R, 4], the first [R] of the two adjacent factors that bring their area nearest to side²."""
    if len(factors) < 2:
        return torch.zeros(len(boxes), dtype=torch.long, device=boxes.device)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1).clamp(min=1e-6)
    distance = (areas[:, None] * boxes.new_tensor(factors) ** 2 / side**2).log().abs()
    return (distance[:, :-1] + distance[:, 1:]).argmin(1)


def mirrored(scorer_of_mirror_image: Scorer, extent: Tensor) -> Scorer:
    """Takes and returns boxes in the unmirrored images, whose extents are [B, 4]."""

    def mirror(boxes: Tensor, widths: Tensor) -> Tensor:
        x1, y1, x2, y2 = boxes.unbind(-1)
        return torch.stack([widths - x2, y1, widths - x1, y2], -1)

    def score(regions: Regions) -> Scored:
        widths = extent[regions.images, 0]
        scored = scorer_of_mirror_image(regions._replace(boxes=mirror(regions.boxes, widths)))
        return scored._replace(boxes=mirror(scored.boxes, widths[:, None]))

    return score


def reordered(scorer: Scorer, columns: list[int]) -> Scorer:
    """For a model whose classes are in another order."""

    def score(regions: Regions) -> Scored:
        scores, boxes, images = scorer(regions)
        order = constant(tuple(columns), scores.device, torch.long)
        return Scored(scores[:, order], boxes[:, order], images)

    return scorer if columns == sorted(columns) else score


def averaged(scorers: Sequence[Scorer]) -> Scorer:
    """Each one scores every region, and scores and boxes are their means."""

    def score(regions: Regions) -> Scored:
        scores, boxes, _ = zip(*(scorer(regions) for scorer in scorers), strict=True)
        return Scored(torch.stack(scores).mean(0), torch.stack(boxes).mean(0), regions.images)

    return scorers[0] if len(scorers) == 1 else score


def refined(scorer: Scorer, above: float) -> Scorer:
    """Box refinement: the first predictions, joined by those made from each one's regressed box.

    A region is represented by the box of its best class. Unless `above` is 0, two shortcuts apply: a region whose best
    score is lower is passed over, and boxes that have all but converged share one second look.
    """

    def score(regions: Regions) -> Scored:
        first = scorer(regions)
        best_scores, best_classes = first.scores.max(1)
        chosen = (best_scores >= above).nonzero()[:, 0]
        regressed = Regions(first.boxes[chosen, best_classes[chosen]], first.images[chosen])
        second = _once_for_alike(scorer, regressed, best_scores[chosen]) if above else scorer(regressed)
        return Scored(*map(torch.cat, zip(first, second, strict=True)))

    return score


def _once_for_alike(scorer: Scorer, regions: Regions, scores: Tensor) -> Scored:
    """Each region takes the prediction for the best one that is alike, and so keeps its vote."""
    distinct = suppress(Found(regions.boxes, scores, regions.images), ALIKE_IOU, NO_LIMIT)
    overlap = box_iou(regions.boxes, distinct.boxes).nan_to_num() - 2 * (regions.images[:, None] != distinct.labels)
    nearest = F.pad(overlap, (0, 1), value=-3).argmax(1)  # padded, for argmax refuses to choose among none
    return Scored(*(column[nearest] for column in scorer(Regions(distinct.boxes, distinct.labels))))
