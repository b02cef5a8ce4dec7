"""How every task's `train` begins and ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from resight.options import LoopOptions, flag
from resight.recipes import new_or_resumed
from resight.runtime import distributed
from resight.runtime.devices import Runtime
from resight.training.run_folder import RunFolder

log = logging.getLogger("resight")


@dataclass(frozen=True)
class Run[Config: LoopOptions]:
    given: Config
    """The user's options or, when resuming, those that the run was started with."""
    runtime: Runtime
    folder: RunFolder

    def begin(self, config: Config) -> None:
        """Store the complete options, and say which were chosen for the user, as the flags that would override them."""
        chosen = {name: value for name, value in config.given().items() if name not in self.given.given()}
        if flags := [_as_flag(name, value) for name, value in chosen.items() if value not in (None, {}, ())]:
            log.info("Chose: %s", " ".join(flags))
        self.folder.write_options(config)


@contextmanager
def start[Config: LoopOptions](config: Config) -> Iterator[Run[Config]]:
    """Check the run folder, join the other processes and seed the initial weights."""
    config = new_or_resumed(config)
    runtime = Runtime.choose(config)
    distributed.join(runtime.device)
    torch.manual_seed(config.seed)
    run = Run(config, runtime, RunFolder(config.out, config.task))
    try:
        yield run
    except Exception:
        run.folder.release_if_unsaved()
        raise


def _as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    values = value if isinstance(value, tuple) else (value,)
    return " ".join([flag(name), *(f"{item:g}" if isinstance(item, float) else str(item) for item in values)])
