"""A split's images, checked against the sizes that its boxes were drawn on."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from detection.data.account import log_problems
from detection.data.annotations import Annotations
from resight.data.copies import LEFT_OUT, copies_among
from resight.data.images import image_size, read_image
from resight.errors import Problem, UserError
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
    copies = copies_among(train.files.tolist(), val.files.tolist())
    if not copies.any():
        return train
    problems = tuple(Problem(file, LEFT_OUT) for file in train.files[copies].tolist())
    log_problems(problems)
    return replace(train.subset(~copies), problems=train.problems + problems)


def _mismatch(split: Annotations, index: int, size: tuple[int, ...]) -> str | None:
    (height, width), stated = size, tuple(split.sizes[index].tolist())
    if stated == (height, width):
        return None
    cause = "its EXIF rotation was ignored or added" if stated == (width, height) else "it may have been resized"
    return (
        f"{split.files[index]}: is {width}×{height}, but was annotated as {stated[1]}×{stated[0]}; {cause}. "
        "Restore the image, or correct its annotation."
    )
