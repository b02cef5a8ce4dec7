"""Which detection found which object, by the VOC devkit's rule."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detection.data import Annotations, Predictions
from detection.data.annotations import paired_iou, to_xyxy


class Matches(NamedTuple):
    """A verdict on each of D detections. One that is neither true nor false met a difficult or crowd region."""

    true: np.ndarray  # [D] bool
    false: np.ndarray  # [D] bool
    rows: np.ndarray  # [D] the row of `truth.boxes` that it overlaps enough, also as a duplicate; else -1


def match_detections(truth: Annotations, predictions: Predictions, threshold: float = 0.5) -> Matches:
    """In score order, each takes its best-overlapping object of the class. If that is taken, it is false."""
    best, objects = np.zeros(len(predictions)), np.full(len(predictions), -1)
    for detections, candidates, ious in overlaps(truth, predictions):
        better = (ious >= threshold) & (ious > best[detections])
        best[detections[better]], objects[detections[better]] = ious[better], candidates[better]
    stated = truth.stated
    # Each table gets a last entry for "no object".
    ignored = np.append(stated.crowd | stated.difficult, False)[objects]
    rows = np.append(np.where(stated.usable, stated.usable.cumsum() - 1, -1), -1)[objects]
    claims = np.flatnonzero((objects >= 0) & ~ignored)
    claims = claims[np.argsort(-predictions.scores[claims], kind="stable")]
    true = np.zeros(len(predictions), bool)
    true[claims[np.unique(objects[claims], return_index=True)[1]]] = True
    return Matches(true, ~true & ~ignored, rows)


def overlaps(truth: Annotations, predictions: Predictions) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Every pair of a detection and an object of its image and class, as (detections, rows of `truth.stated`, IoUs).

    Round k pairs each detection with its k-th object, so memory stays linear however dense the scenes are.
    """
    keys = truth.stated.images * len(truth.classes) + truth.stated.labels
    order = np.argsort(keys, kind="stable")
    wanted = predictions.images * len(truth.classes) + predictions.labels
    first, end = np.searchsorted(keys[order], wanted, "left"), np.searchsorted(keys[order], wanted, "right")
    boxes, objects = predictions.boxes.astype(np.float64), to_xyxy(truth.stated.xywh)
    detections = np.arange(len(predictions))
    while len(detections := detections[first[detections] < end[detections]]):
        candidates = order[first[detections]]
        yield detections, candidates, paired_iou(boxes[detections], objects[candidates])
        first[detections] += 1
