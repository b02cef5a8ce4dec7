"""Training batches. Each depends only on the seed, the epoch and its images, so a run resumes exactly."""

__lazy_modules__ = ["classification.training.crops", "resight.training.transforms"]  # albumentations takes a second

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch

from classification.config import AugmentationOptions
from classification.data import Split
from classification.inference.views import Framing
from classification.training import augmentation
from classification.training.crops import RandomCrops
from resight.errors import Problem, UserError
from resight.training import Batch
from resight.training.transforms import Transform, UserTransform

MAX_BYTES_IN_MEMORY = 2 * 1024**3
DECODED_AT_ONCE = 4096


class Loader:
    """(epoch, indices) -> squares uint8 [B, side, side, 3], labels [B] and their `Augmentation`."""

    def __init__(
        self,
        split: Split,
        options: AugmentationOptions,
        framing: Framing,
        seed: int = 0,
        transform: "Transform | None" = None,
    ) -> None:
        self.own = UserTransform(options.transform, transform) if options.transform else None
        self.split, self.options, self.framing, self.seed = split, options, framing, seed
        self.crops = None if options.crop == "shift" else RandomCrops(options, framing.image_size)
        self.held: np.ndarray | None = None
        """Every image's square, if the set is small and its crops are only shifted."""
        self._unreadable: dict[int, Problem] = {}
        if not (self.crops or self.own) and 3 * len(split) * framing.short_side**2 <= MAX_BYTES_IN_MEMORY:
            self._hold()

    def __call__(self, epoch: int, indices: np.ndarray) -> Batch:
        wanted = indices.tolist()
        if self.held is None:
            images, problems = self.split.attempt(self._read, wanted)
            indices = _without(indices, [index for index in wanted if index not in images], problems)
            squares = np.stack([self._square(images[index], epoch, index) for index in indices.tolist()])
        else:
            missing = [index for index in wanted if index in self._unreadable]
            problems = [self._unreadable[index] for index in missing]
            indices = _without(indices, missing, problems)
            squares = self.held[indices]
        rng = np.random.default_rng([self.seed, epoch, len(wanted), *wanted])
        drawn = augmentation.draw(self.options, len(squares), squares.shape[1], self.framing.image_size, rng)
        return Batch((torch.from_numpy(squares), torch.from_numpy(self.split.labels[indices]), drawn), problems)

    def _hold(self) -> None:
        count, side = len(self.split), self.framing.short_side
        self.held = np.zeros((count, side, side, 3), np.uint8)
        for run in batched(range(count), DECODED_AT_ONCE):
            squares, problems = self.split.attempt(self._read, run)
            for index, square in squares.items():
                self.held[index] = square
            self._unreadable.update(zip((index for index in run if index not in squares), problems, strict=True))

    def _read(self, index: int) -> np.ndarray:
        if self.own and self.own.needs_full_size:
            return self.split.image(index)
        if self.crops:
            return self.split.image(index, self.crops.finest_side)
        image = self.split.image(index, 2 * self.framing.short_side)
        return image if self.own else self.framing.square(image)

    def _square(self, image: np.ndarray, epoch: int, index: int) -> np.ndarray:
        if not (self.crops or self.own):
            return image
        rng = np.random.default_rng([self.seed, epoch, index])
        image = self.own(rng, image)["image"] if self.own else image
        return self.crops(image, rng) if self.crops else self.framing.square(image)


def _without(indices: np.ndarray, missing: list[int], problems: Sequence[Problem]) -> np.ndarray:
    """The batch, with others of its images in place of those that are missing."""
    if not missing:
        return indices
    readable = indices[~np.isin(indices, missing)]
    if not len(readable):
        raise UserError(f"No image of a whole batch is readable. {problems[0].message}")
    return np.resize(readable, len(indices))
