"""COCO scoring of 5,000 images and 500,000 detections, from the files to the twelve figures."""

import contextlib
import io

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detection
from benchmarks.contest import Setting, Work
from benchmarks.generated import coco_files


def coco_scoring(setting: Setting) -> Work:
    truth, results = coco_files(setting.scratch, images=5000, objects=36_000, detections=500_000, classes=80)
    if not setting.is_peer:
        evaluate = detection.evaluate
        return lambda: evaluate(data=truth, predictions=results)

    def score() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            objects = COCO(truth)
            scorer = COCOeval(objects, objects.loadRes(str(results)), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()

    return score
