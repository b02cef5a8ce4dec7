"""YOLO text labels, one file to an image, and Ultralytics' data.yaml."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from detection.data.export import Box, Export, Writer
from detection.data.sheet import Format, Sheet
from resight.data.splits import role_of
from resight.data.tree import head
from resight.errors import UserError
from resight.files import read_bytes, read_text, read_yaml

_FIRST_LABEL = re.compile(rb"(\s*#.*\n)*\s*\d[\d.]*([ \t,]+[\d.eE+-]+){4,}[ \t]*(#|\r|\n|$)")


def recognises(file: str, head: bytes) -> object:
    return _FIRST_LABEL.match(head)


def parse(file: str, sheet: Sheet, keypoints: bool = False) -> None:
    sheet.image("")
    for sheet.line, line in enumerate(read_text(Path(file)).splitlines(), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        has_extras = keypoints or (len(fields) == 6 and fields[5].isdecimal())  # CVAT appends a track's id
        try:
            label, *values = map(float, fields[:5] if has_extras else fields)
        except ValueError:
            label, values = 0, []
        if len(values) < 4 or len(values) % 2 or not label.is_integer():
            raise sheet.fault(f"{line[:80]!r} should be 'class x y width height', or a class and a polygon.")
        if len(values) == 4 or _is_box_and_polygon(values):
            sheet.box(int(label), values[:4])
        elif len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2} and 2 in values[6::3]:
            raise sheet.fault("has keypoints. Describe them with 'kpt_shape' in a data.yaml, or remove them.")
        else:
            sheet.outline(int(label), values[::2], values[1::2])


def _is_box_and_polygon(values: list[float]) -> bool:
    """Some converters write an object's box before its polygon."""
    if len(values) < 10:
        return False
    (left, *_, right), (top, *_, bottom) = sorted(values[4::2]), sorted(values[5::2])
    around = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return all(abs(first - second) < 0.005 for first, second in zip(values, around, strict=False))


def is_config(file: str) -> bool:
    """A model's YAML has an `nc` too, but no `train`."""
    keys = set(re.findall(rb"""\b(names|nc|train)["']?\s*:""", head(file)))
    return b"names" in keys or keys == {b"nc", b"train"}


def read_config(file: Path) -> dict[str, Any]:
    """A data.yaml with all its values as text, so that a class called "no" is not False."""
    if not isinstance(read_yaml(file), dict):  # also refuses what is malformed or expands without bound
        raise UserError(f"{file}: should give 'train', 'val' and the classes' 'names'.")
    return yaml.load(read_bytes(file), yaml.BaseLoader)


def described_by(config: dict[str, Any]) -> Format:
    return replace(FORMAT, parse=partial(parse, keypoints="kpt_shape" in config))


def write(export: Export) -> None:
    """data.yaml, images/SPLIT/ and labels/SPLIT/, as Ultralytics reads them."""
    roles, config = [role_of(part.name) or "train" for part in export.parts], dict[str, Any]()
    for part, role in zip(export.parts, roles, strict=True):
        config[role if roles.count(role) == 1 else part.name] = f"images/{part.name}"
        for image in part.images:
            if part.labelled:
                with export.create(f"labels/{part.name}/{image.stem}.txt") as file:
                    file.writelines(_line(box, image.width, image.height) for box in image.boxes)
    if "train" in config and "val" not in roles:
        config["val"] = config["train"]  # Ultralytics insists on one. Read back, it counts as none.
    with export.create("data.yaml") as file:
        config |= {"nc": len(export.classes), "names": dict(enumerate(export.classes))}
        yaml.safe_dump(config, file, allow_unicode=True, sort_keys=False)


def _line(box: Box, width: int, height: int) -> str:
    x1, y1, x2, y2 = box.corners
    centre = f"{(x1 + x2) / 2 / width:.8f} {(y1 + y2) / 2 / height:.8f}"
    return f"{box.label} {centre} {(x2 - x1) / width:.8f} {(y2 - y1) / height:.8f}\n"


FORMAT = Format(
    name="yolo",
    title="YOLO",
    suffixes=(".txt",),
    recognises=recognises,
    parse=parse,
    box_format="cxcywhn",
    per_image=True,
    background=True,
    writer=Writer(write, ("data.yaml", "labels")),
)
