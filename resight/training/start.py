"""How every task's `train` begins and announces itself."""

import logging
from typing import Any

import torch

from resight.options import LoopOptions, flag
from resight.recipes import new_or_resumed
from resight.runtime import distributed
from resight.runtime.devices import Runtime

log = logging.getLogger("resight")


def start[Config: LoopOptions](config: Config) -> tuple[Config, Runtime]:
    """Check the run folder, join the other processes and seed the initial weights."""
    config = new_or_resumed(config)
    runtime = Runtime.choose(config)
    distributed.join(runtime.device)
    torch.manual_seed(config.seed)
    return config, runtime


def log_choices(given: LoopOptions, resolved: LoopOptions) -> None:
    """Say what was chosen for the user, as the flags that would override it."""
    chosen = {name: value for name, value in resolved.given().items() if name not in given.given()}
    if flags := [_as_flag(name, value) for name, value in chosen.items() if value not in (None, {}, ())]:
        log.info("Chose: %s", " ".join(flags))


def _as_flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    values = value if isinstance(value, tuple) else (value,)
    return " ".join([flag(name), *(f"{item:g}" if isinstance(item, float) else str(item) for item in values)])
