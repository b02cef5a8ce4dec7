"""A detector's report page."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from detection.data import Annotations
from detection.diagnosis import Diagnosis, Kind, ThresholdCurves, diagnose, threshold_curves
from detection.evaluation.scoring import Evaluation
from detection.metrics import Scores
from resight.console import percent
from resight.data.images import read_image
from resight.errors import Problem, UserError
from resight.report import sections
from resight.report.charts import Axis, Chart, Line, confusion_matrix, line_chart
from resight.report.page import Section, Table, counted, write_page
from resight.report.pictures import MAX_CAPTIONS, MAX_MARKS, Gallery, Mark, Picture, thumbnail

WORST_IMAGES = 12
CURVES_IN_A_CHART, MAX_CURVES = 4, 28
FALLBACK_THRESHOLD = 0.5

MISSED = "missed"
COLOURS = {
    "right": (52, 211, 120),
    MISSED: (255, 214, 51),
    "wrong class": (232, 121, 249),
    "duplicate": (86, 200, 255),
    "misplaced": (255, 154, 60),
    "background": (255, 99, 99),
}


def write_report(
    path: Path,
    evaluation: Evaluation,
    history: sections.History = (),
    options: Mapping[str, Any] | None = None,
    problems: Iterable[Problem] = (),
) -> None:
    """`history` is a run's metrics.jsonl, and `problems` are those beyond the evaluation's own."""
    truth, scores, best = evaluation.truth, evaluation.scores, evaluation.threshold
    threshold = FALLBACK_THRESHOLD if best is None else best
    diagnosis = diagnose(truth, evaluation.predictions, threshold)
    figures = sections.score_figures(scores.summary) | {"Best-F1 threshold": "–" if best is None else f"{best:.2f}"}
    subtitle = (
        f"'{truth.name}' of {truth.source}: {counted(len(truth), 'image')}, "
        f"{counted(np.count_nonzero(~truth.ignored), 'object')}, {counted(len(truth.classes), 'class', 'classes')}."
    )
    if scores.max_detections:
        subtitle += f" Up to {scores.max_detections:,} detections count per image and class."
    page = [
        sections.learning_curves(history, ("AP", "AP50", "mAP")),
        _classes(diagnosis, scores, threshold),
        _precision_and_recall(scores),
        _errors(diagnosis, threshold_curves(truth, evaluation.predictions), threshold),
        _confusion(diagnosis),
        _worst_images(diagnosis),
        sections.problem_section([*evaluation.problems, *problems, *truth.problems]),
        sections.option_section(options),
    ]
    write_page(path, "Detection report", subtitle, figures, page)


def _classes(diagnosis: Diagnosis, scores: Scores, threshold: float) -> Section:
    names = diagnosis.truth.classes
    true, predicted = diagnosis.confusions()
    objects, detections, hits = (
        np.bincount(labels, minlength=len(names)).tolist() for labels in (true, predicted, true[true == predicted])
    )
    rows = []
    for label in sections.weakest_first([scores.per_class[name] for name in names]):
        totals = objects[label], detections[label]
        recall, precision = (percent(hits[label] / total if total else None) for total in totals)
        rows.append((names[label], sections.score_bar(scores.per_class[names[label]]), *totals, precision, recall))
    note = f"Weakest first. Detections, precision and recall are at IoU 0.5 and a score of {threshold:.2f} or more."
    return Section("Classes", note, [Table(("Class", "AP", "Objects", "Detections", "Precision", "Recall"), rows)])


def _precision_and_recall(scores: Scores) -> Section:
    ranked = sorted(scores.curves, key=lambda name: scores.curves[name].mean())
    shown, recall = ranked[:MAX_CURVES], np.arange(101)
    x, y = Axis.covering("recall, %", 0, 100), Axis.covering("", 0, 100)
    lines = [Line(name, recall, 100 * scores.curves[name]) for name in shown]
    charts = [Chart("Precision, %", x, y, some) for some in batched(lines, CURVES_IN_A_CHART)]
    if len(ranked) > 1:
        mean = Line("mean of all classes", recall, 100 * np.mean(list(scores.curves.values()), axis=0))
        charts.insert(0, Chart("Precision, %", x, y, [mean]))
    which = f"The {len(shown)} weakest of {len(ranked):,} classes" if len(ranked) > len(shown) else "Weakest first"
    return Section("Precision and recall", f"{which}, at IoU 0.5.", charts)


def _errors(diagnosis: Diagnosis, curves: ThresholdCurves, threshold: float) -> Section:
    counts = _tally(diagnosis.kinds, diagnosis.missed)
    meanings = {
        "right": "finds an object",
        MISSED: "an object that nothing found",
        "wrong class": "on an object of another class",
        "duplicate": "on an object already found",
        "misplaced": "IoU from 0.1 to 0.5",
        "background": "near no object of its class",
    }
    rows = [(name, meanings[name], bar) for name, bar in zip(counts, sections.count_bars(counts.values()), strict=True)]
    chart = None
    if len(curves.thresholds):
        # Evenly spaced in score, because most detections crowd at the low end.
        steps = np.linspace(curves.thresholds[0], curves.thresholds[-1], 200)
        points = np.unique(np.searchsorted(-curves.thresholds, -steps, "right") - 1)
        measures = {"F1": curves.f1, "precision": curves.precision, "recall": curves.recall}
        lines = [Line(name, curves.thresholds[points], 100 * values[points]) for name, values in measures.items()]
        chart = line_chart("All classes together, %", "score threshold", lines, threshold)
    right = counts["right"]
    f1 = 2 * right / max(right + sum(counts.values()) + counts["wrong class"], 1)
    note = f"At a score of {threshold:.2f} or more, F1 is {percent(f1)}. Crowd and difficult regions are ignored."
    return Section("Threshold and errors", note, [chart, Table(("Verdict", "Meaning", "Count"), rows, text_columns=2)])


def _confusion(diagnosis: Diagnosis) -> Section:
    names, (true, predicted) = diagnosis.truth.classes, diagnosis.confusions()
    blocks = (
        confusion_matrix(names, true, predicted, background=True),
        sections.frequent_confusions([*names, "(background)"], true, predicted),
    )
    note = "The background column holds missed objects, and its row false detections. Shades are shares of a row."
    return Section("Confusion", note, blocks)


def _worst_images(diagnosis: Diagnosis) -> Section:
    pictures = [_picture(diagnosis, image) for image in diagnosis.worst_images(WORST_IMAGES)]
    note = "Most errors first. Solid boxes are detections, dashed ones missed objects. Point at a box for its class."
    if not all(picture.source for picture in pictures):
        note += " Where an image is not at hand, its boxes stand on grey."
    return Section("Worst images", note, [Gallery(pictures, 340, COLOURS)])


def _picture(diagnosis: Diagnosis, image: int) -> Picture:
    truth, found = diagnosis.truth, diagnosis.detections
    own = np.flatnonzero((found.images == image) & (diagnosis.kinds != Kind.IGNORED))
    missed = truth.starts[image] + np.flatnonzero(diagnosis.missed[truth.rows(image)])
    errors, right = list[Mark](), list[Mark]()
    for row in own[:MAX_MARKS]:
        kind, box = Kind(diagnosis.kinds[row]), found.boxes[row].tolist()
        caption = f"{truth.classes[found.labels[row]]} {found.scores[row]:.2f}"
        if kind == Kind.WRONG_CLASS:
            caption += f", is {truth.classes[truth.labels[diagnosis.objects[row]]]}"
        (right if kind == Kind.RIGHT else errors).append(Mark(box, caption, COLOURS[_name(kind)]))
    errors += [
        Mark(truth.boxes[row].tolist(), truth.classes[truth.labels[row]], COLOURS[MISSED], dashed=True)
        for row in missed[:MAX_MARKS]
    ]
    marks = right + errors[MAX_CAPTIONS:] + [mark._replace(pinned=True) for mark in errors[:MAX_CAPTIONS]]
    counts = _tally(diagnosis.kinds[own], diagnosis.missed[missed])
    detail = " · ".join(f"{count} {name}" for name, count in counts.items() if count)
    return picture_of(truth, image, detail, marks)


def picture_of(truth: Annotations, image: int, detail: str, marks: list[Mark]) -> Picture:
    source, (height, width), file = "", truth.sizes[image].clip(1).tolist(), Path(truth.files[image])
    if file.is_absolute():  # a file of predictions is scored without the images, which then have only a name
        with suppress(UserError):
            source = thumbnail(read_image(file), 560)
    return Picture(source, (height, width), file.name, detail, marks)


def _name(kind: Kind) -> str:
    return kind.name.lower().replace("_", " ")


def _tally(kinds: np.ndarray, missed: np.ndarray) -> dict[str, int]:
    """By verdict, in the order of the legend."""
    counts = {_name(kind): int((kinds == kind).sum()) for kind in Kind} | {MISSED: int(missed.sum())}
    return {name: counts[name] for name in COLOURS}
