"""One training image: cropped, resized, flipped and recoloured. The user's own transform comes first."""

from typing import Any, NamedTuple

import albumentations as A
import cv2
import numpy as np

from detection.config import AugmentationOptions, OutputOptions
from detection.data.annotations import box_areas
from resight.training.transforms import Transform, UserTransform, seed_steps

CROPS_WITH_AN_OBJECT = 0.9
MAX_STRETCH = 0.1
"""A crop's width and height are scaled apart by up to this share each."""
MIN_VISIBLE = 0.3
"""An object that a crop shows less of is neither an object nor background."""
MIN_SIDE = 0.5
PADDING_COLOUR = 124, 116, 104
"""ImageNet's mean, which normalises to about zero."""


class Augmented(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    """[n, 4]"""
    kept: np.ndarray
    """[n] which of the given boxes they are."""
    cut_off: np.ndarray
    """[n] whether most of the object is outside the image."""


class Augmenter:
    def __init__(self, options: AugmentationOptions, sizing: OutputOptions, transform: Transform | None = None) -> None:
        self.own = UserTransform(options.transform, transform, MIN_VISIBLE) if options.transform else None
        self.options, self.sizing = options, sizing
        self.crop_size = options.crop_size or (sizing.tile and sizing.size)
        jitter = options.colour_jitter
        self.transform = A.Compose(
            [
                A.HorizontalFlip(p=0.5 * options.mirror),
                A.VerticalFlip(p=0.5 * options.upend),
                A.RandomBrightnessContrast(jitter, jitter, p=float(jitter > 0)),
            ],
            bbox_params=A.BboxParams("pascal_voc", ["rows"], clip=True),
            strict=True,
        )

    def draw_zoom(self, rng: np.random.Generator) -> float:
        """A factor on the size. A batch of whole images shares one, so that little of it is padding."""
        return float(np.exp(rng.uniform(*np.log(sorted(self.options.scale_jitter)))))

    def __call__(
        self,
        image: np.ndarray,
        boxes: np.ndarray,
        zoom: float,
        rng: np.random.Generator,
        weights: np.ndarray | None = None,
    ) -> Augmented:
        """`weights` [n] are in proportion to each box's chance of being the one that a crop is taken around."""
        given = np.arange(len(boxes))
        if self.own:
            image, boxes, given = _unpacked(self.own(rng, image, bboxes=boxes, rows=given))
            weights = None if weights is None else weights[given]
        scale = self.sizing.scale(*image.shape[:2])
        if self.crop_size:
            stretch = np.exp(rng.uniform(-MAX_STRETCH, MAX_STRETCH) * np.array([1, -1]))
            scales = scale * self.draw_zoom(rng) * stretch
            image, boxes, visible = _crop(image, boxes, self.crop_size, scales, _draw_box(boxes, weights, rng), rng)
        else:
            image, boxes, visible = *_resized(image, boxes, zoom * scale), np.ones(len(boxes))
        rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_SIDE)
        seed_steps(self.transform, rng)
        image, boxes, rows = _unpacked(self.transform(image=image, bboxes=boxes[rows], rows=rows))
        return Augmented(image, boxes, given[rows], visible[rows] < MIN_VISIBLE)


def _unpacked(result: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    boxes = np.asarray(result["bboxes"], np.float32).reshape(-1, 4)
    return result["image"], boxes, np.asarray(result["rows"], np.int64)


def _resized(image: np.ndarray, boxes: np.ndarray, scale: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By one factor, or one each for x and y."""
    size = np.array(image.shape[1::-1])
    new_size = (size * scale).round().clip(min=1).astype(int)
    return cv2.resize(image, new_size.tolist(), interpolation=cv2.INTER_LINEAR), boxes * np.tile(new_size / size, 2)


def _draw_box(boxes: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | None:
    weights = np.ones(len(boxes)) if weights is None else weights
    if weights.any() and rng.random() < CROPS_WITH_AN_OBJECT:
        return rng.choice(boxes, p=weights / weights.sum())
    return None


def _crop(
    image: np.ndarray,
    boxes: np.ndarray,
    side: int,
    scales: np.ndarray,
    around: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A square of the image, resized by `scales` [2]; the boxes cut to it, and the share [n] of each that shows."""
    size = np.array(image.shape[1::-1])
    window = np.minimum(side / scales, size).astype(int).clip(min=1)
    first, last = (0, size - window) if around is None else (around[2:] - window, around[:2])
    left, top = (first + rng.random(2) * (last - first)).round().clip(0, size - window).astype(int)
    cut = (boxes - [left, top, left, top]).clip(0, np.tile(window, 2))
    visible = box_areas(cut) / box_areas(boxes)
    part, cut = _resized(image[top : top + window[1], left : left + window[0]], cut, np.minimum(scales, side / window))
    spare = side - np.array(part.shape[1::-1])
    x, y = rng.integers(spare + 1)
    square = cv2.copyMakeBorder(part, y, spare[1] - y, x, spare[0] - x, cv2.BORDER_CONSTANT, value=PADDING_COLOUR)
    return square, cut + np.tile([x, y], 2), visible
