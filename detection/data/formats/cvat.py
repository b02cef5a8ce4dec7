"""CVAT's own XML, for images or for video, of a job, a task or a project."""

import re
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape, quoteattr

from detection.data.export import Export, Writer
from detection.data.formats.parsing import around_box, around_ellipse, read_xml
from detection.data.sheet import Format, Sheet


def recognises(file: str, head: bytes) -> object:
    return re.search(rb"<annotations[\s>]", head) and re.search(rb"<(image\s|track\s|meta>)", head)


def parse(file: str, sheet: Sheet) -> None:
    root = read_xml(file)
    for image in root.findall("image"):
        height, width = (sheet.number(image.get(side) or "0", side) for side in ("height", "width"))
        sheet.image(image.get("name", ""), height, width, image.get("subset", ""))
        for place, shape in enumerate(image):
            _parse_shape(shape, shape.get("label", ""), place, sheet)
    if root.find("track") is not None:
        _parse_tracks(root, sheet)


def _parse_tracks(root: Element, sheet: Sheet) -> None:
    """A track has a shape for every frame. The export names its frames by their numbers."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise sheet.fault("has tracks in several videos. Export the project as 'CVAT for images'.")
    frames: dict[int, int] = {}

    def begin(frame: int) -> None:
        sheet.current = frames[frame] = frames[frame] if frame in frames else sheet.image(f"frame_{frame:06d}")

    for place, track in enumerate(root.findall("track")):
        for shape in track:
            begin(int(sheet.number(shape.get("frame"), "frame")))
            if shape.get("outside") != "1":
                _parse_shape(shape, track.get("label", ""), place, sheet)


def _parse_shape(shape: Element, label: str, place: int, sheet: Sheet) -> None:
    def numbers(*names: str) -> list[float]:
        return [sheet.number(shape.get(name), name) for name in names]

    degrees = numbers("rotation")[0] if shape.get("rotation") else 0
    if shape.tag == "box":
        x1, y1, x2, y2 = corners = numbers("xtl", "ytl", "xbr", "ybr")
        if degrees:
            sheet.outline(label, *around_box(x1, y1, x2, y2, degrees))
        else:
            sheet.box(label, corners)
    elif shape.tag == "polygon":
        points = [sheet.number(text, "a point") for text in re.split("[,;]", shape.get("points", "").strip("; "))]
        sheet.outline(label, points[::2], points[1::2], group=shape.get("group_id", "0").lstrip("0") or None)
    elif shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        sheet.outline(label, *around_ellipse(x, y, x_radius, y_radius, degrees))
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        sheet.outline(label, (left, left + width), (top, top + height))
    else:
        sheet.drop(f"being a <{shape.tag}>", label, place)


def write(export: Export) -> None:
    """annotations.xml and images/SPLIT/, as "CVAT for images 1.1" has a project. A task imports the file alone."""
    labels = "".join(f"<label><name>{escape(name)}</name><attributes/></label>\n" for name in export.classes)
    subsets, classes = "\n".join(escape(part.name) for part in export.parts), list(map(quoteattr, export.classes))
    with export.create("annotations.xml") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n')
        file.write(f"<meta><project>\n<labels>\n{labels}</labels>\n<subsets>{subsets}</subsets>\n</project></meta>\n")
        for part in export.parts:
            for frame, image in enumerate(image for image in part.images if part.labelled):
                file.write(f'<image id="{frame}" name={quoteattr(image.name)} subset={quoteattr(part.name)} ')
                file.write(f'width="{image.width}" height="{image.height}">\n')
                source = "auto" if image.is_prelabelled else "manual"
                for box in image.boxes:
                    corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box.rounded)
                    file.write(
                        f'  <box label={classes[box.label]} source="{source}" occluded="0" {corners} z_order="0"/>\n'
                    )
                file.write("</image>\n")
        file.write("</annotations>\n")


FORMAT = Format(
    name="cvat",
    title="CVAT",
    suffixes=(".xml",),
    recognises=recognises,
    parse=parse,
    box_format="xyxy",
    writer=Writer(write, ("annotations.xml",)),
)
