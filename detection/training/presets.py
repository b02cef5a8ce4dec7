"""What training chooses where the user has not."""

import math
from typing import Any

import numpy as np
import torch

from backbones import Stage
from detection.config import TrainConfig
from detection.data import Annotations
from detection.evaluation.limits import counts_for
from detection.metrics import detection_limit
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import RETRAINED_WEIGHTS
from resight.runtime import distributed

PAPER: dict[str, Any] = {
    "batch_size": 2,
    "lr": 1e-3,
    "weight_decay": 5e-4,
    "schedule": "step",
    "milestones": (0.75,),
    "warmup": 0.0,
    "nms": 0.3,
}
FITTED: dict[str, Any] = {
    "arch": "fpn",
    "shared_boxes": True,
    "anchor_ious": (0.4, 0.5),
    "clip_norm": 10.0,
    "schedule": "linear",
    "scale_jitter": (0.8, 1.1),
    "min_score": 0.01,
    "nms": 0.4,
}
# On a CPU, the size of the heads decides how much is learnt in a sitting.
ON_CPU: dict[str, Any] = {
    "size": 320,
    "optimizer": "muon",
    "batch_size": 4,
    "regions": 96,
    "train_candidates": 600,
    "train_proposals": 300,
    "candidates": 600,
}
HEADS_ON_CPU: dict[str, dict[str, Any]] = {
    "fpn": {"light": True, "fpn_width": 128, "head_width": 512, "pool_size": 5, "foreground": 0.5},
    "c4": {"rpn_width": 256, "pool_size": 6, "regions": 48, "proposals": 150, "candidates": 2000},
}
ON_GPU: dict[str, Any] = {"size": 640, "optimizer": "adamw", "batch_size": 8}
HEADS_ON_GPU: dict[str, dict[str, Any]] = {
    "fpn": {"regions": 512, "train_candidates": 2000, "train_proposals": 1000, "candidates": 1000, "proposals": 1000},
    "c4": {},
}
RATES = {"adamw": 5e-4, "adam": 5e-4, "muon": 5e-4, "sgd": 5e-3, "rmsprop": 5e-3}
"""For a batch of two."""
DECOUPLED_DECAY = 0.05
"""For AdamW and Muon. In the other optimisers, decay is part of the gradient, and this much would swamp it."""

SMALLEST_SIDE = 12
"""In resized pixels: objects much smaller than this fall between the cells of the finest map."""
MIN_UPDATES, EPOCHS = 500, 12
FEW_CLASSES, LARGE_SHARE = 5, 0.6
SHORT_RUN = 6
"""In minutes times cores. In less, a learning ResNet-50 sees too few images to beat a fixed or a smaller one."""
RATE_OVER_WEIGHT_SIZE = 12
"""--backbone-lr over the root mean square of a typical convolution, which differs tenfold between recipes."""


def default_backbone(on_cpu: bool) -> str:
    return "resnet18" if on_cpu else "resnet50"


def hard_to_name(train: Annotations) -> bool:
    """Many classes, or objects that fill the frame, need what ImageNet taught the deep layers.

    A few kinds of small object, such as cells, are harder to outline than to name.
    """
    shares = np.sqrt(_scaled_shapes(train, 1 / train.sizes.min(1)).prod(1))
    return len(np.unique(train.labels)) > FEW_CLASSES or bool(np.percentile(shares, 98) > LARGE_SHARE)


def with_backbone(config: TrainConfig, train: Annotations, on_cpu: bool) -> TrainConfig:
    """Which ImageNet weights to start from, and how far they may move."""
    if config.defaults == "paper" or config.backbone_options:
        return config
    hard = hard_to_name(train)
    cores = sum(distributed.gather(torch.get_num_threads()))
    short = on_cpu and config.minutes is not None and config.minutes * cores < SHORT_RUN
    if config.weights == "auto":
        backbone = config.backbone or ("resnet18" if short and not hard else "resnet50")
        if backbone == "resnet18" and not hard:
            return config.completed(backbone_lr=0.4)
        if backbone in RETRAINED_WEIGHTS:
            config = config.changed(backbone=backbone, weights=RETRAINED_WEIGHTS[backbone])
    if config.weights not in RETRAINED_WEIGHTS.values():
        return config
    if not hard:
        # These weights are ten times the size of torchvision's, so steps must be larger to change them as much.
        return config.completed(backbone_lr=1.5)
    fixed = short and not config.given("backbone_lr")
    return config.completed(frozen_stages=5 if fixed else 3) if on_cpu else config


