"""Telling a copy that was resized, recompressed or augmented from another picture of a like scene."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from resight.data.grouping import is_video, place_in_sequence, source_of, stem_of
from resight.data.similarity import alike, looks
from resight.runtime.threads import in_threads

WORTH_COMPARING = 0.7  # the likeness of thumbnails
COMPARED = 2  # of the closest images, for each one
SIDE, MARGIN = 96, 5
MAX_DIFFERENCE = 0.5  # at any one place, in standard deviations of the image
ALIGNING = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4


def near_duplicates(
    files: Sequence[str], thumbnails: np.ndarray, read: Callable[[int], np.ndarray], matters: Callable[[int, int], bool]
) -> dict[int, tuple[int, str]]:
    """For each image that has one, a twin for which `matters(image, twin)`, and what it is of that twin."""
    candidates = defaultdict(list)
    for pair in alike(looks(thumbnails), WORTH_COMPARING).tolist():
        for image, other in pair, pair[::-1]:
            if matters(image, other):
                candidates[image].append(other)

    def twin_of(image: int) -> tuple[int, str] | None:
        for other in candidates[image][:COMPARED]:
            if is_same_picture(read(image), read(other)):
                return other, "nearly the same image as"
            own, theirs = (place_in_sequence(files[index])[0][1:] for index in (image, other))
            if own == theirs and is_video("", *own):
                return other, "a like frame of the same video as"
        return None

    twins = zip(candidates, in_threads(twin_of, list(candidates)), strict=True)
    return _named_as_copies(files, matters) | {image: twin for image, twin in twins if twin}


def is_same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether no place differs, but for size, brightness, compression and a small shift or crop."""
    first, second = (
        cv2.GaussianBlur(cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32), (0, 0), 1)
        for image in (first, second)
    )
    identity = np.eye(2, 3, dtype=np.float32)
    try:
        _, warp = cv2.findTransformECC(first.mean(2), second.mean(2), identity.copy(), cv2.MOTION_AFFINE, ALIGNING)
    except cv2.error:  # they cannot be aligned
        return False
    corners = [[0, 0, SIDE, SIDE], [0, SIDE, 0, SIDE], [1, 1, 1, 1]]
    if np.abs((warp - identity) @ corners).max() > MARGIN:
        return False
    second = cv2.warpAffine(second, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    insides = (image[MARGIN:-MARGIN, MARGIN:-MARGIN] for image in (first, second))
    first, second = ((inside - inside.mean()) / max(inside.std(), 1) for inside in insides)
    return bool(np.abs(first - second).max() <= MAX_DIFFERENCE)


def _named_as_copies(files: Sequence[str], matters: Callable[[int, int], bool]) -> dict[int, tuple[int, str]]:
    """Roboflow's augmented copies, which may be turned or cropped beyond recognition."""
    siblings = defaultdict(list)
    for index, file in enumerate(files):
        if (source := source_of(file)) != stem_of(file):
            siblings[source].append(index)
    return {
        image: (other, "named after the same photograph as")
        for family in siblings.values()
        for image in family
        if (other := next((other for other in family if matters(image, other)), None)) is not None
    }
