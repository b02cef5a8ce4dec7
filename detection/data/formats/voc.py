"""PASCAL VOC XML, one file to an image, as the devkit, LabelImg, CVAT, Roboflow and Label Studio write it."""

import re
from xml.etree.ElementTree import Element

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


FORMAT = Format(
    name="voc",
    title="VOC",
    suffixes=(".xml",),
    recognises=recognises,
    parse=parse,
    box_format="xyxy",
    counts_from_one=True,
    per_image=True,
)
