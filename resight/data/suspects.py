"""Labels that a model disagrees with, as a data check lists and shows them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from resight.report.page import Section, counted
from resight.report.pictures import Gallery, Picture

type Kind = Literal["missed object", "wrong class", "loose box"]

LIKELY = 0.5
LISTED_SHARE = 0.2
PICTURES, PRINTED = 60, 10


class Suspect(NamedTuple):
    file: str
    kind: Kind
    box: list[float] | None
    """xyxy in the image's pixels: the label's, or for a missed object the model's. A classifier has none."""
    score: float
    """From 0 to 1. It ranks, and is no probability."""
    label: str | None
    suggested_label: str
    suggested_box: list[float] | None = None

    @property
    def finding(self) -> str:
        names = f"{self.label}, but looks like " if self.kind == "wrong class" else ""
        return f"{self.kind}: {names}{self.suggested_label}"


@dataclass(frozen=True)
class Audit:
    suspects: list[Suspect]
    """Likeliest first."""
    labels: int
    """How many were checked."""
    gallery: Gallery

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        labels: int,
        describe: Callable[[int], Suspect],
        picture: Callable[[int, Suspect], Picture],
        legend: dict[str, tuple[int, int, int]] | None = None,
    ) -> Self:
        """Of candidates, by their index in `scores`.

        A model that has learnt a wrong label by heart only hesitates there, so the list goes on past the likely ones.
        """
        length = max(np.count_nonzero(scores >= LIKELY), math.ceil(LISTED_SHARE * labels))
        ranked = [index for index in np.argsort(-scores, kind="stable")[:length].tolist() if scores[index] > 0]
        suspects = list(map(describe, ranked))
        return cls(suspects, labels, Gallery(list(map(picture, ranked[:PICTURES], suspects)), 220, legend or {}))

    @property
    def likely(self) -> Sequence[Suspect]:
        return [suspect for suspect in self.suspects if suspect.score >= LIKELY]

    def lines(self) -> list[str]:
        lines = [f"Suspects that score {LIKELY} or more: {len(self.likely):,}, among {counted(self.labels, 'label')}."]
        for suspect in self.likely[:PRINTED]:
            place = f" at ({', '.join(f'{side:.0f}' for side in suspect.box)})" if suspect.box else ""
            lines.append(f"{suspect.score:.2f} {suspect.file}: {suspect.finding}{place}")
        return lines

    def section(self) -> Section:
        note = (
            f"The first {len(self.gallery.pictures)} of {len(self.suspects):,}, likeliest first; --json lists all. "
            f"Below a score of {LIKELY}, most are the model's own mistakes."
        )
        return Section("Suspect labels", note, [self.gallery])
