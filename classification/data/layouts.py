"""Recognising a classification data set's layout. Folders are classes only when nothing says otherwise."""

import re
from pathlib import Path

from classification.data.cifar import cifar
from classification.data.folders import Readers, class_folders, class_names, kaggle_imagenet, subfolders, tiny_imagenet
from classification.data.tables import (
    Row,
    find_listings,
    from_rows,
    labelled_rows,
    names_classes,
    read_listing,
    tables_in,
)
from resight.data.archives import unpacked
from resight.data.splits import is_split_name, role_of
from resight.data.tree import PLAIN_FOLDERS, Tree, name_of, split_path
from resight.errors import UserError, log, some_of
from resight.options.reading import LabelOptions

MAX_WRAPPERS = 8


def find_splits(data: Path, reading: LabelOptions) -> Readers:
    path = unpacked(data.expanduser())
    if path.is_file() and (listing := read_listing(path.parent.resolve() / path.name)):
        folder = path.parent.resolve()
        tree = Tree(folder.parent if folder.name.lower() in ("labels", "annotations") else folder)
        if readers := from_rows(list(labelled_rows([listing], tree, reading.label_field)), tree):
            return readers
        raise UserError(f"{data}: gives a class to none of the images in {tree.root}. Put them there.")
    if not path.is_dir():
        raise UserError(f"{data}: no such folder, .zip or table of labels. Give the folder of the classes or splits.")
    if readers := published_layout(path):
        return readers
    root = _unwrapped(path)
    names = class_names(root)
    if readers := _from_tables(root.resolve(), names, reading.label_field):
        return readers
    if reading.label_field:
        raise UserError(f"{data}: has no table of its images, so --label-field does not apply. Leave it out.")
    if not _are_classes(names) and (unread := Tree(root).data_files()):
        raise UserError(
            f"{data}: cannot read classes from {some_of(unread)}. For boxes, use train-det. For classes, put each "
            "one's images in a folder named after it, or add a labels.csv with the columns file and label."
        )
    if all(map(_is_layout_name, names)):
        raise UserError(f"{data}: no classes found. Put each class's images in a folder named after it.")
    return class_folders(root)


def published_layout(data: Path) -> Readers:
    """CIFAR's or ImageNet's. The latter come with boxes, but are classification data."""
    roots = [path, _unwrapped(path)] if (path := unpacked(data)).is_dir() else []
    return next(filter(None, (find(root) for root in roots for find in (cifar, kaggle_imagenet, tiny_imagenet))), {})


def _from_tables(root: Path, folders: set[str], field: str | None) -> Readers:
    has_rival = _are_classes(folders) and not field
    listings = [listing for listing in find_listings(root) if not has_rival or names_classes(listing)]
    if not listings:
        return {}
    rows = list(labelled_rows(listings, tree := Tree(root), field))
    if has_rival and (len({row.image for row in rows}) < len(tree.images()) / 2 or _repeats_folders(rows, folders)):
        return {}
    if readers := from_rows(rows, tree):
        log.info("Reading the classes from %s.", some_of(sorted({row.table for row in rows})))
    return readers


def _unwrapped(root: Path) -> Path:
    """Past the folders that an archive or a download put around the data set."""
    for _ in range(MAX_WRAPPERS):
        if len(inner := subfolders(root)) != 1 or tables_in(root):
            break
        below = [folder.name for folder in subfolders(inner[0])]
        is_split = role_of(inner[0].name) and not any(map(is_split_name, below))
        if is_split or not (below or tables_in(inner[0]) or cifar(inner[0])):
            break
        root = inner[0]
    return root


def _is_layout_name(name: str) -> bool:
    return is_split_name(name) or re.sub(r"_\d$", "", name.lower()) in PLAIN_FOLDERS | {"masks"}


def _are_classes(names: set[str]) -> bool:
    """One class may be called "train" or "label", but not most of them."""
    return len(names) > 1 and sum(map(_is_layout_name, names)) <= len(names) / 2


def _repeats_folders(rows: list[Row], names: set[str]) -> bool:
    """Whether a table only lists what the folders say, by their names or by numbers."""
    pairs = {(name_of(split_path(row.image)[0]), label) for row in rows if row.image for label in row.labels}
    return len(pairs) == len({folder for folder, _ in pairs} & names) == len({label for _, label in pairs})
