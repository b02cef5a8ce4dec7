"""A split's images, checked against the sizes that its boxes were drawn on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from detection.data.annotations import Annotations
from resight.errors import UserError
from resight.images import image_size, read_image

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

    with ThreadPoolExecutor(4) as pool:
        complaints = list(filter(None, pool.map(complaint, range(0, len(split), len(split) // MAX_CHECKED + 1))))
    if complaints:
        others = f" check_data lists {len(complaints) - 1} more like it." if len(complaints) > 1 else ""
        raise UserError(complaints[0] + others)


def _mismatch(split: Annotations, index: int, size: tuple[int, ...]) -> str | None:
    (height, width), stated = size, tuple(split.sizes[index].tolist())
    if stated == (height, width):
        return None
    cause = "its EXIF rotation was ignored or added" if stated == (width, height) else "it may have been resized"
    return (
        f"{split.files[index]}: is {width}×{height}, but was annotated as {stated[1]}×{stated[0]}; {cause}. "
        "Restore the image, or correct its annotation."
    )
