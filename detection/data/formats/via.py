"""VGG Image Annotator 1 and 2: exported annotations as JSON or CSV, or a saved project."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from detection.data.formats.parsing import around_ellipse, convert, decode_json, read_json
from detection.data.sheet import Format, Sheet
from resight.data.tables import TABLE_SUFFIXES, Table, label_field

EXPECTED = "VIA's images, each with a filename and regions"
COLUMNS = ("filename", "regionshapeattributes", "regionattributes")


class _Shape(msgspec.Struct, gc=False):
    name: str = ""
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    cx: float = math.nan
    cy: float = math.nan
    r: float = math.nan
    rx: float = math.nan
    ry: float = math.nan
    theta: float = 0  # radians
    all_points_x: tuple[float, ...] = ()
    all_points_y: tuple[float, ...] = ()


class _Region(msgspec.Struct, gc=False):
    shape_attributes: _Shape
    region_attributes: dict[str, Any] = {}


class _Image(msgspec.Struct, gc=False):
    filename: str
    regions: list[_Region | None] | dict[str, _Region | None] = []  # a mapping in version 1


def recognises(file: str, head: bytes) -> bool:
    return b"shape_attributes" in head.lower() or (b'"regions"' in head and b'"file_attributes"' in head)


def parse(file: str, sheet: Sheet) -> None:
    images = list(_from_table(file, sheet) if file.lower().endswith(TABLE_SUFFIXES) else _from_json(file))
    # Users name their own attributes, and a project with one class often has none.
    attributes = (region.region_attributes for _, regions in images for region in regions)
    fields = {name: None for values in attributes for name, value in values.items() if value or value == 0}
    field = label_field(file, fields, sheet.reading.label_field) if fields else None
    for name, regions in images:
        sheet.image(name)
        for place, region in enumerate(regions):
            value = region.region_attributes.get(field, "") if field else "object"
            ticked = [option for option, on in value.items() if on] if isinstance(value, dict) else [str(value)]
            if len(ticked) == 1 and ticked[0].strip():
                _parse_shape(region.shape_attributes, ticked[0], place, sheet)
            else:
                sheet.drop(f"its '{field}' is not one class", value, place)


def _from_json(file: str) -> Iterator[tuple[str, list[_Region]]]:
    document: Any = read_json(file, dict[str, msgspec.Raw] | list[_Image], EXPECTED)  # type: ignore[arg-type]
    if isinstance(document, dict) and "_via_img_metadata" in document:
        document = decode_json(document["_via_img_metadata"], dict[str, msgspec.Raw], file, EXPECTED)
    if isinstance(document, dict):
        document = [decode_json(image, _Image, f"{file}, {key}", EXPECTED) for key, image in document.items()]
    for image in document:
        regions = image.regions.values() if isinstance(image.regions, dict) else image.regions
        yield image.filename, [region for region in regions if region is not None]


def _from_table(file: str, sheet: Sheet) -> Iterator[tuple[str, list[_Region]]]:
    if (table := Table.find(file, set(COLUMNS).issubset)) is None:
        raise sheet.fault("lacks VIA's header, with filename, region_shape_attributes and region_attributes.")
    images: dict[str, list[_Region]] = {}
    name, *others = map(table.keys.index, COLUMNS)
    for line, cells in table.rows():
        where, regions = f"{file}, line {line}", images.setdefault(cells[name], [])
        shape, attributes = (decode_json(cells[column] or "{}", dict, where, EXPECTED) for column in others)
        if shape:
            regions.append(_Region(convert(shape, _Shape, where, EXPECTED), attributes))
    yield from images.items()


def _parse_shape(shape: _Shape, label: str, place: int, sheet: Sheet) -> None:
    kind = shape.name.strip().lower()
    if kind == "rect":
        sheet.box(label, (shape.x, shape.y, shape.width, shape.height))
    elif kind in ("polygon", "polyline"):  # a polygon that was finished without closing it is a polyline
        sheet.outline(label, shape.all_points_x, shape.all_points_y)
    elif kind == "circle":
        sheet.outline(label, *around_ellipse(shape.cx, shape.cy, shape.r, shape.r))
    elif kind == "ellipse":
        sheet.outline(label, *around_ellipse(shape.cx, shape.cy, shape.rx, shape.ry, math.degrees(shape.theta)))
    else:
        sheet.drop(f"being a {kind!r}", label, place)


FORMAT = Format(
    name="via", title="VIA", suffixes=(".json", *TABLE_SUFFIXES), recognises=recognises, parse=parse, box_format="xywh"
)
