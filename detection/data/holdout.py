"""The part of a split that is held out for validation."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from detection.data.annotations import Annotations
from detection.data.prelabels import PrelabelledError, uncorrected
from resight.checkpoints.format_2 import by_stem
from resight.data.holdout import NO_PRECEDENT, SHARE, Pool, Precedent, hold_out
from resight.data.images import read_image
from resight.data.recognition import Images, record
from resight.data.splits import HOLDOUT, Validated
from resight.errors import UserError
from resight.files import read_bytes

MAX_IMAGES = 1000


def held_out(split: Annotations, precedent: Precedent = NO_PRECEDENT) -> Annotations:
    """With a binding precedent, it is empty where the data no longer has that part."""
    images, labels, starts = _images(split), split.labels.tolist(), split.starts.tolist()
    barred = uncorrected(split, precedent.run)
    pool = Pool(
        images,
        read=lambda index, short_side: read_image(images.files[index], short_side),
        strata=np.zeros(len(split), int),
        classes=[tuple(set(labels[starts[index] : starts[index + 1]])) for index in range(len(split))],
        share=min(SHARE, MAX_IMAGES / len(split)),
        as_in_format_2=lambda: by_stem(images.files, np.diff(split.starts)),
        digest=lambda mask: split.subset(mask).digest,
        barred=barred,
    )
    held = hold_out(pool, precedent)
    if not precedent.binding and barred.any() and not held.any():
        raise PrelabelledError(split)
    if not precedent.binding and (held.all() or not held.any()):
        raise UserError(f"{split.source}: '{split.name}' is too small to hold out a part. Name a split to validate on.")
    return replace(split.subset(held), name=split.name + HOLDOUT)


def validated_on(validation: Annotations, training: Annotations) -> Validated:
    recorded = record(_images(validation), _images(training)) if HOLDOUT in validation.name else ""
    return Validated(validation.name, validation.digest, recorded)


def part_predicted(truth: Annotations, images: np.ndarray) -> Annotations:
    """The split's held-out part, if the images with predictions, by index, all lie in it. Otherwise the whole split."""
    predicted = truth.files[np.unique(images)]
    if 0 < len(predicted) <= len(truth) / 2:
        for precedent in NO_PRECEDENT, Precedent(binding=True):
            if np.isin(predicted, (part := held_out(truth, precedent)).files).all():
                return part
    return truth


def _images(split: Annotations) -> Images:
    files = split.files.tolist()
    return Images(files, lambda index: read_bytes(Path(files[index])))
