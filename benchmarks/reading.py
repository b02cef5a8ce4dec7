"""How long a data set takes to open in each format, beside the standard library's bare parse of the same files.

    python -m benchmarks.reading [FORMAT...]

Times are the process's own, and the best of two. Opening includes finding every image and, where a format states no
sizes, reading every image's header. The writers follow each tool's own export, and the tests use them too.
"""

import csv
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from detection.data import read_split
from resight.allocator import keep_freed_memory
from resight.console import print_table

HEIGHT, WIDTH = 96, 128
CLASSES = ("bolt", "hex nut", "écrou <M6>")
BOXES_PER_IMAGE = 10
ROUNDS = 2

type Box = tuple[str, int, int, int, int]
type Scene = dict[str, list[Box]]
"""For each image's stem, its boxes' classes and corners."""
type Files = dict[str, str]
"""Text by path."""


def random_scene(images: int, rng: np.random.Generator, counts: tuple[int, int], prefix: str = "p") -> Scene:
    def box(place: int) -> Box:
        width, height = 4 + place, int(rng.integers(4, 40))  # no two of an image are alike
        x, y = int(rng.integers(WIDTH - width + 1)), int(rng.integers(HEIGHT - height + 1))
        return CLASSES[rng.integers(len(CLASSES))], x, y, x + width, y + height

    return {f"{prefix}{n}": list(map(box, range(rng.integers(*counts, endpoint=True)))) for n in range(images)}


def _xywh(box: Box) -> list[int]:
    return [box[1], box[2], box[3] - box[1], box[4] - box[2]]


def _centred(box: Box) -> list[float]:
    return [(box[1] + box[3]) / 2, (box[2] + box[4]) / 2, *_xywh(box)[2:]]


def _fractions(numbers: Iterable[float], of: int = 1) -> list[float]:
    return [of * number / side for number, side in zip(numbers, (WIDTH, HEIGHT) * 2, strict=True)]


def _named(names: str, numbers: Iterable[float]) -> dict[str, Any]:
    return dict(zip(names.split(), numbers, strict=True))


def _table(header: str, rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header.split(), *rows])
    return text.getvalue()


def coco(scene: Scene) -> Files:
    document = {
        "images": [{"id": n, "file_name": f"{it}.jpg", "height": HEIGHT, "width": WIDTH} for n, it in enumerate(scene)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": n, "category_id": CLASSES.index(box[0]), "bbox": _xywh(box), "iscrowd": 0}
            for n, boxes in enumerate(scene.values())
            for box in boxes
        ],
    }
    return {"_annotations.coco.json": json.dumps(document)}


def voc(scene: Scene) -> Files:
    def element(name: str, x1: int, y1: int, x2: int, y2: int) -> str:
        corners = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        return f"<object><name>{escape(name)}</name><difficult>0</difficult><bndbox>{corners}</bndbox></object>"

    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    objects = {stem: "".join(element(*box) for box in boxes) for stem, boxes in scene.items()}
    return {f"{stem}.xml": f"<annotation>{size}{text}</annotation>" for stem, text in objects.items()}


def yolo(scene: Scene) -> Files:
    def line(box: Box) -> str:
        return f"{CLASSES.index(box[0])} {' '.join(f'{it:.6f}' for it in _fractions(_centred(box)))}\n"

    labels = {f"labels/{stem}.txt": "".join(map(line, boxes)) for stem, boxes in scene.items()}
    return labels | {"classes.txt": "\n".join(CLASSES)}


def kitti(scene: Scene) -> Files:
    line = "{} 0.00 0 -1.57 {:.2f} {:.2f} {:.2f} {:.2f} 1.50 1.60 3.90 -1.00 1.70 20.00 -1.59\n"
    return {f"label_2/{stem}.txt": "".join(line.format(*box) for box in boxes) for stem, boxes in scene.items()}


def labelme(scene: Scene) -> Files:
    def document(stem: str) -> str:
        shapes: list[dict[str, Any]] = [
            {"label": name, "points": [[x2, y1], [x1, y2]], "group_id": None, "shape_type": "rectangle", "flags": {}}
            for name, x1, y1, x2, y2 in scene[stem]
        ]
        image = {"imagePath": f"..\\{stem}.jpg", "imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        return json.dumps({"version": "5.5.0", "flags": {}, "shapes": shapes, **image})

    return {f"{stem}.json": document(stem) for stem in scene}


def cvat(scene: Scene) -> Files:
    box = '<box label={} source="manual" occluded="0" xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"></box>\n'
    images = "".join(
        f'<image id="{n}" name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">\n'
        f"{''.join(box.format(quoteattr(name), *corners) for name, *corners in boxes)}</image>\n"
        for n, (stem, boxes) in enumerate(scene.items())
    )
    return {"annotations.xml": f"<annotations>\n<version>1.1</version>\n<meta></meta>\n{images}</annotations>\n"}


def label_studio(scene: Scene) -> Files:
    def result(place: int, box: Box) -> dict[str, Any]:
        value = _named("x y width height", _fractions(_xywh(box), 100)) | {"rotation": 0, "rectanglelabels": [box[0]]}
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"id": f"r{place}", "type": "rectanglelabels", "from_name": "label", "value": value, **size}

    tasks = [
        {
            "id": n,
            "annotations": [{"result": [result(*pair) for pair in enumerate(boxes)], "was_cancelled": False}],
            "data": {"image": f"/data/upload/1/{n + 0xA0000000:08x}-{stem}.jpg"},
        }
        for n, (stem, boxes) in enumerate(scene.items())
    ]
    return {"project-1.json": json.dumps(tasks)}


