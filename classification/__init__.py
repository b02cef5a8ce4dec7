"""Image classification: training, testing with crops and ensembles, and scoring."""

from typing import TYPE_CHECKING

from resight.lazy import exports

if TYPE_CHECKING:
    from classification.classifier import Classifier
    from classification.config import TrainConfig
    from classification.evaluation import evaluate
    from classification.exporting import export
    from classification.training import train

__all__ = ["Classifier", "TrainConfig", "evaluate", "export", "train"]
__getattr__ = exports(
    __name__, Classifier="classifier", TrainConfig="config", evaluate="evaluation", export="exporting", train="training"
)
