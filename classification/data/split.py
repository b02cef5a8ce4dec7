"""The one form that every layout is read into."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from classification.classes import positions
from resight.data.copies import LEFT_OUT, copies_among
from resight.data.images import read_image
from resight.data.splits import evenly_spaced
from resight.errors import Problem, UserError
from resight.runtime.threads import attempt


@dataclass(frozen=True)
class Split:
    """Labelled images. They are listed in arrays, which loading processes share rather than copy."""

    name: str
    root: Path
    classes: tuple[str, ...]
    files: np.ndarray
    """[N] paths below `root`. An image inside one of CIFAR's files is named `file#position`."""
    labels: np.ndarray
    """[N] positions in `classes`."""
    pixels: np.ndarray | None = None
    """uint8 [N, height, width, 3], where the images are not files of their own."""
    problems: tuple[Problem, ...] = ()
    """Images that were left out of the list."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def digest(self) -> str:
        """Of the images' names and classes: the same wherever the data set lies."""
        pairs = zip(self.labels.tolist(), self.files.tolist(), strict=True)
        names = sorted(f"{self.classes[label]}/{file.rpartition('/')[2]}" for label, file in pairs)
        return hashlib.sha1(os.fsencode("/".join(names))).hexdigest()

    @property
    def paths(self) -> list[str]:
        root = str(self.root)
        return [f"{root}{os.sep}{file}" for file in self.files.tolist()]

    def path(self, index: int) -> Path:
        return self.root / self.files[index]

    def image(self, index: int, short_side: float = math.inf) -> np.ndarray:
        """A large JPEG may come at a fraction of its size, but with at least `short_side`."""
        return read_image(self.path(index), short_side) if self.pixels is None else self.pixels[index]

    def select(self, chosen: np.ndarray) -> Self:
        pixels = None if self.pixels is None else self.pixels[chosen]
        return replace(self, files=self.files[chosen], labels=self.labels[chosen], pixels=pixels)

    def sample(self, count: int) -> Self:
        """At most `count` images, evenly spaced."""
        return self.select(evenly_spaced(len(self), count))

    def without_copies_of(self, val: Self) -> Self:
        if self.pixels is not None:
            return self
        copies = copies_among(self.paths, val.paths)
        problems = (Problem(path, f"{path}: {LEFT_OUT}.") for path in self.select(copies).paths)
        return replace(self.select(~copies), problems=(*self.problems, *problems))

    def numbered_as(self, classes: Sequence[str], owner: str) -> Self:
        """The same images with labels that index `classes`, which are those of `owner`. Classes match by name."""
        labels = positions(self.classes, classes)[self.labels]
        if unknown := [self.classes[label] for label in np.unique(self.labels[labels < 0])]:
            raise UserError(
                f"{self.root}: split '{self.name}' has classes that {owner} lacks ({len(unknown)}, such as "
                f"{unknown[:5]}; it has {list(classes[:5])}). Rename their folders, or remove them."
            )
        return replace(self, classes=tuple(classes), labels=labels)

    def attempt[T](self, read: Callable[[int], T], indices: Sequence[int]) -> tuple[dict[int, T], list[Problem]]:
        """`read` of each image that is readable, by index and in order, and a problem for each of the others."""
        return attempt(read, self.path, indices)
