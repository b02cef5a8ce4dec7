"""Checking a data set's labels against a detector."""

from pathlib import Path

import numpy as np

from detection.data import Annotations
from detection.data.classes import relabelling
from detection.data.images import read_annotated
from detection.evaluation.label_errors import KINDS, find_label_errors
from detection.evaluation.running import detect_split, fitted_to
from detection.inference.detector import Detector
from resight.data.suspects import Audit, Suspect
from resight.report.pictures import Mark, Picture, thumbnail

LABEL, MODEL, OTHER = (255, 99, 99), (52, 211, 120), (190, 196, 208)
LEGEND = {"the label": LABEL, "what the model sees": MODEL, "other labels": OTHER}
VIEW_OVER_BOX, MIN_VIEW = 2.2, 96
MAX_OTHERS = 30


def audit(detector: Detector, truth: Annotations) -> Audit:
    """Of readable images. Crowds, difficult objects and classes that the model lacks are never suspected."""
    judged = (relabelling(truth.classes, detector.classes) >= 0)[truth.labels] & ~truth.ignored
    found = detect_split(fitted_to(detector, truth), truth).predictions
    errors = find_label_errors(truth, found, judged)

    def describe(index: int) -> Suspect:
        kind, row, detection, score = (column[index].item() for column in errors)
        seen, name = _rounded(found.boxes[detection]), truth.classes[found.labels[detection]]
        box, label = (seen, None) if row < 0 else (_rounded(truth.boxes[row]), truth.classes[truth.labels[row]])
        return Suspect(str(truth.files[found.images[detection]]), KINDS[kind], box, score, label, name, seen)

    def picture(index: int, suspect: Suspect) -> Picture:
        return _close_up(truth, found.images[errors.detections[index]], errors.rows[index], suspect)

    return Audit.of(errors.scores, int(judged.sum()), describe, picture, LEGEND)


def _rounded(box: np.ndarray) -> list[float]:
    return box.astype(float).round(2).tolist()


def _close_up(truth: Annotations, image: int, row: int, suspect: Suspect) -> Picture:
    """The suspect with its surroundings, as in a whole image a small object could not be judged."""
    boxes, extent = np.array([suspect.box, suspect.suggested_box]), truth.sizes[image, ::-1]
    first, last, shape = boxes[:, :2].min(0), boxes[:, 2:].max(0), np.array([4 / 3, 1])
    view = np.minimum(shape * max(MIN_VIEW, VIEW_OVER_BOX * ((last - first) / shape).max()), extent).astype(int)
    (left, top), (width, height) = ((first + last - view) / 2).clip(0, extent - view).astype(int), view.tolist()

    def placed(boxes: np.ndarray) -> np.ndarray:
        return (boxes - np.array([left, top, left, top])).clip(0, [width, height, width, height])

    rows = truth.rows(image)
    marks = [
        Mark(box.tolist(), truth.classes[truth.labels[other]], OTHER)
        for other, box in enumerate(placed(truth.boxes[rows]), rows.start)
        if other != row and (box[2:] > box[:2]).all()
    ][:MAX_OTHERS]
    labelled, seen = placed(boxes).tolist()
    if suspect.label is not None:
        marks.append(Mark(labelled, suspect.label, LABEL, pinned=True))
    marks.append(Mark(seen, suspect.suggested_label, MODEL, dashed=True, pinned=True))
    source = thumbnail(read_annotated(truth, image)[top : top + height, left : left + width], 360)
    return Picture(source, (height, width), Path(suspect.file).name, f"{suspect.score:.2f} · {suspect.finding}", marks)
