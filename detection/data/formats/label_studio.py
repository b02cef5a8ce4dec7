"""Label Studio's own exports: JSON, JSON-MIN and CSV. Its numbers are percentages of the image."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import msgspec

from detection.data.export import Export, Labelled, Writer
from detection.data.formats.parsing import Points, around_ellipse, convert, decode_json, read_json
from detection.data.sheet import Format, Sheet
from resight.data.images import is_image
from resight.data.splits import WHOLE
from resight.data.tables import TABLE_SUFFIXES, Table

EXPECTED = "Label Studio's tasks, each with an image and its annotations"
MODEL_VERSION = "resight"  # marks the predictions that are read as pre-labels
TASKS_FILE, CONFIG_FILE = "tasks.json", "labeling_config.xml"


class _Value(msgspec.Struct, gc=False, rename={"x_radius": "radiusX", "y_radius": "radiusY"}):
    x: float = math.nan
    y: float = math.nan
    width: float | None = None
    height: float | None = None
    rotation: float = 0  # degrees, clockwise
    x_radius: float | None = None
    y_radius: float = math.nan
    points: list[tuple[float, float]] | None = None
    rectanglelabels: list[str] | None = None
    polygonlabels: list[str] | None = None
    ellipselabels: list[str] | None = None
    brushlabels: list[str] | None = None
    keypointlabels: list[str] | None = None
    labels: list[str] | None = None
    choices: list[str] | None = None
    original_width: float | None = None  # JSON-MIN has these two here
    original_height: float | None = None

    @property
    def classes(self) -> list[str] | None:
        shapes = self.rectanglelabels or self.polygonlabels or self.ellipselabels
        return shapes or self.labels or self.brushlabels or self.keypointlabels


class _Result(msgspec.Struct, gc=False):
    value: _Value | None = None  # a relation has none
    id: str | int | None = None
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(msgspec.Struct, gc=False):
    data: dict[str, Any] | None = None
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []  # their name before version 1
    predictions: list[msgspec.Raw] = []  # ids, or any model's results in any form


def recognises(file: str, head: bytes) -> object:
    regions = re.search(rb'"(rectangle|polygon|ellipse|brush)labels"|"original_width"|"model_version": "resight"', head)
    return regions and (head.startswith(b"[") or b'"data"' in head or file.lower().endswith(TABLE_SUFFIXES))


def parse(file: str, sheet: Sheet) -> None:
    if file.lower().endswith(TABLE_SUFFIXES):
        tasks = _from_flat(_rows(file, sheet), file)
    else:
        document = read_json(file, list[_Task] | _Task, EXPECTED)  # type: ignore[arg-type]
        tasks = document if isinstance(document, list) else [document]
        if any(task.data is None for task in tasks):
            tasks = _from_flat(read_json(file, list[dict[str, Any]], EXPECTED), file)
    for task in tasks:
        done = [annotation for annotation in task.annotations or task.completions if not annotation.was_cancelled]
        if not (task.annotations or task.completions):
            done = _prelabels(task, file)
        done.sort(key=lambda annotation: (annotation.ground_truth, annotation.updated_at or ""))
        results = done[-1].result if done else []
        sizes = ((it.original_height, it.original_width) for it in results if it.original_height and it.original_width)
        name, (height, width) = _image_of(task.data or {}, sheet), next(sizes, (0, 0))
        sheet.image(name, height, width, annotated=bool(done))
        if len(done) > 1:
            sheet.note(f"image annotated several times, read from its ground truth or else the latest: {name}")
        _parse_results(results, sheet)


def _prelabels(task: _Task, file: str) -> list[_Annotation]:
    own = [it for it in task.predictions if re.search(f'"model_version": ?"{MODEL_VERSION}"'.encode(), bytes(it))]
    return [decode_json(prediction, _Annotation, file, EXPECTED) for prediction in own[-1:]]


def _rows(file: str, sheet: Sheet) -> list[dict[str, Any]]:
    if (table := Table.find(file, lambda keys: "id" in keys and len(keys) > 2)) is None:
        raise sheet.fault("lacks Label Studio's header. Export the project as JSON.")
    return [
        {
            name: decode_json(cell, list, f"{file}, line {line}", EXPECTED) if cell.startswith("[{") else cell
            for name, cell in zip(table.header, cells, strict=True)
        }
        for line, cells in table.rows()
    ]


def _from_flat(rows: list[dict[str, Any]], file: str) -> list[_Task]:
    """JSON-MIN and CSV have a row for each annotation, with its regions under the name of their tool."""
    tasks: dict[object, _Task] = {}
    for place, row in enumerate(rows):
        regions = [it for cell in row.values() if isinstance(cell, list) for it in cell if isinstance(it, dict)]
        values = convert(regions, list[_Value], file, EXPECTED)
        # These exports drop the ids, so only its place tells that a shape and its label are one region.
        apart = not all(value.classes for value in values)
        results = [
            _Result(
                it, str((it.x, it.y, it.width, it.points)) if apart else None, it.original_width, it.original_height
            )
            for it in values
        ]
        task = tasks.setdefault(str(row.get("id", place)), _Task(row))
        if results or row.get("annotation_id"):
            task.annotations.append(_Annotation(results, updated_at=str(row.get("updated_at", ""))))
    return list(tasks.values())


def _image_of(data: dict[str, Any], sheet: Sheet) -> str:
    """The project's settings choose the key."""
    texts = [value for value in (data.get("image"), *data.values()) if isinstance(value, str)]
    names = [text for text in texts if is_image(text) or is_image(text.partition("?")[0])]
    if not names and not isinstance(data.get("image"), str):
        raise sheet.fault(f"a task's data names no image: {str(data)[:80]}. Export a project of single images.")
    return (names or texts)[0]


