"""COCO JSON, as the COCO release, CVAT, Roboflow and Label Studio lay it out."""

import codecs
import mmap
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from detection.data.annotations import Annotations, StatedBoxes
from detection.data.classes import clean_name
from detection.data.layout import PLAIN_FOLDERS, Reader, Source, Tree, locate
from detection.data.repair import NO_ANNOTATION, NO_IMAGE, Draft, around_rotated, repair
from resight.data.splits import WHOLE, is_split_name, role_of
from resight.errors import Problem, UserError
from resight.files import read_bytes

OTHER_TASKS = ("captions_", "panoptic_", "person_keypoints_", "stuff_")


# Fields that are not declared, above all the segmentations, are skipped without being built.
class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    height: float | None = None
    width: float | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = False
    attributes: Any = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Object] | None = None


def decode_json[T](path: Path, form: type[T], expected: str) -> T:
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=form, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}. It should hold {expected}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        near = f", near {content[max(int(byte[1]) - 40, 0) : int(byte[1]) + 20]!r}" if byte else ""
        raise UserError(f"{path}: {error}{near}. Save it as whole UTF-8 JSON, with no NaN or Infinity.") from None


def id_key(value: int | str) -> int | str:
    """Tools disagree on whether an id is 7, "7" or "007"."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 19 else value


def look_up(ids: Sequence[int | str], known: Sequence[int | str]) -> np.ndarray:
    """The index in `known` of each id, or -1."""
    exact = {value: index for index, value in enumerate(known)}
    loose = {id_key(value): index for value, index in exact.items()}
    places = {value: exact.get(value, loose.get(id_key(value), -1)) for value in set(ids)}
    return np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))


def unknown_ids(ids: Sequence[int | str], indices: np.ndarray) -> str:
    """Those that `look_up` did not find, for a message."""
    unknown = list(dict.fromkeys(ids[row] for row in np.flatnonzero(indices < 0).tolist()))
    return ", ".join(map(repr, unknown[:10])) + (f" and {len(unknown) - 10} more" if len(unknown) > 10 else "")


def find_coco(tree: Tree) -> list[Source]:
    files = [Path(file) for file in tree.files(".json") if _looks_like_coco(Path(file))]
    root = _root_of(tree.root)
    names = [_split_name(file, tree.root, len(files) == 1) for file in files]
    splits: dict[str, Reader] = {}
    for file, name in zip(files, names, strict=True):
        unique = name if names.count(name) == 1 else "-".join(file.relative_to(tree.root).with_suffix("").parts)
        splits[unique] = partial(_read, file, unique, name, root, len(files) == 1)
    return [Source(tree.root, splits)] if splits else []


def open_coco_file(file: Path) -> Source:
    root = _root_of(file.parent)
    name = _split_name(file, root.parent if is_split_name(root.name) else root, alone=True)
    return Source(file, {name: partial(_read, file, name, name, root, False)})


def _root_of(folder: Path) -> Path:
    return folder.parent if folder.name.lower() in PLAIN_FOLDERS - {"data", "images"} else folder


def _looks_like_coco(file: Path) -> bool:
    if file.name.startswith(OTHER_TASKS) or not file.is_file():
        return False
    # A damaged file must be found and refused, not passed over as if the split did not exist.
    if re.fullmatch(r"(instances_.*|.*\.coco)\.json", file.name) and "result" not in file.name:
        return True
    if not file.stat().st_size:
        return is_split_name(file.stem)
    with file.open("rb") as handle, mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as content:
        marks = ((b'"images"', b'"file_name"'), (b'"annotations"', b'"category_id"'))
        return any(all(content.find(key) >= 0 for key in keys) for keys in marks)


def _split_name(file: Path, root: Path, alone: bool) -> str:
    stem = re.sub(r"^(instances|image_info)_|\.coco$", "", file.stem)
    folders = [name for name in file.parent.relative_to(root).parts if name.lower() not in PLAIN_FOLDERS]
    if telling := [name for name in (stem, *reversed(folders)) if role_of(name)]:
        return telling[0]
    if alone and not file.stem.startswith("instances_"):
        return WHOLE
    return folders[-1] if folders and stem in ("_annotations", "annotations", "result", "labels") else stem


def _read(file: Path, name: str, folder_name: str, root: Path, alone: bool, need_images: bool) -> Annotations:
    document = decode_json(file, _Document, "COCO annotations: images, annotations with a bbox, and categories")
    images, objects = _distinct_images(file, document.images), document.annotations or []
    categories = _real_categories(file, document.categories, {id_key(i) for i in {o.category_id for o in objects}})
    image_ids, class_ids = [image.id for image in images], [category.id for category in categories]

    stated_classes = [item.category_id for item in objects]
    labels = look_up(stated_classes, class_ids)
    if (labels < 0).any():
        raise UserError(f"{file}: uses category ids {unknown_ids(stated_classes, labels)}. Add them to its categories.")
    owners = look_up([item.image_id for item in objects], image_ids)
    problems = [
        Problem(
            str(file), f"{NO_IMAGE}: annotation {row} is of image id {objects[row].image_id!r}, which is not listed"
        )
        for row in np.flatnonzero(owners < 0)
    ]
    xywh = np.fromiter(chain.from_iterable(item.bbox for item in objects), np.float64, 4 * len(objects)).reshape(-1, 4)
    for row, item in enumerate(objects):
        degrees = item.attributes.get("rotation") if isinstance(item.attributes, dict) else None
        if type(degrees) in (int, float) and degrees:
            xywh[row] = around_rotated(*item.bbox, degrees)
    areas = np.array([item.area for item in objects], np.float64)
    areas = np.where(np.isnan(areas), np.abs(xywh[:, 2] * xywh[:, 3]), areas)
    crowd, everywhere = np.array([item.iscrowd for item in objects], bool), np.ones(len(objects), bool)

    names = [image.file_name or str(image.id) for image in images]
    files: list[str | None] = [None] * len(images)
    if need_images:
        files, strays = _find_images(names, file, folder_name, root, alone)
        problems += [Problem(stray, NO_ANNOTATION) for stray in strays]
        problems += [
            Problem(image, f"image listed more than once, each time with its own boxes: {times} times in {file.name}")
            for image, times in Counter(files).items()
            if image and times > 1
        ]
    draft = Draft(
        name=name,
        source=file,
        format="coco",
        classes=[_name_of(category) for category in categories],
        class_ids=class_ids,
        origins=[str(file)] * len(images),
        names=names,
        files=files,
        image_ids=image_ids,
        sizes=[(image.height or 0, image.width or 0) for image in images],
        boxes=StatedBoxes(owners, xywh, labels, areas, crowd, ~everywhere, everywhere).take(owners >= 0),
        labelled=bool(objects) or (document.annotations is not None and role_of(name) != "test"),
        problems=problems,
    )
    return repair(draft, need_images)


def _distinct_images(file: Path, images: list[_Image]) -> list[_Image]:
    by_id: dict[int | str, _Image] = {}
    for image in images:
        if (first := by_id.setdefault(image.id, image)) != image:
            raise UserError(
                f"{file}: {first.file_name} and {image.file_name} both have id {image.id!r}. Give each its own id."
            )
    return list(by_id.values())


def _name_of(category: _Category) -> str:
    return clean_name(category.id if category.name in (None, "") else category.name)


def _real_categories(file: Path, categories: list[_Category], used: set[int | str]) -> list[_Category]:
    """Without Roboflow's dummy, an unused parent of all the others that may bear the name of one of them."""
    parents = {category.supercategory for category in categories}
    real = [
        category
        for category in {(category.id, _name_of(category)): category for category in categories}.values()
        if id_key(category.id) in used or not (category.supercategory == "none" and category.name in parents)
    ]
    for kind, values in (("id", [category.id for category in real]), ("name", list(map(_name_of, real)))):
        if repeated := [value for value, times in Counter(values).items() if times > 1]:
            raise UserError(f"{file}: two categories have the {kind} {repeated[0]!r}. Merge them, or change one.")
    return sorted(real, key=lambda category: (isinstance(id_key(category.id), str), id_key(category.id)))


