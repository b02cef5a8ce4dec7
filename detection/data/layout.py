"""What a folder holds, which split a name stands for, and which image an annotation means.

Paths are strings here: a data set has hundreds of thousands, and `Path` objects would cost seconds.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from detection.data.annotations import Annotations
from detection.data.repair import log
from resight.data.images import IMAGE_SUFFIXES, walk
from resight.data.splits import WHOLE, is_split_name, role_of
from resight.errors import UserError
from resight.files import read_text

UNLISTED = "unlisted"  # annotated files that are in none of a data set's splits
# Folders that say what kind of file they hold, and nothing about which.
PLAIN_FOLDERS = {"", ".", "..", "annotation", "annotations", "data", "image", "images", "img", "imgs", "jpegimages"}
PLAIN_FOLDERS |= {"label", "labels", "xml", "xmls"}
MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")

Reader = Callable[[bool], Annotations]  # takes `need_images`


@dataclass(frozen=True)
class Source:
    """One data set: a reader for each of its splits."""

    path: Path
    splits: dict[str, Reader]


class Tree:
    """The files under a folder, by kind, from one walk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        for parent, name in walk(root, MASK_FOLDERS):
            self._by_suffix[name[name.rfind(".") :].lower()].append(parent + os.sep + name)

    def files(self, *suffixes: str) -> list[str]:
        return sorted(file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))

    def images(self) -> list[str]:
        return self.files(*IMAGE_SUFFIXES)

    def split_of(self, file: str) -> str:
        """The split that a file's folders name, as in train/images/, images/train/ or obj_train_data/."""
        folders = split_path(file[len(str(self.root)) :])[0].split("/")
        return next((re.sub(r"^obj_(.+)_data$", r"\1", folder) for folder in folders if role_of(folder)), WHOLE)

    def by_split(self, files: Iterable[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for file in files:
            groups[self.split_of(file)].append(file)
        if WHOLE in groups and any(role_of(name) in ("train", "trainval") for name in groups):
            loose = groups[UNLISTED] = groups.pop(WHOLE)
            log.warning("%d × file left out, lying in no split's folder (first: %s)", len(loose), loose[0])
        return dict(groups)


def without_copied_val(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """A validation split that only repeats the training split, to satisfy some tool, is no validation split."""
    training = [set(members) for name, members in groups.items() if role_of(name) == "train"]
    return {name: group for name, group in groups.items() if role_of(name) != "val" or set(group) not in training}


def read_lines(path: str | Path) -> list[str]:
    return [text for line in read_text(Path(path)).splitlines() if (text := line.strip())]


def split_path(path: str) -> tuple[str, str]:
    """(folder, name) of a path written on any system."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return folder, name


def stem_of(path: str) -> str:
    return split_path(path)[1].rsplit(".", 1)[0]


def ids_of(files: Sequence[str], root: Path) -> list[str]:
    """Ids for images that have none: their stems, or their paths where stems repeat."""
    stems = [stem_of(file) for file in files]
    return stems if len(set(stems)) == len(stems) else [Path(os.path.relpath(file, root)).as_posix() for file in files]


def locate(wanted: Sequence[str], images: Iterable[str], by_stem: bool = False) -> list[str | None]:
    """The image that each path means, whatever its letter case and whichever machine's folders it names.

    With `by_stem`, the paths are those of annotation files, which are named after their images.
    Among images of one name, the one whose folders agree best is meant.
    """
    name_of = stem_of if by_stem else lambda path: split_path(path)[1]
    namesakes, askers = defaultdict(list), defaultdict(list)
    for image in images:
        namesakes[_fold(name_of(image))].append(image)
    for index, path in enumerate(wanted):
        askers[_fold(name_of(path))].append(index)
    found: list[str | None] = [None] * len(wanted)
    for name, indices in askers.items():
        candidates = namesakes.get(name, [])
        if len(indices) == len(candidates) == 1:
            if not _in_other_splits(wanted[indices[0]], candidates[0]):
                found[indices[0]] = candidates[0]
        elif candidates:
            for index, match in zip(indices, _assign([wanted[i] for i in indices], candidates), strict=True):
                found[index] = match
    return _without_strangers(wanted, found)


def _without_strangers(paths: Sequence[str], images: list[str | None]) -> list[str | None]:
    """Where cam1's annotations have their images in cam1, a namesake in cam2 cannot stand in for a missing one."""
    folders = [_places(path)[:1] for path in paths]
    pairs = list(zip(folders, images, strict=True))
    homes = {folder for folder, image in pairs if folder and image and folder == _places(image)[:1]}
    return [None if image and folder in homes and folder[0] not in _places(image) else image for folder, image in pairs]


def _assign(paths: list[str], images: list[str]) -> list[str | None]:
    """Pair paths and images that all have one name, those that share the most trailing folders first."""
    found: dict[str, str] = {}
    for depth in range(max(len(_places(path)) for path in paths), -1, -1):
        taken, free = set(found.values()), defaultdict(list)
        for image in images:
            if image not in taken:
                free[_places(image)[:depth]].append(image)
        for path in paths:
            if path in found or len(_places(path)) < depth:
                continue
            rivals = free.get(_places(path)[:depth], [])
            ranked = sorted(
                ((stem_of(image) != stem_of(path), len(_places(image))), image)
                for image in rivals
                if not _in_other_splits(path, image)
            )
            if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
                raise UserError(f"{path}: could mean {ranked[0][1]} or {ranked[1][1]}. Rename or remove one of them.")
            if ranked:
                found[path] = ranked[0][1]
    return [found.get(path) for path in paths]


def _in_other_splits(first: str, second: str) -> bool:
    folders = _places(first)[:1] + _places(second)[:1]
    return len(set(folders)) > 1 and all(map(is_split_name, folders)) and role_of(folders[0]) != role_of(folders[1])


def _places(path: str) -> tuple[str, ...]:
    return _telling_folders(split_path(path)[0])


@lru_cache(maxsize=4096)
def _telling_folders(folder: str) -> tuple[str, ...]:
    """Innermost first."""
    return tuple(name for name in reversed(_fold(folder).split("/")) if name not in PLAIN_FOLDERS)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
