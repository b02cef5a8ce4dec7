"""KITTI's text labels, one file to an image, which NVIDIA TAO and CVAT write too."""

import re
from pathlib import Path

from detection.data.sheet import ANY_CLASS, Format, Sheet
from resight.files import read_text

NUMBERS = 14  # truncation, occlusion, angle, the box's corners, and seven of the box in 3D. A score may follow
_FIRST_LABEL = re.compile(rb"[^\d\s.+#-][^:\n]*?([ \t]+[\d.eE+-]+){14,15}[ \t]*(\r|\n|$)")
_LABEL = re.compile(rf"\s*(\S.*?)((?:\s+[-+.\d]\S*){{{NUMBERS},{NUMBERS + 1}}})\s*")


def recognises(file: str, head: bytes) -> object:
    return _FIRST_LABEL.match(head[:1000])


def parse(file: str, sheet: Sheet) -> None:
    sheet.image("")
    for sheet.line, line in enumerate(read_text(Path(file)).splitlines(), 1):
        if not (fields := line.split()):
            continue
        if len(fields) != 1 + NUMBERS:  # a score, or a name of several words
            if not (match := _LABEL.fullmatch(line[:1000])):
                raise sheet.fault(f"{line[:80]!r} should be a class and {NUMBERS} numbers, the box at places 4 to 7.")
            fields = [match[1], *match[2].split()]
        corners = [sheet.number(text, "a corner") for text in fields[4:8]]
        sheet.box(fields[0], corners, ANY_CLASS if fields[0].lower() == "dontcare" else 0)


FORMAT = Format(
    name="kitti",
    title="KITTI",
    suffixes=(".txt",),
    recognises=recognises,
    parse=parse,
    box_format="xyxy",
    per_image=True,
)
