"""Score models or a file of predictions."""

__lazy_modules__ = ["resight_tools.tasks"]

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from resight_tools.tasks import find_task

from classification.config import ViewOptions
from detection.config import DetectorOptions, ScoringOptions
from detection.localization.config import StageOptions
from resight.console import is_first_process
from resight.errors import UserError
from resight.files import unused_path, write_json
from resight.options import JsonOptions, cli, flag
from resight.options.reading import PredictionFileOptions, ReadingOptions

log = logging.getLogger("resight")


class Inputs(JsonOptions):
    """What to score"""

    data: Path
    """A data set's root folder, its .zip, or one annotation file."""
    split: str | None = None
    """By default the split that the model was validated on, or else the data set's validation or test split."""
    model: tuple[str, ...] = ()
    """A model file, run folder, ONNX file or name of published weights. Several make an ensemble."""
    out: Path | None = None
    """Folder for report.html and a detector's COCO and VOC result files. By default a new one in runs/."""


class Config(PredictionFileOptions, ReadingOptions, ViewOptions, DetectorOptions, StageOptions, ScoringOptions, Inputs):
    """How to score"""

    predictions: Path | None = None
    """In place of a model: a COCO results file, or a folder of VOC devkit files."""
    ablate: bool = False
    """Add box refinement, context, multi-scale testing and the ensemble in turn, and score each step."""
    metric: Literal["coco", "voc07", "voc12", "ilsvrc-det", "ilsvrc-loc"] = "coco"  # type: ignore[assignment]
    """coco is AP over IoU 0.5 to 0.95, the next three are their devkits' mAP, and ilsvrc-loc is a localizer's error."""
    classifier: tuple[str, ...] = ()
    """The classifier whose top five a localizer is asked to find. Several make an ensemble."""


def evaluate(config: Config) -> None:
    """Score a detector, a classifier, a localizer or a file of detections, and write a report."""
    if bool(config.model) == bool(config.predictions):
        raise UserError("Give either --model or --predictions.")
    if config.model and (foreign := config.given(*PredictionFileOptions.model_fields)):
        raise UserError(f"{flag(min(foreign))} is for a file of --predictions. Leave it out.")
    config.check_json("summary")
    out = config.out or unused_path(Path("runs/evaluation"))
    if (out / "config.yaml").exists():
        raise UserError(f"{out}: holds a training run, whose report would be lost. Choose another --out.")
    task, models, options = find_task(config.model, config.given_beyond(Inputs))
    evaluation, table = task.evaluate(models, config.data, config.split, out, **options)
    if not is_first_process():
        return
    if not evaluation.summary:
        log.info("The split has no labels, so its test server must score the detections.")
        return
    (table or evaluation).print()
    if config.json:
        scores = {"summary": evaluation.summary, "per_class": evaluation.per_class}
        write_json(config.json, scores | ({"ablation": table.as_json()} if table else {}), indent=2)
    task.write_report(out / "report.html", evaluation, options=config.model_dump(mode="json", exclude_unset=True))
    log.info("Wrote %s.", out / "report.html")


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(evaluate, Config, argv)


if __name__ == "__main__":
    main()