def _parse_results(results: list[_Result], sheet: Sheet) -> None:
    """Where the tool and the labels are separate tags, a region is several results with one id."""
    regions: dict[object, list[_Value]] = {}
    for place, result in enumerate(results):
        if result.value is not None:
            regions.setdefault((place,) if result.id is None else result.id, []).append(result.value)
    for place, values in enumerate(regions.values()):
        classes = next((value.classes for value in values if value.classes), None)
        classes = classes or next((value.choices for value in values if value.choices), None) or []
        shape = next((it for it in values if it.height is not None or it.points or it.x_radius is not None), None)
        if shape is None:
            if any(value.classes for value in values):
                sheet.drop("being a keypoint or a brush stroke", classes[0], place)
        elif len(classes) != 1:
            sheet.drop("not having one class", classes, place)
        elif shape.height is not None and shape.width is not None and not shape.rotation:
            sheet.box(classes[0], (shape.x / 100, shape.y / 100, shape.width / 100, shape.height / 100))
        else:
            xs, ys = _outline(shape, sheet)
            sheet.outline(classes[0], [x / 100 for x in xs], [y / 100 for y in ys])


def _outline(shape: _Value, sheet: Sheet) -> Points:
    if shape.points:
        return [x for x, _ in shape.points], [y for _, y in shape.points]
    height, width = sheet.sizes[sheet.current]
    if shape.rotation and not height:
        raise sheet.fault(f"a turned shape in {sheet.names[sheet.current]} lacks its original_width and height.")
    aspect = width / height if height else 1  # shapes turn in pixels, where a percent across is not one down
    if shape.x_radius is not None:
        xs, ys = around_ellipse(shape.x * aspect, shape.y, shape.x_radius * aspect, shape.y_radius, shape.rotation)
        return [x / aspect for x in xs], ys
    # A box turns about its top-left corner.
    cos, sin = math.cos(math.radians(shape.rotation)), math.sin(math.radians(shape.rotation))
    sides = [(across, down) for across in (0, (shape.width or 0) * aspect) for down in (0, shape.height or 0)]
    xs = [shape.x + (across * cos - down * sin) / aspect for across, down in sides]
    return xs, [shape.y + across * sin + down * cos for across, down in sides]


def write(export: Export) -> None:
    """A file of tasks for each split, whose images are served as local files, and the project's labelling interface."""
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in export.classes)
    with export.create(CONFIG_FILE) as file:
        file.write('<View>\n  <Image name="image" value="$image"/>\n')
        file.write(f'  <RectangleLabels name="label" toName="image">\n{labels}  </RectangleLabels>\n</View>\n')
    for part in export.parts:
        with export.create(TASKS_FILE if part.name == WHOLE else f"{part.name}.json") as file:
            file.write("[")
            for place, image in enumerate(part.images):
                task = {"data": {"image": "/data/local-files/?d=" + quote(f"images/{part.name}/{image.name}")}}
                labelled = _labels(image, export.classes) if part.labelled else {}
                file.write((",\n" if place else "\n") + json.dumps(task | labelled))
            file.write("\n]\n")


def _labels(image: Labelled, classes: Sequence[str]) -> dict[str, Any]:
    """Pre-labels are predictions, so that their tasks are still to be done."""
    common = {"type": "rectanglelabels", "from_name": "label", "to_name": "image", "image_rotation": 0}
    common |= {"original_width": image.width, "original_height": image.height}
    results = []
    for place, box in enumerate(image.boxes):
        x1, y1, x2, y2 = box.corners
        shares = x1 / image.width, y1 / image.height, (x2 - x1) / image.width, (y2 - y1) / image.height
        x, y, width, height = (round(100 * share, 6) for share in shares)
        value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
        result = {"id": f"box{place}", **common, "value": value | {"rectanglelabels": [classes[box.label]]}}
        results.append(result if box.score is None else result | {"score": box.score})
    if not image.is_prelabelled:
        return {"annotations": [{"result": results}]}
    lowest = min((box.score or 0 for box in image.boxes), default=0)  # by which the Data Manager can sort
    return {"predictions": [{"model_version": MODEL_VERSION, "score": lowest, "result": results}]}


FORMAT = Format(
    name="label-studio",
    title="Label Studio",
    suffixes=(".json", *TABLE_SUFFIXES),
    recognises=recognises,
    parse=parse,
    box_format="xywhn",
    writer=Writer(write, (TASKS_FILE, CONFIG_FILE)),
)
