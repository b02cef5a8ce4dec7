"""Recording which images were held out and which trained on, and knowing them again in data that has changed."""

import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from resight.data.grouping import stem_of
from resight.errors import UserError
from resight.runtime.threads import in_threads

NEW, HELD, TRAINED = 0, 1, 2
MIN_SHARED_NAMES = 0.8
"""Of the recorded ones, for data in which no file is unchanged to pass for the same data re-encoded."""
ENTRY = np.dtype([("name", "<u4"), ("content", "<u8"), ("side", "u1")])


class Images(NamedTuple):
    files: Sequence[str]
    content: Callable[[int], bytes]


def record(held: Images, trained: Images) -> str:
    """Hashes of each image's name and content, as text for a model file."""
    entries = np.concatenate([_entries(held, HELD), _entries(trained, TRAINED)])
    return base64.b64encode(np.sort(entries).tobytes()).decode()


def recognise(recorded: str, images: Images) -> np.ndarray:
    """[N] NEW, HELD or TRAINED. A renamed image is known by its content, and a re-encoded one by its name."""
    before, now = _parsed(recorded), _entries(images, NEW)
    for fields in ["name", "content"], ["content"]:
        sides: dict[tuple[int, ...], int] = {}
        for key, side in zip(before[fields].tolist(), before["side"].tolist(), strict=True):
            sides[key] = max(side, sides.get(key, NEW))  # a copy of a training image has been trained on
        now["side"] = np.where(now["side"], now["side"], [sides.get(key, NEW) for key in now[fields].tolist()])
    names, firsts, counts = np.unique(before["name"], return_index=True, return_counts=True)
    if not now["side"].any() and np.isin(names, now["name"]).mean() < MIN_SHARED_NAMES:
        return now["side"]  # other data, in which 1.jpg is another image
    is_lost = (counts == 1) & ~np.isin(before["content"][firsts], now["content"])
    by_name = dict(zip(names[is_lost].tolist(), before["side"][firsts[is_lost]].tolist(), strict=True))
    return np.where(now["side"], now["side"], [by_name.get(name, NEW) for name in now["name"].tolist()])


def _entries(images: Images, side: int) -> np.ndarray:
    def entry(index: int) -> tuple[int, int, int]:
        name = os.fsencode(stem_of(images.files[index]))
        with suppress(UserError):
            return _hash(name, 4), _hash(images.content(index), 8), side
        return _hash(name, 4), _hash(name, 8), side

    return np.array(in_threads(entry, range(len(images.files))), ENTRY)


def _hash(content: bytes, size: int) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:size])


def _parsed(recorded: str) -> np.ndarray:
    try:
        return np.frombuffer(base64.b64decode(recorded), ENTRY)
    except (ValueError, TypeError):
        raise UserError("The model's record of its held-out images is damaged. Copy its file again.") from None
