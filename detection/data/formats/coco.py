"""COCO JSON, as the COCO and LVIS releases, CVAT, Roboflow and Label Studio write it."""

__lazy_modules__ = ["pycocotools", "pycocotools.mask"]

import json
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import msgspec
import pycocotools.mask

from detection.data.classes import clean_name, id_key, look_up
from detection.data.export import DECIMALS, Export, Labelled, Writer
from detection.data.formats.parsing import around_box, decode_json, read_json
from detection.data.sheet import CROWD, OUTLINE, Format, Sheet
from resight.data.splits import is_split_name, role_of
from resight.data.tree import name_of, split_path, stem_of

OTHER_TASKS = ("captions_", "panoptic_", "person_keypoints_", "stuff_")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None  # all that LVIS gives
    height: float | None = None
    width: float | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    area: float | None = None
    iscrowd: bool | float | None = False
    attributes: Any = None
    bbox_mode: Any = None  # Detectron2's: 0 says that the bbox is corners


class _Mask(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Object] | None = None
    info: Any = None


def recognises(file: str, head: bytes) -> bool:
    name = name_of(file)
    if name.startswith(OTHER_TASKS):
        return False
    # A damaged file must be found and refused, not passed over as if the split did not exist.
    if re.fullmatch(r"(instances_.*|.*\.coco)\.json", name) and "result" not in name:
        return True
    if not head:
        return is_split_name(stem_of(file))
    marks = ((b'"images"', b'"file_name"'), (b'"images"', b'"coco_url"'), (b'"annotations"', b'"category_id"'))
    return head.startswith(b"{") and any(first in head and second in head for first, second in marks)


def parse(file: str, sheet: Sheet) -> None:
    document = read_json(file, _Document, "COCO annotations: images, annotations with a bbox, and categories")
    objects = document.annotations or []
    # Test sets come without annotations, or with an empty list of them.
    annotated = bool(objects) or (document.annotations is not None and not _is_test_set(file))
    for image in _distinct(document.images, sheet):
        name = image.file_name or image.coco_url or str(image.id)
        sheet.image(name, image.height or 0, image.width or 0, annotated=annotated)
        sheet.ids.append(image.id)
    sheet.classes = _classes(document.categories, {id_key(own) for own in {it.category_id for it in objects}}, sheet)
    sheet.sizes_ignore_exif = isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"

    owners = look_up([item.image_id for item in objects], sheet.ids).tolist()
    for row, (item, owner) in enumerate(zip(objects, owners, strict=True)):
        if owner < 0:
            sheet.note(f"box dropped, its image is not listed: annotation {row} is of image id {item.image_id!r}")
            continue
        numbers, marks = item.bbox, CROWD if item.iscrowd else 0
        if not numbers or len(numbers) != 4:
            numbers, marks = _around_segmentation(item, row, sheet), marks | OUTLINE
        elif item.bbox_mode == 0:
            marks |= OUTLINE
        elif isinstance(item.attributes, dict) and _is_angle(degrees := item.attributes.get("rotation")):
            x, y, width, height = numbers  # CVAT exports the box unturned
            xs, ys = around_box(x, y, x + width, y + height, degrees)  # type: ignore[arg-type]
            numbers, marks = (xs[0], ys[0], xs[1], ys[1]), marks | OUTLINE
        sheet.current = owner
        sheet.box(item.category_id, numbers, marks)
        sheet.areas.append(item.area)


def _is_test_set(file: str) -> bool:
    folder = name_of(split_path(file)[0])
    return (role_of(stem_of(file)) or role_of(folder if is_split_name(folder) else "")) == "test"


def _is_angle(value: object) -> bool:
    return type(value) in (int, float) and value != 0


