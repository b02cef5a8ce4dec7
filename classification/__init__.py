"""Image classification: training, testing with crops and ensembles, and scoring."""

# So that reading the options doesn't import torch.
__lazy_modules__ = [
    "classification.config",
    "classification.evaluation",
    "classification.exporting",
    "classification.inference.classifier",
    "classification.training.run",
]

from classification.config import TrainConfig
from classification.evaluation import evaluate
from classification.exporting import export
from classification.inference.classifier import Classifier
from classification.training.run import train

__all__ = ["Classifier", "TrainConfig", "evaluate", "export", "train"]
