"""Pictures embedded in a page. Their boxes and captions lie over them as HTML, so they stay sharp and stay text."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from resight.drawing import Colour

MAX_MARKS, MAX_CAPTIONS = 300, 8  # of one picture


class Mark(NamedTuple):
    box: Sequence[float]
    """xyxy, in the pixels of the picture's `size`."""
    caption: str
    colour: Colour
    dashed: bool = False
    pinned: bool = False
    """Show the caption always, and not only under the pointer."""


class Picture(NamedTuple):
    source: str
    """From `thumbnail`. Empty where there is no image, which leaves the marks on a blank."""
    size: tuple[int, int]
    """Height and width."""
    title: str
    detail: str
    marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    width: int
    """The least width of a picture on the page, in pixels."""
    legend: Mapping[str, Colour] = field(default_factory=dict)
    macro = "gallery"

    def __bool__(self) -> bool:
        return bool(self.pictures)


def thumbnail(image: np.ndarray, longer_side: int) -> str:
    """A data URI of the image, shrunk if it is larger."""
    return "data:image/jpeg;base64," + b64encode(shrunk_jpeg(image, longer_side)).decode()


def shrunk_jpeg(image: np.ndarray, longer_side: int) -> bytes:
    height, width = image.shape[:2]
    if (scale := longer_side / max(height, width)) < 1:
        size = max(1, round(scale * width)), max(1, round(scale * height))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
