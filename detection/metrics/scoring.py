"""One entry to all the metrics, and how many detections they count."""

import math
from typing import get_args

import numpy as np

from detection.config import Metric, Scorer
from detection.data import Annotations, Predictions
from detection.metrics.coco import SCORERS, score_coco
from detection.metrics.ilsvrc import ilsvrc_verdicts
from detection.metrics.verdicts import Scores
from detection.metrics.voc import mean_ap, voc_verdicts
from resight.errors import UserError

COCO_LIMIT = 100
PROPOSALS_PER_DETECTION = 2


def detection_limit(truth: Annotations) -> int:
    """How many detections an image may have: COCO's 100, unless some image has more objects than that."""
    most = int(np.bincount(truth.stated.images[~truth.stated.crowd], minlength=1).max())
    # Half as many again leaves room for false detections that outscore true ones.
    return COCO_LIMIT if most <= COCO_LIMIT else 100 * math.ceil(1.5 * most / 100)


def counts_for(detections: int) -> dict[str, int]:
    """The proposals that it takes to find so many objects in one image, where that is more than COCO has."""
    if detections <= COCO_LIMIT:
        return {}
    return {"proposals": PROPOSALS_PER_DETECTION * detections, "candidates": 3 * PROPOSALS_PER_DETECTION * detections}


def score(
    truth: Annotations,
    predictions: Predictions,
    metric: Metric = "coco",
    max_detections: int | None = None,
    scorer: Scorer = "hotcoco",
) -> Scores:
    """Without `max_detections`, COCO counts `detection_limit(truth)` of them, and VOC all, as its devkit does."""
    for value, choices in ((metric, get_args(Metric)), (scorer, SCORERS)):
        if value not in choices:
            raise UserError(f"Cannot score with '{value}'. Choose from {', '.join(choices)}.")
    if max_detections is not None and max_detections < 1:
        raise UserError(f"max_detections is {max_detections}. It should be at least 1.")
    if not truth.labelled or not truth.classes:
        raise UserError(f"{truth.source}: '{truth.name}' has no labels. Choose another split, or use its test server.")
    predictions.check(truth)
    if metric == "coco":
        return score_coco(truth, predictions, max_detections or detection_limit(truth), scorer)
    verdicts = (ilsvrc_verdicts if metric == "ilsvrc-det" else voc_verdicts)(truth, predictions, max_detections)
    return mean_ap(truth, verdicts, max_detections, eleven_points=metric == "voc07")
