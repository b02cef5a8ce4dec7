"""ILSVRC's two rules: mean average precision for DET, and the error of LOC."""

from typing import NamedTuple

import numpy as np

from detection.data import Annotations, Predictions
from detection.metrics.matching import overlaps
from detection.metrics.verdicts import Verdicts
from detection.metrics.voc import rank_in_image_and_class

IOU, PIXEL_TOLERANCE, GUESSES = 0.5, 10, 5


def ilsvrc_verdicts(truth: Annotations, predictions: Predictions, limit: int | None) -> Verdicts:
    """A crowd box excludes its image from its class's score, which is how the devkit's excluded pairs are read."""
    stated, count = truth.stated, len(truth.classes)
    pairs = stated.images * count + stated.labels
    predictions = predictions.take(np.lexsort((predictions.images, -predictions.scores, predictions.labels)))
    kept = ~np.isin(predictions.images * count + predictions.labels, pairs[stated.crowd])
    predictions = predictions.take(kept & (rank_in_image_and_class(predictions) < (limit or np.inf)))
    objects = _best_free_objects(truth, predictions)
    ignored = np.append(stated.difficult, False)[None, objects]
    positives = ~stated.difficult & ~np.isin(pairs, pairs[stated.crowd])
    return Verdicts(predictions.images, predictions.labels, (objects >= 0) & ~ignored, ignored, positives)


def _best_free_objects(truth: Annotations, predictions: Predictions) -> np.ndarray:
    """[D] the row of `truth.stated` that each detection takes, in their order, or -1."""
    sides = truth.stated.xywh[:, 2:].clip(0)
    thresholds = np.minimum(IOU, sides.prod(1) / (sides + PIXEL_TOLERANCE).prod(1))
    claims: list[tuple[int, float, int]] = []
    for detections, candidates, ious in overlaps(truth, predictions):
        enough = (ious >= thresholds[candidates]) & (ious > 0)
        claims += zip(detections[enough].tolist(), (-ious[enough]).tolist(), candidates[enough].tolist(), strict=True)
    objects, taken = np.full(len(predictions), -1), np.zeros(len(sides), bool)
    for detection, _, candidate in sorted(claims):
        if objects[detection] < 0 and not taken[candidate]:
            objects[detection], taken[candidate] = candidate, not truth.stated.difficult[candidate]
    return objects


class Examples(NamedTuple):
    """What there is to localize: each class of each image, unless all its objects are crowds or difficult. Sorted."""

    images: np.ndarray  # [E]
    labels: np.ndarray  # [E]

    @classmethod
    def of(cls, truth: Annotations) -> "Examples":
        stated, count = truth.stated, max(len(truth.classes), 1)
        pairs = (stated.images * count + stated.labels)[stated.usable & ~(stated.crowd | stated.difficult)]
        return cls(*np.divmod(np.unique(pairs), count))

    def within(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each example of these images, its image's place among them, and its class."""
        bounds = np.searchsorted(self.images, [images, images + 1])
        labels = np.concatenate([self.labels[first:end] for first, end in bounds.T])
        return np.repeat(np.arange(len(images)), bounds[1] - bounds[0]), labels


def top5_misses(truth: Annotations, predictions: Predictions) -> np.ndarray:
    """[E] which examples are missed by all of their image's five best guesses."""
    predictions = predictions.take(np.lexsort((-predictions.scores, predictions.images)))
    ranks = np.arange(len(predictions)) - np.searchsorted(predictions.images, predictions.images)
    return _misses(truth, predictions.take(ranks < GUESSES))


def oracle_misses(truth: Annotations, predictions: Predictions) -> np.ndarray:
    """[E] which examples are missed by the best guess of their own class."""
    predictions = predictions.take(np.argsort(-predictions.scores, kind="stable"))
    return _misses(truth, predictions.take(rank_in_image_and_class(predictions) == 0))


def _misses(truth: Annotations, guesses: Predictions) -> np.ndarray:
    right = np.zeros(len(guesses), bool)
    for rows, objects, ious in overlaps(truth, guesses):
        right[rows] |= (ious >= IOU) & ~truth.stated.crowd[objects]
    images, labels = Examples.of(truth)
    count = len(truth.classes)
    return ~np.isin(images * count + labels, (guesses.images * count + guesses.labels)[right])
