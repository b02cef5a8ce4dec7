"""Score models or a file of predictions."""

__lazy_modules__ = ["resight_tools.tasks"]

from pathlib import Path
from typing import ClassVar, Literal

from resight_tools.tasks import find_task

from classification.config import ViewOptions
from detection.config import DetectorOptions, OutputOptions, ScoringOptions
from detection.localization.config import SearchOptions, StageOptions
from resight.console import is_first_process
from resight.errors import UserError, log
from resight.files import unused_path, write_json
from resight.options import Fraction, JsonOptions, cli, flag
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.outputs import protected
from resight.task import Scored, Task

COMMON = "model", "predictions", "data", "split", "metric", "out", "json", "refine", "ablate", "crops", "device"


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

    from_model: ClassVar = (*OutputOptions.model_fields, *SearchOptions.model_fields)

    predictions: Path | None = None
    """In place of a model: a COCO results file, or a folder of VOC devkit files."""
    ablate: bool = False
    """Add box refinement, context, multi-scale testing and the ensemble in turn, and score each step."""
    metric: Literal["coco", "voc07", "voc12", "ilsvrc-det", "ilsvrc-loc"] = "coco"  # type: ignore[assignment]
    """coco is AP over IoU 0.5 to 0.95, the next three are their devkits' mAP, and ilsvrc-loc is a localizer's error."""
    threshold: Fraction | None = None
    """The score from which the report counts precision, recall and errors; by default that of the best F1."""
    classifier: tuple[str, ...] = ()
    """The classifier whose top five a localizer is asked to find. Several make an ensemble."""


@cli.command(Config, common=COMMON)
def main(config: Config) -> None:
    """Score a detector, a classifier, a localizer or a file of detections, and write a report.

    example:
      resight evaluate --model run --data my-export --split test
    """
    if bool(config.model) == bool(config.predictions):
        raise UserError("Give either --model or --predictions.")
    if config.model and (foreign := config.given(*PredictionFileOptions.model_fields)):
        raise UserError(f"{flag(min(foreign))} is for a file of --predictions. Leave it out.")
    out = config.out or unused_path(Path("runs/evaluation"))
    if (out / "config.yaml").exists():
        raise UserError(f"{out}: holds a training run, whose report would be lost. Choose another --out.")
    task, models, options = find_task(config.model, config.given_beyond(Inputs), config.data)
    results = [out / name for name in task.RESULT_FILES if models]
    with protected([config.json, out / "report.html", *results], [config.data, config.predictions, *config.model]):
        scored = task.evaluate(models, config.data, config.split, out, **options)
        if is_first_process():
            _report(task, scored, config, out)


def _report(task: Task, scored: Scored, config: Config, out: Path) -> None:
    evaluation, table = scored
    if not evaluation.summary:
        log.info("The split has no labels, so its test server must score the detections.")
        return
    (table or evaluation).print()
    if config.json:
        scores = {"summary": evaluation.summary, "per_class": evaluation.per_class}
        write_json(config.json, scores | ({"ablation": table.as_json()} if table else {}), indent=2)
    task.write_report(out / "report.html", evaluation, options=config.model_dump(mode="json", exclude_unset=True))
    log.info("Wrote %s.", out / "report.html")


if __name__ == "__main__":
    main()
