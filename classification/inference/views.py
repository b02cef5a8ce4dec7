"""The crops or rescaled copies of an image that a classifier is shown in testing."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from classification.config import ViewOptions

MAX_ASPECT = 8
"""Longer images are cut to this first, or enlarging a thin strip would take any amount of memory."""
INCEPTION_SCALES = (256 / 224, 288 / 224, 320 / 224, 352 / 224)


@dataclass(frozen=True)
class Framing:
    """How a model expects to see an image. The fields are those of its description."""

    image_size: int
    crop_fraction: float = 0.875
    interpolation: str = "bilinear"
    mirrored: bool = True
    """Whether it was trained on mirror images too, and so may be shown them."""

    @property
    def short_side(self) -> int:
        return int(self.image_size / self.crop_fraction)

    def views(self, image: np.ndarray, options: ViewOptions) -> list[np.ndarray]:
        """uint8 [height, width, 3] -> the views whose scores are averaged, each uint8 [h, w, 3]."""
        size = self.image_size
        if options.dense_sizes:
            views = [self.scaled(image, side) for side in options.dense_sizes]
        elif options.crops == 1:
            return [_centre(self.scaled(image, self.short_side), size, size)]
        elif options.crops == 10:
            views = _five_crops(self.scaled(image, self.short_side), size)
        elif options.crops == 12:
            views = self._six_views(self.square(image))
        else:
            copies = [self.scaled(image, round(size * scale)) for scale in INCEPTION_SCALES]
            views = [view for copy in copies for square in _three_squares(copy) for view in self._six_views(square)]
        return [either for view in views for either in (view, view[:, ::-1])] if self.mirrored else views

    def square(self, image: np.ndarray) -> np.ndarray:
        """The central square, at the scale of testing."""
        return _centre(self.scaled(image, self.short_side), self.short_side, self.short_side)

    def scaled(self, image: np.ndarray, short_side: int) -> np.ndarray:
        """Resized with Pillow's antialiasing, with which published weights were trained and scored."""
        short = min(image.shape[:2])
        height, width = (min(side, MAX_ASPECT * short) for side in image.shape[:2])
        image = _centre(image, height, width)
        if short == short_side:
            return image
        target = width * short_side // short, height * short_side // short
        return np.asarray(Image.fromarray(image).resize(target, Image.Resampling[self.interpolation.upper()]))

    def _six_views(self, square: np.ndarray) -> list[np.ndarray]:
        return [*_five_crops(square, self.image_size), self.scaled(square, self.image_size)]


def _centre(image: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = round((image.shape[0] - height) / 2), round((image.shape[1] - width) / 2)
    return image[top : top + height, left : left + width]


def _five_crops(image: np.ndarray, size: int) -> list[np.ndarray]:
    ends = slice(size), slice(-size, None)
    return [*(image[rows, columns] for rows in ends for columns in ends), _centre(image, size, size)]


def _three_squares(image: np.ndarray) -> list[np.ndarray]:
    side = min(image.shape[:2])
    return [image[:side, :side], _centre(image, side, side), image[-side:, -side:]]
