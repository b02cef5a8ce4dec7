"""Renaming, merging and dropping classes as `--class-map` says."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from resight.data.spelling import class_name
from resight.errors import UserError

type ClassMap = Mapping[str, str | None] | None


def mapped(classes: Sequence[str], class_map: ClassMap) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes that result, and [len(classes)] the place of each among them, or -1. Each is mapped only once."""
    names = _new_names(classes, class_map)
    places = {name: place for place, name in enumerate(dict.fromkeys(filter(None, names)))}
    return tuple(places), np.array([places[name] if name else -1 for name in names], np.int64)


def require_known(class_map: ClassMap, classes: Iterable[str], data: object) -> None:
    """`classes` are those of the data before it is mapped."""
    known = list(dict.fromkeys(classes))
    if unknown := next((name for name in class_map or () if class_name(name) not in known), None):
        close = get_close_matches(unknown, known, 1)
        remedy = f"Did you mean '{close[0]}'?" if close else f"Its classes include {', '.join(known[:20])}."
        raise UserError(f"{data}: has no class '{unknown}', which --class-map names. {remedy}")


def renamed_in_model(before: Sequence[str], now: Collection[str], class_map: ClassMap) -> list[str]:
    """A trained model's classes, under the names that the data gives them now, so that they keep their outputs."""
    names = list(before)
    for place, new in enumerate(_new_names(before, class_map)):
        # A model that has the new name was trained with this map, or knows a class that the old one is merged into.
        if new and new in now and new not in names:
            names[place] = new
    return names


def _new_names(classes: Sequence[str], class_map: ClassMap) -> list[str | None]:
    changes = {class_name(old): new and class_name(new) for old, new in (class_map or {}).items()}
    return [changes.get(name, name) for name in classes]