def with_own_backbone(config: TrainConfig, train: Annotations, weights: Weights) -> TrainConfig:
    """To outline small objects, all of a train-cls backbone must learn, or one from scratch does better."""
    if config.defaults == "paper" or weights.description.get("task") != "classification" or hard_to_name(train):
        return config
    size = np.median([tensor.square().mean().sqrt() for tensor in weights.tensors.values() if tensor.ndim == 4])
    return config.completed(frozen_stages=0, backbone_lr=float(f"{RATE_OVER_WEIGHT_SIZE * size:.2g}"))


def resolve(
    config: TrainConfig, train: Annotations, val: Annotations, on_cpu: bool, stages: tuple[Stage, ...], pretrained: bool
) -> TrainConfig:
    """Fill in the open options, for a backbone with these stages."""
    limit = max(detection_limit(train), detection_limit(val))
    if config.defaults == "paper":
        config = _with_rate(config.completed(**{k: v for k, v in PAPER.items() if k != "lr"}), PAPER["lr"])
        if config.arch == "fpn":
            config = config.completed(anchor_sizes=[8 * stride for stride in _strides(config, stages)])
    else:
        config = config.completed(**FITTED)
        device, heads = (ON_CPU, HEADS_ON_CPU) if on_cpu else (ON_GPU, HEADS_ON_GPU)
        choices = device | heads[config.arch] | {"backbone_lr": 0.2 if pretrained else 1}
        config = config.completed(optimizer=device["optimizer"])
        choices |= {"weight_decay": DECOUPLED_DECAY} if config.optimizer in ("adamw", "muon") else {}
        config = _fit_geometry(config, train, device["size"], stages)
        if not config.tile:
            choices |= _room_for(limit, config.completed(**choices))
        config = _with_rate(config.completed(**choices), RATES[config.optimizer])
    if not config.has_budget:
        config = config.completed(epochs=max(EPOCHS, math.ceil(MIN_UPDATES * config.batch_size / len(train))))
    return config.completed(max_detections=limit, frozen_stages=2 if pretrained else 0)


def object_sides(split: Annotations, config: TrainConfig) -> np.ndarray:
    """[M] the square root of each object's area, in resized pixels."""
    return np.sqrt(object_shapes(split, config).prod(1))


def object_shapes(split: Annotations, config: TrainConfig) -> np.ndarray:
    """[M, 2] each object's width and height, in resized pixels."""
    return _scaled_shapes(split, np.array([config.scale(height, width) for height, width in split.sizes.tolist()]))


def _scaled_shapes(split: Annotations, scales: np.ndarray) -> np.ndarray:
    """[M, 2] each object's width and height, times its image's scale [N]."""
    shapes = split.boxes[:, 2:] - split.boxes[:, :2]
    return (shapes * np.repeat(scales, np.diff(split.starts))[:, None])[~split.ignored]


def _with_rate(config: TrainConfig, rate: float) -> TrainConfig:
    return config if config.given("lr") else config.completed(lr=rate, lr_batch_size=2)


def _fit_geometry(config: TrainConfig, train: Annotations, size: int, stages: tuple[Stage, ...]) -> TrainConfig:
    """Size, tiles, pyramid and anchors, from the sizes of the objects."""
    config = config.completed(size=size)
    typical = np.median(object_sides(train, config))
    if typical < SMALLEST_SIDE and not config.given("tile"):
        in_pixels = np.median(object_sides(train, config.completed(tile=config.size)))
        tile = max(round(config.size * in_pixels / (2 * SMALLEST_SIDE) / 32) * 32, config.size)
        if tile < np.median(train.sizes.max(1)) / 1.5:
            config = config.completed(tile=tile)
    small, large = np.percentile(object_sides(train, config), [5, 98])
    if config.arch == "c4":
        count = int(np.clip(np.log2(large / small) * 1.5 + 1, 3, 6))
        return config.completed(anchor_sizes=np.geomspace(max(small, 4), max(large, 8), count).round().tolist())
    finest = 4 if np.percentile(object_sides(train, config), 25) < 20 or config.size > 512 else 8
    coarsest = max(2 ** math.ceil(math.log2(max(large, 1) / 5)), stages[-1].stride)
    config = config.completed(pyramid=(finest, coarsest))
    return config.completed(anchor_sizes=[k * stride for stride in _strides(config, stages) for k in (3, 4.5)])


def _strides(config: TrainConfig, stages: tuple[Stage, ...]) -> list[int]:
    finest, coarsest = config.pyramid
    strides = [stage.stride for stage in stages if stage.stride >= finest] or [finest]
    while strides[-1] < coarsest:
        strides.append(2 * strides[-1])
    return strides


def _room_for(detections: int, config: TrainConfig) -> dict[str, int]:
    """More proposals, where images hold more objects than COCO's."""
    counts = counts_for(detections)
    counts |= {f"train_{name}": count for name, count in counts.items()}
    return {name: count for name, count in counts.items() if count > getattr(config, name)}