def createml(scene: Scene) -> Files:
    def objects(stem: str) -> list[dict[str, Any]]:
        return [{"label": box[0], "coordinates": _named("x y width height", _centred(box))} for box in scene[stem]]

    return {"annotations.json": json.dumps([{"image": f"{it}.jpg", "annotations": objects(it)} for it in scene])}


def via(scene: Scene) -> Files:
    def region(box: Box) -> dict[str, Any]:
        shape = {"name": "rect"} | _named("x y width height", _xywh(box))
        return {"shape_attributes": shape, "region_attributes": {"part": box[0]}}

    images = {
        f"{stem}.jpg820": {"filename": f"{stem}.jpg", "size": 820, "regions": list(map(region, boxes))}
        for stem, boxes in scene.items()
    }
    return {"via_export_json.json": json.dumps(images)}


def huggingface(scene: Scene) -> Files:
    def line(stem: str) -> str:
        objects = {"bbox": list(map(_xywh, scene[stem])), "category": [CLASSES.index(box[0]) for box in scene[stem]]}
        return json.dumps({"file_name": f"{stem}.jpg", "objects": objects}) + "\n"

    return {"metadata.jsonl": "".join(map(line, scene)), "classes.txt": "\n".join(CLASSES)}


def tensorflow_csv(scene: Scene) -> Files:
    empty: list[Any] = [[""] * 5]
    rows = ((f"{stem}.jpg", WIDTH, HEIGHT, *box) for stem, boxes in scene.items() for box in boxes or empty)
    return {"_annotations.csv": _table("filename width height class xmin ymin xmax ymax", rows)}


def open_images(scene: Scene) -> Files:
    def row(stem: str, box: Box) -> list[object]:
        x1, y1, x2, y2 = (f"{number:.6f}" for number in _fractions(box[1:]))
        return [stem, "xclick", f"/m/0{CLASSES.index(box[0])}", 1, x1, x2, y1, y2, 0]

    rows = (it for stem, boxes in scene.items() for it in [row(stem, box) for box in boxes] or [[stem]])
    return {
        "annotations-bbox.csv": _table("ImageID Source LabelName Confidence XMin XMax YMin YMax IsGroupOf", rows),
        "class-descriptions-boxable.csv": "".join(f"/m/0{n},{name}\n" for n, name in enumerate(CLASSES)),
    }


WRITERS = coco, voc, yolo, kitti, labelme, cvat, label_studio, createml, via, huggingface, tensorflow_csv, open_images


def export(folder: Path, scene: Scene, files: Files) -> Path:
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg := io.BytesIO(), "JPEG")
    contents = {f"images/{stem}.jpg": jpeg.getvalue() for stem in scene} | {it: files[it].encode() for it in files}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


BARE_PARSERS: dict[str, Callable[[str], object]] = {
    ".json": json.loads,
    ".jsonl": lambda text: list(map(json.loads, text.splitlines())),
    ".xml": ElementTree.fromstring,
    ".csv": lambda text: list(csv.reader(text.splitlines())),
    ".txt": lambda text: list(map(str.split, text.splitlines())),
}


def _parse_bare(files: list[Path]) -> list[object]:
    return [BARE_PARSERS[file.suffix](file.read_text("utf-8")) for file in files]


def _open(folder: Path, images: int) -> None:
    assert len(read_split(folder, "all").boxes) == BOXES_PER_IMAGE * images


def _seconds(work: Callable[[], object], times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def _measure(writer: Callable[[Scene], Files], small: Scene, large: Scene) -> list[float]:
    """Seconds to open the small set, to open the large one, and to parse the large one's files."""
    with tempfile.TemporaryDirectory() as scratch:
        first = partial(_open, export(Path(scratch, "small"), small, writer(small)), len(small))
        folder = export(Path(scratch, "large"), large, files := writer(large))
        second, bare = partial(_open, folder, len(large)), partial(_parse_bare, [folder / name for name in files])
        # The best of short runs would be luckier than that of long ones, so both sizes are timed for as long.
        rounds = [(_seconds(first, len(large) // len(small)), _seconds(second), _seconds(bare)) for _ in range(ROUNDS)]
        return list(map(min, zip(*rounds, strict=True)))


def main(names: list[str]) -> None:
    keep_freed_memory()  # as every command does
    scenes = [random_scene(images, np.random.default_rng(0), (BOXES_PER_IMAGE,) * 2) for images in (1000, 10_000)]
    rows = []
    for writer in (writer for writer in WRITERS if writer.__name__ in names or not names):
        small, large, bare = _measure(writer, *scenes)
        rows.append([writer.__name__, *(f"{it:.2f}" for it in (small, large, large / small, bare, 2 * bare + 1))])
    print_table(["Format", "10,000 boxes, s", "100,000 boxes, s", "Ratio", "Bare parse, s", "Twice that + 1 s"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
