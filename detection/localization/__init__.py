"""ImageNet localization: a per-class RPN finds a box for a given class, and a region-centred R-CNN improves it.

An example is one class in one image. Shapes, beyond those of `detection.model`:

    E  examples in a split       Q  queries: the (image, class) pairs that a batch is asked about
"""

# So that reading the options doesn't import torch.
__lazy_modules__ = [
    "detection.localization.config",
    "detection.localization.evaluation",
    "detection.localization.localizer",
    "detection.localization.training",
]

from detection.localization.config import TrainConfig
from detection.localization.evaluation import evaluate
from detection.localization.localizer import Localizer
from detection.localization.training import train

__all__ = ["Localizer", "TrainConfig", "evaluate", "train"]
