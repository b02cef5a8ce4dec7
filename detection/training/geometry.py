"""Image size, tiles, crops, pyramid and anchors, from the sizes of the objects."""

import math

import numpy as np

from backbones import Stage
from detection.config import OutputOptions, TrainConfig
from detection.data import Annotations

SMALLEST_SIDE = 12
"""In resized pixels: objects much smaller than this fall between the cells of the finest map."""
MAX_ENLARGEMENT = 2
SMALLEST_CROP, CONTEXT = 192, 1.3
"""A crop is this many times as wide as nine in ten objects are long."""


def object_sides(split: Annotations, sizing: OutputOptions) -> np.ndarray:
    """[M] the square root of each object's area, in resized pixels."""
    return np.sqrt(object_shapes(split, sizing).prod(1))


def object_shapes(split: Annotations, sizing: OutputOptions) -> np.ndarray:
    """[M, 2] each object's width and height, in resized pixels."""
    shapes = split.boxes[:, 2:] - split.boxes[:, :2]
    return (shapes * image_scales(split, sizing)[split.box_images, None])[~split.ignored]


def size_for(split: Annotations, small_side: int, least: int, most: int) -> int:
    """The short side at which three in four objects reach `small_side`. Only small objects make it enlarge images."""
    native = float(np.median(split.sizes.min(1)))
    wanted = most * small_side / _percentile(object_sides(split, OutputOptions(size=most)), split, 25)
    return _whole_cells(np.clip(wanted, min(least, native), min(most, MAX_ENLARGEMENT * native)))


def crop_size_for(split: Annotations, sizing: OutputOptions) -> int:
    """Room for most objects and their surroundings, in no more pixels than a whole image has."""
    wanted = max(CONTEXT * _percentile(object_shapes(split, sizing).max(1), split, 90), SMALLEST_CROP)
    return _whole_cells(min(wanted, np.median(np.sqrt(split.sizes.prod(1)) * image_scales(split, sizing))))


def with_tiles(config: TrainConfig, split: Annotations) -> TrainConfig:
    """Where whole images would shrink the typical object out of sight."""
    if config.given("tile") or np.median(object_sides(split, config)) >= SMALLEST_SIDE:
        return config
    in_pixels = np.median(object_sides(split, config.completed(tile=config.size)))
    tile = max(_whole_cells(config.size * in_pixels / (2 * SMALLEST_SIDE)), config.size)
    return config.completed(tile=tile) if tile < np.median(split.sizes.max(1)) / 1.5 else config


def with_anchors(config: TrainConfig, split: Annotations, stages: tuple[Stage, ...], fine: bool) -> TrainConfig:
    """`fine` starts the pyramid at stride 4, even if no small objects need that."""
    small, quartile, large = np.percentile(object_sides(split, config), [5, 25, 98])
    if config.arch == "c4":
        count = int(np.clip(np.log2(large / small) * 1.5 + 1, 3, 6))
        return config.completed(anchor_sizes=np.geomspace(max(small, 4), max(large, 8), count).round().tolist())
    coarsest = max(2 ** math.ceil(math.log2(max(large, 1) / 5)), stages[-1].stride)
    config = config.completed(pyramid=(4 if fine or quartile < 16 else 8, coarsest))
    return config.completed(anchor_sizes=[k * stride for stride in level_strides(config, stages) for k in (3, 4.5)])


def level_strides(config: TrainConfig, stages: tuple[Stage, ...]) -> list[int]:
    finest, coarsest = config.pyramid
    strides = [stage.stride for stage in stages if stage.stride >= finest] or [finest]
    while strides[-1] < coarsest:
        strides.append(2 * strides[-1])
    return strides


def image_scales(split: Annotations, sizing: OutputOptions) -> np.ndarray:
    """[N] the factor by which each image is resized."""
    return np.array([sizing.scale(height, width) for height, width in split.sizes.tolist()])


def _percentile(values: np.ndarray, split: Annotations, percent: int) -> float:
    """Of a value for each object [M]. Every class has the same say, as it has in mAP."""
    labels = split.labels[~split.ignored]
    return float(np.percentile(values, percent, method="inverted_cdf", weights=1 / np.bincount(labels)[labels]))


def _whole_cells(side: float) -> int:
    return max(round(side / 32), 1) * 32
