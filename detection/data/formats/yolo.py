"""YOLO text labels, described by Ultralytics' data.yaml, Darknet's obj.names or LabelImg's classes.txt."""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from detection.data.annotations import Annotations
from detection.data.classes import clean_name
from detection.data.layout import (
    UNLISTED,
    Source,
    Tree,
    ids_of,
    locate,
    read_lines,
    split_path,
    stem_of,
    without_copied_val,
)
from detection.data.repair import NO_IMAGE, Draft, boxes_from_corners, log, repair
from resight.data.images import image_size, is_image
from resight.data.splits import role_of
from resight.errors import Problem, UserError
from resight.files import read_bytes, read_text, read_yaml
from resight.prediction.media import is_drawn

NAME_LISTS = ("classes.txt", "labels.txt")
MAX_FRACTION = 2  # boxes may overhang, but a coordinate beyond this is not a fraction of the image


def find_yolo_config(tree: Tree) -> list[Source]:
    files = [Path(file) for file in tree.files(".yaml", ".yml")]
    configs = [file for file in files if re.search(rb"""\bnames["']?\s*:""", read_bytes(file))]
    if not configs or not any(map(_looks_like_labels, tree.files(".txt"))):
        return []
    depth = min(len(file.parts) for file in configs)
    configs = [file for file in configs if len(file.parts) == depth]
    configs = [file for file in configs if file.stem == "data"] or configs
    if len(configs) > 1:
        raise UserError(f"{tree.root}: holds both {configs[0]} and {configs[1]}. Give one of them as the data.")
    return [Source(tree.root, open_yolo_config(configs[0], tree).splits)]


def open_yolo_config(file: Path, tree: Tree | None = None) -> Source:
    read_yaml(file)  # refuses what is malformed or expands without bound
    config = yaml.load(read_bytes(file), yaml.BaseLoader)  # all text: a class called "no" is not False
    classes = _config_classes(file, config)
    tree = tree or Tree(file.parent)
    images, groups = tree.images(), {}
    for name, entries in config.items():
        if role_of(name) and entries and entries not in ("null", "~"):
            places = [
                _find_entry(file, config, entry) for entry in (entries if isinstance(entries, list) else [entries])
            ]
            if all(places):
                groups[name] = [image for place in filter(None, places) for image in _images_in(place, images)]
            elif role_of(name) == "train":
                raise UserError(f"{file}: cannot find '{name}: {entries}'. Give its path from this file's folder.")
            else:  # Roboflow lists all three splits, also those it did not export
                log.warning("%s: cannot find '%s: %s', so there is no such split.", file, name, entries)
    return _source(file, tree, classes, groups, keypoints="kpt_shape" in config)


def find_yolo(tree: Tree) -> list[Source]:
    """A folder without a data.yaml."""
    texts = tree.files(".txt")
    if not any(map(_looks_like_labels, texts)):
        return []
    files = tree.files(".names", ".labels") + [file for file in texts if split_path(file)[1].lower() in NAME_LISTS]
    if not files:
        raise UserError(f"{tree.root}: has YOLO labels but no class names. Add a classes.txt with one name a line.")
    lists = {file: [clean_name(line) for line in read_text(Path(file)).rstrip().splitlines()] for file in files}
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise UserError(f"{file}: lists other classes than {longest}. Make them agree, or remove the wrong one.")
    return [_source(tree.root, tree, _checked(Path(longest), lists[longest]), {}, keypoints=False)]


def _config_classes(file: Path, config: Any) -> list[str]:
    names = config.get("names") if isinstance(config, dict) else None
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{file}: 'names' should be a list of the classes, or number them from 0 without gaps.")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise UserError(f"{file}: 'nc' is {config['nc']}, but 'names' has {len(names)} classes. Make them agree.")
    return _checked(file, [clean_name(name) for name in names])


