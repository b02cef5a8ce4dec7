"""Random crops of large images, one image at a time."""

import albumentations as A
import cv2
import numpy as np

from classification.config import AugmentationOptions
from resight.errors import UserError
from resight.training.transforms import seed_steps

ASPECTS = (3 / 4, 4 / 3)


class RandomCrops:
    def __init__(self, options: AugmentationOptions, size: int) -> None:
        if options.crop == "area":
            self.finest_side = size / (options.min_area * ASPECTS[0]) ** 0.5
            """No crop gains from an image whose short side is longer than this."""
            steps = [A.RandomResizedCrop((size, size), (options.min_area, 1), ASPECTS, area_for_downscale="image")]
        else:
            least, self.finest_side = options.short_sides
            if not size <= least <= self.finest_side:
                raise UserError(f"--short-sides must rise from at least --size {size}, not {least} {self.finest_side}.")
            sides = list(range(least, options.short_sides[1] + 1))
            steps = [A.SmallestMaxSize(sides, interpolation=cv2.INTER_LINEAR, area_for_downscale="image")]
            steps.append(A.RandomCrop(size, size))
        self._steps = A.Compose(steps, strict=True)

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """uint8 [height, width, 3] -> [size, size, 3]."""
        seed_steps(self._steps, rng)
        return self._steps(image=image)["image"]
