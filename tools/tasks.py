"""Which task a model is for, in the commands that take any."""

from collections.abc import Mapping, Sequence
from typing import Any

from classification.config import ClassifierOptions, ViewOptions
from detection.localization.files import is_localizer
from detection.model.files import is_detector
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import read_models
from resight.errors import UserError
from resight.options import flag


def read_models_and_task(sources: Sequence[str], options: Mapping[str, Any]) -> tuple[list[Weights], str]:
    """The models and their task, once it is clear that none of the options is for another task."""
    models = read_models(sources)
    task = "localization" if is_localizer(models[0]) else "detection" if is_detector(models[0]) else "classification"
    foreign = {
        "classification": options.keys() - ClassifierOptions.model_fields.keys(),
        "detection": options.keys() & {*ViewOptions.model_fields, "classifier"},
    }.get(task)
    if foreign:
        raise UserError(f"{models[0].source}: a model for {task} takes no {flag(min(foreign))}. Leave it out.")
    return models, task
