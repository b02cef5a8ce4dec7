"""Which images to label next: those that the model is least sure of, and no two that look alike."""

import heapq
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from resight.data.grouping import ALIKE
from resight.data.images import read_image
from resight.data.similarity import SIDE, looks, thumbnail
from resight.errors import log
from resight.files import write_text
from resight.prediction.journal import Record
from resight.prediction.media import with_frames
from resight.report.page import counted
from resight.runtime.threads import in_threads

LIST = "label_next.txt"
UNCERTAINTY = "uncertainty"
"""The key of a record's number from 0 to 1."""
CANDIDATES = 10  # for each place on the list; only these are decoded again
DOUBTS = 3  # of an image's detections, the most doubtful few count, so that a crowd doesn't win by its size


def uncertainty_of_detections(scores: np.ndarray, threshold: float) -> float:
    """A detection's doubt is 1 at the threshold, and falls to 0 at scores of 0 and 1."""
    doubts = np.minimum(scores / max(threshold, 1e-6), (1 - scores) / max(1 - threshold, 1e-6))
    return float(np.sort(doubts)[-DOUBTS:].sum() / DOUBTS)


def uncertainty_of_classes(scores: np.ndarray) -> float:
    """One less the margin between the two best, which come first."""
    return float(1 - scores[0] + scores[1:2].sum())


def write_label_next(count: int, out: Path, records: Iterable[Record]) -> None:
    """One path a line, the most uncertain first. A video's frame is PATH#NUMBER."""
    ranked = ((it[UNCERTAINTY], -place, it) for place, it in enumerate(records) if UNCERTAINTY in it)
    candidates = sorted(heapq.nlargest(CANDIDATES * count, ranked), key=lambda entry: -entry[1])
    found = [record for _, _, record in candidates]  # images come before frames
    images = [record["file"] for record in found if "frame" not in record]
    thumbnails = in_threads(lambda index: thumbnail(read_image(images[index], 2 * SIDE)), range(len(images)))
    thumbnails += [thumbnail(frame) for _, frame in with_frames(found[len(images) :]) if frame is not None]
    vectors, chosen = looks(np.stack(thumbnails)), list[int]()
    for index in sorted(range(len(found)), key=lambda index: -found[index][UNCERTAINTY]):
        if len(chosen) < count and not (vectors[chosen] @ vectors[index] >= ALIKE).any():
            chosen.append(index)
    names = [it["file"] + (f"#{it['frame']}" if "frame" in it else "") for it in map(found.__getitem__, chosen)]
    write_text(out / LIST, "".join(f"{name}\n" for name in names))
    log.info("%s lists %s to label next.", out / LIST, counted(len(names), "image"))
