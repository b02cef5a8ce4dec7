"""Line plots as picture files, for the commands that lay several runs or models side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from resight.errors import UserError
from resight.files import replacing

SUFFIXES = (".png", ".svg", ".pdf")
COLOURS, DASHES, COLUMNS = 10, ("-", "--", ":", "-."), 3


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    spread: np.ndarray | None = None
    """Shaded above and below `y`."""


class Panel(NamedTuple):
    title: str
    x_label: str
    curves: Sequence[Curve | None]
    """One for each name of the legend."""


def write_plot(path: Path, names: Sequence[str], panels: Sequence[Panel]) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path}: not a picture's name. End it in one of {', '.join(SUFFIXES)}.")
    columns, rows = min(len(panels), COLUMNS), -(-len(panels) // COLUMNS)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((5 * columns, 3.6 * rows + 0.22 * len(names)), layout="constrained")
        lines = {}
        for position, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, position, title=panel.title, xlabel=panel.x_label)
            axes.grid(alpha=0.3)
            for number, curve in enumerate(panel.curves):
                if curve is None:
                    continue
                x, y, spread = curve
                colour, dashes = f"C{number % COLOURS}", DASHES[number // COLOURS % len(DASHES)]
                (lines[number],) = axes.plot(x, y, dashes, color=colour, marker="." if len(x) < 20 else "")
                if spread is not None:
                    axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.2, linewidth=0)
        shown = sorted(lines)
        figure.legend([lines[n] for n in shown], [names[n] for n in shown], loc="outside lower center", frameon=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)
