"""A detector's AP on bootstrap resamples of its validation images."""

import numpy as np

from detection.config import Metric
from detection.data import Annotations, Predictions
from detection.metrics.coco_matching import coco_verdicts
from detection.metrics.ilsvrc import ilsvrc_verdicts
from detection.metrics.scoring import detection_limit
from detection.metrics.verdicts import Rule, weighted_ap
from detection.metrics.voc import voc_verdicts
from resight.files import file_checksum
from resight.report.scorecard import Resamples, Scorecard

RULES: dict[Metric, Rule] = {"coco": "coco", "voc07": "11 points", "voc12": "area", "ilsvrc-det": "area"}


def resamples_of(truth: Annotations) -> Resamples:
    contents, images = list(map(file_checksum, truth.files.tolist())), truth.box_images
    return Resamples.of(contents, truth.classes, images, truth.labels, np.round(10 * truth.boxes), truth.ignored)


def scorecard(truth: Annotations, predictions: Predictions, metric: Metric, limit: int | None) -> Scorecard:
    """An image's verdicts don't depend on the other images, so they are reached once for all the resamples."""
    if metric == "coco":
        verdicts = coco_verdicts(truth, predictions, limit or detection_limit(truth))
    else:
        verdicts = (ilsvrc_verdicts if metric == "ilsvrc-det" else voc_verdicts)(truth, predictions, limit)
    resamples, objects = resamples_of(truth), truth.stated.take(verdicts.positives)
    bounds, classes, scores = np.searchsorted(verdicts.labels, np.arange(len(truth.classes) + 1)), {}, []
    for label, name in enumerate(truth.classes):
        own, homes = slice(*bounds[label : label + 2]), objects.images[objects.labels == label]
        detections = verdicts.images[own], verdicts.true[:, own], verdicts.ignored[:, own]
        scores.append(weighted_ap(*detections, resamples.counts, resamples.totals(homes), RULES[metric]))
        classes[name] = len(np.unique(homes))
    per_class = np.array(scores)
    return Scorecard(
        metric="AP" if metric == "coco" else "mAP",
        rule=metric,
        images=len(truth),
        digest=resamples.digest,
        classes=classes,
        scores=np.ma.masked_invalid(per_class).mean(0).filled(np.nan),
        per_class=per_class,
    )
