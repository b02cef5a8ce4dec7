"""VOC's mean average precision: at 11 recalls as in 2007, or as the area under the curve as from 2010."""

import numpy as np

from detection.data import Annotations, Predictions
from detection.metrics.matching import match_detections
from detection.metrics.verdicts import Scores, Verdicts


def voc_verdicts(truth: Annotations, predictions: Predictions, limit: int | None) -> Verdicts:
    # Ties go by image, so that the order in which several processes deliver their images changes nothing.
    predictions = predictions.take(np.lexsort((predictions.images, -predictions.scores, predictions.labels)))
    if limit is not None:
        predictions = predictions.take(rank_in_image_and_class(predictions) < limit)
    true, false, _ = match_detections(truth, predictions)
    positives = ~(truth.stated.crowd | truth.stated.difficult)
    return Verdicts(predictions.images, predictions.labels, true[None], ~(true | false)[None], positives)


def mean_ap(truth: Annotations, verdicts: Verdicts, limit: int | None, eleven_points: bool) -> Scores:
    counted = ~verdicts.ignored[0]
    labels, true = verdicts.labels[counted], verdicts.true[0, counted]
    positives = np.bincount(truth.stated.labels[verdicts.positives], minlength=len(truth.classes))
    bounds = np.searchsorted(labels, np.arange(len(truth.classes) + 1))
    per_class: dict[str, float | None] = dict.fromkeys(truth.classes)
    curves = {}
    for label in np.flatnonzero(positives):
        hits, name = true[bounds[label] : bounds[label + 1]], truth.classes[label]
        recall, precision = _envelope(hits, positives[label])
        curves[name] = precision[np.searchsorted(recall, np.arange(101) / 100)]
        area = precision[:-1][hits].sum() / positives[label]
        per_class[name] = float(curves[name][::10].mean() if eleven_points else area)
    defined = [value for value in per_class.values() if value is not None]
    return Scores({"mAP": float(np.mean(defined)) if defined else None}, per_class, limit, curves)


def _envelope(hits: np.ndarray, positives: int) -> tuple[np.ndarray, np.ndarray]:
    """[D] recall after each detection, and [D + 1] the best precision from there on, ending in 0."""
    found = hits.cumsum()
    precision = np.append(found / np.arange(1, len(hits) + 1), 0)
    return found / positives, np.maximum.accumulate(precision[::-1])[::-1]


def rank_in_image_and_class(predictions: Predictions) -> np.ndarray:
    keys = predictions.labels * (predictions.images.max(initial=0) + 1) + predictions.images
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
