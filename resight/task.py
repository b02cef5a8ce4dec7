"""What a command can ask of a task. Each task's `task` module is one such object."""

__lazy_modules__ = ["resight.checkpoints.model_files", "resight.data.checking", "resight.prediction.job"]

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from resight.checkpoints.model_files import Weights
from resight.data.checking import DataCheck
from resight.prediction.job import Annotator


class Scored(NamedTuple):
    evaluation: Any
    """The task's own, with `summary`, `per_class`, `scorecard` and `print`."""
    table: Any = None
    """The paper's table of the steps that led to it, with `print` and `as_json`."""


class Task(Protocol):
    NAME: str
    OPTIONS: set[str]
    """The options of evaluate, predict and export that this task takes."""

    RESULT_FILES: tuple[str, ...]
    """What `evaluate` writes for a model."""

    def owns(self, weights: Weights) -> bool: ...

    def check(self, data: Path, split: str | None, reading: Any, model: Any = None) -> DataCheck:
        """`model` is what `load` returns."""

    def train(self, config: Any) -> Any: ...

    def load(self, source: list[Weights], **options: Any) -> Any: ...

    def evaluate(
        self, models: list[Weights], data: Path, split: str | None, out: Path | None, **options: Any
    ) -> Scored:
        """Without models, the options name a file of `predictions`. Result files go to the folder `out`, if any."""

    def write_report(self, path: Path, evaluation: Any, *, options: Mapping[str, Any]) -> None: ...

    def predict(self, models: list[Weights], **options: Any) -> Annotator: ...

    def export(self, model: Weights, out: Path, data: Path | None, int8_data: Path | None) -> Path: ...
