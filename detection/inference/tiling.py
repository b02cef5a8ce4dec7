"""Small objects in large images: detect in overlapping tiles, then merge what several tiles saw."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from detection.config import DetectorOptions
from detection.inference.selection import Found, nms_iou, suppress

EDGE = 2
"""A box this many resized pixels from a tile's inner edge counts as cut by it."""
AGREEING_IOU = 0.5


def tile_windows(height: int, width: int, tile: int, overlap: float) -> list[tuple[int, int, int, int]]:
    """Evenly spaced xyxy windows that cover the image and overlap by at least that share."""

    def spans(length: int) -> list[tuple[int, int]]:
        spare = max(length - tile, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (tile * (1 - overlap))) + 1).round().astype(int)
        return [(start, min(start + tile, length)) for start in starts.tolist()]

    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(spans(height), spans(width))]


def detect_tiled(
    detect: Callable[[list[np.ndarray]], list[Found]], image: np.ndarray, options: DetectorOptions
) -> Found:
    assert options.tile
    height, width = image.shape[:2]
    windows = tile_windows(height, width, options.tile, options.tile_overlap)
    parts = detect([image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows])
    counts = torch.tensor([len(part.scores) for part in parts])
    seen_in = torch.tensor(windows, dtype=torch.float32).repeat_interleave(counts, 0)
    boxes, scores, labels = map(torch.cat, zip(*parts, strict=True))
    boxes = boxes + seen_in[:, [0, 1, 0, 1]]

    margin = EDGE / options.scale(height, width)
    cut = ((boxes - seen_in).abs() < margin) & (seen_in != torch.tensor([0, 0, width, height]))  # [n, 4 edges]
    # The next tile shows all of such a piece, and more of its object.
    within_overlap = boxes[:, 2:] - boxes[:, :2] < options.tile * options.tile_overlap - 2 * margin
    sliver = (cut & within_overlap.repeat(1, 2)).any(1)
    order = scores.argsort(descending=True, stable=True)
    order = order[~sliver[order]]
    joined = _join_pieces(Found(boxes, scores, labels).where(order), seen_in[order], cut[order].any(1))
    return suppress(joined, nms_iou(options), options.max_detections)


def _join_pieces(found: Found, seen_in: Tensor, cut: Tensor) -> Found:
    """Unite each cut box with its continuations: boxes from other tiles that agree with it where the tiles overlap."""
    boxes, scores, labels = found
    free = torch.ones_like(cut)
    for piece in cut.nonzero()[:, 0].tolist():
        if not free[piece]:
            continue
        open_to = free & (labels == labels[piece])
        pending = [(boxes[piece].clone(), seen_in[piece])]
        open_to &= (seen_in != seen_in[piece]).any(1)
        while pending:
            box, window = pending.pop()
            agrees = _agreement(box, window, boxes, seen_in) > AGREEING_IOU
            for other in (open_to & agrees).nonzero()[:, 0].tolist():
                if open_to[other]:  # from each tile, only the best
                    open_to &= (seen_in != seen_in[other]).any(1)
                    pending.append((boxes[other], seen_in[other]))
                    free[other], scores[piece] = False, max(scores[piece], scores[other])
                    boxes[piece, :2].clamp_(max=boxes[other, :2])
                    boxes[piece, 2:].clamp_(min=boxes[other, 2:])
    return found.where(free)


def _agreement(box: Tensor, window: Tensor, boxes: Tensor, windows: Tensor) -> Tensor:
    """[n] the IoU of one box with each of the others, over what both of their windows show."""
    ours, theirs = _intersection(box, windows), _intersection(boxes, window)
    shared = _area(_intersection(ours, theirs))
    return shared / (_area(ours) + _area(theirs) - shared).clamp(min=1e-6)


def _intersection(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:])], -1)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)
