"""PyTorch's bilinear resizing, in operators that can be traced for any size.

ONNX has Resize, but it rounds up to an eighth of the bytes another way, which moves scores by 2%. And on OpenVINO,
its time and memory grow far faster than the image.
"""

from typing import Any

import torch
from torch import Tensor


def resized(image: Tensor, height: Tensor, width: Tensor, as_bytes: bool) -> Tensor:
    """uint8 [h, w, 3] -> float32 [3, height, width]. With `as_bytes`, rounded as PyTorch does when it resizes bytes."""
    rows, row_weights = _neighbours(image.shape[0], height, as_bytes)
    columns, column_weights = _neighbours(image.shape[1], width, as_bytes)

    def blend(pair: list[Tensor], weights: Tensor) -> Tensor:
        mixed = pair[0] * weights[0] + pair[1] * weights[1]
        return (mixed + 0.5).floor() if as_bytes else mixed

    planes = (image.index_select(0, row).permute(2, 0, 1).float() for row in rows)
    lines = [blend([plane.index_select(2, column) for column in columns], column_weights) for plane in planes]
    return blend(lines, row_weights[..., None])


def _neighbours(length: Any, size: Any, as_bytes: bool) -> tuple[list[Tensor], Tensor]:
    """Along one axis, the two input pixels of each output pixel, 2 × [size], and their weights [2, size]."""
    span = 2 * size
    # Each output pixel's centre among the input pixels, times `span`, which makes it a whole number.
    centres = ((2 * torch.arange(size) + 1) * length - size).clamp(min=0).minimum((length - 1) * span)
    before = centres.div(span, rounding_mode="trunc")
    share = (centres - before * span).float() / span.float()
    weights = torch.stack([1 - share, share])
    if as_bytes:  # 16-bit integers, with as many binary places as the largest leaves room for
        unit = torch.where(weights.max() * 2**15 + 0.5 < 2**15, 2.0**15, 2.0**14)
        weights = (weights * unit + 0.5).floor() / unit
    return [before, (before + 1).clamp(max=length - 1)], weights
