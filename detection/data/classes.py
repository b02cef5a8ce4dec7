"""Recognising one class under the names that different data sets give it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
COCO_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def clean_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).strip())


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


def unite_classes(groups: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Every class once, in the order and spelling in which it first appears."""
    united: list[str] = []
    for names in groups:
        united += [name for name, index in zip(names, match_classes(names, united), strict=True) if index is None]
    return tuple(united)


def _by_spelling(names: set[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = re.sub(r"[\s_/-]", "", clean_name(name).casefold())
        groups.setdefault(COCO_SPELLINGS.get(plain, plain), []).append(name)
    return groups
