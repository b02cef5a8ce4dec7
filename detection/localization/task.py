"""Localization as the commands see it: a `resight.task.Task`. Its `classifier` option is a loaded classifier."""

__lazy_modules__ = [
    "detection.checking",
    "detection.localization",
    "detection.localization.files",
    "detection.localization.report",
    "detection.localization.submission",
    "resight.checkpoints.model_files",
    "resight.drawing",
    "resight.prediction.job",
]

from functools import partial
from pathlib import Path
from typing import Any

from detection.checking import check_data as check  # noqa: F401
from detection.localization import Localizer
from detection.localization import evaluate as score
from detection.localization import train as train
from detection.localization.config import LocalizerOptions
from detection.localization.files import is_localizer as owns  # noqa: F401
from detection.localization.report import write_report as write_report
from detection.localization.submission import write_submissions
from resight.checkpoints.model_files import Weights
from resight.drawing import draw_boxes
from resight.errors import UserError
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.prediction.job import Annotator
from resight.task import Scored

NAME = "localization"
OPTIONS = {*LocalizerOptions.model_fields, "classifier", "metric", "predictions"}
OPTIONS |= {*ReadingOptions.model_fields, *PredictionFileOptions.model_fields}
RESULT_FILES: tuple[str, ...] = ()


def load(source: list[Weights], **options: Any) -> Localizer:
    if "short_sides" in options and not options.get("dense", True):
        raise UserError("--short-sides does nothing with --no-dense. Leave one of them out.")
    return Localizer.load(source, **options)


def evaluate(models: list[Weights], data: Path, split: str | None, out: Path | None, **options: Any) -> Scored:
    if options.pop("metric", "ilsvrc-loc") != "ilsvrc-loc":
        raise UserError(f"{models[0].source}: a localizer is scored by --metric ilsvrc-loc.")
    if models:
        classifier, reading = options.pop("classifier", None), ReadingOptions.taken_from(options)
        localizer = load(models, **options)
        classify = classifier and classifier.scores_of(localizer.classes)
        evaluation = score(localizer, data, split, classify, **reading.given())
    else:
        evaluation = score(None, data, split, **options)
    return Scored(evaluation, evaluation)


def predict(models: list[Weights], classifier: Any = None, **options: Any) -> Annotator:
    if classifier is None:
        raise UserError(f"{models[0].source}: a localizer must be told the classes. Add --classifier MODEL.")
    localizer = load(models, **options)
    classify, names = classifier.scores_of(localizer.classes), classifier.readable_names(localizer.classes)

    def describe(images: list[Any]) -> list[dict[str, Any]]:
        return [found.to_record() for found in localizer.guess(images, classify)]

    def draw(image: Any, found: dict[str, Any]) -> Any:
        captions = [
            f"{names[label]} {score:.2f}" for label, score in zip(found["labels"], found["scores"], strict=True)
        ]
        return draw_boxes(image, found["boxes"], captions, range(len(captions)))

    ids = dict(zip(localizer.classes, localizer.class_ids, strict=True))
    return Annotator(describe, draw, writers=[partial(write_submissions, class_ids=ids)])


def export(model: Weights, out: Path, data: Path | None, int8_data: Path | None, **options: Any) -> Path:
    raise UserError(f"{model.source}: is a localizer, which cannot be exported. Give a detector or a classifier.")
