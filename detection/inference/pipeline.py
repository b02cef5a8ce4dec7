"""The whole test-time system, put together from the options."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from detection.config import DetectorOptions
from detection.inference import scorers
from detection.inference.selection import Found, select
from detection.model import FasterRCNN, Regions
from resight.errors import UserError

DEFAULT_SCALES = {"c4": (1 / 3, 2 / 3, 1.0, 4 / 3, 5 / 3), "fpn": (1.0, 4 / 3)}


class Member(NamedTuple):
    network: FasterRCNN
    options: DetectorOptions
    """Its own size and proposal counts. What concerns the whole ensemble is read from the first member's."""
    columns: list[int]
    """For each of the ensemble's classes, its index among this network's."""


@torch.no_grad()
def detect(members: Sequence[Member], images: Sequence[Tensor]) -> list[Found]:
    """images: B × uint8 RGB [height, width, 3], all of one shape, so that none is padded for another's sake."""
    options = members[0].options
    proposals, heads = [], []
    for member in members:
        pyramid = _pyramid(member, images)
        proposals.append(member.network.propose(pyramid(1.0), member.options.candidates, member.options.proposals))
        heads.append(_scorer(member, pyramid))
        if options.flip:
            mirror_pyramid = _pyramid(member, [image.flip(1) for image in images])
            heads.append(scorers.mirrored(_scorer(member, mirror_pyramid), pyramid(1.0).extent))
    scorer = scorers.averaged(heads)
    scored = (scorers.refined(scorer, options.refine_above) if options.refine else scorer)(Regions.joined(proposals))
    if scored.scores.isnan().any():
        raise UserError("The model's scores are not finite. Try --precision fp32, or train it with a lower --lr.")
    return select(scored, len(images), options)


def _pyramid(member: Member, images: Sequence[Tensor]) -> scorers.Pyramid:
    scales = [member.options.scale(image.shape[0], image.shape[1]) for image in images]
    return scorers.image_pyramid(member.network, images, scales)


def _scorer(member: Member, pyramid: scorers.Pyramid) -> scorers.Scorer:
    network, options, columns = member
    if options.multi_scale:
        factors = options.scales or DEFAULT_SCALES[network.architecture.arch]
        return scorers.reordered(scorers.multi_scale(network, pyramid, factors, options.size), columns)
    return scorers.reordered(scorers.single_scale(network, pyramid(1.0)), columns)
