"""Detection as the commands see it: a `resight.task.Task`."""

__lazy_modules__ = [
    "numpy",
    "detection.checking",
    "detection.evaluation",
    "detection.exporting",
    "detection.inference.detector",
    "detection.model.files",
    "detection.report",
    "detection.training.run",
    "resight.checkpoints.model_files",
    "resight.drawing",
    "resight.prediction.media",
    "resight.task",
]

from pathlib import Path
from typing import Any

import numpy as np

from detection.checking import check_data as check
from detection.config import DetectorOptions, ScoringOptions
from detection.evaluation import ablation, scoring
from detection.exporting import export
from detection.inference.detector import Detector
from detection.model.files import is_detector as owns
from detection.report import write_report
from detection.training.run import train
from resight.checkpoints.model_files import Weights
from resight.drawing import draw_boxes
from resight.errors import UserError
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.prediction.media import Annotator
from resight.task import Scored

__all__ = ["check", "evaluate", "export", "load", "owns", "predict", "train", "write_report"]

NAME = "detection"
OPTIONS = {*DetectorOptions.model_fields, *ScoringOptions.model_fields, "ablate", "predictions"}
OPTIONS |= {*ReadingOptions.model_fields, *PredictionFileOptions.model_fields}
DRAWN_WITHOUT_THRESHOLD = 0.5


def load(source: list[Weights], **options: Any) -> Detector:
    return Detector.load(source, **options)


def evaluate(models: list[Weights], data: Path, split: str | None, out: Path, **options: Any) -> Scored:
    if options.get("metric") == "ilsvrc-loc":
        raise UserError(f"{models[0].source}: --metric ilsvrc-loc needs a localizer. Train one with train_loc.")
    if not options.pop("ablate", False):
        return Scored(scoring.evaluate(models or None, data, split, results=out, **options))
    if not models:
        raise UserError("--ablate needs a detector as --model.")
    table = ablation.ablate(models, data, split, out, **options)
    return Scored(table.last, table)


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
