"""What evaluate and predict do with a localizer. It meets its classifier here, as tasks don't import each other."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from classification import Classifier
from classification.classes import imagenet_names, positions
from classification.config import ViewOptions
from classification.data.split import in_threads
from detection.localization.config import LocalizerOptions
from detection.localization.localizer import ClassScores, Localizer
from detection.localization.submission import write_submissions
from resight.checkpoints.model_files import Weights
from resight.drawing import draw_boxes
from resight.errors import UserError
from resight.files import read_text
from resight.options import DeviceOptions, flag
from resight.prediction.media import Annotator, annotate

log = logging.getLogger("resight")


def load(models: list[Weights], options: dict[str, Any]) -> tuple[Localizer, ClassScores | None]:
    """The localizer and, with --classifier, the scores of its classes."""
    options = options.copy()
    source = options.pop("classifier", None)
    views = {name: options.pop(name) for name in ViewOptions.model_fields if name in options}
    if views and not source:
        raise UserError(f"{flag(min(views))} is for a localizer's classifier. Add --classifier MODEL, or leave it out.")
    if foreign := options.keys() - LocalizerOptions.model_fields.keys():
        raise UserError(f"{models[0].source}: a model for localization takes no {flag(min(foreign))}. Leave it out.")
    localizer = Localizer.load(models, **options)
    if not source:
        return localizer, None
    classifier = Classifier.load(source, **views, **localizer.options.only(DeviceOptions).model_dump())
    columns = positions(localizer.classes, classifier.classes)
    unknown = [name for name, column in zip(localizer.classes, columns, strict=True) if column < 0]
    if unknown:
        raise UserError(
            f"--classifier lacks {len(unknown)} of the localizer's {len(columns)} classes ({', '.join(unknown[:5])}). "
            "Give one that was trained on the same classes."
        )

    def classify(images: list[np.ndarray]) -> np.ndarray:
        chunks = (in_threads(lambda i: classifier.views(images[i]), chunk) for chunk in classifier.chunks(len(images)))
        return np.concatenate([classifier.probabilities(views) for views in chunks])[:, columns]

    return localizer, classify


def predict(models: list[Weights], options: dict[str, Any], sources: Sequence[Path], out: Path, drawing: bool) -> None:
    localizer, classify = load(models, options)
    if classify is None:
        raise UserError(f"{models[0].source}: a localizer must be told the classes. Add --classifier MODEL.")

    def describe(images: list[np.ndarray]) -> list[dict[str, Any]]:
        guesses = localizer.guess(images, classify)
        return [{"boxes": it.boxes.tolist(), "scores": it.scores.tolist(), "labels": it.labels} for it in guesses]

    def draw(image: np.ndarray, found: dict[str, Any]) -> np.ndarray:
        guesses = zip(found["labels"], found["scores"], strict=True)
        captions = [f"{imagenet_names().get(label, label)} {score:.2f}" for label, score in guesses]
        return draw_boxes(image, found["boxes"], captions, range(len(captions)))

    annotate(Annotator(describe, draw if drawing else None), sources, out)
    records = json.loads(read_text(out / "predictions.json"))
    write_submissions(out, records, dict(zip(localizer.classes, localizer.class_ids, strict=True)))
    log.info("Wrote submission.txt and submission.csv beside it.")
