from pathlib import Path

import numpy as np
import pytest

from detection.data import match_classes, read_all, read_split, read_training, split_names
from resight.errors import UserError


def stems(split):
    return "".join(sorted(Path(file).stem for file in split.files))


@pytest.fixture
def devkit(write, tmp_path):
    """Like the real one: 2012's test labels are withheld, and some XML files are in no list."""
    root = tmp_path / "VOCdevkit"
    lists = {"train": "ab", "val": "cd", "trainval": "abcd", "test": "ef", "cat_train": ["a -1", "b  1"]}
    write.devkit(root / "VOC2007", write.cats("abcdef"), **lists)
    write.devkit(root / "VOC2012", write.cats("ghijz"), train="gh", val="ij", trainval="ghij", test="kl")
    write.images(root / "VOC2012/JPEGImages", "kl")
    return root


@pytest.mark.parametrize(
    ("train_split", "val_split", "expected"),
    [
        ([], None, ("abgh", "cdij")),
        (["trainval"], None, ("abcdghij", "ef")),
        (["trainval"], "test", ("abcdghij", "ef")),
        (["train", "trainval"], "VOC2007/test", ("abcdghij", "ef")),
        (["VOC2012/train"], "VOC2012/val", ("gh", "ij")),
    ],
)
def test_several_years(devkit, train_split, val_split, expected):
    for data in ([devkit], [devkit.parent], [devkit / "VOC2007", devkit / "VOC2012"]):
        assert tuple(map(stems, read_training(data, train_split, val_split))) == expected


def test_training_on_every_labelled_split_holds_out_a_part_that_its_name_finds_again(devkit):
    train, val = read_training([devkit], ["trainval", "VOC2007/test"])
    assert "".join(sorted(stems(train) + stems(val))) == "abcdefghij"
    assert val.name == "VOC2007/trainval-holdout"
    assert stems(read_split(devkit, val.name)) == stems(val) != ""


def test_the_default_for_evaluation_is_not_part_of_trainval(devkit):
    assert stems(read_split(devkit)) == stems(read_split(devkit / "VOC2007")) == "ef"
    assert stems(read_split(devkit / "VOC2007/ImageSets/Main/val.txt")) == "cd"


def test_listing_and_covering_a_devkit(devkit):
    assert split_names(devkit / "VOC2007") == ["test", "train", "trainval", "val"]
    splits = {split.name: split for split in read_all(devkit)}
    assert list(splits) == [*split_names(devkit), "VOC2012/unlisted"]
    assert stems(splits["VOC2012/unlisted"]) == "z"
    assert [name for name, split in splits.items() if not split.labelled] == ["VOC2012/test"]
    assert splits["VOC2012/test"].sizes.tolist() == [[64, 128]] * 2


def test_unknown_ambiguous_and_unlabelled_splits_are_refused(devkit):
    with pytest.raises(UserError, match=r"no split 'tset'\. Choose from VOC2007/test"):
        read_split(devkit, "tset")
    with pytest.raises(UserError, match="as in VOC2007/val"):
        read_split(devkit, "val")
    with pytest.raises(UserError, match="has no labels"):
        read_training([devkit], ["VOC2012/test"])


def test_an_overlap_that_is_asked_for_is_said_aloud(devkit, caplog):
    assert tuple(map(stems, read_training([devkit / "VOC2007"], ["trainval"], "val"))) == ("abcd", "cd")
    assert "2 of the 2 validation images are also trained on" in caplog.text


@pytest.mark.parametrize("val", ["cd", "bc"])
def test_an_overlap_in_the_lists_leaves_training(write, tmp_path, caplog, val):
    train, _ = read_training([write.devkit(tmp_path, write.cats("abcd"), train="abc", val=val)])
    assert set(stems(train)) == set("abc") - set(val)
    assert "also listed for training" in caplog.text


