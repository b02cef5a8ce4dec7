"""Run models on images, folders or video."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import classification
import detection
from classification.config import ViewOptions
from detection.config import DetectorOptions
from detection.localization.config import StageOptions
from resight.options import Options, cli

GUESSES = 5
DRAWN_WITHOUT_THRESHOLD = 0.5


class Inputs(Options):
    """What to run"""

    source: tuple[Path, ...]
    """Images, videos, or folders of them."""
    model: tuple[str, ...]
    """A model file, run folder, ONNX file or name of published weights. Repeat the flag for an ensemble."""
    out: Path | None = None
    """Folder for predictions.json and the drawn copies. By default a new one in runs/."""
    draw: bool = True
    """Write a drawn copy of each image and video."""


class Config(ViewOptions, DetectorOptions, StageOptions, Inputs):
    """A localizer's classes"""

    classifier: tuple[str, ...] = ()
    """The classifier whose top five a localizer finds; repeat it for an ensemble. Submission files are written too."""


def predict(config: Config) -> None:
    """Detect objects in images, folders or videos, classify them, or localize a classifier's five guesses."""
    from resight_tools import localizing
    from resight_tools.tasks import read_models_and_task

    from resight.files import unused_path
    from resight.prediction.media import Annotator, annotate

    options = config.given_beyond(Inputs)
    models, task = read_models_and_task(config.model, options)
    out = config.out or unused_path(Path("runs/predictions"))
    if task == "localization":
        return localizing.predict(models, options, config.source, out, config.draw)
    describe, draw = (_detecting if task == "detection" else _classifying)(models, options)
    annotate(Annotator(describe, draw if config.draw else None), config.source, out)


def _detecting(models: list[Any], options: dict[str, Any]) -> tuple[Any, Any]:
    import numpy as np

    from resight.drawing import draw_boxes

    detector = detection.Detector.load(models, **options)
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

    return describe, draw


def _classifying(models: list[Any], options: dict[str, Any]) -> tuple[Any, Any]:
    from resight.drawing import draw_caption

    classifier = classification.Classifier.load(models, **options)

    def describe(images: list[Any]) -> list[dict[str, Any]]:
        return [{"scores": it.scores[:GUESSES].tolist(), "labels": it.labels[:GUESSES]} for it in classifier(images)]

    def draw(image: Any, found: dict[str, Any]) -> Any:
        guesses = zip(found["labels"], found["scores"], strict=True)
        return draw_caption(image, [f"{label} {score:.2f}" for label, score in guesses])

    return describe, draw


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(predict, Config, argv, positional="source")


if __name__ == "__main__":
    main()