def _find_images(
    names: list[str], file: Path, split: str, root: Path, alone: bool
) -> tuple[list[str | None], list[str]]:
    """Each image's path, and the images beside them that the file should have listed.

    All come from one folder, the split's own if it has one: another split may use the same file names.
    """
    home = _root_of(file.parent)
    own = [home / split, home / "images" / split, root / split, root / "images" / split]
    own += [home] if home != root or is_split_name(root.name) else []
    own += sorted(path for path in [*home.glob("*/"), *home.glob("images/*/")] if _same_role(path.name, split))
    for folder in dict.fromkeys([*own, home / "images", root]):
        images = Tree(folder).images()
        found = locate(names, images)
        if None in found:  # Label Studio writes URLs
            found = [
                plain or url for plain, url in zip(found, locate(list(map(_path_of_url, names)), images), strict=True)
            ]
        if any(found):
            return found, sorted(set(images).difference(found)) if alone or folder in own else []
    return [os.path.normpath(path) if (path := file.parent / name).is_file() else None for name in names], []


def _path_of_url(url: str) -> str:
    """Without the query that signs a link to cloud storage. Label Studio's "?d=" is itself the path."""
    return unquote(url.partition("?")[0] if "://" in url and "?d=" not in url else url)


def _same_role(first: str, second: str) -> bool:
    return role_of(first) is not None and role_of(first) == role_of(second)
