"""Running a detector over a split, in one process or several."""

import logging
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection.data import (
    Annotations,
    Predictions,
    match_classes,
    read_split,
    write_coco_results,
    write_voc_results,
)
from detection.data.images import read_each
from detection.data.training_splits import unseen_split
from detection.inference.detector import Detector
from detection.metrics.scoring import COCO_LIMIT, detection_limit
from resight.checkpoints.weights import Source
from resight.console import progress
from resight.errors import Problem, UserError
from resight.runtime import distributed
from resight.runtime.devices import Runtime
from resight.runtime.threads import prefetched

log = logging.getLogger("resight")

PROPOSALS_PER_DETECTION = 2


class Detected(NamedTuple):
    predictions: Predictions
    problems: list[Problem]
    seconds_per_image: float
    """In the detector, without reading the files."""


def prepare(
    model: Detector | Source | Sequence[Source], data: str | os.PathLike[str], split: str | None, **options: Any
) -> tuple[Detector, Annotations]:
    """The detector and the split to evaluate: by default the one that it was validated on, so never trained on."""
    detector = model.with_options(**options) if isinstance(model, Detector) else Detector.load(model, **options)
    distributed.join(Runtime.choose(detector.options).device)
    truth = read_split(Path(data), split) if split else unseen_split(Path(data), detector.validated)
    return fitted_to(detector, truth), truth


def check_classes(classes: Sequence[str], truth: Annotations) -> None:
    """Refuse a split that has none of a model's classes, and warn of those that the model lacks."""
    places = match_classes(classes, truth.classes)
    if all(place is None for place in places):
        raise UserError(
            f"{truth.source}: has none of the model's classes ({', '.join(classes[:5])}...), but "
            f"{', '.join(truth.classes[:5])}. Use the same names on both sides."
        )
    if unknown := [truth.classes[label] for label in np.unique(truth.labels).tolist() if label not in places]:
        log.warning("The model doesn't know %s, and scores 0 there.", ", ".join(unknown))


def fitted_to(detector: Detector, truth: Annotations) -> Detector:
    """With room for as many detections as these images need."""
    check_classes(detector.classes, truth)
    if "max_detections" in detector.given:
        return detector
    limit = detection_limit(truth)
    raised = {name: count for name, count in counts_for(limit).items() if count > getattr(detector.options, name)}
    given = {name: count for name, count in raised.items() if name not in detector.given and not detector.options.tile}
    return detector.with_options(**given, max_detections=limit)


def counts_for(detections: int) -> dict[str, int]:
    """The proposals that it takes to find so many objects in one image, where that is more than COCO has."""
    if detections <= COCO_LIMIT:
        return {}
    return {"proposals": PROPOSALS_PER_DETECTION * detections, "candidates": 3 * PROPOSALS_PER_DETECTION * detections}


def detect_split(detector: Detector, truth: Annotations, tolerant: bool = False) -> Detected:
    """Detections labelled by the split's classes. An unreadable image is an error or, if `tolerant`, yields none."""
    relabel = np.array([-1 if place is None else place for place in match_classes(detector.classes, truth.classes)])
    # By shape, so that batches fill. Processes take whole batches, so that their number changes no result.
    order = np.lexsort(truth.sizes.T).tolist()
    batches = [order[first : first + detector.batch_size] for first in range(0, len(order), detector.batch_size)]
    mine = [batches[number] for number in distributed.my_share(len(batches))]
    rows, problems, seconds = {}, list[Problem](), 0.0

    with progress("Detecting") as show:
        for done, images in enumerate(prefetched(partial(read_each, truth, problems), mine), 1):
            if problems and not tolerant:
                break
            started = time.perf_counter()
            found = detector.find(list(images.values()))
            seconds += time.perf_counter() - started
            for index, (boxes, scores, labels) in zip(images, found, strict=True):
                rows[index] = np.full(len(scores), index), boxes.numpy(), scores.numpy(), relabel[labels.numpy()]
            show(done / len(mine), f"{len(truth)} images")
    shares = distributed.gather((rows, problems, seconds))
    rows = {index: row for share in shares for index, row in share[0].items()}
    problems = sorted(problem for share in shares for problem in share[1])
    if problems and not (tolerant and rows):
        raise UserError(problems[0].message)
    predictions = Predictions(*map(np.concatenate, zip(*(rows[index] for index in sorted(rows)), strict=True)))
    return Detected(predictions.take(predictions.labels >= 0), problems, sum(share[2] for share in shares) / len(rows))


def write_results(folder: Path, predictions: Predictions, truth: Annotations) -> None:
    """In the forms that COCO's and VOC's test servers take."""
    if distributed.rank() == 0:
        write_coco_results(folder / "results.json", predictions, truth)
        write_voc_results(folder / "voc", predictions, truth)
        log.info("Wrote the detections to %s and %s.", folder / "results.json", folder / "voc")
