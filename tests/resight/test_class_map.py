import json
from collections import Counter

import numpy as np
import pytest
import torch
from resight_tools import check_data
from resight_tools.scenes import write_class_folders

import classification
import detection
from classification.checking import check_data as check_classes
from classification.data import DataSet
from detection.checking import check_data as check_boxes
from detection.data import read_split, read_training
from resight.checkpoints.weights import read_weights
from resight.errors import UserError
from resight.options.reading import ReadingOptions

# A merge, a swap and a drop.
CHANGES = {"disc": "star", "square": "triangle", "triangle": "square", "cross": None}


def counts(split):
    return Counter(split.classes[label] for label in split.labels)


def expected(before):
    return {"star": before["star"] + before["disc"], "square": before["triangle"], "triangle": before["square"]}


def test_boxes_are_renamed_merged_and_dropped(scenes, tmp_path):
    before, after = read_split(scenes, "train"), read_split(scenes, "train", reading=ReadingOptions(class_map=CHANGES))
    assert counts(after) == expected(counts(before)) and len(after) == len(before)
    np.testing.assert_array_equal(after.boxes, before.boxes[before.labels != before.classes.index("cross")])
    np.testing.assert_array_equal(after.stated.labels, after.labels)
    assert after.class_ids[after.classes.index("star")] == before.class_ids[before.classes.index("star")]
    flags = ["--data", scenes, "--split", "val", "--out", tmp_path / "a.html", "--json", tmp_path / "a.json"]
    check_data.main([*map(str, flags), "--class-map", json.dumps(CHANGES)])
    checked, stated = json.loads((tmp_path / "a.json").read_text()), counts(read_split(scenes, "val"))
    assert checked["classes"] == expected(stated)
    dropped = stated["cross"]
    assert checked["account"]["boxes"] == {"used": stated.total() - dropped, "left out by --class-map": dropped}


def test_a_name_that_the_data_lacks_is_refused(scenes, tmp_path):
    write_class_folders(tmp_path, 2, np.random.default_rng(0))
    reading = ReadingOptions(class_map={"stra": "sun"})
    for read in (
        lambda: read_split(scenes, reading=reading),
        lambda: read_training([scenes], reading=reading),
        lambda: DataSet(tmp_path, reading).read("all"),
        lambda: check_boxes(scenes, reading=reading),
        lambda: check_classes(tmp_path, reading=reading),
    ):
        with pytest.raises(UserError, match="has no class 'stra'.*Did you mean 'star'"):
            read()


def test_a_classifiers_classes_are_mapped_and_keep_their_outputs(tmp_path):
    write_class_folders(data := tmp_path / "shapes", 3, np.random.default_rng(0))
    after = DataSet(data, ReadingOptions(class_map=CHANGES)).read("all")
    assert counts(after) == expected(counts(DataSet(data).read("all")))
    assert {after.classes[label] for label in after.labels[np.char.startswith(after.files, "disc")]} == {"star"}
    account = check_classes(data, reading=ReadingOptions(class_map=CHANGES)).account
    assert account == {"images": {"used": 12, "left out by --class-map": 3}}
    options = {"data": data, "steps": 1, "batch_size": 4, "lr": 1e-12}
    classification.train(classification.TrainConfig(out=tmp_path / "a", backbone="resnet8", **options))
    options |= {"weights": str(tmp_path / "a"), "class_map": {"star": "sun", "cross": None}}
    classification.train(classification.TrainConfig(out=tmp_path / "b", **options))
    first, second = (read_weights(tmp_path / name) for name in "ab")
    assert second.description["classes"] == ["disc", "square", "sun", "triangle"]
    torch.testing.assert_close(second.tensors["fc.weight"], first.tensors["fc.weight"][1:])


def test_a_detector_trains_on_with_classes_renamed_removed_and_reordered(trained_detector, scenes, tmp_path):
    run, _ = trained_detector
    for split in "train", "val":
        (tmp_path / split).symlink_to(scenes / split)
        document = json.loads(read_split(scenes, split).source.read_text())
        for item in document["categories"] + document["annotations"]:
            item["id" if "name" in item else "category_id"] *= -1
        (tmp_path / f"{split}.json").write_text(json.dumps(document))
    # The rate is ruinous, so only a run that scores its start, and returns to it, can pass.
    options = {"weights": str(run), "steps": 2, "batch_size": 2, "lr": 0.05, "device": "cpu"}
    class_map = {"star": "sun", "disc": None}
    second = detection.train(detection.TrainConfig(data=tmp_path, out=tmp_path / "on", class_map=class_map, **options))
    assert list(second.evaluation.per_class) == ["cross", "sun", "square", "triangle"]
    before, after = (read_weights(it).tensors["roi_heads.predictor.cls_score.weight"] for it in (run, tmp_path / "on"))
    assert torch.equal(after, before[[0, 5, 4, 3, 2]])
