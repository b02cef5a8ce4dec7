"""The options of localization. The defaults suit a GPU, and `fitted` those of a run; the recipes have the paper's."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from detection.config import Architecture, DataOptions, IouBounds, Sizes
from resight.options import DeviceOptions, LoopOptions, Options

Side = Annotated[int, Field(ge=32)]


class InputOptions(Options):
    """What a localizer's two networks see"""

    size: Side = 224
    """Side of the RPN's crops."""
    region_size: Side = 224
    """Side that the R-CNN's regions are warped to."""


class LocalizerArchitecture(Architecture, InputOptions):
    """All that is needed to rebuild both networks."""


class SearchOptions(Options):
    """Localizing; a model file stores its own defaults for these"""

    short_sides: Annotated[tuple[Side, ...], Field(min_length=1)] = (192, 224, 288)
    """The sizes at which a localizer's dense testing sees the whole image, rounded to multiples of 32."""
    proposals: PositiveInt = 64
    """Post-NMS top-n: the RPN's best boxes of each class, which the R-CNN learns from and scores."""


class StageOptions(SearchOptions):
    """A localizer's stages"""

    dense: bool = True
    """Run the RPN over the whole image at --short-sides, rather than on one central crop."""
    rcnn: bool = True
    """Let the R-CNN score and move the RPN's proposals."""


class LocalizerOptions(StageOptions, DeviceOptions):
    """All that `Localizer.load` takes."""


class WindowOptions(InputOptions):
    """Augmentation"""

    zoom: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.4)
    """Scale jitter: the range of an image's short side, in multiples of --size, before the RPN's crop is taken."""
    mirror: bool = True
    """Random horizontal flip of half of the crops. On unless some classes are each other's mirror images."""


class TrainConfig(DataOptions, WindowOptions, SearchOptions, LoopOptions):
    """Data, the RPN and the two stages"""

    task = "localization"

    data: Annotated[tuple[Path, ...], Field(min_length=1)]
    """ImageNet, Tiny ImageNet, or any detection data sets: each class in an image is one example."""
    val_images: PositiveInt = 2000
    """Validate on an even sample of at most this many images."""
    rpn_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """Share of --epochs, --steps or --minutes that goes to the RPN. The R-CNN gets the rest, and 1 leaves it out."""
    pyramid: tuple[PositiveInt, PositiveInt] = (16, 32)
    """The finest and the coarsest stride of the RPN's maps."""
    rpn_width: PositiveInt = 256
    """Channels of those maps."""
    anchor_sizes: Sizes = (36, 56, 86, 132, 204, 314)
    """Anchor scales in resized pixels, dealt out to the maps. By default they follow --size."""
    anchor_ratios: Sizes = (0.5, 1, 2)
    """Anchor aspect ratios, as height over width."""
    anchors: Annotated[int, Field(ge=2)] = 256
    """RPN batch size per crop: the anchors that are sampled, at most half of them positive."""
    anchor_ious: IouBounds = (0.4, 0.5)
    """RPN IoU thresholds: an anchor is negative below the first, and positive from the second."""
    frozen_stages: NonNegativeInt = 2
    """Freeze this many parts of a pretrained backbone (freeze_at): 1 is the stem, 2 adds conv2 (layer1)."""
    backbone_lr: PositiveFloat = 1
    """Learning rate multiplier of the backbone."""


FITTED: dict[str, Any] = {"optimizer": "adamw", "weight_decay": 0.05, "clip_norm": 10.0, "batch_size": 64}
ON_CPU: dict[str, Any] = {
    "size": 160,
    "region_size": 96,
    "proposals": 16,
    "rpn_width": 128,
    "batch_size": 16,
    "val_images": 500,
}
RATES = {"adamw": 7e-4, "adam": 7e-4, "muon": 7e-4, "sgd": 2e-3, "rmsprop": 2e-3}
"""For a batch of 16."""
MIN_UPDATES, EPOCHS, VALIDATIONS = 2000, 24, 6


def fitted(config: TrainConfig, examples: int, on_cpu: bool, pretrained: bool) -> TrainConfig:
    """Fill in the open options."""
    config = config.completed(**FITTED | (ON_CPU if on_cpu else {}))
    if not config.given("lr"):
        config = config.completed(lr=RATES[config.optimizer], lr_batch_size=16)
    if not config.has_budget:
        config = config.completed(epochs=max(EPOCHS, math.ceil(MIN_UPDATES * config.batch_size / examples)))
    epochs = config.epochs or (config.steps or 0) * config.batch_size // examples
    in_proportion = {
        name: [unit * round(side * config.size / 224 / unit) for side in TrainConfig.model_fields[name].default]
        for name, unit in (("anchor_sizes", 1), ("short_sides", 32))
    }
    in_proportion["short_sides"] = sorted(set(in_proportion["short_sides"]))  # small ones can round to the same
    transfer = {"frozen_stages": 2, "backbone_lr": 0.15} if pretrained else {"frozen_stages": 0}
    return config.completed(**in_proportion, **transfer, validate_every=max(1, epochs // VALIDATIONS))
