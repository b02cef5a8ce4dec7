"""Reading run folders of any task. Runs that differ only in their seed are one experiment."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from resight.errors import UserError, log
from resight.files import read_text
from resight.outputs import file_digest
from resight.recipes import CONFIG_FILE, DATA_FILE, FREE_ON_RESUME, METRICS_FILE, saved_options
from resight.report.charts import Line
from resight.report.scorecard import SCORECARD_FILE, Scorecard

INCIDENTAL = {"seed", *FREE_ON_RESUME} - {"precision"}
DATA_CHECKSUM = "data checksum"
"""Stands among the options, so that one command run on changed data is another experiment."""


class Run(NamedTuple):
    folder: Path
    options: dict[str, Any]
    """Without the incidental ones."""
    history: list[dict[str, Any]]
    card: Scorecard | None = None
    """Of the final weights."""
    rescored: dict[str, float | None] | None = None
    """Scores on other images, in place of the run's own."""

    @classmethod
    def read(cls, folder: Path) -> "Run":
        path, options = folder / METRICS_FILE, saved_options(folder)
        try:
            history = [json.loads(line) for line in read_text(path).splitlines() if line.strip()]
        except json.JSONDecodeError as error:
            raise UserError(f"{path}: damaged ({error.msg}). Leave this run out.") from None
        if (folder / DATA_FILE).is_file():
            options[DATA_CHECKSUM] = file_digest(folder / DATA_FILE)[:8]
        run = cls(folder, {name: value for name, value in options.items() if name not in INCIDENTAL}, history)
        if not (run.scores and (folder / SCORECARD_FILE).is_file()):
            return run
        # A run that was killed as it finished can be left with the card of an earlier stage.
        card = Scorecard.read(folder / SCORECARD_FILE)
        score = run.scores.get(card.metric)
        return run._replace(card=card) if score is not None and abs(score - card.scores[0]) < 1e-4 else run

    @property
    def scores(self) -> dict[str, float | None]:
        """Those of the final weights. A run that has not finished has none."""
        if self.rescored is not None:
            return self.rescored
        last, options = self.history[-1] if self.history else {}, self.options
        budgets = ("epoch", "epochs", 1), ("step", "steps", 1), ("seconds", "minutes", 60)
        spent = any(
            options.get(name) and last.get(key, 0) >= round(unit * options[name], 2) for key, name, unit in budgets
        )
        # These end short of their budget: a localizer's last stage has only a share of it.
        stopped = (options.get("early_stop") or options.get("rpn_share")) and (self.folder / "report.html").is_file()
        scores = {key.removeprefix("val_"): value for key, value in last.items() if key.startswith("val_")}
        return scores if spent or stopped else {}

    def size(self) -> tuple[int, int] | None:
        """The final model's parameters, and the bytes of its file."""
        path = self.folder / "model.safetensors"
        try:
            with safe_open(path, "numpy") as file:
                names = [name for name in file.keys() if not ("running_" in name or "num_batches" in name)]  # noqa: SIM118
                return sum(math.prod(file.get_slice(name).get_shape()) for name in names), path.stat().st_size
        except (SafetensorError, OSError):
            return None

    def points(self, key: str) -> np.ndarray:
        """[N, 2] epochs and values."""
        return np.array([(line["epoch"], line[key]) for line in self.history if line.get(key) is not None])


class Experiment(NamedTuple):
    key: str
    """A letter that stands for it in tables."""
    name: str
    runs: list[Run]

    @property
    def title(self) -> str:
        return f"{self.key}: {self.name}"

    @property
    def card(self) -> Scorecard | None:
        """The mean over the runs, if all were scored on the same images."""
        cards = [run.card for run in self.runs if run.card]
        if len(cards) < len(self.runs) or len({(card.digest, *card.classes) for card in cards}) > 1:
            return None
        scores, per_class = np.mean([it.scores for it in cards], 0), np.mean([it.per_class for it in cards], 0)
        return replace(cards[0], scores=scores, per_class=per_class)

    def finals(self, score: str) -> list[float]:
        return [value for run in self.runs if (value := run.scores.get(score)) is not None]

    def curve(self, key: str, factor: float) -> Line:
        """The mean and standard deviation over the runs, where all of them have got to."""
        points = [found for run in self.runs if len(found := run.points(key))]
        if not points:
            return Line(self.title, [], [])
        epochs = min(points, key=lambda found: found[-1, 0])[:, 0]
        values = factor * np.array([np.interp(epochs, *found.T) for found in points])
        return Line(self.title, epochs, values.mean(0), values.std(0, ddof=1) if len(points) > 1 else None)


def only_runs(folders: Sequence[Path]) -> list[Path]:
    """`runs/*` also names the folders that evaluate and predict write, and runs that have saved nothing yet."""
    runs = [folder for folder in folders if (folder / CONFIG_FILE).is_file() and (folder / METRICS_FILE).is_file()]
    for other in (folder for folder in folders if folder not in runs):
        complaint = f"{other}: not a run with {CONFIG_FILE} and {METRICS_FILE}."
        if not (runs and other.exists()):
            raise UserError(f"{complaint} Give a training's --out folder.")
        log.warning("%s It is left out.", complaint)
    return runs
