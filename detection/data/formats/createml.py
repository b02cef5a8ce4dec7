"""Create ML JSON, as Roboflow, RectLabel and LabelImg write it."""

import msgspec

from detection.data.formats.parsing import read_json
from detection.data.sheet import Format, Sheet


class _Box(msgspec.Struct, gc=False):
    x: float  # of the centre
    y: float
    width: float
    height: float


class _Object(msgspec.Struct, gc=False):
    label: str | int
    coordinates: _Box


class _Image(msgspec.Struct):
    # Apple's own examples use both spellings of each.
    image: str = ""
    imagefilename: str = ""
    annotations: list[_Object] | None = None
    annotation: list[_Object] | None = None


def recognises(file: str, head: bytes) -> bool:
    marks = head.startswith(b"[") and b'"image' in head and b'"annotation' in head
    return file.lower().endswith(".createml.json") or (marks and b'"coordinates"' in head)


def parse(file: str, sheet: Sheet) -> None:
    for image in read_json(file, list[_Image], "Create ML's list of images, with a label and coordinates to a box"):
        sheet.image(image.image or image.imagefilename)
        for item in image.annotations or image.annotation or ():
            sheet.box(str(item.label), msgspec.structs.astuple(item.coordinates))


FORMAT = Format(
    name="createml", title="Create ML", suffixes=(".json",), recognises=recognises, parse=parse, box_format="cxcywh"
)
