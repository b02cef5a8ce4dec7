"""The splits that a detector or a localizer is trained on, and what a run remembers of them."""

import numpy as np

from detection.config import DataOptions
from detection.data import Annotations, read_training
from detection.data.holdout import validated_on
from detection.data.images import without_copies
from resight.data.holdout import Precedent
from resight.data.splits import Validated
from resight.options.reading import ReadingOptions
from resight.training.fingerprints import Fingerprint


def read_data(options: DataOptions, precedent: Precedent) -> tuple[Annotations, Annotations, Validated]:
    """The training split, without copies of validation images; the validation split; and its record for model files."""
    reading = options.only(ReadingOptions)
    training, validation = read_training(options.data, options.train_split, options.val_split, reading, precedent)
    return without_copies(training, validation), validation, validated_on(validation, training)


def fingerprint(split: Annotations) -> Fingerprint:
    objects = np.column_stack([np.round(100 * split.boxes), split.labels, split.ignored]).astype("<i8")
    return Fingerprint.of(split.classes, split.files.tolist(), lambda image: objects[split.rows(image)])
