"""What a box's four numbers mean, and the guard against files whose numbers mean something else.

A few bad boxes are slips. When many are bad, and another convention would mend them, repairs would hide the cause.
Shapes: K boxes; `sizes` is [K, 2], the height and width of each one's image, or 0 where that is not known.
"""

from typing import get_args

import numpy as np

from resight.errors import UserError
from resight.options.reading import BoxFormat

BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)
ORDERS = {
    "xyxy": "corners x1, y1, x2, y2",
    "xywh": "x, y, width, height from the top-left corner",
    "cxcywh": "centre x, centre y, width, height",
}
MAX_FRACTION = 2  # boxes may overhang, but a number beyond this is not a fraction of the image
OVERHANG = 0.1  # of a box's side: more is not sloppy drawing
NEARLY_ALL = 0.9


def in_fractions(box_format: BoxFormat) -> bool:
    return box_format.endswith("n")


def to_corners(numbers: np.ndarray, box_format: BoxFormat, sizes: np.ndarray) -> np.ndarray:
    """[K, 4] x1, y1, x2, y2 in pixels, not yet put in order."""
    first, second = numbers[:, :2], numbers[:, 2:]
    if box_format.startswith("xywh"):
        second = first + second
    elif box_format.startswith("cxcywh"):
        first, second = first - second / 2, first + second / 2
    return np.hstack([first, second]) * (sizes[:, [1, 0, 1, 0]] if in_fractions(box_format) else 1)


def overhangs(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[K] which boxes reach clearly over an edge of their image."""
    slack = np.maximum(OVERHANG * np.abs(corners[:, 2:] - corners[:, :2]), 1)
    limits = np.where(sizes > 0, sizes, np.inf)[:, ::-1]
    return ((corners[:, :2] < -slack) | (corners[:, 2:] > limits + slack)).any(1)


def refusal(source: object, evidence: str, assumed: BoxFormat, likely: BoxFormat, flag: str) -> UserError:
    return UserError(
        f"{source}: read as {_describe(assumed)}, {evidence}. The numbers look like {_describe(likely)}. "
        f"To read them so, give {flag} {likely}."
    )


def guard(
    source: object, numbers: np.ndarray, sizes: np.ndarray, assumed: BoxFormat, chosen: bool, flag: str = "--box-format"
) -> None:
    """Refuse boxes that another convention fits far better. One that the user has `chosen` yields only to most."""
    rows = np.flatnonzero(numbers.any(1))
    if not len(rows):
        return
    numbers, sizes = numbers[rows], sizes[rows]
    largest, fractions = np.abs(numbers).max(1), in_fractions(assumed)
    wrong_unit = np.mean(largest > MAX_FRACTION if fractions else largest <= 1.01) > NEARLY_ALL
    faulty = _misfits(numbers, assumed, sizes)
    if not (wrong_unit or faulty.any()):
        return
    others = [it for it in BOX_FORMATS if it != assumed and (in_fractions(it) != fractions) == wrong_unit]
    frames = np.where(sizes > 0, sizes, 1000) if wrong_unit and not fractions else sizes  # any frame holds fractions
    misfits = {other: np.count_nonzero(_misfits(numbers, other, frames)) for other in others}
    likely = min(others, key=lambda other: (misfits[other], other.rstrip("n") != assumed.rstrip("n")))
    if wrong_unit:
        evidence = "the boxes are many times larger than their images" if fractions else "they lie within one pixel"
        raise refusal(source, evidence, assumed, likely, flag)
    count, slips = np.count_nonzero(faulty), len(np.unique(numbers[faulty], axis=0))
    many = count > len(rows) / 2 if chosen else count >= len(rows) * (0.2 if slips < 10 else 0.03)
    if many and slips >= 3 and misfits[likely] <= count / 20:
        evidence = f"{count:,} of {len(rows):,} boxes are inside out or reach outside their images"
        raise refusal(source, evidence, assumed, likely, flag)


def doubt(numbers: np.ndarray, assumed: BoxFormat) -> str | None:
    """Corners near the top left stay inside the image when read as sizes. So do large objects, so this is no proof."""
    if assumed != "xywh" or not (numbers[:, 2:] > numbers[:, :2]).all():
        return None
    if len(np.unique(numbers[numbers[:, :2].all(1)][:1000], axis=0)) < 10:
        return None
    return (
        "boxes may be corners, read as sizes: every width exceeds its x, and every height its y. "
        "If they are, give --box-format xyxy, and if not, --box-format xywh"
    )


def _misfits(numbers: np.ndarray, box_format: BoxFormat, sizes: np.ndarray) -> np.ndarray:
    corners = to_corners(numbers, box_format, sizes)
    return (corners[:, 2:] < corners[:, :2]).any(1) | overhangs(corners, sizes)


def _describe(box_format: BoxFormat) -> str:
    return f"{ORDERS[box_format.rstrip('n')]} in {'fractions of the image' if in_fractions(box_format) else 'pixels'}"
