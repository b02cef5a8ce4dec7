"""A data set as its splits, and which split each image belongs to."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from detection.data.account import UNLISTED
from detection.data.annotations import Annotations
from resight.data.images import is_image
from resight.data.splits import WHOLE, role_of
from resight.data.tree import name_of
from resight.errors import log
from resight.files import read_text

Reader = Callable[[bool], Annotations]  # takes `need_images`


@dataclass(frozen=True)
class Source:
    """One data set: a reader for each of its splits."""

    path: Path
    splits: dict[str, Reader]


def by_split(homes: Sequence[str], settled: Sequence[bool], paths: Sequence[str]) -> dict[str, list[int]]:
    """The indices in each split, given the split that each one's folders or annotation name.

    Only what is `settled` makes a split, and so does a test set beside a training split. The rest, such as images
    without annotations, joins the split of its role or else the first, which answers for it.
    """
    names = dict.fromkeys(home for home, is_settled in zip(homes, settled, strict=True) if is_settled) or {WHOLE: None}
    has_training = any(role_of(name) in ("train", "trainval") for name in names)
    by_role = {role_of(name): name for name in reversed(names)}
    first = by_role.get("train") or next(iter(names))
    groups = defaultdict(list)
    for index, home in enumerate(homes):
        fallback = home if has_training and role_of(home) == "test" else first
        groups[home if home in names else by_role.get(role_of(home), fallback)].append(index)
    if WHOLE in groups and has_training:
        loose = groups[UNLISTED] = groups.pop(WHOLE)
        log.warning("%d × image left out, being in no split (first: %s)", len(loose), paths[loose[0]])
    return dict(groups)


def without_copied_val[T](groups: dict[str, list[T]]) -> dict[str, list[T]]:
    """A validation split that only repeats the training split, to satisfy some tool, is no validation split."""
    training = [set(members) for name, members in groups.items() if role_of(name) == "train"]
    return {name: group for name, group in groups.items() if role_of(name) != "val" or set(group) not in training}


def read_lines(path: str | Path) -> list[str]:
    return [text for line in read_text(Path(path)).splitlines() if (text := line.strip())]


def ids_of(paths: Sequence[str], root: Path) -> list[str]:
    """Ids for images that have none: their stems, or their paths where stems repeat."""
    names = (name_of(path) for path in paths)
    stems = [
        name.rsplit(".", 1)[0] if is_image(name) or os.sep in path else name
        for name, path in zip(names, paths, strict=True)
    ]
    if len(set(stems)) == len(stems):
        return stems
    return [Path(os.path.relpath(path, root)).as_posix() if Path(path).is_absolute() else path for path in paths]
