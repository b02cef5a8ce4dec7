"""Score models or a file of predictions."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import classification
import detection
from classification.config import ViewOptions
from detection.config import DetectorOptions, ScoringOptions
from detection.localization.config import StageOptions
from resight.errors import UserError
from resight.files import unused_path, write_json
from resight.options import JsonOptions, cli

log = logging.getLogger("resight")

Scored = tuple[Any, Any, Callable[..., None]]
"""An evaluation, the paper's table of its steps if there is one, and the function that writes its report."""


class Inputs(JsonOptions):
    """What to score"""

    data: Path
    """A data set's root folder, or one annotation file."""
    split: str | None = None
    """By default the split that the model was validated on, or else the data set's validation or test split."""
    model: tuple[str, ...] = ()
    """A model file, run folder, ONNX file or name of published weights. Several make an ensemble."""
    predictions: Path | None = None
    """In place of a model: a COCO results file, or a folder of VOC devkit files."""
    ablate: bool = False
    """Add box refinement, context, multi-scale testing and the ensemble in turn, and score each step."""
    out: Path | None = None
    """Folder for report.html and a detector's COCO and VOC result files. By default a new one in runs/."""


class Config(ViewOptions, DetectorOptions, StageOptions, ScoringOptions, Inputs):
    """Metric and classes"""

    metric: Literal["coco", "voc07", "voc12", "ilsvrc-det", "ilsvrc-loc"] = "coco"  # type: ignore[assignment]
    """coco is AP over IoU 0.5 to 0.95, the next three are their devkits' mAP, and ilsvrc-loc is a localizer's error."""
    classifier: tuple[str, ...] = ()
    """The classifier whose top five a localizer is asked to find. Several make an ensemble."""


def evaluate(config: Config) -> None:
    """Score a detector, a classifier, a localizer or a file of detections, and write a report."""
    if bool(config.model) == bool(config.predictions):
        raise UserError("Give either --model or --predictions.")
    config.check_json("summary")
    out = config.out or unused_path(Path("runs/evaluation"))
    if (out / "config.yaml").exists():
        raise UserError(f"{out}: holds a training run, whose report would be lost. Choose another --out.")
    models, task = [], "localization" if config.metric == "ilsvrc-loc" else "detection"
    if config.model:
        from resight_tools.tasks import read_models_and_task

        models, task = read_models_and_task(config.model, config.given_beyond(Inputs))
    if config.metric == "ilsvrc-loc" and task == "detection":
        raise UserError(f"{config.model[0]}: --metric ilsvrc-loc needs a localizer. Train one with train_loc.")
    if config.ablate and not (models and task == "detection"):
        raise UserError("--ablate needs a detector as --model.")
    score = {"classification": _classification, "detection": _detection, "localization": _localization}[task]
    evaluation, table, write_report = score(config, models, out)
    if os.environ.get("RANK", "0") != "0":
        return
    if not evaluation.summary:
        log.info("The split has no labels, so its test server must score the detections.")
        return
    (table or evaluation).print()
    if config.json:
        scores = {"summary": evaluation.summary, "per_class": evaluation.per_class}
        write_json(config.json, scores | ({"ablation": table.as_json()} if table else {}), indent=2)
    write_report(out / "report.html", evaluation, options=config.model_dump(mode="json", exclude_unset=True))
    log.info("Wrote %s.", out / "report.html")


def _classification(config: Config, models: list[Any], _: Path) -> Scored:
    from classification.report import write_report

    return classification.evaluate(models, config.data, config.split, **config.given_beyond(Inputs)), None, write_report


def _detection(config: Config, models: list[Any], out: Path) -> Scored:
    from detection.report import write_report

    options = config.given_beyond(Inputs)
    if config.ablate:
        table = detection.ablate(models, config.data, config.split, out, **options)
        return table.last, table, write_report
    evaluation = detection.evaluate(models or None, config.data, config.split, config.predictions, out, **options)
    return evaluation, None, write_report


def _localization(config: Config, models: list[Any], _: Path) -> Scored:
    from resight_tools import localizing

    from detection import localization
    from detection.localization.report import write_report

    options = config.given_beyond(Inputs)
    if options.pop("metric", "ilsvrc-loc") != "ilsvrc-loc":
        raise UserError(f"{models[0].source}: a localizer is scored by --metric ilsvrc-loc.")
    if models:
        localizer, classify = localizing.load(models, options)
        evaluation = localization.evaluate(localizer, config.data, config.split, classify)
    else:
        evaluation = localization.evaluate(None, config.data, config.split, None, config.predictions, **options)
    return evaluation, evaluation, write_report


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(evaluate, Config, argv)


if __name__ == "__main__":
    main()
