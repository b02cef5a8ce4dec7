"""The part of a split that is held out for validation."""

from dataclasses import replace

import numpy as np

from detection.data.annotations import Annotations
from resight.data.holdout import by_stem
from resight.data.splits import HOLDOUT
from resight.errors import UserError


def held_out(split: Annotations) -> Annotations:
    held = by_stem(split.files.tolist(), np.diff(split.starts))
    if held.all() or not held.any():
        raise UserError(f"{split.source}: '{split.name}' is too small to hold out a part. Name a split to validate on.")
    return replace(split.subset(held), name=split.name + HOLDOUT)
