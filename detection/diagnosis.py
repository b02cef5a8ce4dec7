"""Where a detector goes wrong: the score threshold with the best F1, and the kind of each error at a threshold.

Matching is at IoU 0.5. Crowd and difficult regions are neither to be found nor wrong to find.
Shapes: D detections, M rows of `truth.boxes`.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from detection.data import Annotations, Predictions
from detection.metrics.matching import match_detections, overlaps

MATCH_IOU = 0.5
NEAR_IOU = 0.1


class Kind(IntEnum):
    """The verdict on a detection. The last four are errors."""

    IGNORED = 0
    RIGHT = 1
    WRONG_CLASS = 2  # on an object of another class, which nothing else found
    DUPLICATE = 3  # on an object that another detection has taken
    MISPLACED = 4  # near an object of its class, but not near enough
    BACKGROUND = 5


class ThresholdCurves(NamedTuple):
    """[T] each, over all classes, for keeping the detections that score at least each threshold. Thresholds fall."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray


@dataclass(frozen=True, eq=False)
class Diagnosis:
    truth: Annotations
    detections: Predictions  # those that reach the threshold, best first
    kinds: np.ndarray  # [D] Kind
    objects: np.ndarray  # [D] the row that a RIGHT or WRONG_CLASS detection took; else -1
    missed: np.ndarray  # [M] bool: objects that no detection took

    def confusions(self) -> tuple[np.ndarray, np.ndarray]:
        """(true, predicted) class of each detection and missed object. The background is class len(classes)."""
        background, counts = len(self.truth.classes), self.kinds != Kind.IGNORED
        true = np.append(self.truth.labels, background)[self.objects[counts]]
        missed = self.truth.labels[self.missed]
        return np.r_[true, missed], np.r_[self.detections.labels[counts], np.full(len(missed), background)]

    def worst_images(self, count: int) -> np.ndarray:
        """The images with the most errors, worst first. None is without an error."""
        errors = np.bincount(np.r_[self.detections.images[self.kinds > Kind.RIGHT], self.truth.box_images[self.missed]])
        return np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]


def threshold_curves(truth: Annotations, predictions: Predictions) -> ThresholdCurves:
    true, false, _ = _match(truth, predictions)
    counted = np.flatnonzero(true | false)
    order = counted[np.argsort(-predictions.scores[counted], kind="stable")]
    scores = predictions.scores[order].astype(np.float64)
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # no threshold can part equal scores
    hits, kept, objects = true[order].cumsum()[ends], ends + 1, np.count_nonzero(~truth.ignored)
    return ThresholdCurves(scores[ends], hits / kept, hits / max(objects, 1), 2 * hits / (kept + objects))


def best_f1_threshold(truth: Annotations, predictions: Predictions) -> float | None:
    """Midway between the last score to keep and the next, so that rounding flips neither. None if nothing is found."""
    curves = threshold_curves(truth, predictions)
    if not curves.f1.any():
        return None
    best = curves.f1.argmax()
    return float(np.append(curves.thresholds, min(0, curves.thresholds[-1]))[best : best + 2].mean())


def diagnose(truth: Annotations, predictions: Predictions, threshold: float) -> Diagnosis:
    kept = np.flatnonzero(predictions.scores.astype(np.float64) >= threshold)
    detections = predictions.take(kept[np.argsort(-predictions.scores[kept], kind="stable")])
    usable = _usable_only(truth)
    true, false, rows = _match(truth, detections)
    kinds = np.select([true, false], [Kind.RIGHT, Kind.BACKGROUND], Kind.IGNORED)
    objects = np.where(true, rows, -1)
    missed = ~truth.ignored
    missed[objects[true]] = False

    def overlapping(kind: Kind, candidates: np.ndarray, iou: float, any_class: bool) -> tuple[np.ndarray, np.ndarray]:
        """The detections of a kind that overlap one of the [M] candidates, and the row that each overlaps most."""
        asking = np.flatnonzero(kinds == kind)
        best = _best_overlap(usable, candidates, detections.take(asking), iou, any_class)
        return asking[best >= 0], best[best >= 0]

    kinds[false & (rows >= 0)] = Kind.DUPLICATE
    confused, taken = overlapping(Kind.BACKGROUND, missed, MATCH_IOU, any_class=True)
    taken, first = np.unique(taken, return_index=True)
    kinds[confused[first]], objects[confused[first]], missed[taken] = Kind.WRONG_CLASS, taken, False
    kinds[overlapping(Kind.BACKGROUND, ~truth.ignored, MATCH_IOU, any_class=True)[0]] = Kind.DUPLICATE
    kinds[overlapping(Kind.BACKGROUND, ~truth.ignored, NEAR_IOU, any_class=False)[0]] = Kind.MISPLACED
    return Diagnosis(truth, detections, kinds, objects, missed)


def _usable_only(truth: Annotations) -> Annotations:
    """So that the rows of `stated`, which matching works on, are those of `boxes`."""
    return replace(truth, stated=truth.stated.take(truth.stated.usable))


def _match(truth: Annotations, predictions: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """VOC's matching, and COCO's rule that a detection mostly inside a crowd of its class is not false."""
    true, false, rows = match_detections(_usable_only(truth), predictions, MATCH_IOU)
    crowds = truth.stated.take(truth.stated.crowd)
    areas, crowd_areas = predictions.xywh[:, 2:].prod(1), crowds.xywh[:, 2:].prod(1)
    for detections, regions, ious in overlaps(replace(truth, stated=crowds), predictions):
        shared = ious * (areas[detections] + crowd_areas[regions]) / (1 + ious)
        false[detections[shared > MATCH_IOU * areas[detections]]] = False
    return true, false, rows


def _best_overlap(
    truth: Annotations, candidates: np.ndarray, detections: Predictions, iou: float, any_class: bool
) -> np.ndarray:
    """[D] the row, of the [M] candidates, that each detection overlaps most and by at least `iou`; else -1."""
    stated = truth.stated.take(candidates)
    if any_class:
        stated = stated._replace(labels=np.zeros_like(stated.labels))
        detections = replace(detections, labels=np.zeros_like(detections.labels))
    rows = match_detections(replace(truth, stated=stated), detections, iou).rows
    return np.append(np.flatnonzero(candidates), -1)[rows]
