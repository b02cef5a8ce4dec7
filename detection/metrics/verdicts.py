"""What the metrics share: verdicts on detections, their AP under any weighting of the images, and the scores.

Shapes: D detections, T IoU thresholds, N images, B weightings, C classes.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

type Rule = Literal["coco", "11 points", "area"]

RECALLS = {"coco": np.linspace(0, 1, 101), "11 points": np.arange(101)[::10] / 100}
CELLS_AT_ONCE = 2**18  # so that the sums stay in the cache


@dataclass(frozen=True, eq=False)
class Scores:
    """Fractions from 0 to 1, and None where there is no object to find."""

    summary: dict[str, float | None]
    per_class: dict[str, float | None]
    max_detections: int | None  # that count per image and class; None where all do
    curves: dict[str, np.ndarray]  # of each class with objects: [101] precision at recall 0, 0.01 … 1, at IoU 0.5


class Verdicts(NamedTuple):
    """Detections come class by class, best first. One that is neither true nor ignored is false."""

    images: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    true: np.ndarray  # [T, D] bool
    ignored: np.ndarray  # [T, D] bool
    positives: np.ndarray  # [K] bool: the rows of `Annotations.stated` that there are to find


def weighted_ap(
    images: np.ndarray, true: np.ndarray, ignored: np.ndarray, counts: np.ndarray, positives: np.ndarray, rule: Rule
) -> np.ndarray:
    """[B] one class's AP, had each image been in the set `counts` [B, N] times, with `positives` [B] objects in all."""
    totals = np.zeros(len(counts))
    used = np.flatnonzero(true.any(0)).max(initial=-1) + 1  # what follows the last hit changes nothing
    places = [
        (np.flatnonzero(hits), np.flatnonzero(skipped[:used])) for hits, skipped in zip(true, ignored, strict=True)
    ]
    levels = [(hits, skipped, np.searchsorted(skipped, hits)) for hits, skipped in places if len(hits)]
    step = max(1, CELLS_AT_ONCE // max(used, positives.max(), 1))
    for rows in (slice(first, first + step) for first in range(0, len(counts) if levels else 0, step)):
        weights, coverage = counts[rows].take(images[:used], 1), _coverage(positives[rows, None].clip(1), rule)
        ranks, starts = weights.cumsum(1, np.int32), np.arange(0, coverage.size, coverage.shape[1])[:, None]
        for hits, skipped, skipped_before in levels:
            found, seen = weights.take(hits, 1).cumsum(1, np.int32), ranks.take(hits, 1)
            if len(skipped):
                seen -= np.pad(weights.take(skipped, 1).cumsum(1, np.int32), ((0, 0), (1, 0))).take(skipped_before, 1)
            best_ahead = np.maximum.accumulate((found / np.maximum(seen, 1))[:, ::-1], 1)[:, ::-1]
            totals[rows] += np.einsum("bd,bd->b", best_ahead, np.diff(coverage.take(starts + found), prepend=0))
    return np.where(positives > 0, totals / len(true), np.nan)


def _coverage(objects: np.ndarray, rule: Rule) -> np.ndarray:
    """[B, 1 + most objects] the share of the rule's recalls that each number of hits reaches, of [B, 1] objects."""
    recall = np.arange(objects.max() + 1) / objects
    return recall if rule == "area" else np.searchsorted(RECALLS[rule], recall, "right") / len(RECALLS[rule])
