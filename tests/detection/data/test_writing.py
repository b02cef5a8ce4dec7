import json
from urllib.parse import parse_qs, urlparse
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from resight_tools import convert as command

from detection import convert
from detection.data import read_all, read_split, read_training
from detection.data.formats import FORMATS
from resight.data.images import write_image
from resight.errors import UserError

WRITTEN = [name for name, format in FORMATS.items() if format.writer]
CLASSES = ["no", 'a <b> & "c"', "猫", "7"]
# Namesakes in two folders and of two types, and names that mean something to a format.
NAMES = ["a/1.png", "b/1.png", "b/1.jpg", "classes.png", "train.png", "x & y #1 ü 50%20.png", "empty.png"]


def write_source(root, splits, crowd=False):
    """Returns the boxes and classes of each image, by its file's content."""
    rng, truth = np.random.default_rng(0), {}
    for split in splits:
        images, objects = [], []
        for number, name in enumerate(NAMES):
            height, width = (30, 6000) if number == 0 else rng.integers(40, 90, 2).tolist()
            write_image(root / split / name, np.full((height, width, 3), rng.integers(256, size=3), np.uint8))
            firsts = rng.uniform(0, 0.5, (0 if name == "empty.png" else 4, 2)) * [width, height]
            boxes = np.hstack([firsts, firsts + rng.uniform(0.1, 0.5, firsts.shape) * [width, height]])
            boxes[:1] = 0, 0, width, height
            truth[(root / split / name).read_bytes()] = boxes, CLASSES[: len(boxes)]
            images.append({"id": 10 * number + 3, "file_name": name, "height": height, "width": width})
            for label, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
                item = {"image_id": images[-1]["id"], "category_id": 2 * label + 5, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                objects.append(item | {"iscrowd": int(crowd and number == label == 1), "area": 9})
        categories = [{"id": 2 * label + 5, "name": name} for label, name in enumerate(CLASSES)]
        document = {"images": images, "annotations": objects, "categories": categories}
        (root / split / "_annotations.coco.json").write_text(json.dumps(document))
    return truth


def assert_true(truth, file, boxes, names, format):
    with open(file, "rb") as image:  # noqa: PTH123
        expected, classes = truth[image.read()]
    np.testing.assert_allclose(np.reshape(boxes, (-1, 4)), expected, rtol=0, atol=0.5 if format == "voc" else 0.002)
    assert names == classes


@pytest.mark.parametrize("splits", [["train", "valid", "test"], ["photos"]])
@pytest.mark.parametrize("format", WRITTEN)
def test_a_data_set_survives_the_trip_out_and_back(tmp_path, format, splits):
    truth = write_source(tmp_path / "source", splits)
    command.main(["--data", str(tmp_path / "source"), "--format", format, "--out", str(tmp_path / "out")])
    back = read_all(tmp_path / "out")
    assert [(split.format, len(split), split.problems) for split in back] == [(format, len(NAMES), ())] * len(splits)
    for split in back:
        for index, file in enumerate(split.files):
            rows = split.rows(index)
            assert_true(truth, file, split.boxes[rows], [split.classes[it] for it in split.labels[rows]], format)
    training, validation = read_training([tmp_path / "out"])
    assert len(training) + len(validation) == min(len(splits), 2) * len(NAMES)
    if "valid" in splits:
        read = (read_split(tmp_path / "source", "valid").files, validation.files)
        before, after = ({(tmp_path / file).read_bytes() for file in files} for files in read)
        assert before == after


# Each reads the training split as its tool's importer does, and yields an image, its boxes and their classes.


def as_pycocotools(root):
    coco = COCO(root / "annotations/instances_train.json")
    assert sorted(coco.imgs) == list(range(3, 73, 10)) and sorted(coco.cats) == [5, 7, 9, 11] and len(coco.anns) == 24
    for own, image in coco.imgs.items():
        items = coco.loadAnns(coco.getAnnIds(own, areaRng=[8, 10], iscrowd=0))
        boxes = [(x, y, x + width, y + height) for x, y, width, height in (item["bbox"] for item in items)]
        yield root / "images/train" / image["file_name"], boxes, [coco.cats[it["category_id"]]["name"] for it in items]


def as_ultralytics(root):
    config = yaml.safe_load((root / "data.yaml").read_text())
    assert (root / config["val"]).is_dir()
    for image in (root / config["train"]).iterdir():
        rows = np.array((root / "labels/train" / f"{image.stem}.txt").read_text().split(), float).reshape(-1, 5)
        assert (rows[:, 1:] >= 0).all() and (rows[:, 1:] <= 1).all()
        boxes = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        yield image, boxes * (Image.open(image).size * 2), [config["names"][int(label)] for label in rows[:, 0]]


def as_the_devkit(root):
    for stem in (root / "ImageSets/Main/train.txt").read_text().splitlines():
        tree = ElementTree.parse(root / "Annotations" / f"{stem}.xml")
        boxes = [[int(it.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")] for it in tree.iter("bndbox")]
        names = [it.findtext("name") for it in tree.iter("object")]
        yield root / "JPEGImages" / tree.findtext("filename"), np.reshape(boxes, (-1, 4)) - [1, 1, 0, 0], names


def as_cvat(root):
    tree = ElementTree.parse(root / "annotations.xml")
    assert [it.findtext("name") for it in tree.iterfind("meta/project/labels/label")] == CLASSES
    for frame, image in enumerate(tree.iterfind("image")):
        assert image.attrib["id"] == str(frame) and all(box.attrib["occluded"] == "0" for box in image)
        boxes = [[float(box.attrib[name]) for name in ("xtl", "ytl", "xbr", "ybr")] for box in image]
        yield root / "images" / image.attrib["subset"] / image.attrib["name"], boxes, [it.get("label") for it in image]


def as_label_studio(root):
    tool = ElementTree.parse(root / "labeling_config.xml").find("RectangleLabels")
    assert [label.get("value") for label in tool] == CLASSES
    for task in json.loads((root / "train.json").read_text()):
        boxes, names, url = [], [], urlparse(task["data"]["image"])
        for result in task["annotations"][0]["result"]:
            assert (result["from_name"], result["to_name"]) == (tool.get("name"), tool.get("toName"))
            x, y, width, height = (result["value"][key] / 100 for key in ("x", "y", "width", "height"))
            size = [result["original_width"], result["original_height"]]
            boxes.append(np.array([x, y, x + width, y + height]) * (size * 2))
            names += result["value"][result["type"]]
        assert url.path == "/data/local-files/"
        yield root / parse_qs(url.query)["d"][0], boxes, names


def as_labelme(root):
    for file in (root / "images/train").glob("*.json"):
        document = json.loads(file.read_text("ascii"))
        assert document["imageData"] is None and all(it["shape_type"] == "rectangle" for it in document["shapes"])
        image = file.parent / document["imagePath"]
        assert image.stem == file.stem
        yield image, [it["points"] for it in document["shapes"]], [it["label"] for it in document["shapes"]]


IMPORTERS = {"coco": as_pycocotools, "yolo": as_ultralytics, "voc": as_the_devkit, "cvat": as_cvat}
IMPORTERS |= {"label-studio": as_label_studio, "labelme": as_labelme}


@pytest.mark.parametrize("format", WRITTEN)
def test_the_files_are_what_their_tool_imports(tmp_path, format):
    truth = write_source(tmp_path / "source", ["train"])
    convert(tmp_path / "source", format, tmp_path / "out")
    found = list(IMPORTERS[format](tmp_path / "out"))
    assert len({file for file, _, _ in found}) == len(NAMES)
    for image in found:
        assert_true(truth, *image, format)


@pytest.mark.parametrize("format", WRITTEN)
def test_a_crowd_never_becomes_an_object_nor_an_unlabelled_image_background(tmp_path, format):
    write_source(tmp_path / "source", ["train", "test"], crowd=True)
    test = tmp_path / "source/test/_annotations.coco.json"
    test.write_text(json.dumps(json.loads(test.read_text()) | {"annotations": []}))
    convert(tmp_path / "source", format, tmp_path / "out")
    train, test = (read_split(tmp_path / "out", name) for name in ("train", "test"))
    assert (~train.ignored).sum() == 23 and train.ignored.sum() == FORMATS[format].writer.can_ignore
    assert len(test) == len(NAMES) and not test.labelled


def test_an_image_that_is_listed_twice_keeps_both_sets_of_boxes(tmp_path):
    write_source(tmp_path / "source", ["train"])
    file = tmp_path / "source/train/_annotations.coco.json"
    document = json.loads(file.read_text())
    document["images"].append(document["images"][1] | {"id": 1})
    file.write_text(json.dumps(document))
    convert(tmp_path / "source", "yolo", tmp_path / "out")
    assert len(read_split(tmp_path / "out", "train").boxes) == 24


def test_nothing_is_replaced_or_left_half_written(tmp_path, monkeypatch):
    write_source(source := tmp_path / "source", ["day", "night"])
    for out, message in (source / "day", "exists"), (source / "new", "lies inside"), (tmp_path / "a", "with --split"):
        with pytest.raises(UserError, match=message):
            convert(source, "yolo", out)

    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr("shutil.copyfile", fail)
        convert(source, "yolo", tmp_path / "a", "day")
    convert(source, "yolo", tmp_path / "a", "day", class_map={"no": None})
    assert read_split(tmp_path / "a", "train").classes == tuple(CLASSES[1:])
