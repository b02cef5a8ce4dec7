"""What passes between the four steps."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from resight.export.replacing import replaceable
from resight.runtime.replay import constant

IGNORED, PADDING = -1, 0


class Targets(NamedTuple):
    boxes: Tensor
    """[B, G, 4]"""
    labels: Tensor
    """[B, G]: 1 to K for an object, IGNORED for a crowd or difficult one, or PADDING."""


class Table(NamedTuple):
    """Feature maps of any sizes as one list of cells, so that one gather serves all images and levels."""

    cells: Tensor
    """[cells, C], by level, image, row and column."""
    levels: Tensor
    """[L, 3]: each level's first cell, height and width."""
    maps: list[Tensor]
    """The same cells as L × [B, C, height, width], which an exported graph pools from."""

    @staticmethod
    @replaceable
    def of(maps: list[Tensor]) -> "Table":
        parts = [level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps]
        levels = tuple((sum(map(len, parts[:index])), *level.shape[2:]) for index, level in enumerate(maps))
        cells = torch.cat(parts) if len(parts) > 1 else parts[0].contiguous()
        return Table(cells, constant(levels, maps[0].device, torch.long), maps)


class Features(NamedTuple):
    maps: list[Tensor]
    """L × [B, C, height, width]"""
    tables: list[Table]
    """What the region head pools from."""
    scale: Tensor
    """[B, 4]: resized pixels per original pixel, as xyxy."""
    extent: Tensor
    """[B, 4]: each original image's width, height, width and height."""
    padded_size: tuple[int, int]


class Regions(NamedTuple):
    boxes: Tensor
    """[R, 4]"""
    images: Tensor
    """[R]: each region's place in the batch."""

    def where(self, chosen: Tensor | slice) -> "Regions":
        return Regions(self.boxes[chosen], self.images[chosen])

    @classmethod
    def joined(cls, parts: "list[Regions]") -> "Regions":
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @classmethod
    def of_batch(cls, boxes: Tensor) -> "Regions":
        """From [B, S, 4]."""
        images = torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand(boxes.shape[:2])
        return cls(boxes.flatten(0, 1), images.flatten())


class Scored(NamedTuple):
    scores: Tensor
    """[R, K] probabilities."""
    boxes: Tensor
    """[R, K, 4]: each class's box, inside the image."""
    images: Tensor
    """[R]"""


def clipped(boxes: Tensor, extent: Tensor) -> Tensor:
    """Boxes [..., 4] inside their images. What a diverged network makes of a box becomes finite, too."""
    return torch.minimum(torch.where(boxes > 0, boxes, 0), extent)


@replaceable
def in_chunks(function: Callable[..., Tensor], columns: Sequence[Tensor], size: int) -> Tensor:
    """A function of each row of the columns, applied to `size` rows at a time, and never to none."""
    if not len(columns[0]):
        return function(*(column.new_zeros(1, *column.shape[1:]) for column in columns))[:0]
    if len(columns[0]) <= size:
        return function(*columns)
    return torch.cat([function(*chunk) for chunk in zip(*(column.split(size) for column in columns), strict=True)])


def rows(values: Tensor, indices: Tensor) -> Tensor:
    """values [B, N, 4], indices [B, S] -> [B, S, 4]"""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))
