"""The splits that files declare: a data.yaml's entries, ImageSets, and lists such as train.txt.

A split is a list of images. One that is listed but not found keeps the name that the list gives it.
"""

import os
import re
from glob import escape
from pathlib import Path
from typing import Any

from resight.data.images import is_image
from resight.data.locating import locate, places
from resight.data.splits import is_split_name, role_of
from resight.data.tree import Tree, head, name_of, stem_of
from resight.errors import UserError, log
from resight.files import read_bytes

type Lists = dict[str, list[str]]

# Windows saves a list in its own code page, or from PowerShell as UTF-16.
ENCODINGS = ("utf-8-sig", "utf-16", "cp1252", "cp1251", "cp1250", "gbk", "cp932", "cp949", "cp950", "cp850", "cp866")


def is_list_folder(folder: Path) -> bool:
    """VOC's, or KITTI's."""
    return [name.lower() for name in folder.parts[-2:]] == ["imagesets", "main"] or folder.name.lower() == "imagesets"


def root_of_lists(folder: Path) -> Path:
    return folder.parent if folder.name.lower() == "imagesets" else folder.parents[1]


def image_sets(tree: Tree) -> list[Path]:
    files = [Path(file) for file in tree.files(".txt") if "imagesets" in file.lower()]
    return [it for it in files if is_list_folder(it.parent) and root_of_lists(it.parent).is_relative_to(tree.root)]


def folder_lists(tree: Tree) -> Lists:
    """Those of ImageSets, or else the lists that are named after a split."""
    images, files, lists = tree.images(), image_sets(tree), {}
    named = [] if files else [file for file in tree.files(".txt") if _may_name_split(file) and role_of(stem_of(file))]
    stems = set(map(stem_of, images)) if named else set()
    for file in named:
        first = head(file).partition(b"\n")[0].strip().decode(errors="replace")
        if is_image(first) or (is_split_name(stem_of(file)) and name_of(first) in stems):
            files.append(Path(file))
    for path in files:
        lines = head(str(path)).splitlines()[:100]
        if not lines:
            log.warning("%s is empty, so there is no such split.", path)
        # aeroplane_train.txt and the like mark each image with 1, 0 or -1.
        elif "_" not in path.stem or not all(re.fullmatch(rb".+\s(-1|0|1)\s*", line) for line in lines):
            lists[path.stem] = read_list(path, images)
    return lists


def _may_name_split(file: str) -> bool:
    return re.search("train|val|test", name_of(file), re.I) is not None


def read_list(file: Path, images: list[str]) -> list[str]:
    """In the first encoding under which the most of the images that it names exist."""
    content, readings = read_bytes(file), []
    for encoding in ENCODINGS[:1] if content.isascii() else ENCODINGS:
        try:
            lines = [text for line in content.decode(encoding).splitlines() if (text := line.strip())]
        except UnicodeError:
            continue
        if encoding != "utf-16" or b"\0" in content:
            found = _listed_images(lines, file, images)
            readings.append((found.count(None), [image or line for image, line in zip(found, lines, strict=True)]))
            if None not in found or encoding.startswith("utf"):
                break
    return min(readings, key=lambda reading: reading[0])[1]


def _listed_images(lines: list[str], file: Path, images: list[str]) -> list[str | None]:
    are_files, role, folder = all(map(is_image, lines)), role_of(file.stem), file.parent
    wanted = [line if is_image(line) else f"{line}.id" for line in lines]
    # Splits may use the same names, and KITTI's validation images lie in training/.
    roles = [role_of("".join(places(image)[:1])) for image in images]
    ranks = [0 if own == role else 2 if own == "test" else 1 for own in roles]
    found: list[str | None] = [None] * len(lines)
    for rank in sorted(set(ranks)):
        missing = [index for index, image in enumerate(found) if image is None]
        among = [image for image, own in zip(images, ranks, strict=True) if own == rank and missing]
        for index, image in zip(missing, locate([wanted[i] for i in missing], among, not are_files), strict=True):
            found[index] = image
    if not are_files:
        return found
    known = set(images)
    written = (os.path.normpath(os.path.join(folder, line.replace("\\", "/"))) for line in lines)  # noqa: PTH118
    return [
        path if path in known or Path(path).is_file() else image for path, image in zip(written, found, strict=True)
    ]


def config_lists(file: Path, config: dict[str, Any], tree: Tree) -> Lists:
    images, lists = tree.images(), {}
    for name, value in config.items():
        if not role_of(name) or not value or value in ("null", "~"):
            continue
        entries = [str(entry).replace("\\", "/") for entry in (value if isinstance(value, list) else [value])]
        targets = [_as_written(file, config, entry) or _guessed(file, entry) for entry in entries]
        taken: dict[Path, str] = {}
        for entry, place in zip(entries, targets, strict=True):
            # A guess must not put one folder in the place of two.
            if place and taken.setdefault(place, entry) != entry and role_of(name) == "train":
                raise UserError(f"{file}: '{entry}' and '{taken[place]}' both lead to {place}. Correct their paths.")
        if all(targets):
            lists[name] = [image for place in filter(None, targets) for image in _images_in(place, images)]
        elif role_of(name) == "train":
            raise UserError(f"{file}: cannot find '{name}: {value}'. Give its path from this file's folder.")
        else:  # Roboflow lists all three splits, also those it did not export
            log.warning("%s: cannot find '%s: %s', so there is no such split.", file, name, value)
    return lists


def _as_written(file: Path, config: dict[str, Any], entry: str) -> Path | None:
    base = Path(os.path.expanduser(str(config.get("path", "")).replace("\\", "/")))  # noqa: PTH111
    return _first_existing([file.parent / base / entry, file.parent / entry])


def _guessed(file: Path, entry: str) -> Path | None:
    """The path is often another machine's, so its end is tried in the file's own folder."""
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    ends = [parts[start:] for start in range(len(parts)) if start == 0 or parts[start:] != ["images"]]
    if role_of(parts[-2] if len(parts) > 1 else "") is None and parts[-1:] == ["images"]:
        ends.append(["images"])
    # On Windows and macOS, where it may have been written, letter case does not matter.
    alike = (
        path for end in ends if end for path in sorted(file.parent.glob(escape("/".join(end)), case_sensitive=False))
    )
    place = _first_existing([file.parent.joinpath(*end) for end in ends]) or next(alike, None)
    if place and place != file.parent.joinpath(*parts):
        log.info("%s: '%s' does not exist, so %s is read in its place.", file, entry, place)
    return place


def _first_existing(paths: list[Path]) -> Path | None:
    return next((Path(os.path.normpath(path)) for path in paths if path.exists()), None)


def _images_in(place: Path, images: list[str]) -> list[str]:
    if not place.is_dir():
        return read_list(place, images)
    prefix = f"{place}{os.sep}"
    return [image for image in images if image.startswith(prefix)] or Tree(place).images()
