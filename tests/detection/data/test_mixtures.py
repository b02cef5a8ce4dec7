"""Folders that hold more than one export, and files that bend their format."""

import json

import pytest

from benchmarks import reading
from benchmarks.reading import export
from detection.data import read_all, read_split, read_training
from detection.data.recognising import has_annotations
from resight.errors import UserError

BOX = ("bolt", 8, 24, 40, 48)
CORNERS = "<bndbox><xmin>9</xmin><ymin>25</ymin><xmax>40</xmax><ymax>48</ymax></bndbox>"
PLACE = {"x": 6.25, "y": 25, "width": 25, "height": 25, "original_width": 128, "original_height": 96}


def bolts(stems):
    return {stem: [BOX] for stem in stems}


def test_an_image_annotated_in_another_format_is_not_background(write, tmp_path):
    split = read_split(
        export(tmp_path, bolts("abcdefg"), reading.yolo(bolts("abcde")) | reading.voc(bolts("f"))), "all"
    )
    assert write.scene_of(split) == bolts("abcde") | {"g": []}
    assert "f.xml is VOC" in split.problems[0].message


def test_a_coco_copy_of_the_validation_split_does_not_hide_the_training_split(tmp_path):
    export(tmp_path / "train", bolts("ab"), reading.yolo(bolts("ab")))
    export(tmp_path / "val", bolts("c"), reading.yolo(bolts("c")) | reading.coco(bolts("c")))
    assert [(it.name, it.format, len(it)) for it in read_training([tmp_path])] == [
        ("train", "yolo", 2),
        ("val", "yolo", 1),
    ]


def test_a_split_in_another_format_is_named(tmp_path, caplog):
    export(tmp_path / "train", bolts("ab"), reading.coco(bolts("ab")))
    export(tmp_path / "val", bolts("c"), reading.voc(bolts("c")))
    assert [split.name for split in read_all(tmp_path)] == ["train"]
    assert "val split is in another format, VOC" in caplog.text


def test_two_exports_are_merged_only_if_they_do_not_disagree(tmp_path):
    def read(box):
        newer = {"project-2.json": reading.label_studio({"a": [box]})["project-1.json"]}
        return read_split(export(tmp_path, bolts("a"), reading.label_studio(bolts("a")) | newer), "all")

    assert (len(read(BOX).boxes), len(read(("hex nut", 9, 24, 40, 48)).boxes)) == (1, 2)
    with pytest.raises(UserError, match="project-2.json: gives .*a.jpg other boxes than .*project-1.json"):
        read(("bolt", 9, 24, 40, 48))


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": f"<Annotation><Object><Name>bolt</Name>{CORNERS}</Object></Annotation>"},
        {"a.xml": f"<annotation><objects><object><name>bolt</name>{CORNERS}</object></objects></annotation>"},
        {"a.txt": "0 .1875 .375 .25 .25 .0625 .25 .3125 .25 .2 .5", "classes.txt": "bolt"},
        {"boxes.csv": "file,class_id,x1,y1,x2,y2\na.jpg,1,8,24,40,48", "classes.txt": "nut\nbolt"},
        {"a.json": reading.createml(bolts("a"))["annotations.json"].replace('"image"', '"imageFilename"')},
        {"a.json": reading.coco(bolts("a"))["_annotations.coco.json"].replace("32, 24]", '40, 48], "bbox_mode": 0')},
        {"a.json": json.dumps([{"image": "a.jpg", "id": 1, "box": [PLACE], "label": [PLACE | {"labels": ["bolt"]}]}])},
    ],
)
def test_dialects(write, tmp_path, files):
    split = read_split(export(tmp_path, bolts("a"), files), "all")
    assert (write.scene_of(split), split.problems) == (bolts("a"), ())


def test_a_voc_object_with_two_boxes_keeps_both(tmp_path):
    text = f"<annotation><object><name>bolt</name>{CORNERS}{CORNERS.replace('40', '90')}</object></annotation>"
    assert read_split(export(tmp_path, bolts("a"), {"a.xml": text}), "all").boxes[:, 2].tolist() == [40, 90]


def test_boxes_under_an_unknown_key_are_not_background(tmp_path):
    row = {"file_name": "a.jpg", "objects": {"boxes": [[1, 2, 8, 6]], "names": ["bolt"]}}
    with pytest.raises(UserError, match="metadata.jsonl, line 1: .*bbox"):
        read_split(export(tmp_path, bolts("a"), {"metadata.jsonl": json.dumps(row)}), "all")


def test_labelimgs_create_ml_file_without_boxes_is_background(write, tmp_path):
    files = reading.createml(bolts("a")) | {"b.json": '[{"image": "b.jpg", "verified": false, "annotations": []}]'}
    assert write.scene_of(read_split(export(tmp_path, bolts("ab"), files), "all")) == bolts("a") | {"b": []}


@pytest.mark.parametrize("paths", ["train: Images", "val: ./images/\ntrain: images"])
def test_a_data_yaml_may_spell_a_folder_otherwise(write, tmp_path, paths):
    files = reading.yolo(bolts("ab")) | {"data.yaml": f"{paths}\nnc: 3"}
    assert write.scene_of(read_split(export(tmp_path, bolts("ab"), files), "train")) == bolts("ab")


@pytest.mark.parametrize(
    ("name", "text", "annotates"),
    [
        ("confusion.txt", "10 2 3 4 5\n1 2 3 4 5", False),
        ("meta.json", '{"data_points": 9}', False),
        ("cat/Label/a.txt", "Tabby cat 8.0 4.0 40.5 20.0", True),
        ("cat/renamed.txt", "0\t.5\t.5\t2e-01\t2e-01", True),
        ("truth.json", '[{"name": "a.jpg", "box2d": {}}]', True),
    ],
)
def test_files_beside_class_folders_are_annotations_only_if_they_concern_images(write, tmp_path, name, text, annotates):
    write.images(tmp_path, ["cat/a", "dog/b"])
    write.file(tmp_path / name, text)
    assert has_annotations(tmp_path) == annotates
