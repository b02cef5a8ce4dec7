"""Ranking a split's likely label errors, from a detector's final detections alone, so that any detector will do.

Shapes: G labels and D detections of one image, S suspects.
"""

from typing import Final, NamedTuple

import numpy as np

from detection.data import Annotations, Predictions
from detection.data.annotations import box_areas, row_starts

KINDS: Final = "missed object", "wrong class", "loose box"
MISSED, WRONG_CLASS, LOOSE = range(3)

MIN_PAIR_IOU = 0.25
OWN_CLASS_WEIGHT = 3
"""A little support for a label's own class outweighs much for another, which look-alikes get too."""
NOISE_RANK, NOISE_FLOOR = 0.04, 0.2


class LabelErrors(NamedTuple):
    """Each [S]."""

    kinds: np.ndarray
    """Indices into `KINDS`."""
    rows: np.ndarray
    """The label, as a row of `Annotations.boxes`; -1 for a missed object."""
    detections: np.ndarray
    """What the model puts in its place, as a row of the predictions."""
    scores: np.ndarray


def find_label_errors(truth: Annotations, found: Predictions, judged: np.ndarray) -> LabelErrors:
    """`judged` [M] marks the labels that may be suspected. The others still account for the objects under them."""
    order, starts = np.lexsort((-found.scores, found.images)), row_starts(found.images, len(truth))
    none = np.zeros(0, int)
    parts = [LabelErrors(none, none, none, np.zeros(0))]
    for image in np.flatnonzero(np.diff(starts)).tolist():
        own, rows = order[starts[image] : starts[image + 1]], truth.rows(image)
        labels = truth.boxes[rows], truth.labels[rows], truth.crowd[rows], judged[rows]
        kinds, suspects, detections, evidence = _in_image(*labels, found.take(own))
        parts.append(LabelErrors(kinds, np.where(suspects < 0, -1, rows.start + suspects), own[detections], evidence))
    errors = LabelErrors(*map(np.concatenate, zip(*parts, strict=True)))
    # Sets differ in where model and labels often disagree for no fault: fuzzy outlines, look-alikes, distant objects.
    # So evidence is weighed against what is common for its kind in this set.
    common = int(NOISE_RANK * np.count_nonzero(judged)) + 1
    noise = np.array([np.sort(errors.scores[errors.kinds == kind])[::-1][common:].max(initial=0) for kind in range(3)])
    return errors._replace(scores=errors.scores / (errors.scores + noise[errors.kinds] + NOISE_FLOOR))


def _in_image(
    boxes: np.ndarray, labels: np.ndarray, crowd: np.ndarray, judged: np.ndarray, found: Predictions
) -> LabelErrors:
    """`found` comes best first. The scores are evidence, from 0 to 1."""
    (ious, inside), same = _overlaps(boxes, found.boxes), labels[:, None] == found.labels  # [G, D]
    partners = _pair(ious * np.sqrt(found.scores) * (same & (ious > MIN_PAIR_IOU)))
    free = ~np.isin(np.arange(len(found)), partners) & ~(inside[crowd] > 0.5).any(0)

    # Wrong class: a detection that no label accounts for lies on the label, and the label's own class scores little.
    rivals = found.scores * _ramp(ious, 0.2, 0.6) * (~same & free)
    other, own = rivals.max(1), (found.scores * (same & (ious > 0.4))).max(1)
    wrong = other / (other + OWN_CLASS_WEIGHT * own + 0.1)
    # Loose box: the model is sure of the object, and outlines it elsewhere.
    fit = ious[np.arange(len(boxes)), partners]
    loose = found.scores[partners] ** 2 * _ramp(fit, 0.75, 0.45) * (partners >= 0)
    is_wrong, evidence = wrong > loose, np.maximum(wrong, loose) * judged
    suspects, proposed = np.flatnonzero(evidence), np.where(is_wrong, rivals.argmax(1), partners)

    # Missed object: a detection away from the labels, which repeats no better one and explains no suspect.
    free[proposed[evidence > 0.5]] = False
    missed = found.scores * _ramp(ious.max(0, initial=0), 0.6, 0.3) * free
    strays = np.flatnonzero(missed)
    repeats = (_overlaps(found.boxes, found.boxes[strays])[0] > 0.5) & (np.arange(len(found))[:, None] < strays)
    strays = strays[~repeats.any(0)]
    return LabelErrors(
        np.r_[np.where(is_wrong, WRONG_CLASS, LOOSE)[suspects], np.full(len(strays), MISSED)],
        np.r_[suspects, np.full(len(strays), -1)],
        np.r_[proposed[suspects], strays],
        np.r_[evidence[suspects], missed[strays]],
    )


def _pair(affinity: np.ndarray) -> np.ndarray:
    """[G] each label's detection or -1, taking the pairs of [G, D] from the strongest down."""
    labels, detections = np.nonzero(affinity)
    order = np.argsort(-affinity[labels, detections], kind="stable")
    partners, taken = np.full(len(affinity), -1), set()
    for label, detection in zip(labels[order].tolist(), detections[order].tolist(), strict=True):
        if partners[label] < 0 and detection not in taken:
            partners[label] = detection
            taken.add(detection)
    return partners


def _overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each [len(first), len(second)]: the IoU, and the share of the second box that lies inside the first."""
    width, height = (
        (np.minimum.outer(first[:, n + 2], second[:, n + 2]) - np.maximum.outer(first[:, n], second[:, n])).clip(0)
        for n in (0, 1)
    )
    shared, areas = width * height, [box_areas(boxes).clip(1e-6) for boxes in (first, second)]
    return shared / (np.add.outer(*areas) - shared), shared / areas[1]


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return ((values - zero) / (one - zero)).clip(0, 1)
