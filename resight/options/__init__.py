"""Declaring and parsing options. Nothing here imports torch."""

from resight.options.declaring import Fraction, Options, flag, value_type
from resight.options.groups import (
    BUDGETS,
    DeviceOptions,
    JsonOptions,
    LoopOptions,
    OptimizerOptions,
    Precision,
    RunOptions,
    model_path,
)

__all__ = [
    "BUDGETS",
    "DeviceOptions",
    "Fraction",
    "JsonOptions",
    "LoopOptions",
    "OptimizerOptions",
    "Options",
    "Precision",
    "RunOptions",
    "flag",
    "model_path",
    "value_type",
]
