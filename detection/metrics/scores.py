"""What every metric returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Scores:
    """Fractions from 0 to 1, and None where there is no object to find."""

    summary: dict[str, float | None]
    per_class: dict[str, float | None]
    max_detections: int | None  # that count per image and class; None where all do
    curves: dict[str, np.ndarray]  # of each class with objects: [101] precision at recall 0, 0.01 … 1, at IoU 0.5
