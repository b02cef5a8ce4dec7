"""The network that training starts from: a classifier's backbone, a whole detector, or neither."""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

import backbones
from detection.config import Architecture, NetworkOptions, TrainConfig
from detection.data import Annotations, match_classes
from detection.model import FasterRCNN
from detection.model.files import SavedDetector, is_detector, load_all
from detection.training.presets import default_backbone, resolve, with_backbone, with_own_backbone
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import normalisation, starting_weights
from resight.errors import UserError
from resight.options.training import StartOptions

log = logging.getLogger("resight")


def starting_network(
    config: TrainConfig, train: Annotations, val: Annotations, on_cpu: bool
) -> tuple[TrainConfig, FasterRCNN]:
    """The options with nothing left open, and the network with its weights. Its BN is not frozen yet."""
    config = with_backbone(config, train, on_cpu)
    weights = weights_for(config, on_cpu)
    if weights and is_detector(weights):
        return _from_detector(config, SavedDetector.of(weights), train, val, on_cpu)
    settled, backbone = starting_backbone(config, weights, on_cpu)
    if weights:
        config = with_own_backbone(config, train, weights)
    config = resolve(config.changed(**settled), train, val, on_cpu, backbone.specs, weights is not None)
    mean, std = normalisation(weights)
    # The statistics of an untrained backbone mean nothing, so its BN goes on learning.
    architecture = _architecture(config, train, mean=mean, std=std, frozen_bn=weights is not None)
    return config, FasterRCNN(architecture, backbone)


def weights_for(config: StartOptions, on_cpu: bool) -> Weights | None:
    name = config.backbone or default_backbone(on_cpu)
    # Published weights are for the net as it is published.
    return starting_weights(config.weights, None if config.backbone_options else name)


def starting_backbone(
    config: StartOptions, weights: Weights | None, on_cpu: bool
) -> tuple[dict[str, Any], backbones.Backbone]:
    """The options that a classifier's weights settle, and the backbone that holds them."""
    name, options = config.backbone or default_backbone(on_cpu), config.backbone_options
    if weights:
        origin = backbones.origin(*weights)
        if origin and config.backbone in (None, origin.name):
            name, options = origin.name, options or origin.options
        elif not config.backbone:
            raise UserError(f"{weights.source}: cannot tell which network these weights are for. Give --backbone.")
        backbones.require_origin(name, options, weights.description, weights.source)
    backbone = backbones.create(name, num_classes=0, dense=True, **options)
    if weights:
        _load_backbone(backbone, weights)
    return {"backbone": name, "backbone_options": options, "weights": weights.source if weights else "none"}, backbone


def _load_backbone(backbone: backbones.Backbone, weights: Weights) -> None:
    tensors = {key: tensor for key, tensor in weights.tensors.items() if not key.startswith("preprocess.")}
    log.info("%s: %s.", weights.source, load_all(backbone, tensors, weights.source))


def _architecture(config: TrainConfig, train: Annotations, **facts: Any) -> Architecture:
    facts |= config.model_dump(include={*NetworkOptions.model_fields, "backbone", "backbone_options"})
    facts |= {"classes": train.classes, "class_ids": train.class_ids}
    return Architecture(**facts)


def _from_detector(
    config: TrainConfig, source: SavedDetector, train: Annotations, val: Annotations, on_cpu: bool
) -> tuple[TrainConfig, FasterRCNN]:
    """Keep every layer. The output layers keep the rows of the classes whose names match."""
    before = source.architecture
    inherited = before.only(NetworkOptions).model_dump() | {"backbone_options": before.backbone_options}
    sizes = source.output.model_dump(include={"size", "max_size", "tile"}, exclude_none=True)
    config = config.completed(**inherited, **({} if config.given("size") else sizes))
    config = config.changed(backbone=(name := config.backbone or before.backbone))
    backbones.require_origin(name, config.backbone_options, before.model_dump(), source.source)
    if before.context and not config.context:
        raise UserError(
            f"{source.source}: was trained with context, which cannot be taken out. Leave out --no-context."
        )
    if config.shared_boxes != before.shared_boxes:
        raise UserError(f"{source.source}: its box layer is kept as it is, so --shared-boxes cannot change.")
    with torch.device("meta"):
        stages = backbones.create(before.backbone, num_classes=0, dense=True, **before.backbone_options).specs
    if config.defaults == "fitted":
        config = config.completed(optimizer="adamw")  # Muon's bold steps are for layers that start from nothing
    config = resolve(config, train, val, on_cpu, stages, pretrained=True)
    # BN cannot measure with torchvision's eps of 0.
    changes = {"frozen_bn": True} | ({"bn_eps": before.bn_eps or None} if config.recompute_bn else {})
    network = FasterRCNN(_architecture(config, train, **before.model_dump() | changes))

    places = match_classes(train.classes, before.classes)
    carried = {0: 0} | {new + 1: old + 1 for new, old in enumerate(places) if old is not None}  # 0 is background
    outputs = {}
    for key, fresh in network.state_dict().items():
        if key.startswith("roi_heads.predictor.") and key in source.tensors:
            per_class = "cls_score" in key or not before.shared_boxes
            rows = (carried, len(before.classes) + 1) if per_class else ({0: 0}, 1)
            outputs[key] = _carry_rows(fresh, source.tensors[key], *rows)
    transfer = load_all(network, {**source.tensors, **outputs}, source.source)
    log.info("%s: %s; %d of %d classes keep their outputs.", source.source, transfer, len(carried) - 1, len(places))
    return config, network


def _carry_rows(fresh: Tensor, old: Tensor, carried: dict[int, int], old_count: int) -> Tensor:
    """An output layer's weight or bias, with the old rows of the carried classes. Added context columns are zero."""
    if old.ndim == 2:
        old = F.pad(old, (0, fresh.shape[1] - old.shape[1]))
    old = old.unflatten(0, (old_count, -1))
    rows = fresh.unflatten(0, (-1, old.shape[1])).clone()
    rows[list(carried)] = old[list(carried.values())].to(rows.dtype)
    return rows.flatten(0, 1)
