"""A localizer's report page."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detection.localization.evaluation import HEADER, Evaluation
from detection.metrics.ilsvrc import Examples
from detection.report import COLOURS, MISSED, WORST_IMAGES, picture_of
from resight.errors import Problem
from resight.report import sections
from resight.report.page import Section, Table, counted, write_page
from resight.report.pictures import MAX_MARKS, Gallery, Mark, Picture

LEGEND = {name: COLOURS[name] for name in (MISSED, "misplaced")}


def write_report(
    path: Path,
    evaluation: Evaluation,
    histories: Sequence[sections.History] = (),
    options: Mapping[str, Any] | None = None,
    problems: Iterable[Problem] = (),
) -> None:
    """`histories` are those of the stages, and `problems` those beyond the evaluation's own."""
    truth, examples = evaluation.truth, Examples.of(evaluation.truth)
    counts = np.bincount(examples.labels, minlength=len(truth.classes)).tolist()
    errors = list(evaluation.per_class.values())
    order = sections.weakest_first([None if error is None else -error for error in errors])
    classes = [(truth.classes[label], sections.score_bar(errors[label]), counts[label]) for label in order]
    missed = np.flatnonzero(evaluation.last.oracle)
    shown = missed[:: max(1, len(missed) // WORST_IMAGES)][:WORST_IMAGES]
    pictures = [_picture(evaluation, examples.images[example], examples.labels[example]) for example in shown]
    page = [
        Section("Stages", "Errors in percent. The mean box ignores the image.", [Table(HEADER, evaluation.rows(), 3)]),
        *(
            sections.learning_curves(history, ["oracle_error"])._replace(title=f"Learning curves of the {stage}")
            for stage, history in zip(("RPN", "R-CNN"), histories, strict=False)
        ),
        Section("Classes", "Weakest first, given the true class.", [Table(("Class", "Error", "Examples"), classes)]),
        Section(
            "Misses", "An even sample. The dashed boxes are the class's objects.", [Gallery(pictures, 340, LEGEND)]
        ),
        sections.problem_section([*evaluation.problems, *problems, *truth.problems]),
        sections.option_section(options),
    ]
    subtitle = f"'{truth.name}' of {truth.source}: {counted(len(truth), 'image')}, {counted(sum(counts), 'example')}."
    write_page(path, "Localization report", subtitle, sections.score_figures(evaluation.summary), page)


def _picture(evaluation: Evaluation, image: int, label: int) -> Picture:
    truth, found, name = evaluation.truth, evaluation.oracle, evaluation.truth.classes[label]
    objects = truth.boxes[truth.rows(image)][truth.labels[truth.rows(image)] == label]
    marks = [Mark(box, name, LEGEND[MISSED], dashed=True) for box in objects[:MAX_MARKS].tolist()]
    if len(own := found.take((found.images == image) & (found.labels == label))):
        marks.append(Mark(own.boxes[own.scores.argmax()].tolist(), name, LEGEND["misplaced"]))
    return picture_of(truth, image, name, marks)
