"""What training chooses where the user has not.

Options are settled in one direction: the user's, then the starting weights', then these, which follow the data.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from backbones.fused import is_depthwise
from detection.config import MOBILENET, NetworkOptions, TrainConfig
from detection.data import Annotations
from detection.metrics import detection_limit
from detection.metrics.scoring import counts_for
from detection.training import geometry
from detection.training.pace import affordable_frozen_stages
from detection.training.sampling import CROPS_PER_IMAGE
from detection.training.transfer import Start, starting_point
from resight.checkpoints.weights import RETRAINED_WEIGHTS
from resight.errors import UserError
from resight.options.training import StartOptions
from resight.runtime.devices import Runtime

COCO_V1, COCO_V2 = "FasterRCNN_ResNet50_FPN_Weights.COCO_V1", "FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1"


class Preset(NamedTuple):
    backbone: str
    options: dict[str, Any]
    sizes: tuple[int, int]
    """The least and the most --size."""
    small_side: int = 32
    """Within those bounds, images are resized so that three in four objects have this many pixels a side."""
    detector: str | None = None
    """Trained weights for the whole network, to start from unless the user shapes the network."""


# On a CPU, the size of the heads decides how much is learnt in a sitting.
ON_CPU: dict[str, Any] = {"optimizer": "muon", "batch_size": 4}
LIGHT = ON_CPU | {"light": True, "pool_size": 5, "rpn_width": 64, "foreground": 0.5, "anchors": 128, "regions": 64}
LIGHT |= {"train_candidates": 200, "train_proposals": 100, "candidates": 300, "proposals": 100}
LIGHT |= {"scale_jitter": (0.8, 1.2), "colour_jitter": 0.1}
ON_GPU: dict[str, Any] = {"optimizer": "adamw", "batch_size": 8}
FULL = ON_GPU | {"batch_size": 16, "regions": 128, "foreground": 0.5, "train_candidates": 400, "train_proposals": 300}
FULL |= {"candidates": 1000, "proposals": 300, "scale_jitter": (0.7, 1.4), "colour_jitter": 0.2}
SLIM_C4 = ON_CPU | {"rpn_width": 256, "pool_size": 6, "regions": 48, "train_candidates": 600, "train_proposals": 300}
SLIM_C4 |= {"candidates": 2000, "proposals": 150}

FAST = {"fpn_width": 96, "head_width": 256, "proposals": 50, "candidates": 150, "half_weights": True}
BALANCED = {"fpn_width": 128, "smoothing_width": 64, "head_width": 256}
ACCURATE = {"fpn_width": 128, "smoothing_width": 128, "head_width": 512, "proposals": 200}
# By whether the device is a CPU, and by the network. A preset that a table lacks is its balanced one.
PRESETS: dict[tuple[bool, str], dict[str, Preset]] = {
    (True, "fpn"): {
        "fast": Preset(MOBILENET, LIGHT | FAST, (224, 384), small_side=26),
        "balanced": Preset(MOBILENET, LIGHT | BALANCED, (256, 512)),
        "accurate": Preset(MOBILENET, LIGHT | ACCURATE, (256, 640), small_side=38),
    },
    (False, "fpn"): {
        "fast": Preset(MOBILENET, LIGHT | FAST | {"batch_size": 16}, (224, 384), small_side=26),
        "balanced": Preset("resnet50", FULL, (320, 800), small_side=48, detector=COCO_V1),
        "accurate": Preset("resnet50", FULL, (448, 1024), small_side=64, detector=COCO_V2),
    },
    (True, "c4"): {
        "fast": Preset("resnet18", SLIM_C4, (256, 256)),
        "balanced": Preset("resnet50", SLIM_C4, (320, 320)),
    },
    (False, "c4"): {"fast": Preset("resnet18", ON_GPU, (480, 480)), "balanced": Preset("resnet50", ON_GPU, (640, 640))},
}
FITTED: dict[str, Any] = {"shared_boxes": True, "anchor_ious": (0.4, 0.5), "scale_jitter": (0.8, 1.1)}
FITTED |= {"schedule": "linear", "clip_norm": 10, "min_score": 0.01, "nms": 0.5, "refine_nms": 0.5, "vote_iou": 0.65}
PAPER: dict[str, Any] = {"batch_size": 2, "weight_decay": 5e-4, "schedule": "step", "milestones": (0.75,)}
PAPER |= {"warmup": 0.0, "nms": 0.3, "refine_above": 0}

PAPER_RATE, LIGHT_RATE = 1e-3, 1e-3
RATES = {"adamw": 5e-4, "adam": 5e-4, "muon": 5e-4, "sgd": 5e-3, "rmsprop": 5e-3}
"""For a batch of two. Muon on a light FPN takes `LIGHT_RATE`."""
BACKBONE_LR = 0.2
TRAINING_ON = 0.5
"""Factor on the rate, for a light detector that has been trained already."""
FINE_TUNING = 0.2
"""The same for one of torchvision's. Its weights are small and unnormalised, and the full rate would overwrite them."""
RATE_OVER_WEIGHT_SIZE = 6e-3
"""A CIFAR backbone's rate over the root mean square of a typical convolution, which differs tenfold between recipes."""
CIFAR_SIDE = 64
DECOUPLED_DECAY = 0.05
"""For AdamW and Muon. In the other optimisers, decay is part of the gradient, and this much would swamp it."""
COUNTS = "candidates", "proposals", "train_candidates", "train_proposals"
MIN_UPDATES, MIN_UPDATES_ON_GPU, EPOCHS = 500, 1500, 12
VALIDATIONS_ON_GPU = 4
"""There, an epoch of a small data set is over sooner than its validation."""
SHAPING = NetworkOptions.model_fields.keys() - {"arch", "context", "half_weights"} | {"backbone"}


