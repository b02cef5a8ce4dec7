"""The ONNX operators that stand in for pooling and NMS while a network is traced for export, on one image."""

from typing import Any

import torch
from torch import Tensor
from torchvision import ops


def at_most(limit: int, size: Any) -> Any:
    """`min`, also of a traced size, which is a tensor."""
    return size.clamp(max=limit) if isinstance(size, Tensor) else min(limit, size)


def best_first(scores: Tensor) -> Tensor:
    """The order of scores [B, n]. ONNX's sort is always stable, so the exporter has no such argument."""
    ranked = scores.sort(1, descending=True) if torch.jit.is_tracing() else scores.sort(stable=True, descending=True)
    return ranked.indices


def proposals(boxes: Tensor, usable: Tensor, levels: Tensor, iou: float, limit: int) -> Tensor:
    """The places of the first `limit` usable boxes [n, 4] that survive NMS within their level."""
    places = usable.nonzero()[:, 0]
    return places[nms(boxes[places], (boxes.shape[0] - places).float(), levels[places], iou, limit)]


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float, limit: int) -> Tensor:
    """The indices of the best `limit` survivors of NMS within each group, best first. Boxes are not negative."""
    spacing = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1
    return _Nms.apply((boxes + groups[:, None].float() * spacing)[None], scores[None, None], iou, limit)[:, 2]


def roi_align(maps: list[Tensor], boxes: Tensor, level: Tensor, size: int, samples: int, step: int) -> Tensor:
    """Boxes [R, 4], in cells of their levels whose centres are integers -> [R, C, P, P]; only every `step`-th bin."""
    if len(maps) == 1:
        return _pooled(maps[0], boxes, size, samples, step)
    members = [(level == index).nonzero()[:, 0] for index in range(len(maps))]
    parts = [_pooled(cells, boxes[chosen], size, samples, step) for cells, chosen in zip(maps, members, strict=True)]
    order = torch.cat(members)
    return torch.cat(parts)[torch.zeros_like(order).scatter(0, order, torch.arange(order.shape[0]))]


def _pooled(cells: Tensor, boxes: Tensor, size: int, samples: int, step: int) -> Tensor:
    if step == 1:
        return _RoiAlign.apply(cells, boxes + 0.5, torch.zeros_like(boxes[:, 0], dtype=torch.long), size, samples)
    # RoiAlign cannot skip bins, so each wanted bin becomes a region of its own.
    y, x = torch.meshgrid([torch.arange(0, size, step)] * 2, indexing="ij")
    shares = torch.stack([x, y, x + 1, y + 1], 2).view(-1, 4) / size
    corner, sides = boxes[:, :2].repeat(1, 2), (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    bins = _pooled(cells, (corner[:, None] + shares * sides[:, None]).reshape(-1, 4), 1, samples, 1)
    return bins.reshape(-1, len(y), len(y), int(cells.shape[1])).permute(0, 3, 1, 2)


class _RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, boxes: Tensor, images: Tensor, size: int, samples: int) -> Tensor:
        return ops.roi_align(cells, [boxes], size, sampling_ratio=samples, aligned=True)

    @staticmethod
    def symbolic(graph: Any, cells: Any, boxes: Any, images: Any, size: int, samples: int) -> Any:
        attributes = {"output_height_i": size, "output_width_i": size, "sampling_ratio_i": samples}
        return graph.op("RoiAlign", cells, boxes, images, coordinate_transformation_mode_s="half_pixel", **attributes)


class _Nms(torch.autograd.Function):
    """Unlike torchvision's export of NMS, it stops at the limit."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, iou: float, limit: int) -> Tensor:
        return ops.nms(boxes[0], scores[0, 0], iou)[:limit, None].repeat(1, 3)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float, limit: int) -> Any:
        constants = (graph.op("Constant", value_t=torch.tensor([value])) for value in (limit, float(iou), -1.0))
        return graph.op("NonMaxSuppression", boxes, scores, *constants)
