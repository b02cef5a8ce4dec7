"""The guard of box conventions and class ids, for a file of predictions. Here the true objects are evidence too.

Shapes: D detections, of which S are sampled.
"""

from pathlib import Path

import numpy as np

from detection.data.annotations import Annotations, paired_iou
from detection.data.classes import look_up
from detection.data.conventions import BOX_FORMATS, guard, refusal, to_corners
from resight.errors import log
from resight.options.reading import BoxFormat

FLAG = "--prediction-box-format"
SAMPLE = 300  # of the most confident detections
HIT_IOU = 0.75  # at 0.5, corners near the top left pass for sizes
MIN_HITS = 5


def checked_corners(
    source: Path,
    truth: Annotations,
    images: np.ndarray,
    numbers: np.ndarray,
    scores: np.ndarray,
    assumed: BoxFormat,
    chosen: bool,
) -> np.ndarray:
    """[D, 4] the numbers as corners, unless they are far likelier in another convention."""
    sizes, sample = truth.sizes[images], _most_confident(scores)
    if np.isfinite(numbers).all():  # `Predictions.check` refuses the rest
        readings = {it: to_corners(numbers[sample], it, sizes[sample]) for it in BOX_FORMATS}
        hits = {it: np.count_nonzero(_labels_hit(truth, images[sample], boxes) >= 0) for it, boxes in readings.items()}
        likely = max(hits, key=hits.__getitem__)
        if hits[likely] < max(MIN_HITS, len(sample) / 20):
            guard(source, numbers, sizes, assumed, chosen, FLAG)
        elif not chosen and hits[likely] > 3 * hits[assumed]:
            evidence = (
                f"{hits[assumed]} of the {len(sample)} best detections lie on an object, where {hits[likely]} could"
            )
            raise refusal(source, evidence, assumed, likely, FLAG)
    return to_corners(numbers, assumed, sizes)


def warn_of_shifted_classes(
    source: Path,
    truth: Annotations,
    images: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    offset: int,
) -> None:
    """A model could be this wrong, so its score is still given."""
    sample = _most_confident(scores)
    true = _labels_hit(truth, images[sample], boxes[sample])
    ids, true = [truth.class_ids[label] for label in labels[sample][true >= 0].tolist()], true[true >= 0]
    for shift in (-1, 1) if len(true) >= 3 else ():
        if (agreeing := np.count_nonzero(look_up(ids, truth.class_ids, shift) == true)) > 0.6 * len(true):
            absent = np.count_nonzero(~np.isin(labels, truth.stated.labels))
            log.warning(
                "%s: its category ids look off by one: %d of %d detections are of a class without objects, and %d of "
                "%d that lie on an object have the neighbouring id. If so, give --prediction-class-offset %d.",
                *(source, absent, len(labels), agreeing, len(true), offset + shift),
            )


def _most_confident(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[:SAMPLE]


def _labels_hit(truth: Annotations, images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[S] the label of the object that each box lies on, or -1."""
    labels = np.full(len(boxes), -1)
    for row, (image, box) in enumerate(zip(images.tolist(), boxes, strict=True)):
        objects = truth.boxes[rows := truth.rows(image)]
        if len(objects) and np.isfinite(box).all():
            ious = paired_iou(objects, box[None])
            labels[row] = truth.labels[rows][ious.argmax()] if ious.max() >= HIT_IOU else -1
    return labels