def _around_segmentation(item: _Object, row: int, sheet: Sheet) -> tuple[float, ...]:
    where, form = f"{sheet.origin}, annotations[{row}].segmentation", list[list[float] | float] | _Mask | None
    shape: Any = None if item.bbox else decode_json(item.segmentation, form, where, "polygons or a mask")  # type: ignore[arg-type]
    if isinstance(shape, _Mask):
        encoded = {"size": list(shape.size), "counts": shape.counts}
        runs = encoded if isinstance(shape.counts, str) else pycocotools.mask.frPyObjects(encoded, *shape.size)
        x, y, width, height = pycocotools.mask.toBbox(runs).tolist()
        return x, y, x + width, y + height
    points = [number for part in shape or () for number in (part if isinstance(part, list) else [part])]
    if not points or len(points) % 2:
        raise sheet.fault(f"annotations[{row}].bbox should be four numbers, or be left to a segmentation. Correct it.")
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def _distinct(images: list[_Image], sheet: Sheet) -> list[_Image]:
    by_id: dict[int | str, _Image] = {}
    for image in images:
        if (first := by_id.setdefault(image.id, image)) != image:
            raise sheet.fault(
                f"{first.file_name} and {image.file_name} both have id {image.id!r}. Give each its own id."
            )
    return list(by_id.values())


def _name_of(category: _Category) -> str:
    return clean_name(category.id if category.name in (None, "") else category.name)


def _classes(categories: list[_Category], used: set[int | str], sheet: Sheet) -> dict[int | str, str]:
    """Without Roboflow's dummy, an unused parent of all the others that may bear the name of one of them."""
    parents = {category.supercategory for category in categories}
    real = [
        category
        for category in {(category.id, _name_of(category)): category for category in categories}.values()
        if id_key(category.id) in used or not (category.supercategory == "none" and category.name in parents)
    ]
    for kind, values in (("id", [category.id for category in real]), ("name", list(map(_name_of, real)))):
        if repeated := [value for value, times in Counter(values).items() if times > 1]:
            raise sheet.fault(f"two categories have the {kind} {repeated[0]!r}. Merge them, or change one.")
    real.sort(key=lambda category: (isinstance(id_key(category.id), str), id_key(category.id)))
    return {category.id: _name_of(category) for category in real}


def write(export: Export) -> None:
    """annotations/instances_SPLIT.json and images/SPLIT/, as COCO has them and CVAT imports them."""
    # To torchvision and to CVAT, category 0 is no class.
    are_fit = all(isinstance(own, int) and own > 0 for own in export.class_ids)
    ids = export.class_ids if are_fit else range(1, len(export.classes) + 1)
    categories = [{"id": own, "name": name, "supercategory": ""} for own, name in zip(ids, export.classes, strict=True)]
    for part in export.parts:
        numbers = count(1)
        with (
            export.create(f"annotations/instances_{part.name}.json") as file,
            tempfile.TemporaryFile("w+", encoding="ascii", dir=export.root) as objects,
        ):
            file.write('{"info": {}, "licenses": [], "images": [')
            for place, image in enumerate(part.images):
                described = {"id": image.id, "file_name": image.name, "height": image.height, "width": image.width}
                file.write((",\n" if place else "\n") + json.dumps(described))
                for item, number in zip(_objects(image, ids), numbers, strict=False):
                    objects.write((",\n" if number > 1 else "\n") + msgspec.json.encode({"id": number} | item).decode())
            file.write(f'\n], "categories": {json.dumps(categories)}')
            if part.labelled:
                file.write(', "annotations": [')
                objects.seek(0)
                shutil.copyfileobj(objects, file)
                file.write("\n]")
            file.write("}\n")


def _objects(image: Labelled, ids: Sequence[int | str]) -> Iterator[dict[str, Any]]:
    for box in image.boxes:
        x, y, x2, y2 = box.rounded
        width, height = round(x2 - x, DECIMALS), round(y2 - y, DECIMALS)
        item: dict[str, Any] = {
            "image_id": image.id,
            "category_id": ids[box.label],
            "bbox": [x, y, width, height],
            "segmentation": [],
        }
        item |= {"area": round(box.area or width * height, DECIMALS), "iscrowd": int(box.crowd or box.difficult)}
        yield item if box.score is None else item | {"score": box.score}


FORMAT = Format(
    name="coco",
    title="COCO",
    suffixes=(".json",),
    recognises=recognises,
    parse=parse,
    box_format="xywh",
    own_ids=True,
    writer=Writer(write, ("annotations",), can_ignore=True),
)
