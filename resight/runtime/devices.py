"""Where a model runs, and in which precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from resight.errors import UserError, log
from resight.options import DeviceOptions
from resight.runtime.private import cpu_has_bf16

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
NO_TENSOR_CORES = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|MX[45]50")
"""Turing's small chips. Their capability is that of the large ones, but their fp16 convolutions can give NaN."""

_warn_once = cache(log.warning)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, options: DeviceOptions) -> "Runtime":
        device = _choose_device(options.device)
        return cls(device, _fastest_dtype(device) if options.precision == "auto" else DTYPES[options.precision])

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def place[Module: nn.Module](self, module: Module) -> Module:
        """Move a module here, channels-last. Its weights stay float32."""
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        reduced = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if reduced else None, enabled=reduced)

    def __str__(self) -> str:
        return f"{self.device} in {next(name for name, dtype in DTYPES.items() if dtype == self.dtype)}"


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    enabled = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if enabled else nullcontext()


@contextmanager
def explaining_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # The CPU allocator raises a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise UserError(f"Out of memory. {remedy}") from None
        raise


def _choose_device(asked: str) -> torch.device:
    name = ("cuda" if torch.cuda.is_available() else "cpu") if asked == "auto" else asked
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        probe = torch.ones(1, device=name)  # torch calls a GPU available even if it has no kernel to fill this with
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if "no kernel image" not in str(error):
            raise UserError(f"--device {name}: {str(error).splitlines()[0].rstrip('.')}. Try --device cpu.") from None
        cause = f"This build of torch has no kernels for the {torch.cuda.get_device_name(name)}"
        remedy = "Install one that has from https://pytorch.org/get-started/locally"
        if asked != "auto":
            raise UserError(f"--device {asked}: {cause}. {remedy}, or give --device cpu.") from None
        _warn_once(f"{cause}, so the CPU is used. {remedy}.")
        return torch.device("cpu")
    return probe.device


def _fastest_dtype(device: torch.device) -> torch.dtype:
    # Emulated bf16 is several times slower than float32, so ask for the instructions themselves.
    if device.type == "cuda":
        if (generation := torch.cuda.get_device_capability(device)[0]) >= 8:
            return torch.bfloat16
        tensor_cores = generation == 7 and not NO_TENSOR_CORES.search(torch.cuda.get_device_name(device))
        return torch.float16 if tensor_cores else torch.float32
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bf16() else torch.float32
