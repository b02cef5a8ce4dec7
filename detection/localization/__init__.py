"""ImageNet localization: a per-class RPN finds a box for a given class, and a region-centred R-CNN improves it.

An example is one class in one image. Shapes, beyond those of `detection.model`:

    E  examples in a split       Q  queries: the (image, class) pairs that a batch is asked about
"""

from typing import TYPE_CHECKING

from resight.lazy import exports

if TYPE_CHECKING:
    from detection.localization.config import TrainConfig
    from detection.localization.evaluation import evaluate
    from detection.localization.localizer import Localizer
    from detection.localization.training import train
else:
    __getattr__ = exports(
        __name__, Localizer="localizer", TrainConfig="config", evaluate="evaluation", train="training"
    )

__all__ = ["Localizer", "TrainConfig", "evaluate", "train"]
