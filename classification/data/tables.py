"""Classes in a table of files and labels: Kaggle's labels.csv, Roboflow's _classes.csv, a metadata.jsonl."""

import io
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from classification.data.folders import Readers, subfolders, to_split
from classification.data.split import Split
from resight.data.images import is_hidden, is_image
from resight.data.locating import locate
from resight.data.spelling import class_name, commonest_spellings
from resight.data.splits import WHOLE, role_of
from resight.data.tables import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    RESULTS,
    SPLIT_COLUMNS,
    TABLE_SUFFIXES,
    Table,
    column_of,
    key_of,
    label_field,
)
from resight.data.tree import PLAIN_FOLDERS, Tree, name_of
from resight.errors import Problem, UserError
from resight.files import read_text

FILE_COLUMNS = (*IMAGE_COLUMNS, "idcode", "id", "name")
NOT_CLASSES = {"xmin", "x1", "bbox", "objects", "score", "confidence", "predictionstring"}  # boxes, or a model's output


class Listing(NamedTuple):
    file: str
    header: list[str]
    rows: list[list[str]]

    def column(self, names: tuple[str, ...]) -> int | None:
        return column_of(list(map(key_of, self.header)), names)


class Row(NamedTuple):
    table: str
    name: str
    image: str | None
    labels: list[str]
    split: str


def find_listings(root: Path) -> list[Listing]:
    """Those with a column of files and one more, in the root and in the folders of splits, images or labels."""
    folders = [root]
    for folder in folders:  # class folders are not entered: ImageNet's hold a million files
        if len(folder.parts) - len(root.parts) < 2:
            folders += [it for it in subfolders(folder) if role_of(it.name) or it.name.lower() in PLAIN_FOLDERS]
    return [listing for folder in folders for file in tables_in(folder) if (listing := read_listing(file))]


def tables_in(folder: Path) -> list[Path]:
    names = (name for name in next(os.walk(folder))[2] if name.lower().endswith((*TABLE_SUFFIXES, ".jsonl")))
    return [folder / name for name in sorted(names) if not is_hidden(name) and not RESULTS.search(name)]


def read_listing(file: Path) -> Listing | None:
    if file.suffix.lower() == ".jsonl":
        listing = _from_json_lines(file)
    elif file.suffix.lower() in TABLE_SUFFIXES and (table := Table.find(str(file), _begins_table)):
        has_header = not is_image(table.header[0])
        rows = [cells for _, cells in table.rows(with_header=not has_header)]
        listing = Listing(str(file), table.header if has_header else ["file", "label"], rows)
    else:
        return None
    keys = list(map(key_of, listing.header))
    return listing if listing.rows and _begins_table(keys) and NOT_CLASSES.isdisjoint(keys) else None


def _begins_table(keys: list[str]) -> bool:
    is_first_row = len(keys) == 2 and re.search(r"(jpe?g|png|bmp|tiff?|webp)$", keys[0]) is not None
    return is_first_row or (sum(map(bool, keys)) > 1 and column_of(keys, FILE_COLUMNS) is not None)


def _from_json_lines(file: Path) -> Listing:
    try:
        records = [json.loads(line) for line in io.StringIO(read_text(file), newline=None) if line.strip()]
        header = list(dict.fromkeys(key for record in records for key in record))
        rows = [["" if record.get(key) is None else str(record[key]) for key in header] for record in records]
    except (json.JSONDecodeError, AttributeError, TypeError) as error:
        raise UserError(f"{file}: should have a JSON object on each line ({error}). Correct it.") from None
    return Listing(str(file), header, rows)


def names_classes(listing: Listing) -> bool:
    """Whether a table says that it holds labels, as opposed to some other fact about each image."""
    return listing.column(LABEL_COLUMNS[:-2]) is not None or bool(
        re.search("label|class", Path(listing.file).name, re.I)
    )


