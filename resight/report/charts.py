"""Line charts, histograms and confusion matrices. The templates draw them in pages, and `plots` as picture files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MAX_MATRIX_CLASSES = 24


class Line(NamedTuple):
    name: str
    x: ArrayLike
    y: ArrayLike
    spread: np.ndarray | None = None
    """Shaded above and below `y`, in picture files."""


class Axis(NamedTuple):
    label: str
    ticks: Sequence[float]

    @classmethod
    def covering(cls, label: str, low: float, high: float) -> "Axis":
        """About five round ticks from 0, or from `low` if that is negative."""
        low = min(low, 0)
        span = high - low or 1
        power = 10.0 ** math.floor(math.log10(span / 6))
        step = next(factor * power for factor in (1, 2, 5, 10) if span / (factor * power) <= 6.001)
        first, last = math.floor(low / step), math.ceil((low + span) / step - 1e-6)
        return cls(label, [step * tick for tick in range(first, last + 1)])

    def place(self, values: ArrayLike) -> np.ndarray:
        """Percent of the way along the axis."""
        return (100 * (np.asarray(values, float) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])).round(2)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marker: float | None = None
    """An x to point out."""
    macro = "chart"

    def points(self, line: Line) -> list[tuple[float, float]]:
        """In percent of the plot, from its top-left corner."""
        return list(zip(self.x.place(line.x).tolist(), (100 - self.y.place(line.y)).round(2).tolist(), strict=True))


def line_chart(title: str, x_label: str, lines: Sequence[Line], marker: float | None = None) -> Chart | None:
    """With axes that cover the lines' finite points. None if there are none."""
    finite = []
    for name, x, y, spread in lines:
        points = np.array([x, y], float)
        if (kept := np.isfinite(points).all(axis=0)).any():
            finite.append(Line(name, points[0, kept], points[1, kept], None if spread is None else spread[kept]))
    if not finite:
        return None
    x, y = np.concatenate([(line.x, line.y) for line in finite], axis=1)
    return Chart(title, Axis.covering(x_label, x.min(), x.max()), Axis.covering("", y.min(), y.max()), finite, marker)


@dataclass(frozen=True)
class Histogram:
    title: str
    edges: list[float]
    counts: list[int]
    """One fewer than `edges`."""
    macro = "histogram"


def histogram(title: str, values: np.ndarray, edges: np.ndarray | None = None) -> Histogram | None:
    """By default of positive values, in bins that each span a doubling, or a half or a quarter of one if few do."""
    if not len(values):
        return None
    if edges is None:
        powers = np.log2([values.min(), values.max()])
        fineness = 4 if np.ptp(powers) < 2 else 2 if np.ptp(powers) < 4.5 else 1
        first, last = np.floor(fineness * powers)
        edges = 2 ** (np.arange(first, last + 2) / fineness)
    return Histogram(title, edges.tolist(), np.histogram(values.clip(edges[0], edges[-1]), edges)[0].tolist())


@dataclass(frozen=True)
class Matrix:
    names: Sequence[str]
    counts: list[list[int]]
    """[true, predicted]"""
    classes: int
    """How many of `names` are single classes, whose diagonal cells count what is right."""
    macro = "matrix"


def confusion_matrix(names: Sequence[str], true: np.ndarray, predicted: np.ndarray, background: bool = False) -> Matrix:
    """From pairs of class indices, in which len(names) is the background.

    Of many classes, those in the most errors get a row and a column, and the others share one.
    """
    size = len(names)
    wrong = true != predicted
    errors = np.bincount(np.r_[true[wrong], predicted[wrong]], minlength=size + 1)[:size]
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_MATRIX_CLASSES])
    labels = [names[index] for index in shown]
    place = np.full(size + 1, len(shown))
    place[shown] = np.arange(len(shown))
    if size > len(shown):
        labels.append(f"{size - len(shown):,} more")
    if background:
        place[size] = len(labels)
        labels.append("background")
    counts = np.bincount(place[true] * len(labels) + place[predicted], minlength=len(labels) ** 2)
    return Matrix(labels, counts.reshape(len(labels), -1).tolist(), len(shown))
