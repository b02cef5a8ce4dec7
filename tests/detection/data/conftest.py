"""Writers of small data sets. A scene is {stem: [(class name, x1, y1, x2, y2), ...]} in continuous pixels."""

import io
import json
from pathlib import Path

import pytest
from PIL import Image

HEIGHT, WIDTH = 64, 128


class Writer:
    scene = {  # noqa: RUF012
        "a": [("cat", 8, 4, 40, 36), ("dog", 0, 0, 128, 64)],
        "b": [],
        "c": [("dog", 16, 16, 48, 32)],
    }

    def __init__(self):
        Image.new("RGB", (WIDTH, HEIGHT)).save(buffer := io.BytesIO(), "JPEG")
        self.jpeg = buffer.getvalue()

    def file(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def images(self, folder, stems):
        for stem in stems:
            self.file(folder / f"{stem}.jpg", self.jpeg)

    def document(self, scene, classes=("cat", "dog"), first_id=1, prefix=""):
        return {
            "images": [
                {"id": index, "file_name": f"{prefix}{stem}.jpg", "height": HEIGHT, "width": WIDTH}
                for index, stem in enumerate(scene, first_id)
            ],
            "categories": [{"id": index, "name": name} for index, name in enumerate(classes, first_id)],
            "annotations": [
                {"image_id": index, "category_id": classes.index(name) + first_id, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for index, objects in enumerate(scene.values(), first_id)
                for name, x1, y1, x2, y2 in objects
            ],
        }

    def coco(self, file, images, scene, **options):
        self.images(images, scene)
        return self.file(file, json.dumps(self.document(scene, **options)))

    def xml(self, objects, extra=f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"):
        body = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for name, x1, y1, x2, y2 in objects
        )
        return f"<annotation>{extra}{body}</annotation>"

    def voc(self, annotations, images, scene):
        self.images(images, scene)
        for stem, objects in scene.items():
            self.file(annotations / f"{stem}.xml", self.xml(objects))

    def devkit(self, root, scene, **lists):
        self.voc(root / "Annotations", root / "JPEGImages", scene)
        for name, stems in lists.items():
            self.file(root / f"ImageSets/Main/{name}.txt", "\n".join(stems) + "\n")
        return root

    def yolo(self, labels, images, scene, classes=("cat", "dog")):
        self.images(images, scene)
        for stem, objects in scene.items():
            lines = [
                f"{classes.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
                f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
                for name, x1, y1, x2, y2 in objects
            ]
            if lines:
                self.file(labels / f"{stem}.txt", "".join(lines))

    def cats(self, stems):
        return {stem: [("cat", 8, 4, 40, 36)] for stem in stems}

    def scene_of(self, split):
        """What was read, in the form in which it was written."""
        return {
            Path(file).stem: [
                (split.classes[label], *box)
                for label, box in zip(split.labels[split.rows(i)], split.boxes[split.rows(i)].tolist(), strict=True)
            ]
            for i, file in enumerate(split.files)
        }


@pytest.fixture(scope="session")
def write():
    return Writer()
