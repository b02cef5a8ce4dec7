"""Faster R-CNN: training, testing and scoring."""

# So that reading the options doesn't import torch.
__lazy_modules__ = [
    "detection.config",
    "detection.data",
    "detection.data.converting",
    "detection.evaluation.ablation",
    "detection.evaluation.scoring",
    "detection.exporting",
    "detection.inference.detections",
    "detection.inference.detector",
    "detection.training.run",
]

from detection.config import TrainConfig
from detection.data.converting import convert
from detection.evaluation.ablation import ablate
from detection.evaluation.scoring import evaluate
from detection.exporting import export
from detection.inference.detections import Detections
from detection.inference.detector import Detector
from detection.training.run import train

__all__ = ["Detections", "Detector", "TrainConfig", "ablate", "convert", "evaluate", "export", "train"]
