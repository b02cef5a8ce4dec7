"""The files of a run. Only the first process writes, and every write is atomic."""

import dataclasses
import io
import json
import os
import pickle
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
import yaml

from resight.checkpoints.migrations import migrated_state, stamped
from resight.checkpoints.model_files import read_model, require_finite
from resight.errors import UserError
from resight.files import read_bytes, write_bytes, write_text
from resight.options import LoopOptions
from resight.recipes import CONFIG_FILE, DATA_FILE, METRICS_FILE, saved_options
from resight.report.scorecard import SCORECARD_FILE
from resight.runtime import distributed
from resight.training.batches import BatchPlan
from resight.training.fingerprints import Fingerprint, class_changes
from resight.training.holdout import HOLDOUT_FILE
from resight.training.locking import locked
from resight.training.schedules import RunState
from resight.training.updates import Updater

STATE_FILE = "resume.pt"
MODEL_FILES = "model.safetensors", "best.safetensors", "rpn.safetensors"
OWN_FILES: tuple[str, ...] = CONFIG_FILE, STATE_FILE, METRICS_FILE, DATA_FILE, HOLDOUT_FILE, *MODEL_FILES
OWN_FILES += "proposals.safetensors", "report.html", SCORECARD_FILE


class RunFolder:
    def __init__(self, path: Path, task: str, resumes: bool) -> None:
        self.path, self.task, self.resumes, self.writes = path, task, resumes, distributed.rank() == 0
        self.has_progress = resumes
        """Whether anything has been saved after a step."""
        self._events: Any = None

    @classmethod
    @contextmanager
    def taken(cls, config: LoopOptions, resumes: bool) -> Iterator[Self]:
        """The folder `config.out`, locked. Unless its run is resumed, it must hold nothing that a run writes."""
        folder = cls(config.out, config.task, resumes)
        with ExitStack() as lock:
            distributed.on_first(lambda: lock.enter_context(locked(config.out)))
            if not resumes:
                distributed.on_first(lambda: _require_free(config))
            try:
                yield folder
            except (Exception, KeyboardInterrupt):
                folder._release_if_unsaved()
                raise
            finally:
                if folder._events:
                    folder._events.close()

    def require_same(self, data: dict[str, Fingerprint]) -> None:
        """Refuse to go on with other data than the run began with."""
        path, models = self.path / DATA_FILE, [self.path / name for name in MODEL_FILES if (self.path / name).is_file()]
        changes = {}
        if path.is_file():
            try:
                before = msgspec.msgpack.decode(read_bytes(path), type=dict[str, Fingerprint])
            except msgspec.DecodeError:
                raise UserError(f"{path}: damaged. Delete it if you are sure that the data is unchanged.") from None
            changes = {role: split.changes(before[role]) for role, split in data.items()}
        elif models:  # they still know the classes
            described = read_model(models[0]).description
            classes = list(map(os.fsencode, described.get("architecture", described)["classes"]))
            if classes != data["training"].classes:
                changes = {"training": list(class_changes(classes, data["training"].classes))}
        if changes.get("validation") == changes.get("training"):
            changes.pop("validation", None)
        if found := " ".join(f"In the {role} split: {'; '.join(own)}." for role, own in changes.items() if own):
            start = f" from this one's model: --weights {shlex.quote(str(models[0]))}" if models else ""
            raise UserError(
                f"{self.path}: the data has changed since this run began. {found} "
                f"Undo that to resume, or start a new run in another --out{start}."
            )

    def write_start(self, config: LoopOptions, data: dict[str, Fingerprint]) -> None:
        if self.writes:
            self._events = _tensorboard_writer(self.path) if config.tensorboard else None
            options = {name: value for name, value in config.portable().items() if name != "resume"}
            stored = stamped({"task": config.task} | options)
            write_text(self.path / CONFIG_FILE, yaml.safe_dump(stored, allow_unicode=True, sort_keys=False))
            if not self.resumes:
                write_bytes(self.path / DATA_FILE, msgspec.msgpack.encode(data))
        distributed.gather(None)

    def record(self, state: RunState, values: dict[str, float | None], steps_before: int) -> None:
        state.history.append(values)
        if self.writes:
            # Rewritten whole, so that a resumed run drops the lines that it is about to repeat.
            write_text(self.path / METRICS_FILE, "".join(json.dumps(line) + "\n" for line in state.history))
        if self._events:
            for name, value in values.items():
                if value is not None and name != "step":
                    self._events.add_scalar(name, value, steps_before + state.step)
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
        self.has_progress |= state.step > 0

    def save_model(self, name: str, state: RunState, write: Callable[[Path], None]) -> None:
        if self.writes:
            write(self.path / f"{name}.safetensors")
        self.has_progress |= state.step > 0

    def _release_if_unsaved(self) -> None:
        """After a failure. A run that has saved no progress must not stand in the way of the corrected command."""
        if self.writes and not self.has_progress:
            for name in OWN_FILES:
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
            raise UserError(f"{path}: damaged, or saved for another network. {remedy}") from None
        if saved["plan"] != _described(plan):
            raise UserError(
                f"{path}: saved for {saved['plan']}, but the data, --accumulate and the number of processes now give "
                f"{_described(plan)}. Change them back. Or: {remedy}"
            )
        return RunState(**saved["run"])


def _require_free(config: LoopOptions) -> None:
    out = config.out
    if out.resolve() in (path.resolve() for path in config.paths("data")):
        raise UserError(f"{out}: is the data set, which training never writes to. Choose another --out.")
    if found := [name for name in OWN_FILES if os.path.lexists(out / name)]:
        if saved_options(out):
            raise UserError(f"{out}: already holds a run. Continue it with --resume, or choose another --out.")
        raise UserError(f"{out}: holds {', '.join(found)}, which training would write over. Choose another --out.")


def _described(plan: BatchPlan) -> str:
    """What gives a saved step its meaning."""
    return f"{len(plan.groups)} images in batches of {plan.batch_size}"


def _tensorboard_writer(run: Path) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("--tensorboard needs its package: pip install tensorboard.") from None
    return SummaryWriter(str(run / "tensorboard"))
