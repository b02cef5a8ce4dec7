"""A model's scores on its validation images and on bootstrap resamples of them, from which comparisons learn the noise.

The resamples depend only on what the images and their labels hold. Runs that were validated on the same ones therefore
draw the same resamples, wherever and whenever they ran, and subtracting their scores is a paired bootstrap.

Shapes: B resamples, N images, C classes.
"""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from resight.errors import UserError
from resight.files import read_bytes, write_bytes

SCORECARD_FILE = "scorecard.npz"
RESAMPLES = 1000


class Resamples(NamedTuple):
    digest: str
    """Equal only where the images, their labels and the draws all are."""
    counts: np.ndarray
    """uint8 [1 + B, N] how often each image is drawn. The first row is the set itself."""

    @classmethod
    def of(
        cls, contents: Sequence[int], classes: Sequence[str], images: np.ndarray, labels: np.ndarray, *more: np.ndarray
    ) -> Self:
        """From each image's checksum, and each label's image, class and `more` integers, such as its box."""
        # Classes count by name, and an image's labels in any order.
        names = np.array([zlib.crc32(os.fsencode(name)) for name in classes], np.int64)
        marks = np.zeros(len(contents), np.int64)
        np.add.at(
            marks, images, [zlib.crc32(row) for row in np.column_stack([names[labels], *more]).astype("<i8", "C")]
        )
        keys = np.column_stack([contents, marks]).astype("<i8")
        order, size = np.lexsort(keys.T), len(keys)
        random = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every release of numpy
        counts = np.ones((1 + RESAMPLES, size), np.uint8)
        for row in counts[1:]:
            row[order] = np.bincount(random.randint(size, size=size), minlength=size)
        return cls(hashlib.sha256(keys[order].tobytes() + counts[:, order].tobytes()).hexdigest(), counts)

    def totals(self, images: np.ndarray) -> np.ndarray:
        """[1 + B] how many of the things in these images each resample holds."""
        return self.counts[:, images].sum(1, np.int64)

    def shares(self, images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """[1 + B] the share of them that a mask picks. NaN where a resample holds none."""
        with np.errstate(invalid="ignore"):
            return self.totals(images[chosen]) / self.totals(images)


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    metric: str
    """The key of the headline score in the evaluation's summary."""
    rule: str = ""
    """What tells metrics of one name apart, such as voc07 and voc12."""
    images: int
    digest: str
    """Of the `Resamples`."""
    classes: dict[str, int]
    """How many images have each class."""
    scores: np.ndarray
    """[1 + B]"""
    per_class: np.ndarray
    """[C, 1 + B], NaN where a class has nothing to score."""
    seconds_per_image: float | None = None
    hardware: str = ""

    @classmethod
    def of_examples(
        cls,
        metric: str,
        resamples: Resamples,
        classes: Sequence[str],
        images: np.ndarray,
        labels: np.ndarray,
        counted: np.ndarray,
    ) -> Self:
        """Of an accuracy or an error: the share of the examples that are `counted`. The last three are each [E]."""
        rows = [np.flatnonzero(labels == label) for label in range(len(classes))]
        return cls(
            metric=metric,
            images=resamples.counts.shape[1],
            digest=resamples.digest,
            classes=dict(zip(classes, map(len, rows), strict=True)),
            scores=resamples.shares(images, counted),
            per_class=np.array([resamples.shares(images[own], counted[own]) for own in rows]),
        )

    def write(self, path: Path) -> None:
        facts, content = {key: it for key, it in vars(self).items() if not isinstance(it, np.ndarray)}, io.BytesIO()
        np.savez(content, facts=json.dumps(facts), scores=self.scores, per_class=self.per_class.astype(np.float32))
        write_bytes(path, content.getbuffer())

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(io.BytesIO(read_bytes(path))) as file:
                return cls(**json.loads(file["facts"].item()), scores=file["scores"], per_class=file["per_class"])
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
            raise UserError(f"{path}: damaged. Delete it, and give --data to score the run again.") from None
