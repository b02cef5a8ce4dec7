"""No label is dropped or invented without a word."""

import json
import logging
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from detection.data import Predictions, read_split, read_training, write_coco_results
from detection.data.account import account_of
from detection.metrics import score
from resight.errors import UserError
from resight.options.reading import ReadingOptions


@pytest.fixture
def yolo(write, tmp_path):
    def lay_out(config, root=tmp_path, **splits):
        for name, stems in splits.items():
            write.yolo(root / name / "labels", root / name / "images", write.cats(stems))
        return write.file(root / "data.yaml", config)

    return lay_out


SPLITS = "train: train/images\nval: val/images\n"


def test_every_image_and_box_is_counted_once_and_training_says_so(write, yolo, tmp_path, caplog):
    yolo(SPLITS + "names: [cat]", train="abc", val="d", forgotten="e")
    write.images(tmp_path / "train/images", ["bare", "empty"])
    write.file(tmp_path / "train/labels/empty.txt", "")
    write.file(tmp_path / "train/labels/a.txt", "0 .5 .5 .2 .2\n" * 2 + "0 .5 .5 0 0")
    write.file(tmp_path / "train/images/b.jpg", "no image")
    (tmp_path / "train/images/c.jpg").unlink()
    with caplog.at_level(logging.INFO, "resight"):
        account = account_of(read_training([tmp_path]))
    assert account == {
        "images": {"with boxes": 2, "background": 1, "background, having no label file": 1}
        | {"left out, being unreadable": 1, "left out, being missing": 1},
        "boxes": {
            "used": 2,
            "left out with their image": 2,
            "left out, having no size": 1,
            "left out, being a duplicate": 1,
        },
    }
    assert "Images: 2 with boxes; 1 background; 1 background, having no label file;" in caplog.text
    assert "1 left out, being in no split" in caplog.text


def test_images_without_labels_are_background_or_skipped_as_asked(write, yolo, tmp_path, caplog):
    yolo("names: [cat]", train="a")
    write.images(tmp_path / "train/images", "bc")
    assert len(read_split(tmp_path, "train")) == 3 and "2 of 3 have no label file" in caplog.text
    assert len(read_split(tmp_path, "train", reading=ReadingOptions(unlabelled="skip"))) == 1
    write.images(write.coco(tmp_path / "coco/val.json", tmp_path / "coco", write.cats("a")).parent, "bc")
    assert len(read_split(tmp_path / "coco", "val", reading=ReadingOptions(unlabelled="background"))) == 3


@pytest.mark.parametrize("name", ["3fa81c07-my_b.txt", "my b.jpg.txt", "my%20b.txt"])
def test_label_files_that_a_tool_renamed_find_their_images(write, yolo, tmp_path, name):
    yolo("names: [cat]", train=["a", "my b"])
    (tmp_path / "train/labels/my b.txt").rename(tmp_path / "train/labels" / name)
    assert write.scene_of(read_split(tmp_path, "train")) == write.cats(["a", "my b"])


def test_labels_that_match_no_image_are_refused(yolo, tmp_path):
    yolo("names: [cat]", train=["20240101-cam"])
    (tmp_path / "train/images/20240101-cam.jpg").rename(tmp_path / "train/images/20240102-cam.jpg")
    with pytest.raises(UserError, match="20240101-cam.txt, matches the name of an image"):
        read_training([tmp_path])


@pytest.mark.parametrize("folder", ["runs/detect/predict2/labels", "my_model/output"])
def test_a_models_predictions_are_no_labels(write, yolo, tmp_path, folder):
    yolo(SPLITS + "names: [cat]", train="a", val="b")
    write.images(tmp_path / "val/images", ["bare"])
    for stem in ("b", "bare"):
        write.file(tmp_path / folder / f"{stem}.txt", "0 .4 .4 .2 .2")
    assert write.scene_of(read_split(tmp_path, "val")) == write.cats("b") | {"bare": []}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("val/labels/classes.txt", "dog\ncat"),
        ("notes.json", '{"categories": [{"id": 1, "name": "cat"}, {"id": 0, "name": "dog"}]}'),
    ],
)
def test_lists_of_classes_that_disagree_are_refused_until_one_is_chosen(write, yolo, tmp_path, name, text):
    yolo(SPLITS + "names: [cat, dog]", train="a", val="b")
    other = write.file(tmp_path / name, text)
    with pytest.raises(UserError, match=f"{name}: calls class 0 'dog', but .*data.yaml calls it 'cat'.*--class-names"):
        read_split(tmp_path)
    assert read_split(tmp_path, reading=ReadingOptions(class_names=other)).classes == ("dog", "cat")


def test_a_data_yaml_with_only_a_count_numbers_its_classes(write, yolo, tmp_path):
    yolo(SPLITS + "nc: 2", train="a", val="b")
    assert read_split(tmp_path).classes == ("0", "1")
    write.file(tmp_path / "classes.txt", "cat\ndog")
    assert read_split(tmp_path).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("config", "owners"),
    [
        ("train: [train/images, ../b/train/images]\nval: ../b/val/images", ["ab", "b"]),
        ("path: ../b\n" + SPLITS, ["b", "b"]),
        ("train: {root}/b/train/images\nval: val/images", ["b", "a"]),
    ],
)
def test_a_path_that_exists_is_used_as_written(yolo, tmp_path, config, owners):
    yolo("", tmp_path / "b", train="x", val="y")
    file = yolo(config.format(root=tmp_path) + "\nnames: [cat]", tmp_path / "a", train="x", val="y")
    splits = read_training([file])
    assert ["".join(Path(image).parts[-4] for image in split.files) for split in splits] == owners
    assert all(len(split.boxes) == len(split) for split in splits)


def test_a_guess_does_not_stand_in_for_a_missing_second_set(yolo):
    with pytest.raises(UserError, match="both lead to"):
        read_training([yolo("train: [train/images, ../gone/train/images]\nnames: [cat]", train="xy")])


@pytest.mark.parametrize(
    ("encoding", "stems"),
    [("cp1252", ["été", "èté"]), ("utf-16", ["été", "猫"]), ("gbk", ["猫1", "狗1"]), ("cp1251", ["кот", "кит"])],
)
def test_a_list_of_images_saved_on_windows(write, yolo, tmp_path, encoding, stems):
    yolo("train: train.txt\nnames: [cat]", train=[*stems, "other"])
    write.file(
        tmp_path / "train.txt", "".join(f"D:\\pets\\train\\images\\{it}.jpg\r\n" for it in stems).encode(encoding)
    )
    assert write.scene_of(read_split(tmp_path, "train")) == write.cats(stems)


def test_results_have_ids_of_the_files_own_types(write, tmp_path):
    document = write.document(write.cats("abc"))
    for own, image, item in zip([0, "cam-1", "2"], document["images"], document["annotations"], strict=True):
        image["id"] = item["image_id"] = item["id"] = own
    truth = read_split(write.file(tmp_path / "val.json", json.dumps(document)), need_images=False)
    found = Predictions([0, 1, 2], truth.boxes, [0.9] * 3, truth.labels)
    write_coco_results(tmp_path / "out.json", found, truth)
    loaded = COCO(tmp_path / "val.json").loadRes(str(tmp_path / "out.json"))
    assert [result["image_id"] for result in loaded.anns.values()] == [0, "cam-1", "2"]
    assert score(truth, found).summary["AP"] == pytest.approx(1)
