"""Keeping a hold-out held out: when a run resumes, and when a later run starts from its model."""

import json
from collections.abc import Sequence
from pathlib import Path

from resight.checkpoints.model_files import read_model
from resight.data.holdout import NO_PRECEDENT, Precedent
from resight.data.splits import Validated
from resight.errors import UserError
from resight.files import read_text, write_json
from resight.options import LoopOptions, model_path
from resight.recipes import CONFIG_FILE
from resight.runtime import distributed

HOLDOUT_FILE = "holdout.json"


def precedent_of(config: LoopOptions) -> Precedent:
    """The hold-out of the run that is being resumed, or else that of the model which a new run starts from."""
    path = model_path(config.weights)
    return _held_before(config, path)._replace(run=path.parent if path.is_file() else None)


def _held_before(config: LoopOptions, model: Path) -> Precedent:
    if config.resume and (config.out / CONFIG_FILE).is_file():
        if not (path := config.out / HOLDOUT_FILE).is_file():
            return Precedent(binding=True)
        try:
            return Precedent(record=json.loads(read_text(path))["record"], binding=True)
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path}: damaged. Start a new run with --weights set to this run's model.") from None
    if model.suffix == ".safetensors" and model.is_file():
        return Precedent.of(Validated.of(read_model(model).description))
    return NO_PRECEDENT


def keep_holdout(out: Path, validated: Validated, files: Sequence[str]) -> None:
    if validated.record and distributed.rank() == 0:
        write_json(out / HOLDOUT_FILE, {"split": validated.split, "files": files, "record": validated.record}, indent=1)