def labelled_rows(listings: list[Listing], tree: Tree, field: str | None) -> Iterator[Row]:
    """Of the tables that name any of the tree's images."""
    images = tree.images()
    for listing in listings:
        file, subset = listing.column(FILE_COLUMNS) or 0, listing.column(SPLIT_COLUMNS)
        names, folder = [cells[file] for cells in listing.rows], Path(listing.file).parent
        own = next(filter(role_of, [*re.split(r"[\W_]+", Path(listing.file).stem), tree.split_of(listing.file)]), "")
        # Splits may use the same file names, so a table's own images come first.
        near = [
            it for it in images if it.startswith(f"{folder}{os.sep}") and role_of(tree.split_of(it)) == role_of(own)
        ]
        found = locate(names, near) if own else []
        found = found if any(found) else locate(names, images)
        if not any(found):
            continue
        for cells, name, image, labels in zip(listing.rows, names, found, _labels(listing, field), strict=True):
            stated = cells[subset] if subset is not None and role_of(cells[subset]) else own
            yield Row(listing.file, name, image, labels, stated or (tree.split_of(image) if image else WHOLE))


def _labels(listing: Listing, field: str | None) -> list[list[str]]:
    """Each row's classes, from one column of names or from a column of 0 and 1 for each class."""
    taken = listing.column(FILE_COLUMNS), listing.column(SPLIT_COLUMNS)
    fields = {title: place for place, title in enumerate(listing.header) if title and place not in taken}
    if not field and listing.column(LABEL_COLUMNS) is None and (marked := _marked(listing, fields)):
        return marked
    if not fields or (role_of(Path(listing.file).stem) == "test" and len(fields) > 1 and not names_classes(listing)):
        return [[] for _ in listing.rows]
    column = fields[label_field(listing.file, fields, field)]
    return [[class_name(cells[column])] if cells[column] else [] for cells in listing.rows]


def _marked(listing: Listing, fields: dict[str, int]) -> list[list[str]]:
    """The columns that have a 1 in each row, or nothing if the table is not of that kind."""
    columns = {class_name(title): [_mark(cells[place]) for cells in listing.rows] for title, place in fields.items()}
    columns = {title: marks for title, marks in columns.items() if None not in marks}
    if len(columns) < 2 and not (columns and Path(listing.file).name == "_classes.csv"):
        return []
    columns.pop("Unlabeled", None)  # Roboflow's mark of an image without a class
    rows = [[title for title, marks in columns.items() if marks[row]] for row in range(len(listing.rows))]
    return rows if sum(map(bool, rows)) > len(rows) / 2 else []


def _mark(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell or 0))
    except ValueError:
        return {"false": False, "true": True}.get(cell.lower())


def from_rows(rows: list[Row], tree: Tree) -> Readers:
    splits: dict[str, list[Row]] = defaultdict(list)
    spellings = commonest_spellings(Counter(label for row in rows for label in row.labels))
    rows = [row._replace(labels=[spellings[label] for label in row.labels]) for row in rows]
    in_splits = {row.image for row in rows if row.split != WHOLE}
    for row in rows:
        if row.split != WHOLE or row.image not in in_splits:  # a table of all images may lie beside those of the splits
            splits[row.split].append(row)
    labelled = [name for name, members in splits.items() if any(row.image and row.labels for row in members)]
    if not labelled:
        return {}
    splits[labelled[0]] += [row for name, members in splits.items() if name not in labelled for row in members]
    unlisted = sorted(set(tree.images()).difference(row.image for row in rows))
    splits[labelled[0]] += [Row("", image, image, [], "") for image in unlisted]
    return {name: partial(_read, name, tree.root, splits[name]) for name in labelled}


def _read(name: str, root: Path, rows: list[Row]) -> Split:
    classes: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.image:
            classes[row.image].update(row.labels)
    several = {image: sorted(labels) for image, labels in classes.items() if len(labels) > 1}
    if len(several) > max(1, len(classes) / 10):
        image, labels = next(iter(several.items()))
        raise UserError(
            f"{rows[0].table}: gives {len(several)} images several classes, such as {name_of(image)} {labels}. "
            "A classifier learns one class to an image: keep one, or choose a column with --label-field."
        )
    problems = [Problem(row.table, f"image left out, being missing: {row.name}") for row in rows if not row.image]
    problems += [
        Problem(image, f"image left out, having several classes: {labels}") for image, labels in several.items()
    ]
    single = sorted((image, *labels) for image, labels in classes.items() if len(labels) == 1)
    pairs = ((image[len(str(root)) + 1 :].replace(os.sep, "/"), label) for image, label in single)
    return to_split(name, root, pairs, [Path(image) for image, labels in classes.items() if not labels], problems)
