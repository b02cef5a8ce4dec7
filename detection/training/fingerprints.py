"""What a run remembers of a split of boxes."""

import numpy as np

from detection.data import Annotations
from resight.training.fingerprints import Fingerprint


def fingerprint(split: Annotations) -> Fingerprint:
    objects = np.column_stack([np.round(100 * split.boxes), split.labels, split.ignored]).astype("<i8")
    return Fingerprint.of(split.classes, split.files.tolist(), lambda image: objects[split.rows(image)])
