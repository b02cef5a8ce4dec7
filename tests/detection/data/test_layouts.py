"""The same scenes, laid out as each annotation tool exports them."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detection.data import Predictions, read_all, read_split, read_training, split_names
from detection.metrics import score
from resight.data.images import image_size
from resight.errors import UserError

NAMES = "cat\ndog\n"


def official_coco(write, root, name, scene):
    write.coco(root / f"annotations/instances_{name}2017.json", root / f"{name}2017", scene)
    write.file(root / f"annotations/captions_{name}2017.json", '{"images": [{"file_name": "a.jpg"}]}')


def cvat_coco(write, root, name, scene):
    name = {"train": "Train", "val": "Validation"}[name]
    write.coco(root / f"annotations/instances_{name}.json", root / "images" / name, scene)


def roboflow_coco(write, root, name, scene):
    folder = root / name.replace("val", "valid")
    write.coco(folder / "_annotations.coco.json", folder, scene)


def json_beside_folders(write, root, name, scene):
    write.coco(root / f"pets_{name}.json", root / name, scene)


def roboflow_voc(write, root, name, scene):
    write.voc(root / name, root / name, scene)


def voc_by_kind(write, root, name, scene):
    write.voc(root / "annotations" / name, root / "images" / name, scene)


def cvat_voc(write, root, name, scene):
    write.devkit(root, nested := {f"{name}/{stem}": objects for stem, objects in scene.items()}, **{name: nested})
    write.file(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,1,1::\n")
    write.images(root / "SegmentationClass", nested)


def roboflow_yolo(write, root, name, scene):
    folder = root / name.replace("val", "valid")
    write.yolo(folder / "labels", folder / "images", scene)
    paths = "train: C:\\Users\\me\\pets\\train\\images\nval: ../valid/images\ntest: ../test/images\n"
    write.file(root / "data.yaml", paths + "nc: 2\nnames: ['cat', 'dog']\n")


def ultralytics(write, root, name, scene):
    write.yolo(root / "labels" / name, root / "images" / name, scene)
    paths = "path: ../datasets/pets\ntrain: [images/train]\nval: images/val\ntest:\n"
    write.file(root / "pets.yml", paths + "names:\n  1: dog\n  0: cat\n")


def cvat_ultralytics(write, root, name, scene):
    write.yolo(root / "labels" / name, root / "images" / name, scene)
    write.file(root / f"{name}.txt", "".join(f"data/images/{name}/{stem}.jpg\n" for stem in scene))
    write.file(root / "data.yaml", "names: {0: cat, 1: dog}\npath: .\ntrain: train.txt\nval: val.txt\n")


def cvat_darknet(write, root, name, scene):
    write.yolo(root / f"obj_{name}_data", root / f"obj_{name}_data", scene)
    write.file(root / f"{name}.txt", "".join(f"data/obj_{name}_data/{stem}.jpg\r\n" for stem in scene))
    write.file(root / "obj.names", NAMES)
    write.file(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n")


def roboflow_darknet(write, root, name, scene):
    write.yolo(root / name, root / name, scene)
    write.file(root / name / "_darknet.labels", NAMES)


@pytest.mark.parametrize(
    "lay_out",
    [
        *(official_coco, cvat_coco, roboflow_coco, json_beside_folders, roboflow_voc, voc_by_kind, cvat_voc),
        *(roboflow_yolo, ultralytics, cvat_ultralytics, cvat_darknet, roboflow_darknet),
    ],
)
def test_splits_that_use_the_same_file_names_stay_apart(lay_out, write, tmp_path):
    root, other = tmp_path / "mes données [1]", {"a": [("dog", 2, 2, 10, 10)], "c": [("cat", 4, 4, 8, 8)]}
    lay_out(write, root, "train", write.scene)
    lay_out(write, root, "val", other)
    train, val = read_training([root])
    assert (write.scene_of(train), write.scene_of(val)) == (write.scene, other)
    assert all("train" in Path(file).relative_to(root).as_posix().lower() for file in train.files)
    assert read_split(root).files.tolist() == read_split(root, "val").files.tolist() == val.files.tolist()
    assert train.sizes.tolist() == [[64, 128]] * 3
    assert train.boxes.dtype == np.float32
    assert [split.problems for split in read_all(root)] == [(), ()]


def label_studio_coco(write, root, scene):
    write.coco(root / "result.json", root / "images", scene, first_id=0, prefix="C:\\Users\\me\\media\\upload\\1\\")


def label_studio_yolo(write, root, scene):
    write.yolo(root / "labels", root / "images", scene)
    write.file(root / "classes.txt", NAMES)
    write.file(root / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')


def label_studio_voc(write, root, scene):
    write.voc(root / "Annotations", root / "images", scene)


def labelimg_yolo(write, root, scene):
    write.yolo(root, root, scene)
    write.file(root / "classes.txt", "\ufeffcat\r\ndog\r\n\r\n")


def cvat_default(write, root, scene):
    write.coco(root / "annotations/instances_default.json", root / "images/default", scene)


@pytest.mark.parametrize(
    "lay_out", [label_studio_coco, label_studio_yolo, label_studio_voc, labelimg_yolo, cvat_default]
)
def test_exports_without_splits(lay_out, write, tmp_path):
    scene = {**write.scene, "é 1.5": [("cat", 1, 1, 9, 9)]}
    lay_out(write, tmp_path, scene)
    (tmp_path / "__MACOSX").mkdir()
    write.file(tmp_path / "._a.xml", b"\0\5")
    (tmp_path / "loop").symlink_to(tmp_path)
    (name,) = split_names(tmp_path)
    assert write.scene_of(read_split(tmp_path, name)) == scene
    for image in list(tmp_path.rglob("*.jpg")):  # as a camera and macOS name them
        image.rename(image.with_name(unicodedata.normalize("NFD", image.name.upper())))
    split = read_split(tmp_path, name)
    assert (len(split), len(split.boxes), split.problems) == (4, 4, ())


def test_an_image_without_annotation_is_background_in_yolo_and_counted_elsewhere(write, tmp_path):
    for lay_out, images in ((label_studio_yolo, 4), (label_studio_voc, 3), (label_studio_coco, 3)):
        lay_out(write, root := tmp_path / lay_out.__name__, write.scene)
        write.images(root / "images", ["extra"])
        split = read_split(root, "all")
        assert len(split) == images
        assert [Path(problem.file).name for problem in split.problems] == ["extra.jpg"] * (4 - images)


@pytest.mark.parametrize("lay_out", [official_coco, roboflow_voc, roboflow_yolo, cvat_ultralytics])
def test_a_missing_image_is_counted_and_not_replaced_by_its_namesake(lay_out, write, tmp_path, caplog):
    for name in ("train", "val"):
        lay_out(write, tmp_path, name, write.scene)
    Path(read_split(tmp_path, "val").files[0]).unlink()
    assert list(write.scene_of(read_split(tmp_path, "val"))) == ["b", "c"]
    assert "1 × annotation left out, its image is missing" in caplog.text


def test_labels_never_move_to_a_namesake_from_another_folder(write, tmp_path):
    label_studio_yolo(write, tmp_path, write.cats(["cam1/1", "cam1/2"]) | {"cam2/1": []})
    (tmp_path / "images/cam1/1.jpg").unlink()
    split = read_split(tmp_path, "all")
    assert write.scene_of(split) == write.cats("2") | {"1": []}
    assert [problem.file for problem in split.problems] == [str(tmp_path / "labels/cam1/1.txt")]


@pytest.mark.parametrize(("lay_out", "stranger"), [(label_studio_yolo, "new"), (labelimg_yolo, "a.drawn")])
def test_images_that_only_lie_near_a_yolo_export_are_not_background(lay_out, stranger, write, tmp_path):
    lay_out(write, tmp_path, write.scene)
    write.images(tmp_path / "photos", [stranger])
    assert write.scene_of(read_split(tmp_path, "all")) == write.scene


def test_without_images_there_is_scoring_but_no_training(write, tmp_path):
    file = write.file(tmp_path / "truth.json", json.dumps(write.document(write.scene)))
    assert write.scene_of(read_split(file, need_images=False)) == write.scene
    with pytest.raises(UserError, match="found none of the images"):
        read_training([file])


def test_two_images_for_one_annotation_are_refused(write, tmp_path):
    write.voc(tmp_path, tmp_path, write.scene)
    write.file(tmp_path / "a.png", write.jpeg)
    with pytest.raises(UserError, match=r"a\.xml: could mean .*a\.jpg or .*a\.png"):
        read_split(tmp_path)


def test_what_is_no_data_set(tmp_path):
    with pytest.raises(UserError, match="holds no annotations"):
        read_split(tmp_path)
    with pytest.raises(UserError, match="no such file"):
        read_split(tmp_path / "absent")


boxes = st.builds(
    lambda name, x, y, width, height: (name, x, y, x + width, y + height),
    *(st.sampled_from(["cat", "dog"]), st.integers(0, 63), st.integers(0, 31), st.integers(2, 65), st.integers(2, 33)),
)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(boxes, max_size=5, unique=True), min_size=1, max_size=4), st.integers(0, 99))
def test_three_formats_give_the_same_boxes_and_scores(write, tmp_path_factory, objects, seed):
    scene = write.scene | {f"more{index}": found for index, found in enumerate(objects)}
    results = []
    for lay_out in (label_studio_coco, label_studio_voc, label_studio_yolo):
        lay_out(write, root := tmp_path_factory.mktemp("formats"), scene)
        truth, random = read_split(root, "all"), np.random.default_rng(seed)
        assert write.scene_of(truth) == scene
        noisy = np.sort((truth.boxes + random.normal(0, 2, truth.boxes.shape)).reshape(-1, 2, 2), axis=1)
        found = Predictions(truth.stated.images, noisy, random.random(len(noisy)), truth.labels)
        held_out = list(write.scene_of(read_split(root)))
        results.append([held_out, *(score(truth, found, metric).summary for metric in ("coco", "voc07", "voc12"))])
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("folder", "images", "boxes", "classes", "problems"),
    [
        ("bccd", 364, 4886, 3, 2),
        ("coco_sample", 100, 852, 80, 0),
        ("exports/flat_voc", 11, 180, 12, 1),
        ("exports/labelimg_voc", 20, 21, 1, 0),
        ("exports/roboflow_coco", 29, 376, 13, 0),
        ("exports/roboflow_yolo", 10, 60, 3, 0),
    ],
)
def test_real_exports(shared_data, folder, images, boxes, classes, problems):
    splits = [split for split in read_all(shared_data / folder) if split.name != "trainval"]
    assert (sum(map(len, splits)), sum(len(split.boxes) for split in splits)) == (images, boxes)
    assert sum(len(split.problems) for split in splits) == problems
    train, val = read_training([shared_data / folder])
    assert train.classes == val.classes
    assert len(train.classes) == classes
    assert not set(train.files) & set(val.files)
    assert [list(image_size(file)) for file in val.files] == val.sizes.tolist()
