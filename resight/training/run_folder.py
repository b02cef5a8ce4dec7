"""The files of a run. Only the first process writes, and every write is atomic."""

import dataclasses
import io
import json
import pickle
from pathlib import Path
from typing import Any

import torch
import yaml

from resight.checkpoints.migrations import migrated_state, stamped
from resight.checkpoints.model_files import require_finite
from resight.errors import UserError
from resight.files import write_bytes, write_text
from resight.options import LoopOptions
from resight.recipes import CONFIG_FILE
from resight.runtime import distributed
from resight.training.batches import BatchPlan
from resight.training.schedules import RunState
from resight.training.updates import Updater

STATE_FILE, METRICS_FILE = "resume.pt", "metrics.jsonl"


class RunFolder:
    def __init__(self, path: Path, task: str) -> None:
        self.path, self.task, self.writes = path, task, distributed.rank() == 0
        self._events: Any = None

    def write_options(self, config: LoopOptions) -> None:
        self._events = _tensorboard_writer(self.path) if config.tensorboard and self.writes else None
        distributed.gather(None)  # all processes have found the folder free before one writes to it
        if self.writes:
            options = {name: value for name, value in config.portable().items() if name != "resume"}
            stored = stamped({"task": config.task} | options)
            write_text(self.path / CONFIG_FILE, yaml.safe_dump(stored, allow_unicode=True, sort_keys=False))

    def record(self, state: RunState, values: dict[str, float | None]) -> None:
        state.history.append(values)
        if self.writes:
            # Rewritten whole, so that a resumed run drops the lines that it is about to repeat.
            write_text(self.path / METRICS_FILE, "".join(json.dumps(line) + "\n" for line in state.history))
        if self._events:
            for name, value in values.items():
                if value is not None and name != "step":
                    self._events.add_scalar(name, value, state.step)
            self._events.flush()

    def save(self, state: RunState, updater: Updater[Any], plan: BatchPlan) -> None:
        path = self.path / STATE_FILE
        require_finite(dict(updater.model.named_parameters()), f"{path} was not written: training has diverged")
        if self.writes:
            # Through memory, because torch.save reports a full disk as an internal error.
            content = io.BytesIO()
            saved = {"run": dataclasses.asdict(state), "updater": updater.state_dict(), "plan": _described(plan)}
            torch.save(stamped(saved), content)
            write_bytes(path, content.getbuffer())

    def release_if_unsaved(self) -> None:
        """After a failure. A run that saved nothing must not stand in the way of the corrected command."""
        if self.writes and not (self.path / STATE_FILE).exists() and not any(self.path.glob("*.safetensors")):
            for name in CONFIG_FILE, METRICS_FILE:
                (self.path / name).unlink(missing_ok=True)

    def restore(self, updater: Updater[Any], plan: BatchPlan) -> RunState:
        """The saved state, loaded into `updater` too; a fresh one if the run has not saved yet."""
        path = self.path / STATE_FILE
        remedy = "Start a new run with --weights set to this run's model."
        if not path.is_file():
            if (self.path / "model.safetensors").is_file():
                raise UserError(f"{path}: missing, so the run cannot continue. {remedy}")
            return RunState()
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            saved = migrated_state(saved, self.task, updater.parameter_names, str(path))
            updater.load_state_dict(saved["updater"])
        except UserError:
            raise
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
            raise UserError(f"{path}: damaged, or saved for other classes. {remedy}") from None
        if saved["plan"] != _described(plan):
            raise UserError(
                f"{path}: saved for {saved['plan']}, but the data, --accumulate and the number of processes now give "
                f"{_described(plan)}. Change them back. Or: {remedy}"
            )
        return RunState(**saved["run"])


def _described(plan: BatchPlan) -> str:
    """What gives a saved step its meaning."""
    return f"{len(plan.groups)} images in batches of {plan.batch_size}"


def _tensorboard_writer(run: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs its package: pip install tensorboard.") from None
    return SummaryWriter(str(run / "tensorboard"))
