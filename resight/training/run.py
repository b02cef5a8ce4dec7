"""How every task's `train` begins and ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from resight.errors import UserError, log
from resight.options import LoopOptions, flag
from resight.recipes import reading_of_run, resumed
from resight.runtime import distributed
from resight.runtime.devices import Runtime
from resight.training.callbacks import Callback
from resight.training.fingerprints import Fingerprint
from resight.training.run_folder import RunFolder


@dataclass(frozen=True)
class Run[Config: LoopOptions]:
    given: Config
    """The user's options or, when resuming, those that the run was started with."""
    runtime: Runtime
    folder: RunFolder
    callbacks: Sequence[Callback]

    def begin(self, config: Config, training: Fingerprint, validation: Fingerprint) -> None:
        """Check and store the complete options and the data. Nothing is written before this."""
        data = {"training": training, "validation": validation}
        if self.folder.resumes:
            self.folder.require_same(data)
        else:
            config.require_effect(self.given.given())
        unsaid = self.given.given() | config.without_effect(dict(config))
        chosen = {name: value for name, value in config.given().items() if name not in unsaid}
        if flags := [_as_flag(name, value) for name, value in chosen.items() if value not in (None, {}, ())]:
            log.info("Chose: %s", " ".join(flags))
        self.folder.write_start(config, data)


@contextmanager
def start[Config: LoopOptions](config: Config, callbacks: Sequence[Callback] = ()) -> Iterator[Run[Config]]:
    """Join the other processes, take the run folder for as long as the block lasts, and seed the initial weights."""
    stored = resumed(config)
    config = stored or _with_earlier_reading(config)
    runtime = Runtime.choose(config)
    distributed.join(runtime.device)
    with RunFolder.taken(config, resumes=stored is not None) as folder:
        torch.manual_seed(config.seed)
        yield Run(config, runtime, folder, callbacks)


def _with_earlier_reading[Config: LoopOptions](config: Config) -> Config:
    """Data that the run given as --weights was trained on is read as that run read it."""
    data, unset = config.paths("data"), dict(config).keys() - config.model_fields_set
    readings = [reading_of_run(config.weights, path) for path in data]
    kept = {name: value for reading in readings for name, value in reading.items() if name in unset}
    if not kept:
        return config
    if {} in readings:
        raise UserError(
            f"{data[readings.index({})]}: is new to {config.weights}, which read its own data with "
            f"{', '.join(map(flag, kept))}. One value serves all data sets: give one that suits them all."
        )
    log.info("Reading the data as %s did: %s", config.weights, " ".join(map(_as_flag, kept, kept.values())))
    return config.completed(**kept)


def _as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    values = value if isinstance(value, tuple) else (value,)
    return " ".join([flag(name), *(f"{item:g}" if isinstance(item, float) else str(item) for item in values)])
