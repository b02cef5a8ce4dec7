"""Training batches. Each depends only on the seed, the epoch and its indices."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from detection.config import TrainConfig
from detection.data.annotations import Annotations
from detection.data.images import read_annotated
from detection.model.structures import IGNORED, Targets
from detection.training.augmentation import Augmenter
from resight.errors import Problem, UserError
from resight.training import Batch

MAX_CACHED_BYTES = 2**31
MAX_UNREADABLE_IN_A_ROW = 50


class ImageReader:
    """A split's training images, which stay decoded where they all fit in memory."""

    def __init__(self, split: Annotations) -> None:
        self.split = split
        self.decoded: dict[int, np.ndarray] = {}
        self.fits_in_memory = 3 * split.sizes.prod(1).sum() <= MAX_CACHED_BYTES

    def readable(self, first: int, problems: list[Problem]) -> tuple[int, np.ndarray]:
        """That image or, in place of a bad one, the next."""
        for index in ((first + later) % len(self.split) for later in range(MAX_UNREADABLE_IN_A_ROW)):
            try:
                image = self.decoded[index] if index in self.decoded else read_annotated(self.split, index)
            except UserError as error:
                problems.append(Problem(str(self.split.files[index]), str(error)))
                continue
            if self.fits_in_memory and get_worker_info() is None:
                self.decoded[index] = image
            return index, image
        raise UserError(f"{problems[-1].message} The images before it cannot be read either: check the disk.")


class Loader(ImageReader):
    def __init__(self, split: Annotations, config: TrainConfig) -> None:
        super().__init__(split)
        self.seed, self.augment = config.seed, Augmenter(config)
        self.labels = np.where(split.ignored, IGNORED, split.labels + 1)

    def __call__(self, epoch: int, indices: np.ndarray) -> Batch:
        images, objects, problems = [], [], list[Problem]()
        zoom = self.augment.draw_zoom(np.random.default_rng([self.seed, epoch, *indices, 1]))
        for place, wanted in enumerate(indices.tolist()):
            index, image = self.readable(wanted, problems)
            rows, rng = self.split.rows(index), np.random.default_rng([self.seed, epoch, wanted, place, 2])
            image, boxes, kept, cut_off = self.augment(image, self.split.boxes[rows], zoom, rng)
            images.append(torch.from_numpy(np.ascontiguousarray(image)))
            objects.append(
                (torch.from_numpy(boxes), torch.from_numpy(np.where(cut_off, IGNORED, self.labels[rows][kept])))
            )
        return Batch((images, padded_targets(objects)), problems)


def padded_targets(objects: list[tuple[Tensor, Tensor]]) -> Targets:
    """From each image's boxes [n, 4] and labels [n]."""
    most = max(1, *(len(labels) for _, labels in objects))
    targets = Targets(torch.zeros(len(objects), most, 4), torch.zeros(len(objects), most, dtype=torch.long))
    for image, (boxes, labels) in enumerate(objects):
        targets.boxes[image, : len(labels)], targets.labels[image, : len(labels)] = boxes, labels
    return targets


def aspect_groups(split: Annotations) -> np.ndarray:
    """[N] the same number for images of about the same shape."""
    return np.round(3 * np.log2(split.sizes[:, 1] / split.sizes[:, 0])).clip(-3, 3).astype(np.int8)
