"""Charts as picture files, for the commands that lay several runs or models side by side."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from resight.errors import UserError
from resight.files import replacing
from resight.report.charts import Chart

SUFFIXES = (".png", ".svg", ".pdf")
COLOURS, DASHES, COLUMNS = 10, ("-", "--", ":", "-."), 3


def write_plot(path: Path, charts: Sequence[Chart]) -> None:
    """The charts share one legend, so lines of one name look alike in all."""
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path}: not a picture's name. End it in one of {', '.join(SUFFIXES)}.")
    names = list(dict.fromkeys(line.name for chart in charts for line in chart.lines))
    columns, rows = min(len(charts), COLUMNS), -(-len(charts) // COLUMNS)
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((5 * columns, 3.6 * rows + 0.22 * len(names)), layout="constrained")
        lines = {}
        for position, chart in enumerate(charts, 1):
            axes = figure.add_subplot(rows, columns, position, title=chart.title, xlabel=chart.x.label)
            axes.grid(alpha=0.3)
            for name, x, y, spread in chart.lines:
                number = names.index(name)
                colour, dashes = f"C{number % COLOURS}", DASHES[number // COLOURS % len(DASHES)]
                (lines[name],) = axes.plot(x, y, dashes, color=colour, marker="." if np.size(x) < 20 else "")
                if spread is not None:
                    axes.fill_between(x, y - spread, y + spread, color=colour, alpha=0.2, linewidth=0)
        figure.legend([lines[name] for name in names], names, loc="outside lower center", frameon=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=130)
