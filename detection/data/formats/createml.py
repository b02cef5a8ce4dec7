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
    # Apple's own examples use all these spellings.
    image: str = ""
    imagefilename: str = ""
    image_filename: str = msgspec.field(default="", name="imageFilename")
    annotations: list[_Object] | None = None
    annotation: list[_Object] | None = None


def recognises(file: str, head: bytes) -> bool:
    marks = head.startswith(b"[") and b'"image' in head and b'"annotation' in head
    has_boxes, by_labelimg = b'"coordinates"' in head, b'"verified"' in head
    return file.lower().endswith(".createml.json") or (marks and (has_boxes or by_labelimg))


def parse(file: str, sheet: Sheet) -> None:
    for image in read_json(file, list[_Image], "Create ML's list of images, with a label and coordinates to a box"):
        name = image.image or image.imagefilename or image.image_filename
        sheet.image(name, annotated=(image.annotations, image.annotation) != (None, None))
        for item in image.annotations or image.annotation or ():
            sheet.box(str(item.label), msgspec.structs.astuple(item.coordinates))


FORMAT = Format(
    name="createml", title="Create ML", suffixes=(".json",), recognises=recognises, parse=parse, box_format="cxcywh"
)
