"""Scoring a classifier on labelled images."""

import os
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from classification.data import DataSet, Split
from classification.inference.classifier import GUESSES, Classifier, Source, Views
from resight.console import percent, print_classes, print_table
from resight.errors import Problem, UserError, log
from resight.files import file_checksum
from resight.options.reading import LabelOptions
from resight.prediction.scoring import Batches
from resight.recipes import reading_of_run
from resight.report.scorecard import Resamples, Scorecard
from resight.runtime import distributed
from resight.runtime.devices import Runtime

MAX_PRINTED_CLASSES = 25


@dataclass(frozen=True)
class Evaluation:
    split: Split
    guesses: np.ndarray
    """[N, k] the likeliest classes, best first; k is 5, or all if there are fewer. -1 for an unreadable image."""
    confidences: np.ndarray
    """[N, k] their probabilities."""
    losses: np.ndarray
    """[N] cross-entropy. NaN for an unreadable image."""
    problems: list[Problem]
    seconds_per_image: float | None = None
    """The median in the networks, without reading and resizing."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.split.classes

    @property
    def files(self) -> np.ndarray:
        """[N] paths below the data set's folder."""
        return self.split.files

    @property
    def labels(self) -> np.ndarray:
        """[N] the true classes."""
        return self.split.labels

    @property
    def summary(self) -> dict[str, float]:
        hits = self.guesses == self.labels[:, None]
        return {
            "top1": hits[:, 0].mean().item(),
            "top5": hits.any(1).mean().item(),
            "loss": np.nanmean(self.losses).item(),
        }

    @property
    def per_class(self) -> dict[str, float | None]:
        """Top-1 accuracy; None for a class with no images."""
        counts = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        hits = np.bincount(self.labels[self.guesses[:, 0] == self.labels], minlength=len(self.classes)).tolist()
        return {
            name: hit / count if count else None for name, hit, count in zip(self.classes, hits, counts, strict=True)
        }

    def scorecard(self) -> Scorecard:
        split, images = self.split, np.arange(len(self.split))
        if split.pixels is None:
            contents = [file_checksum(f"{split.root}{os.sep}{file}") for file in split.files.tolist()]
        else:
            contents = [zlib.crc32(image.tobytes()) for image in split.pixels]
        resamples, right = Resamples.of(contents, self.classes, images, self.labels), self.guesses[:, 0] == self.labels
        card = Scorecard.of_examples("top1", resamples, self.classes, images, self.labels, right)
        return replace(card, seconds_per_image=self.seconds_per_image)

    def print(self) -> None:
        print_classes("Top-1", self.per_class, MAX_PRINTED_CLASSES)
        top1, top5, loss = self.summary.values()
        row = self.split.name, len(self.split), percent(top1), percent(top5), f"{loss:.3f}"
        print_table(["Split", "Images", "Top-1", "Top-5", "Loss"], [row])


def evaluate(
    model: Classifier | Source | Sequence[Source],
    data: str | os.PathLike[str],
    split: str | None = None,
    **options: Any,
) -> Evaluation:
    """Score a classifier, or whatever `Classifier.load` takes with these options, by default on the validation split.

    All of the model's classes compete, also where the data has only some of them.
    """
    options = reading_of_run(model, data) | options
    dataset = DataSet(data, LabelOptions.taken_from(options))
    if isinstance(model, Classifier) and options:
        raise UserError(f"Give {', '.join(options)} to Classifier.load: this classifier is already loaded.")
    classifier = model if isinstance(model, Classifier) else Classifier.load(model, **options)
    distributed.join(Runtime.choose(classifier.options).device)
    trained = [member.network.description for member in classifier.members]
    images = dataset.for_scoring(split, trained) if split else dataset.unseen(trained)
    log_left_out(images)
    return score(classifier, images.numbered_as(classifier.classes, "the model"))


def log_left_out(split: Split) -> None:
    if split.problems:
        file, message = split.problems[0]
        first = f"{file}: {message.removeprefix(f'{file}: ').rstrip('.')}"
        log.warning("Left out %d images that are missing or lack one class (first: %s).", len(split.problems), first)


def score(classifier: Classifier, split: Split, tolerant: bool = False) -> Evaluation:
    """An unreadable image is an error or, if `tolerant`, counts as wrong."""
    shape = len(split), min(GUESSES, len(split.classes))
    guesses, confidences, losses = np.full(shape, -1), np.zeros(shape, np.float32), np.full(len(split), np.nan)

    def classify(indices: list[int], views: list[Views]) -> tuple[Any, ...]:
        started = time.perf_counter()
        scores = classifier.probabilities(views)
        seconds = (time.perf_counter() - started) / len(indices)
        best = np.argsort(-scores, kind="stable")[:, :GUESSES].copy()
        true = scores[np.arange(len(indices)), split.labels[indices]]
        return indices, seconds, best, np.take_along_axis(scores, best, 1), -np.log(true.clip(1e-37))

    batches = Batches(classifier.chunks(len(split)), lambda index: classifier.views(split.image(index)), split.path)
    results, problems = batches.run(classify, "Scoring", tolerant)
    for indices, _, *values in results:
        guesses[indices], confidences[indices], losses[indices] = values
    return Evaluation(
        split, guesses, confidences, losses, [*split.problems, *problems], median(it[1] for it in results)
    )
