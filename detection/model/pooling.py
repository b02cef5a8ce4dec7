"""RoIAlign as a weighted gather of cells, which keeps the maps channels-last and in their own precision."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_pool

from backbones import Stage
from detection.model.structures import Regions, Table
from resight.export.replacing import replaceable
from resight.runtime.devices import without_autocast
from resight.runtime.replay import constant

CANONICAL_SIDE, CANONICAL_STRIDE = 224, 16
"""The FPN paper pools a region of this side at this stride, and halves or doubles both together."""


def on_levels(boxes: Tensor, levels: list[Stage], aligned: bool) -> tuple[Tensor, Tensor]:
    """Boxes [R, 4] in resized pixels -> the level of each [R], and its box in that level's cells [R, 4]."""
    sides = ((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])).sqrt()
    doublings = torch.log2(sides / CANONICAL_SIDE * (CANONICAL_STRIDE / levels[0].stride))
    level = (doublings + 1e-6).floor().clamp(0, len(levels) - 1).long()
    grid = constant(tuple((stage.stride, stage.offset if aligned else 0) for stage in levels), boxes.device)[level]
    boxes = (boxes - grid[:, 1:]) / grid[:, :1]
    if not aligned:
        boxes = torch.cat([boxes[:, :2], torch.maximum(boxes[:, 2:], boxes[:, :2] + 1)], 1)
    return level, boxes


@replaceable
def roi_align(table: Table, regions: Regions, level: Tensor, size: int, samples: int, step: int = 1) -> Tensor:
    """Pool regions, given in cells whose centres are integers, into [R, C, P, P]; only every `step`-th bin."""
    first, height, width = table.levels[level].unbind(1)
    x1, y1, x2, y2 = regions.boxes.unbind(1)
    rows, row_weights = _taps(y1, y2, height, size, samples, step)
    columns, column_weights = _taps(x1, x2, width, size, samples, step)
    row_starts = (first + regions.images * height * width)[:, None, None] + rows * width[:, None, None]
    # Bilinear weights are separable: [R, P, taps] in y and in x -> [R, P, P, taps, taps].
    cells = row_starts.int()[:, :, None, :, None] + columns.int()[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    pooled = gather(table.cells, cells.flatten(3).flatten(0, 2), weights.flatten(3).flatten(0, 2))
    return pooled.unflatten(0, cells.shape[:3]).permute(0, 3, 1, 2)


@replaceable
def roi_max_pool(level: Tensor, regions: Regions, size: int) -> Tensor:
    """The paper's pooling, from one map [B, C, height, width] -> [R, C, P, P]."""
    rois = torch.cat([regions.images[:, None].float(), regions.boxes], 1)
    with without_autocast(level.device):
        return roi_pool(level.float(), rois, size).to(level.dtype, memory_format=torch.channels_last)


def gather(cells: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of cells [cells, C], for indices and weights [sums, taps] -> [sums, C]."""
    return _Gather.apply(cells, indices, weights.to(cells.dtype))


def _taps(start: Tensor, end: Tensor, length: Tensor, size: int, samples: int, step: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells [R, P, 2 × samples] that each bin reads, and their weights."""
    shares = (torch.arange(size * samples, device=start.device).view(size, samples)[::step] + 0.5) / (size * samples)
    last = length[:, None, None] - 1
    position = start[:, None, None] + shares * (end - start)[:, None, None]
    inside = ((position >= -1) & (position <= last + 1)) / samples
    position = torch.minimum(position.clamp(min=0), last)
    low = position.long()
    past = position - low
    return torch.cat([low, torch.minimum(low + 1, last)], 2), torch.cat([(1 - past) * inside, past * inside], 2)


class _Gather(torch.autograd.Function):
    """`embedding_bag`, whose own backward is slow and sums in bf16. The transposed gather is neither."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(indices, weights)
        ctx.count = len(cells)
        return F.embedding_bag(indices, cells.detach(), per_sample_weights=weights, mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        indices, weights = ctx.saved_tensors
        read, order = indices.flatten().sort(stable=True)
        starts = torch.searchsorted(read, torch.arange(ctx.count, dtype=read.dtype, device=read.device), out_int32=True)
        sums = order.int().div_(indices.shape[1], rounding_mode="trunc")
        shares = weights.flatten().index_select(0, order)
        return F.embedding_bag(sums, grad.contiguous(), starts, per_sample_weights=shares, mode="sum"), None, None
