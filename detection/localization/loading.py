"""Training batches of both stages. Each depends only on the seed, the epoch and its indices."""

import numpy as np
import torch

from detection.data import Annotations
from detection.data.annotations import box_areas
from detection.localization.config import WindowOptions
from detection.localization.windows import around, into, warp
from detection.metrics.ilsvrc import Examples
from detection.model.structures import IGNORED
from detection.training.loading import ImageReader, padded_targets
from resight.errors import Problem
from resight.training import Batch

MIN_VISIBLE = 0.25
"""An object that a crop shows less of is neither an object nor background."""
JITTER = 0.05
"""Of a proposal's sides: how far its edges move at random, so that no region is seen twice."""


class ExampleLoader(ImageReader):
    """One window of each example: a crop over an object or, given proposals, one of the example's."""

    def __init__(
        self, split: Annotations, options: WindowOptions, seed: int = 0, proposals: np.ndarray | None = None
    ) -> None:
        """Every image must hold an example. proposals: [E, n, 4], as shares of the image's sides."""
        super().__init__(split)
        self.options, self.seed, self.examples, self.proposals = options, seed, Examples.of(split), proposals

    def __call__(self, epoch: int, indices: np.ndarray) -> Batch:
        pictures, labels, objects, problems = [], [], [], list[Problem]()
        side = self.options.size if self.proposals is None else self.options.region_size
        for place, example in enumerate(indices.tolist()):
            index, image = self.readable(self.examples.images[example], problems)
            if index != self.examples.images[example]:
                example = np.searchsorted(self.examples.images, index)
            label, rows = self.examples.labels[example], self.split.rows(index)
            own = self.split.labels[rows] == label
            boxes, ignored = self.split.boxes[rows][own], self.split.crowd[rows][own] | self.split.difficult[rows][own]
            size, rng = self.split.sizes[index, ::-1], np.random.default_rng([self.seed, epoch, example, place])
            if self.proposals is None:
                window = self._crop(size, rng.choice(boxes[~ignored]), rng)
            else:
                window = _region(rng.choice(self.proposals[example]) * np.tile(size, 2), rng)
            if self.options.mirror and rng.random() < 0.5:
                window = window[[2, 1, 0, 3]]
            boxes = into(boxes, window, side)
            if self.proposals is None:
                whole, boxes = boxes, boxes.clip(0, side)
                ignored |= box_areas(boxes) < MIN_VISIBLE * np.minimum(box_areas(whole), side**2)
            pictures.append(warp(image, window, side, side))
            labels.append(label)
            objects.append((torch.from_numpy(boxes), torch.from_numpy(np.where(ignored, IGNORED, label + 1))))
        return Batch((torch.from_numpy(np.stack(pictures)), torch.tensor(labels), padded_targets(objects)), problems)

    def _crop(self, size: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A square that lies within the box or holds it, along each axis, and likewise for the image."""
        side = size.min() / np.exp(rng.uniform(*np.log(sorted(self.options.zoom))))
        low, high = np.sort([box[:2], box[2:] - side], axis=0).clip(*np.sort([0 * size, size - side], axis=0))
        corner = rng.uniform(low, high)
        return np.concatenate([corner, corner + side])


def _region(proposal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sides = np.maximum(proposal[2:] - proposal[:2], 1)
    return around(np.concatenate([proposal[:2], proposal[:2] + sides]) + np.tile(sides, 2) * rng.normal(0, JITTER, 4))


def mean_boxes(split: Annotations) -> torch.Tensor:
    """[K, 4] as shares of the image's sides: the mean, for each class, of its examples' largest objects."""
    images, rows = split.box_images, np.flatnonzero(~split.ignored)
    rows = rows[np.argsort(-box_areas(split.boxes[rows]), kind="stable")]
    rows = rows[np.unique(images[rows] * len(split.classes) + split.labels[rows], return_index=True)[1]]
    shares, sums = split.boxes[rows] / np.tile(split.sizes[images[rows], ::-1], 2), np.zeros((len(split.classes), 4))
    np.add.at(sums, split.labels[rows], shares)
    counts = np.bincount(split.labels[rows], minlength=len(split.classes))[:, None]
    return torch.from_numpy(np.where(counts, sums / counts.clip(1), shares.mean(0))).float()
