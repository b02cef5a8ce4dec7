"""Which image an annotation means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import product
from urllib.parse import unquote

from resight.data.splits import is_split_name, role_of
from resight.data.tree import PLAIN_FOLDERS, name_of, split_path, stem_of
from resight.errors import UserError

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_PUNCTUATION = re.compile(r"[^-\w.]")


def locate(wanted: Sequence[str], images: Collection[str], by_stem: bool = False) -> list[str | None]:
    """The image that each path means, whatever its letter case and whichever machine's folders it names.

    With `by_stem`, the paths are those of annotation files, which are named after their images.
    Among images of one name, the one whose folders agree best is meant. A path that names no image may still mean
    one that no other path names: as a URL, with or without its suffix, or as an upload renamed it.
    """
    own, other = (stem_of, name_of) if by_stem else (name_of, stem_of)
    found = _pair(wanted, images, lambda path: _fold(own(path)), lambda image: _fold(own(image)))
    # Only one side at a time loses a prefix, or 20240101-cam would mean 20240102-cam.
    for (ours, theirs), part_of in product(((False, False), (True, False), (False, True)), (own, other)):
        if None not in found or not (free := set(images).difference(found)):
            break
        missing = [index for index, image in enumerate(found) if image is None]
        paths = [_path_of_url(wanted[index]) for index in missing]
        matches = _pair(paths, free, _as_uploaded(own, ours), _as_uploaded(part_of, theirs))
        for index, image in zip(missing, matches, strict=True):
            found[index] = image
    return _without_strangers(wanted, found)


def _pair(
    wanted: Sequence[str], images: Collection[str], path_key: Callable[[str], str], image_key: Callable[[str], str]
) -> list[str | None]:
    namesakes, askers = defaultdict(list), defaultdict(list)
    for image in images:
        namesakes[image_key(image)].append(image)
    for index, path in enumerate(wanted):
        askers[path_key(path)].append(index)
    found: list[str | None] = [None] * len(wanted)
    for name, indices in askers.items():
        candidates = namesakes.get(name, [])
        if len(indices) == len(candidates) == 1:
            if not _in_other_splits(wanted[indices[0]], candidates[0]):
                found[indices[0]] = candidates[0]
        elif candidates:
            for index, match in zip(indices, _assign([wanted[i] for i in indices], candidates), strict=True):
                found[index] = match
    return found


def _as_uploaded(part_of: Callable[[str], str], without_prefix: bool) -> Callable[[str], str]:
    """Web tools turn the spaces of a name into underscores, and drop its punctuation."""

    def key(path: str) -> str:
        name = _PUNCTUATION.sub("", _fold(part_of(path)).replace(" ", "_"))
        return UPLOAD_PREFIX.sub("", name) if without_prefix else name

    return key


def _path_of_url(url: str) -> str:
    """Without the query that signs a link to cloud storage. Label Studio's "?d=" is itself the path."""
    return unquote(url.partition("?")[0] if "://" in url and "?d=" not in url else url.replace("?d=", "/"))


def _without_strangers(paths: Sequence[str], images: list[str | None]) -> list[str | None]:
    """Where cam1's annotations have their images in cam1, a namesake in cam2 cannot stand in for a missing one."""
    folders = [places(path)[:1] for path in paths]
    pairs = list(zip(folders, images, strict=True))
    homes = {folder for folder, image in pairs if folder and image and folder == places(image)[:1]}
    return [None if image and folder in homes and folder[0] not in places(image) else image for folder, image in pairs]


def _assign(paths: list[str], images: list[str]) -> list[str | None]:
    """Pair paths and images that all have one name, those that share the most trailing folders first."""
    found: dict[str, str] = {}
    for depth in range(max(len(places(path)) for path in paths), -1, -1):
        taken, free = set(found.values()), defaultdict(list)
        for image in images:
            if image not in taken:
                free[places(image)[:depth]].append(image)
        for path in paths:
            if path in found or len(places(path)) < depth:
                continue
            rivals = free.get(places(path)[:depth], [])
            ranked = sorted(
                ((stem_of(image) != stem_of(path), len(places(image))), image)
                for image in rivals
                if not _in_other_splits(path, image)
            )
            if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
                raise UserError(f"{path}: could mean {ranked[0][1]} or {ranked[1][1]}. Rename or remove one of them.")
            if ranked:
                found[path] = ranked[0][1]
    return [found.get(path) for path in paths]


def _in_other_splits(first: str, second: str) -> bool:
    folders = places(first)[:1] + places(second)[:1]
    return len(set(folders)) > 1 and all(map(is_split_name, folders)) and role_of(folders[0]) != role_of(folders[1])


def places(path: str) -> tuple[str, ...]:
    """The folders that tell which part of a data set a file belongs to, innermost first."""
    return _telling_folders(split_path(path)[0])


@lru_cache(maxsize=4096)
def _telling_folders(folder: str) -> tuple[str, ...]:
    return tuple(name for name in reversed(_fold(folder).split("/")) if name not in PLAIN_FOLDERS)


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
