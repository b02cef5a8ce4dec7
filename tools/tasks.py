"""Finding the task of a model. A localizer meets its classifier here, as tasks don't import each other."""

__lazy_modules__ = ["resight.checkpoints.model_files", "resight.checkpoints.weights"]

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from classification import task as classification
from classification.config import ViewOptions
from detection import task as detection
from detection.localization import task as localization
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import read_models
from resight.errors import UserError
from resight.options import DeviceOptions, flag
from resight.recipes import reading_of_run
from resight.task import Task

TASKS: tuple[Task, ...] = (localization, detection, classification)


def find_task(
    sources: Sequence[str], options: dict[str, Any], data: Path | None = None
) -> tuple[Task, list[Weights], dict[str, Any]]:
    """The task, the models, and the options as the task takes them. Without models, the metric tells the task."""
    models, options = read_models(sources) if sources else [], options.copy()
    if data:
        options = reading_of_run(models, data) | options
    if models:
        task = next(task for task in TASKS if task.owns(models[0]))
    else:
        task = localization if options.get("metric") == "ilsvrc-loc" else detection
    views = ViewOptions.taken_from(options).given() if options.get("classifier") else {}
    if foreign := options.keys() - task.OPTIONS:
        source = models[0].source if models else options["predictions"]
        lacks_classifier = task is localization and min(foreign) in ViewOptions.model_fields
        remedy = "Add --classifier MODEL, or leave it out" if lacks_classifier else "Leave it out"
        raise UserError(f"{source}: is for {task.NAME}, and takes no {flag(min(foreign))}. {remedy}.")
    if classifiers := options.get("classifier"):
        hardware = {name: options[name] for name in DeviceOptions.model_fields if name in options}
        options["classifier"] = classification.load(read_models(classifiers), **views, **hardware)
    return task, models, options
