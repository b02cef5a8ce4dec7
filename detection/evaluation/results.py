"""The result files of an evaluation."""

import logging
from pathlib import Path

from detection.data import Annotations, Predictions, write_coco_results, write_voc_results
from resight.console import is_first_process

log = logging.getLogger("resight")


def write_results(folder: Path, predictions: Predictions, truth: Annotations) -> None:
    """In the forms that COCO's and VOC's test servers take."""
    if is_first_process():
        write_coco_results(folder / "results.json", predictions, truth)
        write_voc_results(folder / "voc", predictions, truth)
        log.info("Wrote the detections to %s and %s.", folder / "results.json", folder / "voc")
