"""A classifier's report page."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from classification.evaluation import Evaluation
from resight.console import percent
from resight.errors import Problem, UserError
from resight.report import sections
from resight.report.charts import Axis, Chart, Line, confusion_matrix
from resight.report.page import Section, Table, counted, write_page
from resight.report.pictures import Gallery, Picture, thumbnail

WORST_IMAGES = 24
CALIBRATION_BINS = 10


def write_report(
    path: Path,
    evaluation: Evaluation,
    history: sections.History = (),
    options: Mapping[str, Any] | None = None,
    problems: Iterable[Problem] = (),
) -> None:
    """`history` is a run's metrics.jsonl, and `problems` are those beyond the evaluation's own."""
    split, names = evaluation.split, evaluation.classes
    readable = evaluation.guesses[:, 0] >= 0
    true, predicted = evaluation.labels[readable], evaluation.guesses[readable, 0]
    confusion = confusion_matrix(names, true, predicted), sections.frequent_confusions(names, true, predicted)
    page = [
        sections.learning_curves(history, ("top1", "top5")),
        _classes(evaluation, predicted),
        _confidence(evaluation.confidences[readable, 0], true == predicted),
        Section("Confusion", "Shades are shares of a row.", confusion),
        _worst_images(evaluation, readable),
        sections.problem_section([*evaluation.problems, *problems]),
        sections.option_section(options),
    ]
    counts = f"{counted(len(split), 'image')}, {counted(len(names), 'class', 'classes')}"
    figures = sections.score_figures(evaluation.summary)
    write_page(path, "Classification report", f"'{split.name}' of {split.root}: {counts}.", figures, page)


def _classes(evaluation: Evaluation, predicted: np.ndarray) -> Section:
    names, labels, scores = evaluation.classes, evaluation.labels, list(evaluation.per_class.values())
    images, guesses, hits = (
        np.bincount(values, minlength=len(names)).tolist()
        for values in (labels, predicted, labels[evaluation.guesses[:, 0] == labels])
    )
    rows = []
    for label in sections.weakest_first(scores):
        precision = percent(hits[label] / guesses[label] if guesses[label] else None)
        rows.append((names[label], sections.score_bar(scores[label]), images[label], guesses[label], precision))
    return Section("Classes", "Weakest first.", [Table(("Class", "Top-1", "Images", "Predicted", "Precision"), rows)])


def _confidence(confidences: np.ndarray, right: np.ndarray) -> Section:
    """[N] the probability of each first guess, and [N] whether it is right."""
    order = np.argsort(-confidences, kind="stable")
    confidences, right = 100 * confidences[order].astype(np.float64), 100.0 * right[order]
    bins = np.array_split(np.arange(len(right)), min(CALIBRATION_BINS, len(right)))
    measured = Line("measured", [confidences[rows].mean() for rows in bins], [right[rows].mean() for rows in bins])
    thresholds = np.linspace(0, confidences[0], 101)
    kept = np.searchsorted(-confidences, -thresholds, "right")
    lines = [
        Line("accuracy of those kept", thresholds, right.cumsum()[kept - 1] / kept),
        Line("images kept", thresholds, 100 * kept / len(right)),
    ]
    x, y = Axis.covering("confidence, %", 0, 100), Axis.covering("", 0, 100)
    charts = (
        Chart("Accuracy at each confidence, %", x, y, [measured, Line("perfectly calibrated", [0, 100], [0, 100])]),
        Chart("Keeping only answers above a confidence, %", x, y, lines),
    )
    return Section("Confidence", "How far the probability of the first guess can be trusted.", charts)


def _worst_images(evaluation: Evaluation, readable: np.ndarray) -> Section:
    names, guesses, confidences = evaluation.classes, evaluation.guesses[:, 0], evaluation.confidences[:, 0]
    wrong = np.flatnonzero(readable & (guesses != evaluation.labels))
    pictures = []
    for index in wrong[np.argsort(-confidences[wrong], kind="stable")[:WORST_IMAGES]].tolist():
        source, size = "", (1, 1)
        with suppress(UserError):  # a file that has gone since it was scored must not cost the run its page
            image = evaluation.split.image(index)
            source, size = thumbnail(image, 280), (image.shape[0], image.shape[1])
        guess = f"{names[guesses[index]]} {confidences[index]:.0%}"
        detail = f"labelled {names[evaluation.labels[index]]}\n{evaluation.files[index]}"
        pictures.append(Picture(source, size, guess, detail))
    return Section("Worst images", "The most confident mistakes. Some may be wrong labels.", [Gallery(pictures, 180)])
