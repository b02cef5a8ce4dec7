"""LabelMe JSON, one file to an image, which AnyLabeling and X-AnyLabeling write too."""

import json
import math
from typing import Any

import msgspec

from detection.data.export import Box, Export, Writer
from detection.data.formats.parsing import around_ellipse, read_json
from detection.data.sheet import DIFFICULT, Format, Sheet

VERSION = "5.0.0"  # of the files that are written
WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # early versions had only polygons
    group_id: int | str | None = None
    difficult: bool | None = False


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape] | None = None
    image_path: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def recognises(file: str, head: bytes) -> bool:
    return b'"shapes"' in head and (b'"imagePath"' in head or b'"shape_type"' in head)


def parse(file: str, sheet: Sheet) -> None:
    document = read_json(file, _Document, "LabelMe's shapes, each with a label and points")
    size = document.image_height or 0, document.image_width or 0
    sheet.image(document.image_path or "", *size, annotated=document.shapes is not None)
    if document.shapes is None:
        sheet.note("file skipped, being no LabelMe annotation")
    for place, shape in enumerate(document.shapes or ()):
        label, kind, marks = str(shape.label), shape.shape_type or "polygon", DIFFICULT if shape.difficult else 0
        if kind in WITHOUT_AREA:
            sheet.drop("being a point or a line", label, place)
        elif label in ("__ignore__", "_background_"):
            sheet.drop("marking no object", label, place)
        elif kind == "circle" and len(shape.points) == 2:  # the centre, and a point on the rim
            radius = math.dist(*shape.points)
            sheet.outline(label, *around_ellipse(*shape.points[0], radius, radius), marks)
        else:  # A rectangle's corners come in the order in which it was dragged, and a mask's points are its box.
            xs, ys = [x for x, _ in shape.points], [y for _, y in shape.points]
            sheet.outline(label, xs, ys, marks, shape.group_id if kind == "polygon" else None)


def write(export: Export) -> None:
    """A file beside each image in images/SPLIT/, where LabelMe looks for it."""
    for part in export.parts:
        for image in (image for image in part.images if part.labelled):
            shapes = [_shape(box, export.classes[box.label]) for box in image.boxes]
            document: dict[str, Any] = {
                "version": VERSION,
                "flags": {},
                "shapes": shapes,
                "imagePath": image.name,
                "imageData": None,
            }
            with export.create(f"images/{part.name}/{image.stem}.json") as file:
                # In ASCII, because some versions open it in the system's encoding.
                file.write(json.dumps(document | {"imageHeight": image.height, "imageWidth": image.width}))


def _shape(box: Box, label: str) -> dict[str, Any]:
    """LabelMe keeps the keys that it doesn't know. The last two are X-AnyLabeling's."""
    x1, y1, x2, y2 = box.rounded
    shape: dict[str, Any] = {
        "label": label,
        "points": [[x1, y1], [x2, y2]],
        "group_id": None,
        "shape_type": "rectangle",
        "flags": {},
    }
    return shape | {"difficult": box.crowd or box.difficult, "score": box.score}


FORMAT = Format(
    name="labelme",
    title="LabelMe",
    suffixes=(".json",),
    recognises=recognises,
    parse=parse,
    box_format="xyxy",
    per_image=True,
    writer=Writer(write, (), can_ignore=True),
)
