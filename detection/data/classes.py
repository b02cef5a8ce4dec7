"""Recognising one class under the names, and one id under the spellings, that different files give it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from resight.data.spelling import class_name
from resight.errors import some_of

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
COCO_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def clean_name(name: object) -> str:
    return class_name(str(name).strip())


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """The index in `known` of each name: exact, or else ignoring case, separators and VOC's spellings.

    An inexact match is made only when it is the one candidate on both sides, so no two classes are ever merged.
    """
    exact = {name: index for index, name in enumerate(known)}
    wanted = _by_spelling(set(names) - set(known))
    offered = _by_spelling(set(known) - set(names))
    for spelling, group in wanted.items():
        if len(group) == len(offered.get(spelling, ())) == 1:
            exact[group[0]] = exact[offered[spelling][0]]
    return [exact.get(name) for name in names]


def relabelling(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """[len(names)] each one's index in `known`, or -1."""
    return np.array([-1 if place is None else place for place in match_classes(names, known)], np.int64)


def unite_classes(groups: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Every class once, in the order and spelling in which it first appears."""
    united: list[str] = []
    for names in groups:
        united += [name for name, index in zip(names, match_classes(names, united), strict=True) if index is None]
    return tuple(united)


def id_key(value: int | str) -> int | str:
    """Tools disagree on whether an id is 7, "7" or "007"."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else value


def look_up(ids: Sequence[int | str], known: Sequence[int | str], offset: int = 0) -> np.ndarray:
    """The index in `known` of each id, or -1. `offset` is added to the ids that are numbers."""
    exact = {value: index for index, value in enumerate(known)}
    loose = {id_key(value): index for value, index in exact.items()}

    def place(value: int | str) -> int:
        key = id_key(value)
        return loose.get(key + offset, -1) if offset and isinstance(key, int) else exact.get(value, loose.get(key, -1))

    places = {value: place(value) for value in set(ids)}
    return np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))


def unknown_ids(ids: Sequence[int | str], indices: np.ndarray) -> str:
    """Those that `look_up` did not find, for a message."""
    return some_of(list(dict.fromkeys(repr(ids[row]) for row in np.flatnonzero(indices < 0).tolist())), 10)


def fitting_offset(ids: Sequence[int | str], known: Sequence[int | str]) -> int | None:
    """The offset under which every id is known, where they count from 1 in place of 0, or the reverse."""
    distinct = list(set(ids))
    return next((offset for offset in (0, -1, 1) if (look_up(distinct, known, offset) >= 0).all()), None)


def _by_spelling(names: set[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = re.sub(r"[\s_/-]", "", clean_name(name).casefold())
        groups.setdefault(COCO_SPELLINGS.get(plain, plain), []).append(name)
    return groups
