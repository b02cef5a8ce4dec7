import json

import pytest
from resight_tools import check_data

from detection.data import Predictions, read_split, read_training, split_names
from detection.metrics import score
from detection.metrics.ilsvrc import Examples
from resight.errors import UserError

CAT, DOG = "n02121808", "n02084071"
BOX = (8, 4, 40, 36)


def lay_out(write, base, task, part, scene, below=""):
    for stem, objects in scene.items():
        write.file(base / f"Data/{task}/{part}/{below}{stem}.JPEG", write.jpeg)
        if objects is not None:
            from_zero = [(name, x1 - 1, y1 - 1, x2 - 1, y2 - 1) for name, x1, y1, x2, y2 in objects]
            write.file(base / f"Annotations/{task}/{part}/{below}{stem}.xml", write.xml(from_zero))


@pytest.fixture
def det(write, tmp_path):
    base = tmp_path / "ILSVRC"
    lay_out(write, base, "DET", "train", {"t1": [(CAT, *BOX), ("n0", *BOX)], "t2": None}, "ILSVRC2013_train/n1/")
    lay_out(write, base, "DET", "val", {"v1": [(DOG, *BOX)], "v2": [(CAT, *BOX), (DOG, *BOX)], "v3": [(CAT, *BOX)]})
    write.file(base / "Data/DET/test/x.JPEG", write.jpeg)
    write.file(base / "ImageSets/DET/val.txt", "v1 1\nv2 2\nv3 3\n")
    write.file(base / "ImageSets/DET/val1.txt", "v1 1\n")
    write.file(base / "devkit/data/det_lists/val2.txt", "v2 1\r\nv3 2\r\n")
    write.file(base / "devkit/data/map_det.txt", f"{CAT} 59 domestic cat\n{DOG} 58 dog\n")
    write.file(base / "devkit/data/ILSVRC2015_det_validation_blacklist.txt", f"2 {CAT}\n")
    return tmp_path


def test_det_trains_on_train_and_val1_and_validates_on_val2(write, det):
    assert split_names(det) == ["train", "val", "val1", "val2", "test"]
    train, val = read_training([det], ["train", "val1"], "val2")
    assert write.scene_of(train) == {"t1": [("domestic cat", *BOX)], "v1": [("dog", *BOX)]}
    assert (val.image_ids.tolist(), val.classes, val.class_ids) == (["v2", "v3"], ("dog", "domestic cat"), (58, 59))
    assert [it.message.partition(" (")[0] for it in train.problems] == ["box dropped, its class is not in the list: n0"]
    assert not read_split(det, "test").labelled


def test_the_devkits_excluded_pairs_leave_the_score(det):
    wrong_then_right = Predictions([0, 1], [(90, 40, 120, 60), BOX], [0.9, 0.8], [1, 1])
    assert score(read_split(det, "val2"), wrong_then_right, "ilsvrc-det").per_class == {"dog": 0, "domestic cat": 1}
    next(det.rglob("*blacklist.txt")).unlink()
    assert score(read_split(det, "val2"), wrong_then_right, "ilsvrc-det").per_class["domestic cat"] == 0.25


@pytest.mark.parametrize("kaggle", [False, True])
def test_loc_reads_alike_from_xml_and_from_kaggles_tables(write, tmp_path, kaggle):
    first, second, base = "ILSVRC2012_val_00000001", "ILSVRC2012_val_00000002", tmp_path / "ILSVRC"
    train, val = {f"{CAT}_1": [(CAT, 0, 0, 128, 64)]}, {first: [(DOG, *BOX), (DOG, 1, 2, 9, 9)], second: [(CAT, *BOX)]}
    lay_out(write, base, "CLS-LOC", "train", dict.fromkeys(train) if kaggle else train, f"{CAT}/")
    lay_out(write, base, "CLS-LOC", "val", dict.fromkeys(val) if kaggle else val)
    if kaggle:
        header = "\ufeffImageId,PredictionString\r\n"
        write.file(tmp_path / "LOC_train_solution.csv", f"{header}{CAT}_1,{CAT} 0 0 127 63 \r\n")
        rows = f'{second},"{CAT} 8 4 39 35"\n{first},{DOG} 8 4 39 35 {DOG} 1 2 8 8 \n'
        write.file(tmp_path / "LOC_val_solution.csv", header + rows)
    assert [write.scene_of(split) for split in read_training([tmp_path])] == [train, val]

    write.file(base / "devkit/data/map_clsloc.txt", f"{CAT} 1 cat\n{DOG} 2 dog\n")
    write.file(base / "devkit/data/ILSVRC2015_clsloc_validation_blacklist.txt", "1\n")
    split = read_split(tmp_path)
    assert (split.classes, split.class_ids, Examples.of(split).images.tolist()) == ((DOG, CAT), (2, 1), [1])


def test_two_tasks_in_one_folder_are_never_mixed(write, det):
    lay_out(write, det / "ILSVRC", "CLS-LOC", "val", {"a": [(CAT, *BOX)]})
    with pytest.raises(UserError, match="several ImageNet tasks"):
        read_split(det)
    assert read_split(det / "ILSVRC/Data/CLS-LOC", "val").image_ids.tolist() == ["a"]


def test_tiny_imagenet(write, tmp_path):
    write.file(tmp_path / "wnids.txt", f"{CAT}\n{DOG}\n")
    write.file(tmp_path / f"train/{CAT}/images/{CAT}_0.JPEG", write.jpeg)
    write.file(tmp_path / f"train/{CAT}/{CAT}_boxes.txt", f"{CAT}_0.JPEG\t0\t4\t63\t35\n")
    write.file(tmp_path / "val/images/val_0.JPEG", write.jpeg)
    table = write.file(tmp_path / "val/val_annotations.txt", f"val_0.JPEG\t{DOG}\t8\t4\t39\t35\n")
    expected = [{f"{CAT}_0": [(CAT, 0, 4, 64, 36)]}, {"val_0": [(DOG, *BOX)]}]
    assert [write.scene_of(split) for split in read_training([tmp_path])] == expected
    table.write_text(f"val_0.JPEG\t{DOG}\t8\t4\t39\n")
    with pytest.raises(UserError, match=r"val_annotations\.txt: .* should be"):
        read_split(tmp_path)


def test_check_data_takes_dets_image_folder_for_detection_data(det):
    outputs = ["--json", str(det / "check.json"), "--out", str(det / "check.html")]
    check_data.main(["--data", str(det / "ILSVRC/Data/DET"), "--split", "val1", *outputs])
    assert json.loads((det / "check.json").read_text())["classes"] == {"dog": 1, "domestic cat": 0}
