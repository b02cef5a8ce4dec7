"""Layouts with one file to an image: class folders, ImageNet as Kaggle has it, and Tiny ImageNet."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from classification.data.split import Split
from resight.data.images import is_hidden, is_image
from resight.data.spelling import class_name
from resight.data.splits import WHOLE, is_split_name, role_of
from resight.errors import Problem, UserError
from resight.files import read_text

Readers = dict[str, Callable[[], Split]]
"""By split name. Listing ImageNet's training images takes a while, so only the splits that are needed are read."""


def class_folders(root: Path) -> Readers:
    return {name: partial(_read_folders, name, root, folder) for name, folder in _split_folders(root).items()}


def class_names(root: Path) -> set[str]:
    """The folders that `class_folders` would take for classes."""
    folders = (folder for split in _split_folders(root).values() for folder in subfolders(split))
    return {folder.name for folder in folders if _has_images(folder, root)}


def _has_images(folder: Path, root: Path) -> bool:
    with os.scandir(folder) as entries:  # stops at the first, where a walk would list them all
        return any(is_image(entry.name) for entry in entries) or any(_images_below(folder, root))


def _split_folders(root: Path) -> dict[str, Path]:
    # A folder `train` that holds images rather than folders is a class: the vehicle.
    nested = {folder: inner for folder in subfolders(root) if (inner := subfolders(folder))}
    if any(role_of(folder.name) for folder in nested):
        # Unpacking train.zip into train/ gives train/train/.
        is_doubled = {it: len(inner) == 1 and inner[0].name in (it.name, "images") for it, inner in nested.items()}
        return {it.name: inner[0] if is_doubled[it] and subfolders(inner[0]) else it for it, inner in nested.items()}
    own_name = root.resolve().name
    return {own_name if is_split_name(own_name) and role_of(own_name) in ("val", "test") else WHOLE: root}


def kaggle_imagenet(root: Path) -> Readers:
    def parse(line: str) -> tuple[str, str]:
        image, boxes = line.split(",")
        return f"{image}.JPEG", boxes.strip('"').split()[0]

    images = root / "ILSVRC/Data/CLS-LOC"
    return _with_flat_validation(root, images / "train", images / "val", root / "LOC_val_solution.csv", parse)


def tiny_imagenet(root: Path) -> Readers:
    def parse(line: str) -> tuple[str, str]:
        image, label, *_box = line.split()
        return image, label

    return _with_flat_validation(root, root / "train", root / "val/images", root / "val/val_annotations.txt", parse)


def _with_flat_validation(
    root: Path, train: Path, val: Path, table: Path, parse: Callable[[str], tuple[str, str]]
) -> Readers:
    def read_val() -> Split:
        lines = [line for line in read_text(table).splitlines() if line.strip() and not line.startswith("ImageId")]
        try:
            labels = dict(map(parse, lines))
        except (ValueError, IndexError):
            raise UserError(f"{table}: a line lacks its image or its class. Restore the original file.") from None
        unlisted = sorted(name for name in next(os.walk(val))[2] if is_image(name) and name not in labels)
        folder = val.relative_to(root).as_posix()
        rows = ((f"{folder}/{image}", label) for image, label in sorted(labels.items()))
        return to_split("val", root, rows, [val / name for name in unlisted])

    if not (table.is_file() and val.is_dir()):
        return {}
    # Many people sort the validation images into class folders, and leave the table behind.
    readers: Readers = {"train": partial(_read_folders, "train", root, train)} if train.is_dir() else {}
    return readers | {"val": partial(_read_folders, "val", root, val) if subfolders(val) else read_val}


def _read_folders(name: str, root: Path, folder: Path) -> Split:
    rows = ((file, class_name(below.name)) for below in subfolders(folder) for file in _images_below(below, root))
    return to_split(name, root, rows, sorted(path for path in folder.iterdir() if is_image(path.name)))


def to_split(
    name: str, root: Path, rows: Iterable[tuple[str, str]], unlabelled: list[Path], others: Sequence[Problem] = ()
) -> Split:
    labels = dict(rows)
    if not labels:
        raise UserError(f"{root}: split '{name}' has no labelled images. Put each class's images in a folder.")
    numbers = {label: number for number, label in enumerate(sorted(set(labels.values())))}
    problems = tuple(Problem(str(path), f"{path}: has no class, and was left out.") for path in unlabelled)
    files, numbered = np.array(list(labels)), np.array([numbers[label] for label in labels.values()])
    return Split(name, root, tuple(numbers), files, numbered, problems=(*others, *problems))


def _images_below(folder: Path, root: Path) -> Iterator[str]:
    """Sorted paths from `root`. They stay strings: a million `Path`s take ten seconds to make and sort."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        prefix = Path(parent).relative_to(root).as_posix()
        yield from (f"{prefix}/{name}" for name in sorted(names) if is_image(name))


def subfolders(folder: Path) -> list[Path]:
    return sorted(folder / name for name in next(os.walk(folder), ("", [], []))[1] if not is_hidden(name))
