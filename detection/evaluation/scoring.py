"""Scoring a detector, or a file of its predictions, on labelled images."""

# Scoring a file needs no torch.
__lazy_modules__ = ["detection.evaluation.running", "detection.inference.detector", "resight.checkpoints.weights"]

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from detection.config import Metric, ScoringOptions
from detection.data import Annotations, Predictions
from detection.diagnosis import best_f1_threshold
from detection.evaluation.results import read_results, write_results
from detection.evaluation.running import detect_split, prepare
from detection.evaluation.scorecard import scorecard
from detection.inference.detector import Detector
from detection.metrics import Scores, score
from resight.checkpoints.weights import Source
from resight.console import percent, print_classes, print_table
from resight.errors import Problem, UserError
from resight.options import flag
from resight.options.reading import PredictionFileOptions, ReadingOptions
from resight.recipes import reading_of_run
from resight.report.scorecard import Scorecard

MAX_PRINTED_CLASSES = 100


@dataclass(frozen=True)
class Evaluation:
    truth: Annotations
    predictions: Predictions
    scores: Scores
    problems: Sequence[Problem] = ()
    """Images that could not be read, whose objects count as missed. Only validation in training allows any."""
    losses: dict[str, float] = field(default_factory=dict)
    given_threshold: float | None = None
    metric: Metric = "coco"
    seconds_per_image: float | None = None

    @property
    def summary(self) -> dict[str, float | None]:
        return {**self.scores.summary, **self.losses}

    @property
    def per_class(self) -> dict[str, float | None]:
        return self.scores.per_class

    @cached_property
    def threshold(self) -> float | None:
        """The score from which on detections give the best F1, unless another was given."""
        if self.given_threshold is not None:
            return self.given_threshold
        return best_f1_threshold(self.truth, self.predictions)

    def scorecard(self) -> Scorecard:
        card = scorecard(self.truth, self.predictions, self.metric, self.scores.max_detections)
        return replace(card, seconds_per_image=self.seconds_per_image)

    def print(self) -> None:
        print_classes("AP", self.per_class, MAX_PRINTED_CLASSES)
        summary, limit = self.scores.summary, self.scores.max_detections or "all"
        row = self.truth.name, len(self.truth), limit, *map(percent, summary.values())
        print_table(["Split", "Images", "Limit", *summary], [row])


def evaluate(
    model: Detector | Source | Sequence[Source] | None = None,
    data: str | os.PathLike[str] = ".",
    split: str | None = None,
    predictions: str | os.PathLike[str] | None = None,
    results: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Evaluation:
    """Score a detector, or whatever `Detector.load` takes, or else a results file; by default on the validation split.

    A model's detections are written to the folder `results`, if given. A split without labels then has no scores.
    The options are those of `ScoringOptions`, `ReadingOptions`, and `DetectorOptions` or `PredictionFileOptions`.
    """
    options = reading_of_run(model, data) | options
    scoring, reading = ScoringOptions.taken_from(options), ReadingOptions.taken_from(options)
    if (model is None) == (predictions is None):
        raise UserError("Give either --model or --predictions.")
    threshold = options.pop("threshold", None)
    if predictions is not None:
        form = PredictionFileOptions.taken_from(options)
        if foreign := options.keys() - {"max_detections"}:
            raise UserError(f"{predictions}: is scored as it is, so it takes no {flag(min(foreign))}.")
        truth, found, limit = read_results(Path(predictions), Path(data), split, reading, form)
        limit, seconds = options.get("max_detections", limit), None
    else:
        assert model is not None
        detector, truth = prepare(model, data, split, reading, **options)
        (found, _, seconds), limit = detect_split(detector, truth), detector.options.max_detections
        if results is not None:
            write_results(Path(results), found, truth, limit)
            if not truth.labelled:
                return Evaluation(truth, found, Scores({}, {}, None, {}))
    return replace(scored(truth, found, scoring, limit), given_threshold=threshold, seconds_per_image=seconds)


def scored(truth: Annotations, predictions: Predictions, options: ScoringOptions, limit: int | None) -> Evaluation:
    scores = score(truth, predictions, options.metric, limit, options.scorer)
    return Evaluation(truth, predictions, scores, metric=options.metric)


def score_split(detector: Detector, truth: Annotations, options: ScoringOptions, tolerant: bool = False) -> Evaluation:
    predictions, problems, seconds = detect_split(detector, truth, tolerant)
    evaluation = scored(truth, predictions, options, detector.options.max_detections)
    return replace(evaluation, problems=problems, seconds_per_image=seconds)
