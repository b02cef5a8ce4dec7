"""Augmentation of a whole batch at once. It is drawn on the host, and applied on the device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from classification.config import AugmentationOptions

# The principal components of ImageNet's colours (as columns), for pixels in 0..1, and their standard deviations.
COLOUR_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
COLOUR_SPREADS = np.array([0.2175, 0.0188, 0.0045])


class Augmentation(NamedTuple):
    rows: Tensor
    """[B, size] the rows of each padded image that its crop takes."""
    columns: Tensor
    """[B, size] its columns, in reverse for a mirrored image."""
    pad: int
    tints: Tensor | None
    """[B, 3, 1, 1] colours to add."""
    kept: float
    """The share of each image that is its own. The rest comes from the one before it in the batch."""
    box: tuple[int, int, int, int] | None
    """CutMix's top, bottom, left and right. Without it, mixing is mixup."""


def draw(options: AugmentationOptions, count: int, side: int, size: int, rng: np.random.Generator) -> Augmentation:
    """For `count` squares of `side` pixels, to be cropped to `size`."""
    pad = options.pad if options.crop == "shift" else 0
    rows, columns = rng.integers(side + 2 * pad - size + 1, size=(2, count, 1)) + np.arange(size)
    if options.flip:
        columns = np.where(rng.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    tints = None
    if options.colour_noise:
        colours = (rng.normal(0, options.colour_noise, (count, 3)) * COLOUR_SPREADS) @ COLOUR_AXES.T
        tints = torch.from_numpy(colours).float().view(count, 3, 1, 1)
    kept, box = 1.0, None
    if options.cutmix and (not options.mixup or rng.random() < 0.5):
        reach = size * np.sqrt(rng.beta(options.cutmix, options.cutmix)) / 2
        top, bottom, left, right = (rng.uniform(0, size, (2, 1)) + np.array([-reach, reach])).round().clip(0, size).flat
        kept, box = float(1 - (bottom - top) * (right - left) / size**2), (int(top), int(bottom), int(left), int(right))
    elif options.mixup:
        kept = rng.beta(options.mixup, options.mixup)
    return Augmentation(torch.from_numpy(rows), torch.from_numpy(columns), pad, tints, kept, box)


def apply(images: Tensor, drawn: Augmentation, std: Tensor) -> Tensor:
    """Images [B, 3, side, side], normalised by `std` -> [B, 3, size, size], channels-last. Padding is the mean."""
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, *[drawn.pad] * 4))
    each = torch.arange(len(images), device=images.device)[:, None, None]
    images = padded[each, drawn.rows[:, :, None], drawn.columns[:, None, :]].permute(0, 3, 1, 2)
    if drawn.tints is not None:
        images += drawn.tints / std
    if drawn.box:
        top, bottom, left, right = drawn.box
        images[:, :, top:bottom, left:right] = images[:, :, top:bottom, left:right].roll(1, 0)
    elif drawn.kept < 1:
        images.lerp_(images.roll(1, 0), 1 - drawn.kept)
    return images