@pytest.mark.parametrize("config", ["train: images", "train: images\nval: images"])
def test_evaluation_finds_the_part_that_training_held_out(write, tmp_path, config):
    root = tmp_path / "my_test_data"
    copies = [f"photo{photo}_jpg.rf.{copy}" for photo in range(10) for copy in "ab"]
    write.yolo(root / "labels", root / "images", write.cats(copies))
    write.file(root / "data.yaml", config + "\nnames: [cat, dog]")
    train, val = read_training([root])
    assert 2 <= len(val) == 20 - len(train) <= 8
    photos = [{name.partition(".")[0] for name in split.image_ids} for split in (train, val)]
    assert not photos[0] & photos[1]
    for again in (read_split(root), read_split(root, "val"), read_training([root], ["train"], "val")[1]):
        assert again.files.tolist() == val.files.tolist()
    assert len(read_training([root], ["train"], "val")[0]) == len(train)


def test_without_a_validation_split_the_test_split_stays_unseen(write, tmp_path):
    write.devkit(tmp_path, write.cats("abcdefg"), train="abcde", test="fg")
    train, val = read_training([tmp_path])
    assert "".join(sorted(stems(train) + stems(val))) == "abcde"
    assert stems(val) == stems(read_split(tmp_path, "val")) != ""
    assert stems(read_split(tmp_path)) == "fg"


def test_a_training_file_and_a_validation_file(write, tmp_path):
    files = [
        write.coco(tmp_path / f"{n}.json", tmp_path / n, write.cats(s)) for n, s in (("train", "ab"), ("val", "c"))
    ]
    assert tuple(map(stems, read_training(files))) == tuple(map(stems, read_training(files, (), "val"))) == ("ab", "c")


def test_sources_of_different_formats_agree_on_classes_by_name(write, tmp_path):
    box = (2, 2, 20, 20)
    for name, stem in (("train", "a"), ("val", "b")):
        scene = {stem: [("airplane", *box)]}
        write.coco(tmp_path / f"one/{name}.json", tmp_path / "one" / name, scene, classes=("dog", "airplane"))
    scene = {"c": [("aeroplane", *box), ("cat", *box)], "d": [("Dog", *box)]}
    write.devkit(tmp_path / "two", scene, train="c", val="d")
    train, val = read_training([tmp_path / "one", tmp_path / "two"])
    assert (train.classes, train.class_ids) == (val.classes, val.class_ids) == (("dog", "airplane", "cat"), (1, 2, 3))
    assert (train.labels.tolist(), val.labels.tolist()) == ([1, 1, 2], [1, 0])
    assert (val.stated.images.tolist(), val.stated.labels.tolist()) == ([0, 1], [1, 0])


def test_subset_and_relabelling(write, tmp_path):
    split = read_split(write.coco(tmp_path / "val.json", tmp_path, write.scene))
    part = split.subset([2, 1, 0, 2]).with_classes(["bird", "Dog", "cat"])
    assert (part.image_ids.tolist(), part.starts.tolist()) == ([3, 2, 1, 3], [0, 1, 1, 3, 4])
    assert (part.labels.tolist(), part.class_ids) == ([1, 2, 1, 1], (3, 2, 1))
    assert np.array_equal(part.stated.xywh[:, :2], part.boxes[:, :2])
    assert part.stated.images.tolist() == [0, 2, 2, 3]
    assert len(split.subset([])) == 0
    with pytest.raises(UserError, match="has objects of dog"):
        split.with_classes(["cat"])


def test_match_classes():
    coco = ["airplane", "motorcycle", "couch", "tv", "dining table", "potted plant"]
    voc = ["aeroplane", "motorbike", "sofa", "tvmonitor", "diningtable", "pottedplant"]
    assert match_classes(voc, coco) == match_classes(coco, voc) == list(range(6))
    assert match_classes(["Traffic_Light", "yak"], ["car", "traffic light"]) == [1, None]
    assert match_classes(["a", "A"], ["A", "a"]) == [1, 0]
    assert match_classes(["a", "A"], ["A"]) == [None, 0]
