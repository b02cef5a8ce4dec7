"""Runs of any task side by side. Those that differ only in their seed are one experiment, with a mean and a spread."""

__lazy_modules__ = ["resight.report.plots"]

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from resight.console import print_table
from resight.errors import UserError
from resight.files import read_text
from resight.recipes import CONFIG_FILE, FREE_ON_RESUME, saved_options
from resight.report.charts import Line, line_chart
from resight.report.plots import write_plot

INCIDENTAL = {"seed", *FREE_ON_RESUME} - {"precision"}
HISTORY_FILE = "metrics.jsonl"
MAX_OPTIONS_IN_NAME = 3
MAX_SCORES = 4


class Run(NamedTuple):
    folder: Path
    options: dict[str, Any]
    """Without the incidental ones."""
    history: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        path, options = folder / HISTORY_FILE, saved_options(folder)
        try:
            history = [json.loads(line) for line in read_text(path).splitlines() if line.strip()]
        except json.JSONDecodeError as error:
            raise UserError(f"{path}: damaged ({error.msg}). Leave this run out.") from None
        return cls(folder, {name: value for name, value in options.items() if name not in INCIDENTAL}, history)

    @property
    def scores(self) -> dict[str, float | None]:
        """Those of the final weights. A run that has not finished has none."""
        last, options = self.history[-1] if self.history else {}, self.options
        budgets = ("epoch", "epochs", 1), ("step", "steps", 1), ("seconds", "minutes", 60)
        spent = any(
            options.get(name) and last.get(key, 0) >= round(unit * options[name], 2) for key, name, unit in budgets
        )
        stopped = options.get("early_stop") and (self.folder / "report.html").is_file()
        scores = {key.removeprefix("val_"): value for key, value in last.items() if key.startswith("val_")}
        return scores if spent or stopped else {}

    def points(self, key: str) -> np.ndarray:
        """[N, 2] epochs and values."""
        return np.array([(line["epoch"], line[key]) for line in self.history if line.get(key) is not None])


class Experiment(NamedTuple):
    name: str
    runs: list[Run]

    def finals(self, score: str) -> list[float]:
        return [value for run in self.runs if (value := run.scores.get(score)) is not None]

    def curve(self, key: str, factor: float) -> Line:
        """The mean and standard deviation over the runs, where all of them have got to."""
        points = [found for run in self.runs if len(found := run.points(key))]
        if not points:
            return Line(self.name, [], [])
        epochs = min(points, key=lambda found: found[-1, 0])[:, 0]
        values = factor * np.array([np.interp(epochs, *found.T) for found in points])
        return Line(self.name, epochs, values.mean(0), values.std(0, ddof=1) if len(points) > 1 else None)


@dataclass(frozen=True)
class Comparison:
    experiments: list[Experiment]

    @property
    def scores(self) -> list[str]:
        """The first few validation scores that the runs report, which are the main ones."""
        keys = (key for each in self.experiments for run in each.runs for line in run.history for key in line)
        return list(dict.fromkeys(key.removeprefix("val_") for key in keys if key.startswith("val_")))[:MAX_SCORES]

    def print(self) -> None:
        scores, rows = self.scores, []
        for each in self.experiments:
            rows.append([each.name, len(each.runs), *(_mean_and_spread(each.finals(key), key) for key in scores)])
            for run in each.runs if len(each.runs) > 1 else ():
                alone = Experiment("", [run])
                rows.append([f"  {run.folder}", "", *(_mean_and_spread(alone.finals(key), key) for key in scores)])
        print_table(["Final weights", "Runs", *scores], rows)

    def plot(self, path: Path) -> None:
        titles = {"loss": "Training loss", "error": "Training error"} | {
            f"val_{s}": f"Validation {s}" for s in self.scores
        }
        lines = {key: [each.curve(key, _factor(key)) for each in self.experiments] for key in titles}
        charts = [line_chart(title + ", %" * (_factor(key) > 1), "epoch", lines[key]) for key, title in titles.items()]
        if not any(charts):
            raise UserError(f"{path}: nothing to plot, as no run has logged a step. Let one train first.")
        write_plot(path, list(filter(None, charts)))


def compare(folders: Sequence[Path]) -> Comparison:
    groups: dict[str, list[Run]] = {}
    for folder in {folder.resolve(): folder for folder in _only_runs(folders)}.values():
        run = Run.read(folder)
        # An unfinished run stands alone, so that it cannot pull a mean down.
        groups.setdefault(json.dumps(run.options, sort_keys=True) if run.scores else str(folder), []).append(run)
    firsts = [runs[0] for runs in groups.values()]
    names = dict.fromkeys(name for run in firsts for name in run.options)
    differing = [name for name in names if any(run.options.get(name) != firsts[0].options.get(name) for run in firsts)]

    def title(runs: list[Run]) -> str:
        if not runs[0].scores:
            return f"{runs[0].folder} (unfinished)"
        if len(differing) > MAX_OPTIONS_IN_NAME:
            return str(runs[0].folder) + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")
        return ", ".join(f"{name} {runs[0].options.get(name)}" for name in differing or ["backbone"])

    return Comparison([Experiment(title(runs), runs) for runs in groups.values()])


def _only_runs(folders: Sequence[Path]) -> list[Path]:
    """`runs/*` also names the folders that evaluate and predict write, and runs that have saved nothing yet."""
    runs = [folder for folder in folders if (folder / CONFIG_FILE).is_file() and (folder / HISTORY_FILE).is_file()]
    for other in (folder for folder in folders if folder not in runs):
        complaint = f"{other}: not a run with {CONFIG_FILE} and {HISTORY_FILE}."
        if not (runs and other.exists()):
            raise UserError(f"{complaint} Give a training's --out folder.")
        logging.getLogger("resight").warning("%s It is left out.", complaint)
    return runs


def _factor(key: str) -> int:
    return 1 if key.endswith("loss") else 100


def _mean_and_spread(values: list[float], key: str) -> str:
    figures = [fmean(values), stdev(values)] if len(values) > 1 else values
    return " ± ".join(f"{figure:.3f}" if _factor(key) == 1 else f"{100 * figure:.2f}" for figure in figures) or "–"
