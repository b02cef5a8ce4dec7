"""Runs of any task side by side: their scores, size and speed, differing options, classes and curves."""

__lazy_modules__ = ["resight.report.plots"]

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count, product
from pathlib import Path
from statistics import fmean, median, stdev
from string import ascii_uppercase
from typing import Any

import numpy as np

from resight.console import percent, print_table
from resight.errors import UserError
from resight.report.charts import Chart, line_chart
from resight.report.differences import MIN_IMAGES, Pairing, pair
from resight.report.page import Section, Table, counted, write_page
from resight.report.plots import write_plot
from resight.report.runs import DATA_CHECKSUM, Experiment, Run, only_runs

MAX_OPTIONS_IN_NAME = 3
MAX_SCORES = 4
MAX_PRINTED_CLASSES = 30
CLASS_NOTE = (
    "* differs from the best experiment by more than the noise. Chance alone marks about one class in twenty, "
    f"and classes in fewer than {MIN_IMAGES} images are not tested."
)


@dataclass(frozen=True)
class Comparison:
    experiments: list[Experiment]
    differing: list[str]
    """The options that they don't all share."""
    pairings: list[Pairing]
    caveats: list[str]

    @property
    def scores(self) -> list[str]:
        """The first few validation scores that the runs report, which are the main ones."""
        runs = [run for each in self.experiments for run in each.runs]
        keys = (key.removeprefix("val_") for run in runs for line in run.history for key in line if "val_" in key)
        return list(dict.fromkeys([key for run in runs for key in run.scores] or keys))[:MAX_SCORES]

    @property
    def verdicts(self) -> list[str]:
        return [*map(str, self.pairings), *self.caveats]

    def score_table(self) -> Table:
        def cells(runs: list[Run]) -> list[str]:
            return [_mean_and_spread(Experiment("", "", runs).finals(key), key) for key in scores]

        scores, rows = self.scores, []
        for each in self.experiments:
            rows.append([each.title, len(each.runs), *cells(each.runs)])
            rows += [[f"  {run.folder}", "", *cells([run])] for run in each.runs if len(each.runs) > 1]
        return Table(["Final weights", "Runs", *scores], rows)

    def cost_table(self) -> Table:
        titles = "Parameters, M", "File, MB", "Training, min", "ms per image", "Timed on"
        rows = [
            [each.key, *(f"{it:.2f}" if isinstance(it, float) else it or "–" for it in _costs(each).values())]
            for each in self.experiments
        ]
        return Table(["Size and speed", *titles], rows)

    def option_table(self) -> Table:
        rows = [["folder", *(_folders(each.runs) for each in self.experiments)]]
        rows += [
            [name, *(_shown(each.runs[0].options.get(name)) for each in self.experiments)] for name in self.differing
        ]
        return Table(["Option", *(each.key for each in self.experiments)], rows, 1 + len(self.experiments))

    def class_table(self) -> Table | None:
        """The classes on which the experiments differ most come first."""
        columns = {each.key: scores for each in self.experiments if (scores := _per_class(each))}
        real = {
            (it.experiment.key, name) for it in self.pairings for name, gap in it.per_class.items() if gap.beyond_noise
        }
        names = dict.fromkeys(chain(*columns.values()))
        spans = {name: np.ptp([scores[name] for scores in columns.values() if name in scores]) for name in names}
        rows = [
            [name, *("* " * ((key, name) in real) + percent(scores.get(name)) for key, scores in columns.items())]
            for name in sorted(names, key=lambda name: -spans[name])
        ]
        return Table(["Class", *columns], rows) if rows else None

    def charts(self) -> list[Chart]:
        titles = {"loss": "Training loss", "error": "Training error"}
        titles |= {f"val_{score}": f"Validation {score}" for score in self.scores}
        lines = {key: [each.curve(key, _factor(key)) for each in self.experiments] for key in titles}
        charts = [line_chart(title + ", %" * (_factor(key) > 1), "epoch", lines[key]) for key, title in titles.items()]
        return list(filter(None, charts))

    def print(self) -> None:
        if classes := self.class_table():
            most = f"The {MAX_PRINTED_CLASSES} of {len(classes.rows):,} classes that differ most"
            title = most if len(classes.rows) > MAX_PRINTED_CLASSES else "Class"
            print_table([title, *classes.header[1:]], classes.rows[:MAX_PRINTED_CLASSES])
            if self.pairings:
                print(CLASS_NOTE)
        for table in self.option_table(), self.cost_table(), self.score_table():
            print_table(table.header, table.rows)
        for verdict in self.verdicts:
            print(verdict)

    def plot(self, path: Path) -> None:
        if not (charts := self.charts()):
            raise UserError(f"{path}: nothing to plot, as no run has logged a step. Let one train first.")
        write_plot(path, charts)

    def write_page(self, path: Path) -> None:
        verdicts = Table(["Is the difference real?"], [[line] for line in self.verdicts]) if self.verdicts else None
        sections = [
            Section("Scores", "", [self.score_table(), verdicts]),
            Section("Size and speed", "", [self.cost_table()]),
            Section("Options that differ", "", [self.option_table()]),
            Section("Learning curves", "", self.charts()),
            Section("Classes", CLASS_NOTE if self.pairings else "", [self.class_table()]),
        ]
        runs = counted(sum(len(each.runs) for each in self.experiments), "run")
        write_page(path, "Comparison", f"{runs}. Those that differ only in their seed are averaged.", {}, sections)

    def as_json(self) -> dict[str, Any]:
        experiments = [
            {
                "key": each.key,
                "runs": [str(run.folder) for run in each.runs],
                "options": {name: each.runs[0].options.get(name) for name in self.differing},
                "scores": {key: fmean(values) for key in each.runs[0].scores if (values := each.finals(key))},
                "per_class": _per_class(each),
            }
            | _costs(each)
            for each in self.experiments
        ]
        differences = [
            {"of": it.experiment.key, "against": it.best.key, "metric": it.metric}
            | it.difference._asdict()
            | {"beyond_noise": it.difference.beyond_noise}
            for it in self.pairings
        ]
        return {"experiments": experiments, "differences": differences, "caveats": self.caveats}


