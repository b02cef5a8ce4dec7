"""NMS of a whole batch's proposals, within each image and level.

A box's fate depends only on better ones, so it is enough to go as far down as yields the wanted number of survivors.
"""

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area

from detection.model.matching import shared_areas
from detection.model.structures import rows
from resight.runtime.devices import without_autocast
from resight.runtime.replay import recording

NMS_IOU = 0.7
TILE = 2048
ROUNDS_PER_WAIT = 4
RECORDED_ROUNDS = 16
"""A CUDA graph cannot wait to see whether NMS has settled. So many rounds settle every chain of so many boxes."""


def survivors(boxes: Tensor, usable: Tensor, levels: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
    """Of boxes [B, n, 4] sorted best first -> the places [B, ≤ wanted] of the best survivors, and which are in use."""
    kept = (one_by_one if boxes.is_cpu else in_tiles)(boxes, usable, levels, wanted)
    return _first(kept, wanted)


def one_by_one(boxes: Tensor, usable: Tensor, levels: Tensor, wanted: int) -> Tensor:
    """A mask over the first of the boxes, by torchvision's kernel."""
    groups = levels * len(boxes) + torch.arange(len(boxes))[:, None]
    count = 4 * wanted
    while True:
        head = (boxes[:, :count] * usable[:, :count, None]).flatten(0, 1)
        rank = torch.arange(len(head), 0, -1, dtype=head.dtype)
        kept = torch.zeros_like(rank, dtype=torch.bool)
        kept[batched_nms(head, rank, groups[:, :count].flatten(), NMS_IOU)] = True
        kept = kept.view(len(boxes), -1) & usable[:, :count]
        if count >= boxes.shape[1] or kept.sum(1).min() >= wanted:
            return kept
        count *= 3


def in_tiles(boxes: Tensor, usable: Tensor, levels: Tensor, wanted: int) -> Tensor:
    """The same first survivors by matrix products, which fill a GPU where a walk down the list cannot."""
    boxes = boxes + (levels * (boxes.max() + 1))[..., None]  # so that levels never meet
    kept = usable[:, :0]
    for tile, alive in zip(boxes.split(TILE, 1), usable.split(TILE, 1), strict=True):
        if kept.shape[1]:
            places, in_use = _first(kept, wanted)
            alive = alive & ~_overlapping(rows(boxes, places) * in_use[..., None], tile).any(1)
        kept = torch.cat([kept, _settled(alive, _overlapping(tile, tile).triu_(1))], 1)
        if not recording(kept) and kept.sum(1).min() >= wanted:
            break
    return kept


def _settled(alive: Tensor, suppresses: Tensor) -> Tensor:
    """Cluster-NMS (Zheng et al. 2020): keep those of `alive` [B, n] that no kept box suppresses, until none changes."""
    matrix = suppresses.half()  # [B, n, n]
    kept = start = alive[:, None].half()
    with without_autocast(alive.device):
        while True:
            for _ in range(RECORDED_ROUNDS if recording(kept) else ROUNDS_PER_WAIT):
                before, kept = kept, torch.baddbmm(start, kept, matrix, alpha=-1).relu_()
            if recording(kept) or torch.equal(before, kept):
                return kept[:, 0] > 0


def _overlapping(first: Tensor, second: Tensor) -> Tensor:
    """Whether the IoU of boxes [B, m, 4] and [B, n, 4] is above the limit -> [B, m, n]"""
    share = NMS_IOU / (1 + NMS_IOU)  # of the sum of the two areas
    return shared_areas(first, second) > (share * box_area(first))[:, :, None] + (share * box_area(second))[:, None]


def _first(kept: Tensor, count: int) -> tuple[Tensor, Tensor]:
    places = kept.argsort(dim=1, descending=True, stable=True)[:, :count]
    return places, kept.gather(1, places)
