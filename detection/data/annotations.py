"""The one form that every reader produces: a split as flat arrays, which forked workers share without copying.

Shapes: N images, M usable boxes, K boxes as the file states them, C classes.
"""

import hashlib
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from detection.data.classes import relabelling, unite_classes
from resight.errors import Problem, UserError

PER_IMAGE = ("files", "image_ids", "sizes", "annotated", "dropped")
PER_BOX = ("boxes", "labels", "crowd", "difficult")


class StatedBoxes(NamedTuple):
    """Boxes in the file's own numbers, neither rounded nor clipped, so that scores equal the official tools'."""

    images: np.ndarray  # [K] index of the image
    xywh: np.ndarray  # [K, 4] float64
    labels: np.ndarray  # [K]
    areas: np.ndarray  # [K] float64; in COCO files, that of the mask
    crowd: np.ndarray  # [K] bool
    difficult: np.ndarray  # [K] bool
    usable: np.ndarray  # [K] bool: those that are rows of `Annotations.boxes`, in the same order

    def take(self, rows: np.ndarray) -> "StatedBoxes":
        return StatedBoxes(*(column[rows] for column in self))

    def of_images(self, indices: np.ndarray, total: int) -> "StatedBoxes":
        """The boxes of some of `total` images, which are numbered and sorted as in `indices`."""
        order = np.argsort(self.images, kind="stable")
        rows, starts = _gather(row_starts(self.images, total), indices)
        return self.take(order[rows])._replace(images=np.repeat(np.arange(len(indices)), np.diff(starts)))


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """One split of a data set. The boxes of image `i` are `boxes[rows(i)]`."""

    name: str
    source: Path
    format: str  # a key of FORMATS
    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]  # the data set's own
    files: np.ndarray  # [N] str, full paths
    image_ids: np.ndarray  # [N] the data set's own: int64, str, or objects where it has both
    sizes: np.ndarray  # [N, 2] height, width
    annotated: np.ndarray  # [N] bool: false where an image has no annotation, not even an empty one
    dropped: np.ndarray  # [N] how many boxes --class-map has left out
    starts: np.ndarray  # [N + 1]
    boxes: np.ndarray  # [M, 4] float32 xyxy in continuous pixels, not empty and inside the image
    labels: np.ndarray  # [M] int64 index into `classes`
    crowd: np.ndarray  # [M] bool
    difficult: np.ndarray  # [M] bool
    stated: StatedBoxes  # what scoring compares with, sorted by image
    labelled: bool = True  # False where a test server keeps the labels
    problems: tuple[Problem, ...] = ()
    stated_classes: tuple[str, ...] = ()  # as they were before --class-map

    def __len__(self) -> int:
        return len(self.files)

    def __repr__(self) -> str:
        return f"Annotations({self.name}: {len(self)} images, {len(self.boxes)} boxes, {len(self.classes)} classes)"

    @property
    def ignored(self) -> np.ndarray:
        """[M] regions that are neither objects to find nor background."""
        return self.crowd | self.difficult

    @property
    def box_images(self) -> np.ndarray:
        """[M] the index of each box's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def digest(self) -> str:
        """Of the images' names: the same wherever the data set lies."""
        return hashlib.sha1(os.fsencode("/".join(sorted(Path(file).stem for file in self.files.tolist())))).hexdigest()

    def rows(self, image: int) -> slice:
        return slice(int(self.starts[image]), int(self.starts[image + 1]))

    def among(self, files: Container[str]) -> np.ndarray:
        """[N] which images are among these files."""
        return np.array([file in files for file in self.files.tolist()], bool)

    def subset(self, indices: Sequence[int] | np.ndarray) -> Self:
        """The images that the indices, or a mask, pick, in that order."""
        picked = np.arange(len(self))[indices if isinstance(indices, np.ndarray) else list(indices)]
        rows, starts = _gather(self.starts, picked)
        return replace(
            self,
            starts=starts,
            stated=self.stated.of_images(picked, len(self)),
            **{field: getattr(self, field)[picked] for field in PER_IMAGE},
            **{field: getattr(self, field)[rows] for field in PER_BOX},
        )

    def with_classes(self, names: Sequence[str]) -> Self:
        """The same objects, labelled by their place in `names`. Classes new to the data set get unused ids."""
        places = relabelling(self.classes, names)
        if lost := [self.classes[label] for label in np.unique(self.stated.labels) if places[label] < 0]:
            raise UserError(
                f"{self.source}: has objects of {', '.join(lost)}, which the classes {', '.join(names)} lack. "
                "Use the same class names on both sides."
            )
        own_ids = dict(zip(places.tolist(), self.class_ids, strict=True))
        unused_ids = count(1 + max((int(own) for own in self.class_ids if str(own).isdecimal()), default=0))
        return replace(
            self,
            classes=tuple(names),
            class_ids=tuple(own_ids[place] if place in own_ids else next(unused_ids) for place in range(len(names))),
            labels=places[self.labels],
            stated=self.stated._replace(labels=places[self.stated.labels]),
        )


def concatenate(parts: Sequence[Annotations]) -> Annotations:
    """Several splits as one, with classes united by name. An image that is in two of them is kept once."""
    if len(parts) == 1:
        return parts[0]
    classes = unite_classes(part.classes for part in parts)
    parts = [part.with_classes(classes) for part in parts]
    firsts = np.cumsum([0] + [len(part) for part in parts])
    stated = [part.stated._replace(images=part.stated.images + firsts[index]) for index, part in enumerate(parts)]
    arrays: dict[str, Any] = {
        field: np.concatenate([getattr(part, field) for part in parts]) for field in PER_IMAGE + PER_BOX
    }
    joined = replace(
        parts[0],
        name="+".join(dict.fromkeys(part.name for part in parts)),
        starts=np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)])),
        stated=StatedBoxes(*map(np.concatenate, zip(*stated, strict=True))),
        labelled=all(part.labelled for part in parts),
        problems=tuple(dict.fromkeys(problem for part in parts for problem in part.problems)),
        **arrays,
    )
    joined = joined.subset(np.sort(np.unique(joined.files, return_index=True)[1]))
    ids_clash = len(set(map(str, joined.image_ids.tolist()))) < len(joined)
    return replace(joined, image_ids=joined.files) if ids_clash else joined


def row_starts(images: np.ndarray, total: int) -> np.ndarray:
    """[total + 1] where each image's rows begin once they are sorted by image."""
    return np.concatenate([[0], np.bincount(images, minlength=total).cumsum()])


def to_xyxy(xywh: np.ndarray) -> np.ndarray:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def to_xywh(xyxy: np.ndarray) -> np.ndarray:
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


def box_areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2:] - xyxy[:, :2]).prod(1)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[P] IoU of each row of [P, 4] xyxy with the same row of the other, or with its only one."""
    shared = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(1)
    union = box_areas(first) + box_areas(second) - shared
    return np.divide(shared, union, out=np.zeros(len(shared)), where=union > 0)


def _gather(starts: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of these images, and where each image begins among them."""
    counts = np.diff(starts)[images]
    new_starts = np.concatenate([[0], counts.cumsum()])
    return np.repeat(starts[images] - new_starts[:-1], counts) + np.arange(new_starts[-1]), new_starts
