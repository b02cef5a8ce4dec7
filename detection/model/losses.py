"""The box loss of both stages."""

import torch
from torch import Tensor
from torch.nn import functional as F

from resight.runtime.private import BoxCoder


def box_loss(coder: BoxCoder, deltas: Tensor, boxes: Tensor, objects: Tensor, positive: Tensor) -> Tensor:
    """Smooth L1 between the deltas [B, S, 4] of boxes and those that reach their objects, summed over positives."""
    wanted = coder.encode_single(objects.flatten(0, 1), boxes.flatten(0, 1)).view_as(deltas)
    # Other places may pair empty boxes, whose deltas are not finite.
    wanted = torch.where(positive[..., None], wanted, deltas.detach())
    return F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="sum")
