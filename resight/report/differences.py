"""Whether two experiments differ by more than the choice of validation images would make them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from resight.report.page import counted
from resight.report.runs import Experiment
from resight.report.scorecard import Scorecard

CONFIDENCE = 95
MIN_IMAGES = 10
"""Resamples of fewer say too little about the images that were not drawn."""
RESCORE = "Give --data to score all the runs on the same images."


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    """The ends of the percentile interval."""
    images: int

    @classmethod
    def of(cls, scores: np.ndarray, reference: np.ndarray, images: int) -> Self:
        """Of [1 + B] scores on the same resamples."""
        value, *resampled = (scores - reference).tolist()
        low, high = np.nanpercentile(resampled, [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2]).tolist()
        return cls(value, low, high, images)

    @property
    def beyond_noise(self) -> bool:
        return self.images >= MIN_IMAGES and not self.low <= 0 <= self.high


class Pairing(NamedTuple):
    """An experiment against the best of those that were scored in the same way, on the same images."""

    experiment: Experiment
    best: Experiment
    metric: str
    difference: Difference
    per_class: dict[str, Difference]

    @classmethod
    def of(cls, own: tuple[Experiment, Scorecard], best: tuple[Experiment, Scorecard]) -> Self:
        card, other = own[1], best[1]
        references = dict(zip(other.classes, other.per_class, strict=True))
        per_class = {
            name: Difference.of(scores, references[name], images)
            for (name, images), scores in zip(card.classes.items(), card.per_class, strict=True)
            if images
        }
        return cls(own[0], best[0], card.metric, Difference.of(card.scores, other.scores, card.images), per_class)

    def __str__(self) -> str:
        value, low, high, images = self.difference
        start = f"{self.experiment.key} against {self.best.key}: {self.metric} {100 * value:+.2f}"
        if images < MIN_IMAGES:
            return f"{start}, on {counted(images, 'image')}, which are too few to tell it from noise."
        verdict = "more than the noise" if self.difference.beyond_noise else "within the noise"
        interval = f"{CONFIDENCE}% interval {100 * low:+.2f} to {100 * high:+.2f}, paired over {images:,} images"
        return f"{start}, {verdict} ({interval})."


def pair(experiments: Sequence[Experiment]) -> tuple[list[Pairing], list[str]]:
    """All that can be paired, and why the others can't."""
    groups: dict[tuple[str, ...], list[tuple[Experiment, Scorecard]]] = {}
    finished, lacking, mixed = [each for each in experiments if each.runs[0].scores], list[str](), list[str]()
    for each in finished:
        if card := each.card:
            groups.setdefault((card.digest, card.metric, card.rule), []).append((each, card))
        else:
            (mixed if all(run.card for run in each.runs) else lacking).append(each.key)
    pairings = []
    for (_, metric, _), group in groups.items():
        best = (min if metric.endswith("error") else max)(group, key=lambda member: member[1].scores[0])
        pairings += [Pairing.of(member, best) for member in group if member is not best]
    reasons = [f"the runs of {key} were validated on different images or labels" for key in mixed]
    if len(groups) > 1:
        sides = " versus ".join(", ".join(each.key for each, _ in group) for group in groups.values())
        same_images = len({digest for digest, *_ in groups}) == 1
        cause = "scored by different metrics" if same_images else "validated on different images or labels"
        reasons.append(f"these were {cause}, so their scores don't compare: {sides}")
    if lacking and len(finished) > 1:
        reasons.append(f"no scores by image or class were saved with {', '.join(lacking)}")
    return pairings, [f"Not paired: {reason}." for reason in reasons] + [RESCORE] * bool(reasons)
