"""One training image: cropped, resized, flipped and recoloured. The only module here that uses albumentations."""

import random

import albumentations as A
import cv2
import numpy as np

from detection.config import TrainConfig

CROPS_WITH_AN_OBJECT = 0.8
MIN_VISIBLE = 0.5
"""An object that a crop shows less of is neither an object nor background."""
MIN_SIDE = 0.5


class Augmenter:
    def __init__(self, config: TrainConfig) -> None:
        self.config = config
        self.transform = A.Compose(
            [
                A.HorizontalFlip(p=0.5 * config.mirror),
                A.VerticalFlip(p=0.5 * config.upend),
                A.RandomBrightnessContrast(
                    config.colour_jitter, config.colour_jitter, p=float(config.colour_jitter > 0)
                ),
            ],
            bbox_params=A.BboxParams("pascal_voc", ["rows"], clip=True),
            strict=True,
        )

    def draw_zoom(self, rng: np.random.Generator) -> float:
        """A factor on the size. A batch shares one, so that little of it is padding."""
        return float(np.exp(rng.uniform(*np.log(sorted(self.config.scale_jitter)))))

    def __call__(
        self, image: np.ndarray, boxes: np.ndarray, zoom: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The new image, its boxes [n, 4], which of the given boxes they are [n], and which are mostly cut off [n]."""
        visible = np.ones(len(boxes))
        if self.config.tile:
            image, boxes, visible = _crop(image, boxes, max(round(self.config.tile / zoom), 1), rng)
        height, width = image.shape[:2]
        scale = zoom * self.config.scale(height, width)
        new_size = max(round(width * scale), 1), max(round(height * scale), 1)
        image = cv2.resize(image, new_size, interpolation=cv2.INTER_LINEAR)
        boxes = boxes * np.tile(np.divide(new_size, (width, height)), 2)
        rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_SIDE)
        # Its own seeding would repeat the draws in every worker, and make all flips fire together.
        self.transform.set_random_state(rng, random.Random(int(rng.integers(2**62))))
        result = self.transform(image=image, bboxes=boxes[rows], rows=rows)
        rows = np.asarray(result["rows"], np.int64)
        return (
            result["image"],
            np.asarray(result["bboxes"], np.float32).reshape(-1, 4),
            rows,
            visible[rows] < MIN_VISIBLE,
        )


def _crop(
    image: np.ndarray, boxes: np.ndarray, side: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A square window, usually over some object; the boxes cut to it, and the share [n] of each that it shows."""
    size = np.array(image.shape[1::-1])
    window = np.minimum(side, size)
    corner = rng.uniform(0, size - window)
    if len(boxes) and rng.random() < CROPS_WITH_AN_OBJECT:
        corner = rng.choice(boxes).reshape(2, 2).mean(0) - rng.uniform(0, window)
    left, top = corner.round().clip(0, size - window).astype(int)
    cut = (boxes - [left, top, left, top]).clip(0, np.tile(window, 2))
    visible = (cut[:, 2:] - cut[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return image[top : top + window[1], left : left + window[0]], cut, visible
