"""Training on from a finished localizer."""

from typing import Any

import torch
from torch import nn

import backbones
from detection.data import match_classes
from detection.localization.config import InputOptions, TrainConfig
from detection.localization.files import SavedLocalizer, is_localizer
from detection.localization.networks import RegionCNN
from detection.model.network import create_backbone
from resight.checkpoints.model_files import Weights
from resight.errors import log
from resight.options import flag

GEOMETRY = {*InputOptions.model_fields, "pyramid", "anchor_sizes", "anchor_ratios"}


def inherit(config: TrainConfig, weights: Weights | None) -> tuple[TrainConfig, SavedLocalizer | None]:
    """If the weights are a localizer's that these options can build again: its options too, and the localizer."""
    if not (weights and is_localizer(weights)):
        return config, None
    source = SavedLocalizer.of(weights)
    geometry: dict[str, Any] = source.architecture.model_dump(include=GEOMETRY)
    geometry["rpn_width"] = source.architecture.fpn_width
    if others := [flag(name) for name, value in config.given(*geometry).items() if value != geometry[name]]:
        log.info("%s: was trained with another %s, so only its backbone is kept.", weights.source, ", ".join(others))
        return config, None
    return config.completed(**geometry, **dict(source.search)), source


def carry_over(source: SavedLocalizer, fresh: SavedLocalizer) -> SavedLocalizer:
    """The fresh localizer with both of the source's networks. Each class keeps its outputs by name."""
    places = match_classes(fresh.architecture.classes, source.architecture.classes)
    _load(fresh.rpn, source.rpn, places)
    if source.rcnn is None:
        return fresh
    rcnn = RegionCNN(fresh.architecture, create_backbone(fresh.architecture))
    _load(rcnn, source.rcnn, places)
    backbones.freeze_bn(rcnn)
    return fresh._replace(rcnn=rcnn)


def _load(network: nn.Module, source: nn.Module, places: list[int | None]) -> None:
    tensors = source.state_dict()
    for name in "outputs.weight", "outputs.bias":  # offsets from the shared layer, so a new class has zeros
        rows = tensors[name]
        tensors[name] = torch.stack([torch.zeros_like(rows[0]) if place is None else rows[place] for place in places])
    network.load_state_dict(network.state_dict() | tensors)  # frozen BN has no counters
