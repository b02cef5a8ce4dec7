"""Detection as the commands see it: a `resight.task.Task`."""

__lazy_modules__ = [
    "numpy",
    "detection.checking",
    "detection.evaluation",
    "detection.exporting",
    "detection.inference.detector",
    "detection.inference.pipeline",
    "detection.model.files",
    "detection.report",
    "detection.training.run",
    "resight.checkpoints.model_files",
    "resight.drawing",
    "resight.prediction.media",
    "resight.task",
]

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from detection.checking import check_data as check
from detection.config import DetectorOptions, ScoringOptions
from detection.evaluation import ablation, scoring
from detection.exporting import export
from detection.inference.detector import Detector
from detection.inference.pipeline import ADDITIONS
from detection.model.files import is_detector as owns
from detection.report import write_report
from detection.training.run import train
from resight.checkpoints.model_files import Weights
from resight.drawing import draw_boxes
from resight.errors import UserError
from resight.options import flag
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.prediction.media import Annotator
from resight.task import Scored

__all__ = ["check", "evaluate", "export", "load", "owns", "predict", "train", "write_report"]

NAME = "detection"
OPTIONS = {*DetectorOptions.model_fields, *ScoringOptions.model_fields, "ablate", "predictions"}
OPTIONS |= {*ReadingOptions.model_fields, *PredictionFileOptions.model_fields}
RESULT_FILES = "results.json", "truth.coco"
DRAWN_WITHOUT_THRESHOLD = 0.5


def load(source: list[Weights], **options: Any) -> Detector:
    detector = Detector.load(source, **options)
    _refuse_idle(detector.options, options)
    return detector


def _refuse_idle(chosen: DetectorOptions, given: Collection[str]) -> None:
    off = [(name, addition) for name, addition in ADDITIONS.items() if not getattr(chosen, name)]
    idle = {setting: f"without {flag(name)}" for name, addition in off for setting in addition.settings}
    idle |= {"max_size": "on tiles"} if chosen.tile else {"tile_overlap": "without --tile"}
    idle |= {"nms": "with --refine, which uses --refine-nms"} if chosen.refine else {}
    if name := next((name for name in given if name in idle), None):
        raise UserError(f"{flag(name)} does nothing {idle[name]}. Leave it out.")


def evaluate(models: list[Weights], data: Path, split: str | None, out: Path, **options: Any) -> Scored:
    if options.get("metric") == "ilsvrc-loc":
        raise UserError(f"{models[0].source}: --metric ilsvrc-loc needs a localizer. Train one with train_loc.")
    if "scorer" in options and options.get("metric", "coco") != "coco":
        raise UserError(f"--scorer does nothing with --metric {options['metric']}. Leave it out.")
    if options.pop("ablate", False):
        if not models:
            raise UserError("--ablate needs a detector as --model.")
        table = ablation.ablate(models, data, split, out, **options)
        return Scored(table.last, table)
    if not models:
        return Scored(scoring.evaluate(None, data, split, **options))
    threshold = options.pop("threshold", None)
    detector = load(models, **DetectorOptions.taken_from(options).given())
    return Scored(scoring.evaluate(detector, data, split, results=out, threshold=threshold, **options))


def predict(models: list[Weights], **options: Any) -> Annotator:
    detector = load(models, **options)
    # A model that was never validated has no threshold, and its faint guesses would bury the picture.
    least = DRAWN_WITHOUT_THRESHOLD if detector.options.threshold is None else 0

    def describe(images: list[np.ndarray]) -> list[dict[str, Any]]:
        return [
            {"boxes": it.boxes.tolist(), "scores": it.scores.tolist(), "labels": it.labels} for it in detector(images)
        ]

    def draw(image: np.ndarray, found: dict[str, Any]) -> np.ndarray:
        shown = [
            (label, score) for label, score in zip(found["labels"], found["scores"], strict=True) if score >= least
        ]
        boxes = np.reshape(found["boxes"][: len(shown)], (-1, 4))
        captions = [f"{label} {score:.2f}" for label, score in shown]
        return draw_boxes(image, boxes, captions, [detector.classes.index(label) for label, _ in shown])

    return Annotator(describe, draw)
