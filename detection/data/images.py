"""A split's images, checked against the sizes that its boxes were drawn on."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from detection.data.account import log_problems
from detection.data.annotations import Annotations
from resight.data.images import image_size, read_image
from resight.errors import Problem, UserError, log
from resight.files import read_bytes
from resight.runtime.threads import in_threads

MAX_CHECKED = 5000


def read_annotated(split: Annotations, index: int) -> np.ndarray:
    image = read_image(split.files[index])
    if complaint := _mismatch(split, index, image.shape[:2]):
        raise UserError(complaint)
    return image


def check_sizes(split: Annotations) -> None:
    """Compare the headers of the images, or of an even sample of them, with the annotations."""

    def complaint(index: int) -> str | None:
        with suppress(UserError):  # an unreadable image doesn't stop a run, and is reported when its turn comes
            return _mismatch(split, index, image_size(split.files[index]))
        return None

    if complaints := list(filter(None, in_threads(complaint, range(0, len(split), len(split) // MAX_CHECKED + 1)))):
        others = f" check_data lists {len(complaints) - 1} more like it." if len(complaints) > 1 else ""
        raise UserError(complaints[0] + others)


def without_copies(train: Annotations, val: Annotations) -> Annotations:
    """The training images, less those whose file is a copy of a validation image's."""
    val_files, val_by_size = set(val.files.tolist()), defaultdict(list)
    for file in val_files:
        val_by_size[_file_size(file)].append(file)

    def is_copy(file: str) -> bool:
        # A file that is itself in both splits was asked for. Only files of equal size need to be read.
        size = _file_size(file)
        return size > 0 and size in val_by_size and file not in val_files and _digest(file) in digests_of_size(size)

    digests_of_size = cache(lambda size: set(map(_digest, val_by_size[size])))
    copies = np.array([is_copy(file) for file in train.files.tolist()])
    if copies.all():
        log.warning("Every training image is a copy of a validation image: the scores will flatter.")
    elif copies.any():
        problems = tuple(
            Problem(file, "image left out, being a copy of a validation image") for file in train.files[copies].tolist()
        )
        log_problems(problems)
        return replace(train.subset(~copies), problems=train.problems + problems)
    return train


def _digest(file: str) -> bytes:
    return hashlib.sha1(read_bytes(Path(file))).digest()


def _file_size(file: str) -> int:
    with suppress(OSError):
        return Path(file).stat().st_size
    return 0


def _mismatch(split: Annotations, index: int, size: tuple[int, ...]) -> str | None:
    (height, width), stated = size, tuple(split.sizes[index].tolist())
    if stated == (height, width):
        return None
    cause = "its EXIF rotation was ignored or added" if stated == (width, height) else "it may have been resized"
    return (
        f"{split.files[index]}: is {width}×{height}, but was annotated as {stated[1]}×{stated[0]}; {cause}. "
        "Restore the image, or correct its annotation."
    )
