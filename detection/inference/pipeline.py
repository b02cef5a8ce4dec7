"""The whole test-time system, put together from the options."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from detection.config import DetectorOptions
from detection.inference import scorers
from detection.inference.scorers import Pyramid, Scorer
from detection.inference.selection import Found, select
from detection.model import FasterRCNN, Regions, Scored
from resight.prediction.ensemble import Member

DEFAULT_SCALES = {"c4": (1 / 3, 2 / 3, 1.0, 4 / 3, 5 / 3), "fpn": (0.85, 1.0, 1.15)}
"""An FPN's levels already follow a region's size, and its scales must stay within those that it was trained at."""
DEFAULT_MERGE = {"c4": "maxout", "fpn": "mean"}
"""A maximum is larger than the features that the box layer learnt from, so it shifts an FPN's boxes."""

type Members = Sequence[Member[FasterRCNN, DetectorOptions]]
"""Options that concern the whole ensemble are read from the first member's."""


def alone(network: FasterRCNN, options: DetectorOptions) -> Members:
    return [Member(network, options, list(range(len(network.architecture.classes))))]


class Scene:
    """A batch of images, and each member's features of it."""

    def __init__(self, members: Members, images: Sequence[Tensor]) -> None:
        self.members, self.images, self.options = members, images, members[0].options
        self.pyramids = [
            scorers.image_pyramid(network, images, [options.scale(*image.shape[:2]) for image in images])
            for network, options, _ in members
        ]

    def ensemble(self, scorer: Callable[[FasterRCNN, DetectorOptions, Pyramid], Scorer]) -> Scorer:
        pairs = zip(self.members, self.pyramids, strict=True)
        return scorers.averaged([scorers.reordered(scorer(m.network, m.options, it), m.columns) for m, it in pairs])


type Method = Callable[[Scene], Scorer]


def single_scale(scene: Scene) -> Scorer:
    return scene.ensemble(lambda network, _, pyramid: scorers.single_scale(network, pyramid(1.0)))


def multi_scale(_: Method, scene: Scene) -> Scorer:
    def scorer(network: FasterRCNN, options: DetectorOptions, pyramid: Pyramid) -> Scorer:
        arch = network.architecture.arch
        factors = options.scales or DEFAULT_SCALES[arch]
        if (options.scale_merge or DEFAULT_MERGE[arch]) == "maxout":
            return scorers.maxout(network, pyramid, factors, options.size)
        return scorers.averaged([scorers.single_scale(network, pyramid(factor)) for factor in factors])

    return scene.ensemble(scorer)


def flip(method: Method, scene: Scene) -> Scorer:
    mirror = method(Scene(scene.members, [image.flip(1) for image in scene.images]))
    return scorers.averaged([method(scene), scorers.mirrored(mirror, scene.pyramids[0](1.0).extent)])


def refine(method: Method, scene: Scene) -> Scorer:
    return scorers.refined(method(scene), scene.options.refine_above)


class Addition(NamedTuple):
    apply: Callable[[Method, Scene], Scorer]
    """Is given the additions before it as one method."""
    settings: tuple[str, ...] = ()
    """The options that do nothing without it."""


ADDITIONS = {
    "multi_scale": Addition(multi_scale, ("scales", "scale_merge")),
    "flip": Addition(flip),
    "refine": Addition(refine, ("refine_nms", "refine_above")),
}
"""By the field of `AdditionOptions` that turns each on, innermost first."""


def detect(members: Members, images: Sequence[Tensor]) -> list[Found]:
    """images: B × uint8 RGB [height, width, 3], all of one shape, so that none is padded for another's sake."""
    return select(score_proposals(members, images), len(images), members[0].options)


@torch.no_grad()
def score_proposals(members: Members, images: Sequence[Tensor]) -> Scored:
    scene = Scene(members, images)
    proposals = [
        network.propose(pyramid(1.0), options.candidates, options.proposals)
        for (network, options, _), pyramid in zip(members, scene.pyramids, strict=True)
    ]
    method: Method = single_scale
    for name, addition in ADDITIONS.items():
        if getattr(scene.options, name):
            method = partial(addition.apply, method)
    return method(scene)(Regions.joined(proposals))
