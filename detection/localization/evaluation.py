"""Scoring localizers, or a file of detections, by ILSVRC's rule."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection.data import Annotations, Predictions
from detection.data.classes import relabelling
from detection.data.training_splits import unseen_split
from detection.evaluation.results import read_results
from detection.evaluation.running import batches_of, check_classes
from detection.evaluation.scorecard import resamples_of
from detection.localization.localizer import ClassScores, Localizer, Queries, Row, likeliest
from detection.metrics.ilsvrc import Examples, oracle_misses, top5_misses
from resight.checkpoints.weights import Source
from resight.console import percent, print_table
from resight.errors import Problem, UserError
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.recipes import reading_of_run
from resight.report.scorecard import Scorecard
from resight.runtime import distributed

IMAGES_AT_ONCE = 16
HEADER = ("Method", "Network", "Testing", "Error, true class", "Top-5 error, predicted classes")


class Misses(NamedTuple):
    """Each [E] bool."""

    oracle: np.ndarray
    top5: np.ndarray | None

    @property
    def errors(self) -> dict[str, float | None]:
        return {"oracle_error": _share(self.oracle), "top5_error": _share(self.top5)}


@dataclass(frozen=True)
class Evaluation:
    """The table. Its last row is the whole system, which the summary and the predictions are of."""

    truth: Annotations
    misses: dict[Row, Misses]
    oracle: Predictions
    """A box for each example, given its class."""
    guesses: Predictions | None
    """Five for each image, where there was a classifier."""
    problems: Sequence[Problem] = ()

    @property
    def last(self) -> Misses:
        return [*self.misses.values()][-1]

    @property
    def summary(self) -> dict[str, float | None]:
        return self.last.errors

    @property
    def per_class(self) -> dict[str, float | None]:
        """The error given the true class."""
        labels = Examples.of(self.truth).labels
        return {name: _share(self.last.oracle[labels == label]) for label, name in enumerate(self.truth.classes)}

    def scorecard(self) -> Scorecard:
        resamples, examples = resamples_of(self.truth), Examples.of(self.truth)
        return Scorecard.of_examples("oracle_error", resamples, self.truth.classes, *examples, self.last.oracle)

    def rows(self) -> list[tuple[str, ...]]:
        return [(*row, *map(percent, misses.errors.values())) for row, misses in self.misses.items()]

    def as_json(self) -> list[dict[str, Any]]:
        return [row._asdict() | misses.errors for row, misses in self.misses.items()]

    def print(self) -> None:
        print_table(HEADER, self.rows())
        print_table(["Split", "Images", "Examples"], [(self.truth.name, len(self.truth), len(self.last.oracle))])


def evaluate(
    model: Localizer | Source | Sequence[Source] | None = None,
    data: str | os.PathLike[str] = ".",
    split: str | None = None,
    classify: ClassScores | None = None,
    predictions: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Evaluation:
    """Score a localizer, what `Localizer.load` takes, or a detector's results file; by default on the validation split.

    The top-5 error of a localizer needs `classify`. The options are those of `Localizer.load` and
    `ReadingOptions`, and for a file those of `PredictionFileOptions`.
    """
    if (model is None) == (predictions is None):
        raise UserError("Give either --model or --predictions.")
    options = reading_of_run(model, data) | options
    reading = ReadingOptions.taken_from(options)
    file_options = PredictionFileOptions.taken_from(options) if predictions else None
    if options and (predictions or isinstance(model, Localizer)):
        raise UserError(f"{predictions or 'A loaded model'}: is scored as it is, so it takes no {', '.join(options)}.")
    if predictions is not None:
        truth, found, _ = read_results(Path(predictions), Path(data), split, reading, file_options)
        misses = Misses(oracle_misses(_with_examples(truth), found), top5_misses(truth, found))
        return Evaluation(truth, {Row(Path(predictions).name, "–", "–"): misses}, found, found)
    assert model is not None
    localizer = model if isinstance(model, Localizer) else Localizer.load(model, **options)
    distributed.join(localizer.runtime.device)
    validated = [member.network.validated for member in localizer.members]
    truth = unseen_split(Path(data), validated, reading, split)
    check_classes(localizer.classes, _with_examples(truth))
    return score_split(localizer, truth, classify)


def score_split(
    localizer: Localizer, truth: Annotations, classify: ClassScores | None = None, tolerant: bool = False
) -> Evaluation:
    """An unreadable image is an error or, if `tolerant`, a miss."""
    own = relabelling(truth.classes, localizer.classes)
    examples = Examples.of(truth)
    known = Examples(*(column[own[examples.labels] >= 0] for column in (examples.images, own[examples.labels])))

    def localize(batch: list[int], images: list[np.ndarray]) -> tuple[tuple[np.ndarray, ...], dict[Row, np.ndarray]]:
        # [images, K]. A class that is both true and guessed is localized once.
        indices, true, scores = np.array(batch), np.zeros((len(images), len(localizer.classes)), bool), None
        true[known.within(indices)] = True
        guessed = np.zeros_like(true)
        if classify:
            np.put_along_axis(guessed, likeliest(scores := classify(images)), True, 1)
        asked = owners, labels = np.nonzero(true | guessed)
        columns = indices[owners], labels, np.ones(len(labels)) if scores is None else scores[asked], guessed[asked]
        return columns, localizer.table(Queries(images, owners, labels))

    by_aspect = np.argsort(np.divide(*truth.sizes.T), kind="stable")
    parts, problems = batches_of(truth, by_aspect, IMAGES_AT_ONCE).run(localize, "Localizing", tolerant)
    owners, labels, scores, guessed = map(np.concatenate, zip(*(columns for columns, _ in parts), strict=True))
    labels, misses = relabelling(localizer.classes, truth.classes)[labels], {}
    for row in parts[0][1]:
        found = Predictions(owners, np.concatenate([table[row] for _, table in parts]), scores, labels)
        oracle, guesses = found.take(labels >= 0), found.take(guessed & (labels >= 0)) if classify else None
        misses[row] = Misses(oracle_misses(truth, oracle), None if guesses is None else top5_misses(truth, guesses))
    return Evaluation(truth, misses, oracle, guesses, problems)


def _with_examples(truth: Annotations) -> Annotations:
    if not len(Examples.of(truth).images):
        raise UserError(f"{truth.source}: '{truth.name}' has no labels. Choose another split, or use predict.")
    return truth


def _share(misses: np.ndarray | None) -> float | None:
    return float(misses.mean()) if misses is not None and len(misses) else None
