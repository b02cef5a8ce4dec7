"""Score models or a file of predictions."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import classification
import detection
from classification.config import ViewOptions
from detection.config import DetectorOptions, ScoringOptions
from detection.localization.config import StageOptions
from resight import cli
from resight.config import JsonOptions
from resight.errors import UserError
from resight.files import unused_path, write_json

log = logging.getLogger("resight")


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
    options = config.given_beyond(Inputs)
    out = config.out or unused_path(Path("runs/evaluation"))
    if (out / "config.yaml").exists():
        raise UserError(f"{out}: holds a training run, whose report would be lost. Choose another --out.")
    if config.predictions:
        if config.ablate:
            raise UserError("--ablate needs --model.")
        if config.metric == "ilsvrc-loc":
            return _evaluate_localization(config, out, [], options)
        evaluation = detection.evaluate(None, config.data, config.split, config.predictions, **options)
        return _finish(config, out, evaluation)

    from detection.localization.files import is_localizer
    from detection.model.files import is_detector
    from resight.weights import read_models

    models = read_models(config.model)
    if is_localizer(models[0]) or config.metric == "ilsvrc-loc":
        return _evaluate_localization(config, out, models, options)
    if is_detector(models[0]):
        return _evaluate_detector(config, out, models, options)
    if config.ablate:
        raise UserError(f"{models[0].source}: --ablate needs a detector.")
    _finish(config, out, classification.evaluate(models, config.data, config.split, **options))


def _evaluate_detector(config: Config, out: Path, models: list[Any], options: dict[str, Any]) -> None:
    from detection.data import write_coco_results, write_voc_results
    from detection.evaluation import scored
    from detection.running import detect_split, prepare

    if config.ablate:
        ablation = detection.ablate(models, config.data, config.split, **options)
        return _finish(config, out, ablation.last, ablation)
    options = {name: value for name, value in options.items() if name not in ScoringOptions.model_fields}
    detector, truth = prepare(models, config.data, config.split, **options)
    predictions = detect_split(detector, truth).predictions
    if _writes():
        write_coco_results(out / "results.json", predictions, truth)
        write_voc_results(out / "voc", predictions, truth)
        log.info("Wrote the detections to %s and %s.", out / "results.json", out / "voc")
    if truth.labelled:
        _finish(config, out, scored(truth, predictions, config, detector.options.max_detections))
    else:
        log.info("'%s' has no labels, so its test server must score them.", truth.name)


def _evaluate_localization(config: Config, out: Path, models: list[Any], options: dict[str, Any]) -> None:
    from resight_tools import localizing

    from detection import localization

    if options.pop("metric", "ilsvrc-loc") != "ilsvrc-loc":
        raise UserError(f"{models[0].source}: a localizer is scored by --metric ilsvrc-loc.")
    if models:
        localizer, classify = localizing.load(models, options)
        return _finish(config, out, localization.evaluate(localizer, config.data, config.split, classify))
    _finish(config, out, localization.evaluate(None, config.data, config.split, None, config.predictions, **options))


def _finish(config: Config, out: Path, evaluation: Any, ablation: Any = None) -> None:
    if hasattr(evaluation, "oracle"):
        from detection.localization.report import write_report

        ablation = evaluation
    elif hasattr(evaluation, "truth"):
        from detection.report import write_report  # type: ignore[assignment]
    else:
        from classification.report import write_report  # type: ignore[assignment]

    if not _writes():
        return
    (ablation or evaluation).print()
    if config.json:
        scores = {"summary": evaluation.summary, "per_class": evaluation.per_class}
        write_json(config.json, scores | ({"ablation": ablation.as_json()} if ablation else {}), indent=2)
    write_report(out / "report.html", evaluation, options=config.model_dump(mode="json", exclude_unset=True))
    log.info("Wrote %s.", out / "report.html")


def _writes() -> bool:
    return os.environ.get("RANK", "0") == "0"


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(evaluate, Config, argv)


if __name__ == "__main__":
    main()