def compare(folders: Sequence[Path], rescore: Callable[[list[Run]], list[Run]] = list) -> Comparison:
    groups: dict[str, list[Run]] = {}
    for run in rescore([Run.read(it) for it in {folder.resolve(): folder for folder in only_runs(folders)}.values()]):
        # An unfinished run stands alone, so that it cannot pull a mean down.
        groups.setdefault(json.dumps(run.options, sort_keys=True) if run.scores else str(run.folder), []).append(run)
    options = [runs[0].options for runs in groups.values()]
    differing = [name for name in dict.fromkeys(chain(*options)) if _differs(name, options)]
    # Changed data tells experiments apart, but its checksum names none of them.
    naming = [name for name in differing if name != DATA_CHECKSUM or "data" not in differing]

    def title(runs: list[Run]) -> str:
        if not runs[0].scores:
            return f"{runs[0].folder} (unfinished)"
        if len(naming) > MAX_OPTIONS_IN_NAME or DATA_CHECKSUM in naming:
            return _folders(runs)
        return ", ".join(f"{name} {_shown(runs[0].options.get(name))}" for name in naming or ["backbone"])

    keys = ("".join(letters) for length in count(1) for letters in product(ascii_uppercase, repeat=length))
    experiments = [Experiment(key, title(runs), runs) for runs, key in zip(groups.values(), keys, strict=False)]
    return Comparison(experiments, differing, *pair(experiments))


def _differs(name: str, options: list[dict[str, Any]]) -> bool:
    values = [own.get(name) for own in options if name in own or name != DATA_CHECKSUM]
    return any(value != values[0] for value in values)


def _per_class(experiment: Experiment) -> dict[str, float]:
    if not (card := experiment.card):
        return {}
    scores = zip(card.classes.items(), card.per_class[:, 0].tolist(), strict=True)
    return {name: score for (name, images), score in scores if images}


def _costs(experiment: Experiment) -> dict[str, Any]:
    """None where a figure is unknown."""
    runs = experiment.runs
    parameters, size = runs[0].size() or (0, 0)
    cards = [run.card for run in runs if run.card and run.card.seconds_per_image]
    timings = [card.seconds_per_image or 0 for card in cards if card.hardware == cards[0].hardware]
    return {
        "million_parameters": parameters / 1e6 or None,
        "megabytes": size / 1e6 or None,
        "training_minutes": fmean(run.history[-1]["seconds"] if run.history else 0 for run in runs) / 60,
        "milliseconds_per_image": 1000 * median(timings) if cards else None,
        "hardware": cards[0].hardware if cards else None,
    }


def _folders(runs: list[Run]) -> str:
    return str(runs[0].folder) + (f" and {len(runs) - 1} more" if len(runs) > 1 else "")


def _shown(value: Any) -> str:
    if value in (None, [], {}):
        return "–"
    return " ".join(map(_shown, value)) if isinstance(value, list) else str(value)


def _factor(key: str) -> int:
    return 1 if key.endswith("loss") else 100


def _mean_and_spread(values: list[float], key: str) -> str:
    figures = [fmean(values), stdev(values)] if len(values) > 1 else values
    return " ± ".join(f"{figure:.3f}" if _factor(key) == 1 else f"{100 * figure:.2f}" for figure in figures) or "–"
