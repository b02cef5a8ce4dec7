"""COCO and VOC mean average precision. Importing this package does not import torch."""

from detection.metrics.matching import Matches, match_detections
from detection.metrics.scoring import detection_limit, score
from detection.metrics.verdicts import Scores

__all__ = ["Matches", "Scores", "detection_limit", "match_detections", "score"]
