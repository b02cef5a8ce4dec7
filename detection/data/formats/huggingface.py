"""The metadata.jsonl of a Hugging Face image folder."""

import io
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from detection.data.classes import clean_name, id_key
from detection.data.formats.parsing import decode_json
from detection.data.sheet import CROWD, Format, Sheet
from resight.files import read_text

type _Box = tuple[float, float, float, float]
EXPECTED = 'a file_name, and objects such as {"bbox": [[x, y, width, height]], "category": [0]}'


class _Columns(msgspec.Struct, gc=False):
    """All of an image's objects, or one of them where they come as a list."""

    bbox: list[_Box | float]
    category: list[int | str] | int | str | None = None
    categories: list[int | str] | None = None
    label: list[int | str] | int | str | None = None
    labels: list[int | str] | None = None
    category_id: list[int | str] | int | str | None = None
    iscrowd: list[bool] | bool = False


class _Row(msgspec.Struct, gc=False):
    file_name: str
    objects: _Columns | list[_Columns] | None = None
    height: float | None = None
    width: float | None = None


def recognises(file: str, head: bytes) -> bool:
    return b'"file_name"' in head and b'"objects"' in head


def parse(file: str, sheet: Sheet) -> None:
    sheet.classes = sheet.classes or _card_classes(Path(file))
    for sheet.line, line in enumerate(io.StringIO(read_text(Path(file)), newline=None), 1):
        if not line.strip():
            continue
        row = decode_json(line, _Row, f"{file}, line {sheet.line}", EXPECTED)
        sheet.image(row.file_name, row.height or 0, row.width or 0, annotated=row.objects is not None)
        for objects in [row.objects] if isinstance(row.objects, _Columns) else row.objects or ():
            _parse_objects(objects, sheet)


def _parse_objects(objects: _Columns, sheet: Sheet) -> None:
    columns = objects.category, objects.categories, objects.label, objects.labels, objects.category_id
    stated = next((column for column in columns if column is not None), [])
    labels, boxes = (stated, objects.bbox) if isinstance(stated, list) else ([stated], [objects.bbox])
    crowds = objects.iscrowd if isinstance(objects.iscrowd, list) else [objects.iscrowd] * len(boxes)
    if not len(labels) == len(boxes) == len(crowds) or any(isinstance(box, float) or len(box) != 4 for box in boxes):
        raise sheet.fault(f"needs one class for each bbox of four numbers. It should hold {EXPECTED}.")
    for label, box, crowd in zip(labels, boxes, crowds, strict=True):
        sheet.box(id_key(label), box, CROWD if crowd else 0)  # type: ignore[arg-type]


def _card_classes(file: Path) -> dict[int | str, str]:
    """The names in the header of the data set's card, a README.md up to two folders above."""
    for card in filter(Path.is_file, (folder / "README.md" for folder in list(file.parents)[:3])):
        header = re.match(r"---\s*\n(.*?)\n---", card.read_text("utf-8-sig", "replace"), re.S)
        with suppress(yaml.YAMLError):
            if header and (names := _object_names(yaml.load(header[1], yaml.BaseLoader), set())):
                return {index: clean_name(name) for index, name in enumerate(names)}
    return {}


def _object_names(node: object, seen: set[int], in_objects: bool = False) -> list[str]:
    if id(node) in seen or not isinstance(node, dict | list):
        return []
    seen.add(id(node))  # aliases could make the search endless
    if isinstance(node, dict):
        if in_objects and isinstance(names := node.get("names"), dict | list):
            return list(names if isinstance(names, list) else names.values())
        in_objects = in_objects or node.get("name") == "objects"
    children = node.values() if isinstance(node, dict) else node
    return next(filter(None, (_object_names(child, seen, in_objects) for child in children)), [])


FORMAT = Format(
    name="huggingface",
    title="Hugging Face",
    suffixes=(".jsonl",),
    recognises=recognises,
    parse=parse,
    box_format="xywh",
)
