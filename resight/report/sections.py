"""What the pages of both tasks have in common."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import batched
from typing import Any

import numpy as np

from resight.console import percent
from resight.errors import Problem
from resight.report.charts import Chart, Line, line_chart
from resight.report.page import Bar, Section, Table, counted

History = Sequence[Mapping[str, float | None]]
"""The lines of metrics.jsonl."""

MAX_PROBLEMS = 2000
MAX_CONFUSIONS = 15


def score_figures(summary: Mapping[str, float | None]) -> dict[str, str]:
    return {name: _loss(value) if "loss" in name else percent(value) for name, value in summary.items()}


def score_bar(score: float | None) -> Bar:
    return Bar(percent(score), score or 0)


def weakest_first(scores: Sequence[float | None]) -> list[int]:
    """Indices, with the undefined scores last."""
    return np.argsort(np.array(scores, float), kind="stable").tolist()


def count_bars(counts: Iterable[int]) -> list[Bar]:
    counts = list(counts)
    most = max(counts, default=0) or 1
    return [Bar(f"{count:,}", count / most) for count in counts]


def learning_curves(history: History, scores: Sequence[str]) -> Section:
    """`scores` names the validation scores to plot, of those that the run has."""

    def chart(title: str, keys: Mapping[str, str], factor: float = 1) -> Chart | None:
        lines = []
        for name, key in keys.items():
            points = np.array([(line["epoch"], line.get(key)) for line in history], float).reshape(-1, 2)
            lines.append(Line(name, points[:, 0], factor * points[:, 1]))
        return line_chart(title, "epoch", lines)

    parts = {
        key.removesuffix("_loss").replace("_", " "): key
        for line in history
        for key in line
        if key.endswith("_loss") and not key.startswith("val_")
    }
    charts = [
        chart("Loss", {"training": "loss", "validation": "val_loss"}),
        chart("Validation score, %", {name: f"val_{name}" for name in scores}, 100),
        chart("Parts of the training loss", parts),
        chart("Training error, %", {"error": "error"}, 100),
        chart("Learning rate", {"rate": "lr"}),
    ]
    note = ""
    if history:
        steps, seconds = int(history[-1]["step"] or 0), round(history[-1]["seconds"] or 0)
        note = f"{counted(steps, 'step')} in {timedelta(seconds=seconds)}."
    return Section("Learning curves", note, charts)


def frequent_confusions(names: Sequence[str], true: np.ndarray, predicted: np.ndarray) -> Table | None:
    wrong = true != predicted
    pairs, counts = np.unique(np.stack([true[wrong], predicted[wrong]], axis=1), axis=0, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:MAX_CONFUSIONS]
    rows = [(names[a], names[b], bar) for (a, b), bar in zip(pairs[top], count_bars(counts[top]), strict=True)]
    return Table(("True", "Predicted", "Count"), rows, text_columns=2) if rows else None


def problem_section(problems: Iterable[Problem]) -> Section:
    distinct = list(dict.fromkeys(problems))
    rows = [(file, message.removeprefix(f"{file}: ")) for file, message in distinct[:MAX_PROBLEMS]]
    note = f"The first {len(rows):,} of {len(distinct):,}." if len(distinct) > len(rows) else ""
    return Section("Problems", note, [Table(("File", "Problem"), rows, text_columns=2) if rows else None])


def option_section(options: Mapping[str, Any] | None) -> Section:
    rows = [
        (name, ", ".join(map(str, value)) if isinstance(value, list | tuple) else value)
        for name, value in (options or {}).items()
        if value not in (None, {}, [], ())
    ]
    thirds = batched(rows, max(1, -(-len(rows) // 3)))
    return Section("Options", "", [Table(("Option", "Value"), third, 2) for third in thirds])


def _loss(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"
