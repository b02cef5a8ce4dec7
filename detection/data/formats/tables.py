"""Tables with a box in each row, as TensorFlow, Roboflow, Open Images, makesense.ai and keras-retinanet have them."""

import math
import re
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path

from detection.data.classes import id_key
from detection.data.sheet import CROWD, DIFFICULT, Format, Sheet
from resight.data.tables import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    TABLE_SUFFIXES,
    Table,
    column_of,
    label_field,
)
from resight.options.reading import BoxFormat

BOX_COLUMNS: dict[str, BoxFormat] = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "xtl ytl xbr ybr": "xyxy",
    "left top right bottom": "xyxy",
    "bboxx bboxy bboxwidth bboxheight": "xywh",
    "bboxx bboxy bboxw bboxh": "xywh",
    **{f"{corner} {size}": "xywh" for size in ("w h", "width height") for corner in ("x y", "xmin ymin", "left top")},
    **{
        f"{centre} {size}": "cxcywh"
        for size in ("w h", "width height")
        for centre in ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")
    },
    "bbox": "xywh",  # one cell, as in "[12, 30, 8, 8]"
}
FILE_COLUMNS = (*IMAGE_COLUMNS, "name", "id")
WITHOUT_HEADER = (
    ["path", "x1", "y1", "x2", "y2", "class"],  # keras-retinanet
    ["class", "x", "y", "w", "h", "path", "imagewidth", "imageheight"],  # early makesense.ai
)
BLANKS = {"", "nan", "na", "0", "0.0"}
MARK_COLUMNS = {"isgroupof": CROWD, "iscrowd": CROWD, "difficult": DIFFICULT}


def recognises(file: str, head: bytes) -> bool:
    """A table with scores is a model's output, but for Open Images' own."""
    table = Table.find(file, _begins_table)
    return table is not None and (_is_open_images(table.keys) or not {"score", "conf", "confidence"} & set(table.keys))


def parse(file: str, sheet: Sheet) -> None:
    if (table := Table.find(file, _begins_table)) is None:
        raise sheet.fault("should have the columns filename, class, xmin, ymin, xmax and ymax.")
    keys = _implied_header(table.keys) or table.keys
    names, image = _box_columns(keys), column_of(keys, FILE_COLUMNS) or 0
    is_open_images = _is_open_images(keys)
    box_format = "xyxyn" if is_open_images else BOX_COLUMNS[" ".join(names)]
    if sheet.box_format not in (None, box_format):
        raise sheet.fault(f"has {box_format} boxes, but {sheet.origins[0]} has {sheet.box_format}. Make them agree.")
    sheet.box_format = box_format

    others = [key if key not in names and place != image else "" for place, key in enumerate(keys)]
    likely = [key for key in others if key.endswith(("class", "label", "category", "type", "tag"))]
    label, subset = column_of(others, (*LABEL_COLUMNS, *likely)), column_of(others, SPLIT_COLUMNS)
    if sheet.reading.label_field:
        label = table.header.index(label_field(file, table.header, sheet.reading.label_field))
    has_ids = label is not None and keys[label].endswith("id")
    sides = [column_of(others, (f"image{side}", f"img{side}", side)) for side in ("height", "width")]
    flags = [(keys.index(key), mark) for key, mark in MARK_COLUMNS.items() if key in keys]
    box_cells, described = itemgetter(*map(keys.index, names)), _descriptions(Path(file)) if is_open_images else {}
    images: dict[str, int] = {}
    for sheet.line, cells in table.rows(with_header=keys in WITHOUT_HEADER):
        if (name := cells[image]) not in images:
            size = _numbers(["0" if side is None else cells[side] or "0" for side in sides], table, sheet)
            images[name] = sheet.image(name, size[0], size[1], "" if subset is None else cells[subset])
        sheet.current = images[name]
        texts = box_cells(cells) if len(names) == 4 else re.findall(r"[^\s,;()\[\]]+", box_cells(cells))
        if texts and (texts[0].lower() not in BLANKS or not _is_background(texts, label is None or not cells[label])):
            if len(texts) != 4:
                raise sheet.fault(f"the bbox is {box_cells(cells)!r}. It should be four numbers.")
            text = "object" if label is None else described.get(cells[label], cells[label])
            marks = 0
            for column, mark in flags:
                marks |= mark if cells[column].lower() in ("1", "1.0", "true") else 0
            sheet.box(id_key(text) if has_ids else text, _numbers(texts, table, sheet), marks)
    if label is None:
        unused = [title for title, key in zip(table.header, others, strict=True) if key]
        sheet.note(f"no column of classes, so all are called 'object': --label-field takes one of {unused}")


def _is_open_images(keys: list[str]) -> bool:
    return {"imageid", "labelname", "confidence", "xmin"} <= set(keys)


def _box_columns(keys: list[str]) -> list[str]:
    return next((names for names in map(str.split, BOX_COLUMNS) if set(names) <= set(keys)), [])


def _begins_table(keys: list[str]) -> object:
    return _implied_header(keys) or (_box_columns(keys) and column_of(keys, FILE_COLUMNS) is not None)


def _implied_header(keys: list[str]) -> list[str] | None:
    """Where the first row is already a box. Keys have no punctuation."""
    for header in WITHOUT_HEADER:
        is_image = len(keys) == len(header) and re.search(r"(jpe?g|png|bmp|tiff?|webp)$", keys[header.index("path")])
        if is_image and (all(key.isdecimal() for key in keys[1:5]) or not any(keys[1:])):
            return header
    return None


def _is_background(box: Sequence[str], lacks_class: bool) -> bool:
    """Whether a row only says that its image has no objects: by empty cells, NaN, or zeros without a class."""
    return all(text.lower() in BLANKS and (lacks_class or not text.startswith("0")) for text in box)


def _numbers(texts: Sequence[str], table: Table, sheet: Sheet) -> list[float]:
    try:
        if math.isfinite(sum(numbers := list(map(float, texts)))):
            return numbers
    except ValueError:
        pass
    # Spreadsheets separate cells by semicolons where the decimal mark is a comma.
    decimal_mark = "," if table.delimiter == ";" else "."
    return [sheet.number(text.replace(decimal_mark, "."), "a coordinate or size") for text in texts]


def _descriptions(file: Path) -> dict[str, str]:
    """Open Images' names for ids such as /m/01g317, which lie beside its boxes or in a folder beside theirs."""
    patterns = ("*class-descriptions*.csv", "../*class-descriptions*.csv", "../metadata/classes.csv")
    found = [path for pattern in patterns for path in sorted(file.parent.glob(pattern))]
    table = Table.find(str(found[0]), lambda keys: len(keys) == 2) if found else None
    return {own: name for _, (own, name) in table.rows(with_header=True)} if table else {}


FORMAT = Format(name="csv", title="CSV", suffixes=TABLE_SUFFIXES, recognises=recognises, parse=parse, box_format="xyxy")
