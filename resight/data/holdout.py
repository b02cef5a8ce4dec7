"""Choosing the part of a training split to validate on, where a data set has no validation split.

Each group of like images gets a draw from its name, and low draws are held out. No seed, order or format changes
a draw, and neither do images that are added later.
"""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resight.data.grouping import MAX_SHARE, folder_of, group, place_in_sequence, source_of
from resight.data.recognition import HELD, NEW, TRAINED, Images, recognise
from resight.data.similarity import SIDE, thumbnail
from resight.data.splits import Validated
from resight.errors import UserError, log
from resight.runtime.threads import in_threads

SHARE = 0.2
MAX_CLASS_SHARE = 2 / 3  # of the images that show a class: the rest stay to learn it from


class Precedent(NamedTuple):
    """What an earlier run held out."""

    digest: str = ""
    record: str = ""
    """See `recognition`. Files of formats 1 and 2 have none."""
    binding: bool = False
    """Hold out those images and no others: the run is being resumed, or its model scored."""
    run: Path | None = None
    """The folder of the model that training starts from."""

    @classmethod
    def of(cls, validated: Validated | None, binding: bool = False) -> "Precedent":
        return cls(validated.digest, validated.record, binding) if validated and validated.is_held_out else cls()


NO_PRECEDENT = Precedent()


class Pool(NamedTuple):
    """The N images to choose from."""

    images: Images
    read: Callable[[int, float], np.ndarray]
    """An image by its index, with at least this short side."""
    strata: np.ndarray
    """[N] each stratum gives its share."""
    classes: Sequence[Sequence[int]]
    """Those in each image."""
    share: float
    as_in_format_2: Callable[[], np.ndarray]
    digest: Callable[[np.ndarray], str]
    """Of the images in a mask."""
    barred: np.ndarray | None = None
    """[N] mask of those that must not be validated on."""


def hold_out(pool: Pool, precedent: Precedent = NO_PRECEDENT) -> np.ndarray:
    """[N] mask of the images to validate on. It is empty if there are too few, or if a binding precedent's are gone."""
    sides = np.full(len(pool.strata), NEW)
    barred = np.zeros(len(sides), bool) if pool.barred is None else pool.barred
    if precedent.record:
        sides = recognise(precedent.record, pool.images)
        if precedent.binding:
            return sides == HELD
    elif precedent.binding or precedent.digest:
        held = pool.as_in_format_2()
        if precedent.binding or pool.digest(held) == precedent.digest:
            return held if precedent.binding else held & ~barred
    groups = _groups(pool)
    held = _choose(pool, groups, np.where(barred, TRAINED, sides), barred)
    if barred.any() and not held.any():  # every group has one
        groups = [rest for members in groups if (rest := [index for index in members if not barred[index]])]
        held = _choose(pool, groups, sides, barred)
    if sides.any() and groups and (held.all() or not held.any()):
        log.warning("The starting model's held-out images cannot be kept apart here: its scores may flatter.")
        return _choose(pool, groups, np.full_like(sides, NEW), barred)
    return held


def _groups(pool: Pool) -> list[list[int]]:
    """Each in the order of its names."""
    files = pool.images.files
    order = sorted(range(len(files)), key=lambda index: (place_in_sequence(files[index]), files[index]))

    def look_at(index: int) -> np.ndarray:
        with suppress(UserError):  # training reports it
            return thumbnail(pool.read(index, 2 * SIDE))
        return np.random.default_rng(index).integers(0, 256, (SIDE, SIDE, 3), np.uint8)  # like no other

    firsts = group([files[index] for index in order], np.stack(in_threads(look_at, order)), pool.strata[order])
    members = defaultdict(list)
    for index, first in zip(order, firsts.tolist(), strict=True):
        members[first].append(index)
    return list(members.values())


def _choose(pool: Pool, groups: list[list[int]], sides: np.ndarray, barred: np.ndarray) -> np.ndarray:
    # Strata and classes are counted alike, as kinds of image: stratum s is kind -1 - s.
    kinds = [(-1 - stratum, *own) for stratum, own in zip(pool.strata.tolist(), pool.classes, strict=True)]
    totals = Counter(kind for own in compress(kinds, ~barred) for kind in own)
    least = {kind: max(pool.share / 2 * total, 1) for kind, total in totals.items()}
    most = {kind: max(MAX_SHARE * n, 1) if kind < 0 else MAX_CLASS_SHARE * n for kind, n in totals.items()}
    held, taken = np.zeros(len(kinds), bool), Counter[int]()

    def take(members: list[int], must: bool = False) -> None:
        counts = Counter(kind for index in members for kind in kinds[index])
        if must or all(taken[kind] + count <= most[kind] for kind, count in counts.items()):
            held[members] = True
            taken.update(counts)

    free = []
    for draw, members in sorted(zip(_draws(pool, groups), groups, strict=True)):
        before = sides[members].tolist()
        if TRAINED in before:
            take([index for index in members if sides[index] == HELD], must=True)
        elif HELD in before:
            take(members, must=True)
        else:
            free.append((draw, members))
    for draw, members in free:
        if draw < pool.share:
            take(members)
    for _, members in free:
        if not held[members[0]] and any(taken[kind] < least[kind] for index in members for kind in kinds[index]):
            take(members)
    if free and len(groups) > 1 and not held.any():
        take(min((members for _, members in free), key=len), must=True)
    return held


def _draws(pool: Pool, groups: list[list[int]]) -> list[float]:
    """From 0 to 1, by the name of each group's first image, and by its folder's if the stratum has that name twice."""
    firsts = [pool.images.files[members[0]] for members in groups]
    sources = [(source_of(file), int(pool.strata[members[0]])) for file, members in zip(firsts, groups, strict=True)]
    folders = defaultdict(set)
    for file, source in zip(firsts, sources, strict=True):
        folders[source].add(folder_of(file))
    names = (
        source[0] if len(folders[source]) == 1 else f"{os.path.basename(folder_of(file))}/{source[0]}"  # noqa: PTH119
        for file, source in zip(firsts, sources, strict=True)
    )
    return [int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:6]) / 2**48 for name in names]
