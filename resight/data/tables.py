"""CSV and TSV files as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from resight.data.tree import head
from resight.errors import UserError
from resight.files import read_text

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_TITLE_LINES = 20
# The names of columns as `key_of` spells them, likeliest first.
IMAGE_COLUMNS = (
    *("filename", "filepath", "imagepath", "imgpath", "imagename", "imgname", "imagefile", "imagefilename"),
    *("filenames", "filepaths", "file", "path", "image", "img", "imageid", "imgid", "imageurl", "fname", "frame"),
)
LABEL_COLUMNS = (
    *("classname", "categoryname", "class", "label", "labelname", "category", "labels", "classes"),
    *("species", "breed", "classid", "categoryid", "labelid", "target", "diagnosis", "choice", "name", "type"),
)
SPLIT_COLUMNS = ("split", "subset", "set", "dataset")
RESULTS = re.compile(r"(?<![a-z])(preds?|predictions?|submission)(?![a-z])", re.I)
"""In the name of a table that holds a model's output, and so no labels."""


class Table(NamedTuple):
    file: str
    header: list[str]
    delimiter: str
    first_line: int
    """Of the header, from 1."""

    @classmethod
    def find(cls, file: str, is_header: Callable[[list[str]], object]) -> "Table | None":
        """The table whose header `is_header` accepts, given the keys of its cells. A title may stand above it."""
        text = head(file)[:100_000].decode(errors="replace")
        for line in text.splitlines()[:MAX_TITLE_LINES]:
            for delimiter in ",;\t|":
                if is_header(list(map(key_of, next(_reader([line], delimiter), [])))):
                    return cls._at(file, line, delimiter)
        return None

    @classmethod
    def _at(cls, file: str, line: str, delimiter: str) -> "Table":
        with Path(file).open(encoding="utf-8-sig", errors="replace") as lines:
            matches = ((number, text) for number, text in enumerate(lines, 1) if text.strip() == line.strip())
            number, line = next(matches, (1, line))  # with the tab before a first column that has no name
        return cls(file, [cell.strip() for cell in next(_reader([line], delimiter))], delimiter, number)

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.header))

    def rows(self, with_header: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells, as many as the header has. Empty rows and repeated headers are passed over."""
        above, width = self.first_line - with_header, len(self.header)
        rows = _reader(islice(io.StringIO(read_text(Path(self.file)), newline=None), above, None), self.delimiter)
        try:
            for row in rows:
                cells = list(map(str.strip, row))
                if len(cells) != width:
                    if any(cells[width:]):
                        raise csv.Error(f"{len(cells)} cells, where the header has {width}")
                    cells = (cells + [""] * width)[:width]
                if any(cells) and (with_header or cells != self.header):
                    yield above + rows.line_num, cells
        except csv.Error as error:
            where = f"{self.file}, line {above + rows.line_num}"
            raise UserError(f"{where}: {error}. Put quotes around a cell that holds {self.delimiter!r}.") from None


def key_of(name: str) -> str:
    """ "Image ID", "image_id" and "ImageID" are one column."""
    return re.sub(r"[\W_]", "", name.casefold())


def column_of(keys: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of `names` that is among the keys."""
    return next((keys.index(name) for name in names if name in keys), None)


def label_field(file: str, fields: Collection[str], chosen: str | None) -> str:
    """Which of a file's fields holds the class: the one chosen, the only one, or the one whose name says so."""
    by_key = {key_of(field): field for field in fields}
    for key in [key_of(chosen)] if chosen else by_key if len(by_key) == 1 else LABEL_COLUMNS:
        if key in by_key:
            return by_key[key]
    cause = f"has no '{chosen}'" if chosen else "does not say where the class is"
    raise UserError(f"{file}: {cause}. Give --label-field one of: {', '.join(fields)}.")


def _reader(lines: Iterator[str] | list[str], delimiter: str) -> "csv.Reader":  # type: ignore[name-defined]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
