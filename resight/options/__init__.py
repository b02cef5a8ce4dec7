"""Declaring and parsing options. Nothing here imports torch."""

from resight.options.declaring import Fraction, Needs, Options, flag
from resight.options.groups import DeviceOptions, JsonOptions, model_path
from resight.options.training import LoopOptions

__all__ = ["DeviceOptions", "Fraction", "JsonOptions", "LoopOptions", "Needs", "Options", "flag", "model_path"]