def plain_backbone(on_cpu: bool) -> str:
    return "resnet18" if on_cpu else "resnet50"


def choose_start(config: TrainConfig, on_cpu: bool) -> Start:
    """Read the weights to start from: the user's, or else the preset's."""
    options, own_size = config.only(StartOptions), bool(config.given("size"))
    if config.defaults == "fitted" and config.weights == "auto" and not config.backbone_options:
        config = config.completed(arch="fpn")
        preset = _preset(config, on_cpu)
        if preset.detector and not any(value is not None for value in config.given(*SHAPING).values()):
            return _from_published_detector(options, preset.detector, own_size)
        backbone = config.backbone or preset.backbone
        retrained = RETRAINED_WEIGHTS.get(backbone) if config.arch == "fpn" else None
        options = options.changed(backbone=backbone, weights=retrained or "auto")
    return starting_point(options, plain_backbone(on_cpu), own_size)


def _from_published_detector(options: StartOptions, name: str, own_size: bool) -> Start:
    try:
        start = starting_point(options.changed(weights=name), "resnet50", own_size)
    except UserError as error:
        raise UserError(f"{error} Or give --backbone resnet50, to start from ImageNet's weights.") from None
    return start._replace(settled=start.settled | {"weights": name})


def resolve(given: TrainConfig, start: Start, train: Annotations, val: Annotations, runtime: Runtime) -> TrainConfig:
    """The options with nothing left open."""
    config = given.completed(**start.inherited).changed(**start.settled)
    limit = max(detection_limit(train), detection_limit(val))
    if config.defaults == "paper":
        config = _with_rate(config.completed(**PAPER), PAPER_RATE)
        if config.arch == "fpn":
            strides = geometry.level_strides(config, start.backbone.specs)
            config = config.completed(anchor_sizes=[8 * stride for stride in strides])
    else:
        config = config.completed(arch="fpn", preset="balanced")
        preset = _preset(config, runtime.on_cpu)
        if config.given("light") == {"light": False}:  # the usual FPN has its own smoothing
            config = config.completed(smoothing_width=0)
        config = _with_geometry(config, preset, start, train)
        if config.tile:  # voting could pull a cut piece away from its tile's edge, where it is recognised
            config = config.completed(vote_iou=None)
        else:
            config = config.changed(**_room_for(limit, config.completed(**preset.options)) | given.given(*COUNTS))
        config = _with_optimiser(config, preset, start).completed(**FITTED | preset.options)
        if start.weights and runtime.on_cpu:
            config = _with_frozen_layers(config, start, runtime)
    if not config.has_budget:
        views = CROPS_PER_IMAGE if config.crop_size else 1
        updates = MIN_UPDATES if runtime.on_cpu else MIN_UPDATES_ON_GPU
        epochs = max(EPOCHS // views, math.ceil(updates * config.batch_size / (views * len(train))))
        config = config.completed(epochs=epochs)
        if not (runtime.on_cpu or config.early_stop or config.schedule == "plateau"):
            config = config.completed(validate_every=math.ceil(epochs / VALIDATIONS_ON_GPU))
    return config.completed(max_detections=limit, frozen_stages=2 if start.weights else 0)


def _preset(config: TrainConfig, on_cpu: bool) -> Preset:
    presets = PRESETS[on_cpu, config.arch]
    return presets.get(config.preset, presets["balanced"])


def _with_geometry(config: TrainConfig, preset: Preset, start: Start, train: Annotations) -> TrainConfig:
    least, most = preset.sizes
    size = most if least == most else geometry.size_for(train, preset.small_side, least, most)
    config, light = geometry.with_tiles(config.completed(size=size), train), "light" in preset.options
    if config.arch == "fpn":  # on a GPU too, where steps of one shape can be replayed
        config = config.completed(crop_size=min(geometry.crop_size_for(train, config), config.long_side))
    return geometry.with_anchors(config, train, start.backbone.specs, fine=not light and config.size > 512)


def _with_optimiser(config: TrainConfig, preset: Preset, start: Start) -> TrainConfig:
    light = config.completed(**preset.options).light
    # Muon's bold steps are for layers that start from nothing, or that it has trained.
    config = config.completed(optimizer="adamw" if start.detector and not light else preset.options["optimizer"])
    if config.optimizer in ("adamw", "muon"):
        config = config.completed(weight_decay=DECOUPLED_DECAY)
    bold = light and config.optimizer == "muon"
    rate = LIGHT_RATE * (TRAINING_ON if start.detector else 1) if bold else RATES[config.optimizer]
    if start.detector and start.detector.architecture.torchvision_geometry:
        rate *= FINE_TUNING
    if start.weights and start.weights.description.get("image_size", math.inf) <= CIFAR_SIDE:
        # What 32-pixel images teach is too little to outline objects with, so all of such a backbone must learn.
        size = np.median([it.square().mean().sqrt() for it in start.weights.tensors.values() if it.ndim == 4])
        factor = RATE_OVER_WEIGHT_SIZE * size / (LIGHT_RATE if bold else RATES["muon"])
        config = config.completed(frozen_stages=0, backbone_lr=float(f"{factor:.2g}"))
    return _with_rate(config.completed(backbone_lr=BACKBONE_LR if start.weights else 1), rate)


def _with_frozen_layers(config: TrainConfig, start: Start, runtime: Runtime) -> TrainConfig:
    """Only a budget in minutes looks at the machine's speed, so that any other run can be repeated anywhere."""
    if config.minutes and config.arch == "fpn" and not config.given("frozen_stages"):
        side = config.crop_size or config.size
        frozen = affordable_frozen_stages(start.backbone, side, config.batch_size, config.minutes, runtime)
        config = config.completed(frozen_stages=frozen)
    has_depthwise = any(map(is_depthwise, start.backbone.modules()))
    return config.completed(frozen_depthwise=True) if has_depthwise else config


def _with_rate(config: TrainConfig, rate: float) -> TrainConfig:
    return config if config.given("lr") else config.completed(lr=rate, lr_batch_size=2)


def _room_for(detections: int, config: TrainConfig) -> dict[str, int]:
    """More proposals, where images hold more objects than COCO's."""
    counts = counts_for(detections)
    counts |= {f"train_{name}": count for name, count in counts.items()}
    return {name: count for name, count in counts.items() if count > getattr(config, name)}
