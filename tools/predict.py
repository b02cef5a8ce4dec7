"""Run models on images, folders or video."""

__lazy_modules__ = ["resight_tools.tasks", "resight.prediction.media"]

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from resight_tools.tasks import find_task

from classification.config import ViewOptions
from detection.config import DetectorOptions, OutputOptions
from detection.localization.config import SearchOptions, StageOptions
from resight.files import unused_path
from resight.options import Options, cli
from resight.outputs import protected
from resight.prediction.media import annotate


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

    from_model: ClassVar = (*OutputOptions.model_fields, *SearchOptions.model_fields)

    classifier: tuple[str, ...] = ()
    """The classifier whose top five a localizer finds; repeat it for an ensemble. Submission files are written too."""


def predict(config: Config) -> None:
    """Detect objects in images, folders or videos, classify them, or localize a classifier's five guesses."""
    task, models, options = find_task(config.model, config.given_beyond(Inputs))
    annotator, out = task.predict(models, **options), config.out or unused_path(Path("runs/predictions"))
    with protected([out / "predictions.json"], config.source):
        annotate(annotator if config.draw else annotator._replace(draw=None), config.source, out)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(predict, Config, argv, positional="source")


if __name__ == "__main__":
    main()