def _checked(file: Path, names: list[str]) -> list[str]:
    if not names or "" in names:
        raise UserError(f"{file}: class {names.index('') if names else 0} has no name. Name it, or remove the line.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UserError(f"{file}: two classes have the name {repeated[0]!r}. Rename one.")
    return names


def _find_entry(file: Path, config: dict[str, Any], entry: object) -> Path | None:
    """A folder or list that a data.yaml names. The path is often another machine's, so its end is tried here first."""
    written = str(entry).replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    ends = [parts[start:] for start in range(len(parts)) if start == 0 or parts[start:] != ["images"]]
    candidates = [file.parent.joinpath(*end) for end in ends]
    candidates += [file.parent / str(config.get("path", "")) / written, file.parent / written]
    if role_of(parts[-2] if len(parts) > 1 else "") is None and parts[-1:] == ["images"]:
        candidates.append(file.parent / "images")
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _images_in(place: Path, images: list[str]) -> list[str]:
    """Those of a folder or of a list. One that is listed but missing keeps the path that the list gives."""
    if place.is_dir():
        prefix = f"{place}{os.sep}"
        return [image for image in images if image.startswith(prefix)] or Tree(place).images()
    lines = read_lines(place)
    found = locate(lines, images)
    return [image or os.path.normpath(place.parent / line) for line, image in zip(lines, found, strict=True)]


def _first_line(file: str) -> bytes:
    return read_bytes(Path(file)).removeprefix(b"\xef\xbb\xbf").lstrip().partition(b"\n")[0].strip()


def _looks_like_labels(file: str) -> bool:
    return re.fullmatch(rb"\d[\d.]*([\s,]+[\d.eE+-]+){4,}", _first_line(file)) is not None


def _own_images(tree: Tree) -> list[str]:
    """Every image without labels becomes background, so those that only lie near the export must stay out."""
    images = [image for image in tree.images() if not is_drawn(Path(image))]
    inside = {image for image in images if "images" in Path(image[len(str(tree.root)) :].lower()).parts}
    labelled = set(locate(tree.files(".txt"), images, by_stem=True)).difference([None])
    if not labelled or not labelled <= inside:
        return images
    if outside := [image for image in images if image not in inside]:
        log.warning(
            "%d × image left out, having no labels and lying outside images/ (first: %s)", len(outside), outside[0]
        )
    return sorted(inside)


def _source(path: Path, tree: Tree, classes: list[str], groups: dict[str, list[str]], keypoints: bool) -> Source:
    images, texts = tree.images(), tree.files(".txt")
    if not groups:  # Darknet's train.txt and valid.txt, or else the folders' names
        lists = [file for file in texts if role_of(stem_of(file)) and is_image(os.fsdecode(_first_line(file)[-20:]))]
        groups = {stem_of(file): _images_in(Path(file), images) for file in lists}
        groups = groups or tree.by_split(_own_images(tree))
    groups = without_copied_val({name: list(dict.fromkeys(group)) for name, group in groups.items() if group})
    listed = set().union(*groups.values())
    # Images outside the folder have their labels beside them, or where "images" in their path reads "labels".
    for folder in {Path(image).parent for image in listed.difference(images)}:
        twin = Path("labels".join(str(folder).rsplit("images", 1)))
        texts += [file for place in {folder, twin} - {tree.root} for file in Tree(place).files(".txt")]
    texts = sorted(file for file in set(texts) if split_path(file)[1].lower() not in NAME_LISTS)

    label_files: dict[str, str] = {}
    orphans = []
    for file, image in zip(texts, locate(texts, listed.union(images), by_stem=True), strict=True):
        if image is None:
            orphans += [file] if _looks_like_labels(file) else []
        elif label_files.setdefault(image, file) != file:
            raise UserError(f"{image}: is labelled by both {label_files[image]} and {file}. Remove one.")
    if unlisted := sorted(set(label_files) - listed):
        groups[UNLISTED] = groups.get(UNLISTED, []) + unlisted
    if not groups:
        raise UserError(f"{path}: has YOLO labels but no images, whose sizes they need. Add the images.")
    problems = [Problem(file, NO_IMAGE) for file in orphans]
    read = partial(_read, path, classes, label_files, keypoints, problems)
    return Source(path, {name: partial(read, name, group) for name, group in groups.items()})


def _read(
    path: Path,
    classes: list[str],
    label_files: dict[str, str],
    keypoints: bool,
    problems: list[Problem],
    name: str,
    images: list[str],
    need_images: bool,  # labels are fractions, so the images are needed in any case
) -> Annotations:
    sizes = [_size_or_zero(image) for image in images]
    rows = [
        (index, label, False, x1 * width, y1 * height, x2 * width, y2 * height)
        for index, (image, (height, width)) in enumerate(zip(images, sizes, strict=True))
        if image in label_files
        for label, x1, y1, x2, y2 in _parse(label_files[image], len(classes), keypoints)
    ]
    draft = Draft(
        name=name,
        source=path,
        format="yolo",
        classes=classes,
        class_ids=range(len(classes)),
        origins=[label_files.get(image, str(path)) for image in images],
        names=[split_path(image)[1] for image in images],
        files=[image if size[0] or Path(image).exists() else None for image, size in zip(images, sizes, strict=True)],
        image_ids=ids_of(images, path if path.is_dir() else path.parent),
        sizes=sizes,
        boxes=boxes_from_corners(rows),
        labelled=any(image in label_files for image in images),
        problems=problems,
    )
    return repair(draft, need_images=True)


def _size_or_zero(image: str) -> tuple[int, int]:
    try:
        return image_size(image)
    except UserError:
        return 0, 0  # `repair` reports it


def _parse(file: str, class_count: int, keypoints: bool) -> list[tuple[int, float, float, float, float]]:
    """Rows of (label, x1, y1, x2, y2) in fractions of the image. A polygon gives the box around it."""
    rows = []
    for number, line in enumerate(read_text(Path(file)).splitlines(), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        where = f"{file}, line {number}"
        has_extras = keypoints or (len(fields) == 6 and fields[5].isdecimal())  # CVAT appends a track's id
        try:
            label, *values = map(float, fields[:5] if has_extras else fields)
        except ValueError:
            label, values = 0, []
        if len(values) < 4 or len(values) % 2:
            raise UserError(f"{where}: {line[:80]!r} should be 'class x y width height', or a class and a polygon.")
        if not (label.is_integer() and 0 <= label < class_count):
            raise UserError(f"{where}: class {fields[0]} is not among the {class_count} named, from 0. Add its name.")
        if not all(abs(value) <= MAX_FRACTION for value in values):
            raise UserError(f"{where}: {line[:80]!r} should be in fractions of the image. Divide pixels by its size.")
        if len(values) % 3 == 1 and values[6:] and set(values[6::3]) <= {0, 1, 2} and 2 in values[6::3]:
            raise UserError(f"{where}: has keypoints. Describe them with 'kpt_shape' in a data.yaml, or remove them.")
        if len(values) == 4:
            x, y, width, height = values
            rows.append((int(label), x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            xs, ys = values[::2], values[1::2]
            rows.append((int(label), min(xs), min(ys), max(xs), max(ys)))
    return rows
