"""PASCAL VOC XML, one file to an image, as the devkit, LabelImg, CVAT, Roboflow and Label Studio write it."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from detection.data.export import Export, Labelled, Writer
from detection.data.formats.parsing import around_box, read_xml
from detection.data.sheet import DIFFICULT, Format, Sheet

FLAGS = dict.fromkeys(("", "0", "0.0", "false", "no", "unspecified"), 0)
FLAGS |= dict.fromkeys(("1", "1.0", "true", "yes"), DIFFICULT)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(file: str, head: bytes) -> object:
    return re.search(rb"(?i)<(\w+:)?(annotation[\s>/]|bndbox)", head)


def parse(file: str, sheet: Sheet) -> None:
    root = read_xml(file)
    if root.find("object") is None:
        for element in root.iter():
            element.tag = element.tag.lower()
    if root.tag.lower() != "annotation" and root.find("object/bndbox") is None:
        sheet.image("", annotated=False)
        return sheet.note("file skipped, being no VOC annotation")
    size = root.find("size")
    sides = [(side, "" if size is None else size.findtext(side, "").strip()) for side in ("height", "width")]
    height, width = (sheet.number(text or "0", f"<{side}>") for side, text in sides)
    sheet.image(root.findtext("filename", "").strip(), height, width)
    for element in root.iter("object"):
        _parse_object(element, sheet)


def _parse_object(element: Element, sheet: Sheet) -> None:
    # Only direct children count: a <part> has a <name> and a <bndbox> too.
    name, boxes = element.findtext("name", "").strip(), element.findall("bndbox")
    marks = FLAGS.get(difficult := element.findtext("difficult", "").strip().lower())
    if marks is None:
        raise sheet.fault(f"<difficult> is {difficult!r}. It should be 0 or 1.")
    if name and boxes:
        for box in boxes:
            x1, y1, x2, y2 = [sheet.number(box.findtext(tag), f"<{tag}>") for tag in CORNERS]
            if degrees := _rotation(element):
                sheet.outline(name, *around_box(x1 - 1, y1 - 1, x2, y2, degrees), marks)
            else:
                sheet.box(name, (x1, y1, x2, y2), marks)
    elif name and (points := element.findall("polygon/pt")):  # as MIT's LabelMe writes them
        xs, ys = ([sheet.number(point.findtext(axis), f"<{axis}>") for point in points] for axis in "xy")
        if element.findtext("deleted", "").strip() != "1":
            sheet.outline(name, xs, ys, marks)
    else:
        raise sheet.fault(f"an <object> has no <{'bndbox' if name else 'name'}>. Complete or remove it.")


def _rotation(element: Element) -> float:
    """CVAT exports a box unturned. A user's own attribute of that name may be text."""
    for attribute in (attribute for group in element.findall("attributes") for attribute in group):
        degrees = attribute.findtext("value", "").strip()
        if attribute.findtext("name") == "rotation" and re.fullmatch(r"-?\d+\.\d+", degrees):
            return float(degrees)
    return 0


def write(export: Export) -> None:
    """Annotations/, JPEGImages/ and ImageSets/Main/SPLIT.txt, as the devkit has them."""
    classes = list(map(escape, export.classes))
    for part in export.parts:
        with export.create(f"ImageSets/Main/{part.name}.txt") as listed:
            for image in part.images:
                listed.write(f"{image.stem}\n")
                if part.labelled:
                    with export.create(f"Annotations/{image.stem}.xml") as file:
                        file.writelines(_lines(image, classes))


def _lines(image: Labelled, classes: list[str]) -> Iterator[str]:
    yield f"<annotation>\n  <folder>JPEGImages</folder>\n  <filename>{escape(image.name)}</filename>\n"
    yield f"  <size><width>{image.width}</width><height>{image.height}</height><depth>3</depth></size>\n"
    yield "  <segmented>0</segmented>\n"
    for box in image.boxes:
        left, top, right, bottom = box.corners
        (x1, x2), (y1, y2) = _pixels(left, right, image.width), _pixels(top, bottom, image.height)
        yield (
            f"  <object>\n    <name>{classes[box.label]}</name>\n    <pose>Unspecified</pose>\n"
            f"    <truncated>0</truncated>\n    <difficult>{int(box.crowd or box.difficult)}</difficult>\n"
            f"    <bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>\n  </object>\n"
        )
    yield "</annotation>\n"


def _pixels(start: float, end: float, side: int) -> tuple[int, int]:
    """The first and the last, from 1. They are whole, as many readers insist, and differ, or the box is empty."""
    first = max(1, min(round(start) + 1, side - 1))
    return first, max(round(end), first + 1)


FORMAT = Format(
    name="voc",
    title="VOC",
    suffixes=(".xml",),
    recognises=recognises,
    parse=parse,
    box_format="xyxy",
    counts_from_one=True,
    per_image=True,
    writer=Writer(write, ("Annotations", "ImageSets"), "JPEGImages", can_ignore=True),
)
