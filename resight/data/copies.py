"""Training images whose file is a copy of a validation image's, and would flatter the scores."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from resight.errors import log

LEFT_OUT = "image left out, being a copy of a validation image"
SAMPLE_BYTES = 1024


def copies_among(train: Sequence[str], val: Sequence[str]) -> np.ndarray:
    """[N] which training files to leave out. A file that is itself in both splits was asked for."""
    val_files, val_by_size = set(val), defaultdict(list)
    for file in val_files:
        val_by_size[_size(file)].append(file)

    @cache
    def by_sample(size: int) -> dict[bytes, list[str]]:
        files = defaultdict(list)
        for file in val_by_size[size]:
            files[_sample(file, size)].append(file)
        return files

    def is_copy(file: str) -> bool:
        # Only files of equal size need to be opened, and only those that agree in the middle to be read.
        size = _size(file)
        if size == 0 or size not in val_by_size or file in val_files:
            return False
        with suppress(OSError):  # an unreadable image is reported when its turn comes
            return any(filecmp.cmp(file, other, shallow=False) for other in by_sample(size)[_sample(file, size)])
        return False

    copies = np.array([is_copy(file) for file in train])
    if copies.all():  # as in a trial of whether a model can learn its images at all
        log.warning("Every training image is a copy of a validation image: the scores will flatter.")
    return copies & ~copies.all()


def _size(file: str) -> int:
    with suppress(OSError):
        return Path(file).stat().st_size
    return 0


def _sample(file: str, size: int) -> bytes:
    with Path(file).open("rb") as content:
        content.seek(size // 2)
        return content.read(SAMPLE_BYTES)
