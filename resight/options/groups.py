"""The options that several commands share."""

import warnings
from pathlib import Path
from typing import Literal

from resight.options.declaring import Options

Precision = Literal["auto", "fp32", "bf16", "fp16"]


def model_path(source: str | Path) -> Path:
    """A run folder stands for its final model."""
    path = Path(source).expanduser() if str(source).startswith("~/") else Path(source)
    return path / "model.safetensors" if path.is_dir() else path


class DeviceOptions(Options):
    """Hardware"""

    device: str = "auto"
    """cpu, cuda, cuda:N or mps; auto takes a CUDA GPU if there is one."""
    precision: Precision = "auto"
    """Mixed precision (AMP). auto is bf16 where the hardware has it, fp16 on older tensor cores, and else fp32."""


with warnings.catch_warnings(action="ignore"):  # the field hides only a deprecated method of pydantic

    class JsonOptions(Options):
        """For scripts"""

        json: Path | None = None  # type: ignore[assignment]
        """Write the results to this file."""
