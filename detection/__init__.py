"""Faster R-CNN: training, testing and scoring."""

from typing import TYPE_CHECKING

from resight.lazy import exports

if TYPE_CHECKING:
    from detection.config import TrainConfig
    from detection.detector import Detections, Detector
    from detection.evaluation import evaluate
    from detection.exporting import export
    from detection.inference.ablation import ablate
    from detection.training import train
else:
    __getattr__ = exports(
        __name__,
        Detections="detector",
        Detector="detector",
        TrainConfig="config",
        ablate="inference.ablation",
        evaluate="evaluation",
        export="exporting",
        train="training",
    )

__all__ = ["Detections", "Detector", "TrainConfig", "ablate", "evaluate", "export", "train"]
