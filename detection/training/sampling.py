"""Which images and objects training sees how often. mAP counts each class alike, so crops favour the rare ones."""

import numpy as np

from detection.data import Annotations

CROPS_PER_IMAGE = 3
"""In an epoch, on average."""
BY_OBJECTS = 0.8
"""The share of the crops that is dealt out by the images' objects. The rest is dealt out evenly."""


def object_weights(split: Annotations) -> np.ndarray:
    """[M] in proportion to how often each object should be the one that a crop is taken around."""
    counts = np.bincount(split.labels[~split.ignored], minlength=len(split.classes))
    return ~split.ignored / np.sqrt(counts.clip(min=1))[split.labels]


def crop_samples(split: Annotations) -> np.ndarray:
    """An epoch's image indices: every image at least once, and those with rare objects more often."""
    counts = np.diff(split.starts)
    totals = np.bincount(split.box_images, object_weights(split), len(split))
    worth = totals / np.sqrt(counts.clip(min=1))  # in a crowded image, one crop shows several objects
    repeats = CROPS_PER_IMAGE * (BY_OBJECTS * worth / worth.mean() + 1 - BY_OBJECTS)
    return np.repeat(np.arange(len(split)), repeats.round().clip(min=1).astype(int))


def aspect_groups(split: Annotations) -> np.ndarray:
    """[N] the same number for images of about the same shape."""
    return np.round(3 * np.log2(split.sizes[:, 1] / split.sizes[:, 0])).clip(-3, 3).astype(np.int8)
