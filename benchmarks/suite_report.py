"""The suite's table and plot."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from resight.files import write_text
from resight.report.charts import Line, line_chart
from resight.report.plots import write_plot

LEFT_OUT_OF_THE_MEAN = "voc2007"
"""COCO has its classes, so it would flatter whatever starts from COCO's weights."""
Results = dict[str, dict[str, float]]
"""By set, the mean of each figure over the seeds."""


def write_report(folder: Path) -> str:
    """Write table.md and suite.png for the finished runs in the folder, and return the table."""
    results = _read(folder)
    sets = sorted({name for by_set in results.values() for name in by_set})
    judged = [name for name in sets if name != LEFT_OUT_OF_THE_MEAN] or sets
    means = {"Mean AP": ("AP", judged, 1)} | ({"With VOC": ("AP", sets, 1)} if judged != sets else {})
    means |= {"Images or crops seen": ("seen", judged, 0), "ms per image": ("ms", judged, 0), "MB": ("MB", judged, 0)}
    means |= {"Seconds around the training": ("around", judged, 0)}
    rows = [["Version", "Minutes", *sets, *means], ["---"] * (2 + len(sets) + len(means))]
    for (version, minutes), by_set in results.items():
        scores = [f"{by_set[name]['AP']:.1f}" if name in by_set else "" for name in sets]
        figures = [(_mean(by_set, figure, names), digits) for figure, names, digits in means.values()]
        rows.append([version, f"{minutes:g}", *scores, *("" if it is None else f"{it:,.{n}f}" for it, n in figures)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    write_text(folder / "table.md", table)

    points = defaultdict(list)
    for (version, minutes), by_set in results.items():
        if by_set.keys() >= set(judged):
            points[version].append((minutes, _mean(by_set, "ms", judged), _mean(by_set, "AP", judged)))
    columns = {version: list(zip(*found, strict=True)) for version, found in points.items()}
    charts = [
        line_chart("Mean AP", label, [Line(version, it[axis], it[2]) for version, it in columns.items()])
        for axis, label in enumerate(["minutes of training on one core", "milliseconds per image on one core"])
    ]
    if points:
        write_plot(folder / "suite.png", [chart for chart in charts if chart])
    return table


def _read(folder: Path) -> dict[tuple[str, float], Results]:
    """By version and minutes."""
    runs: dict[tuple[str, float], dict[str, list[dict[str, float]]]] = defaultdict(lambda: defaultdict(list))
    for file in folder.glob("*/result.json"):
        name, minutes, _, version = file.parent.name.split("_")
        runs[version, float(minutes)][name].append(json.loads(file.read_bytes()))
    return {
        key: {name: {it: fmean(seed[it] for seed in seeds) for it in seeds[0]} for name, seeds in runs[key].items()}
        for key in sorted(runs)
    }


def _mean(by_set: Results, figure: str, names: list[str]) -> float | None:
    """None where a set is missing, as a mean of the others could not be compared."""
    return fmean(by_set[name][figure] for name in names) if by_set.keys() >= set(names) else None
