import json

import numpy as np
import pytest

from detection.data import Predictions, read_predictions, read_split, write_coco_results, write_voc_results
from resight.errors import UserError

RESULT = {"image_id": 7, "category_id": 8, "bbox": [0.1, 2, 0.2, 4], "score": 0.5}


@pytest.fixture
def truth(write, tmp_path):
    document = write.document(write.cats("ab"), classes=("cat", "in/out_door", "yak"), first_id=7)
    return read_split(write.file(tmp_path / "my_val.json", json.dumps(document)), need_images=False)


@pytest.fixture
def found():
    return Predictions([1, 0], np.float32([[0, 2, 10, 20], [0.1, 0.2, 5.3, 7.7]]), np.float32([0.5, 0.3]), [0, 1])


def test_result_files_use_the_data_sets_ids_and_conventions(truth, found, tmp_path):
    write_coco_results(tmp_path / "out.json", found, truth)
    first = json.loads((tmp_path / "out.json").read_text())[0]
    assert first == {"image_id": 8, "category_id": 7, "bbox": [0, 2, 10, 18], "score": 0.5}
    write_voc_results(tmp_path / "voc", found, truth)
    assert (tmp_path / "voc/comp4_det_my_val_cat.txt").read_text() == "8 0.5 1.0 3.0 10.0 20.0\n"
    assert (tmp_path / "voc/comp4_det_my_val_yak.txt").read_text() == ""


@pytest.mark.parametrize("at_once", [1, 10])
@pytest.mark.parametrize("save", [write_coco_results, write_voc_results])
def test_result_files_lose_nothing(truth, found, tmp_path, monkeypatch, save, at_once):
    monkeypatch.setattr("detection.data.predictions.WRITTEN_AT_ONCE", at_once)
    save(tmp_path / "out", found, truth)
    again = read_predictions(tmp_path / "out", truth)
    for field in ("images", "boxes", "scores", "labels"):
        assert np.array_equal(getattr(again, field), getattr(found, field))


def test_a_bom_and_string_ids_are_accepted_and_sizes_stay_exact(truth, write, tmp_path):
    file = write.file(tmp_path / "out.json", "\ufeff" + json.dumps([RESULT | {"image_id": "007", "category_id": "8"}]))
    found = read_predictions(file, truth)
    assert (found.images.tolist(), found.labels.tolist(), found.xywh.tolist()) == ([0], [1], [RESULT["bbox"]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 0}, r"category ids 0, .* 7 \(cat\)"),
        ({"image_id": "x"}, "image ids 'x'"),
        ({"bbox": [float("nan")] * 4}, "NaN"),
        ({"score": "inf"}, "NaN or infinite"),
        ({"bbox": [9, 9, -2, 2]}, "negative size"),
        ({"score": None}, r"\[1\].score"),
    ],
)
def test_bad_coco_results_are_refused(truth, write, tmp_path, change, cause):
    with pytest.raises(UserError, match=f"out.json.*{cause}"):
        read_predictions(write.file(tmp_path / "out.json", json.dumps([RESULT, RESULT | change])), truth)


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("comp4_det_test_cta.txt", "7 .5 1 1 9 9", "no class 'cta'"),
        ("comp4_det_test_cat.txt", "7 1 1 9 9", "image score xmin"),
        ("cat.txt", "7 .5 1 1 9 9", "has no comp4_det"),
    ],
)
def test_bad_devkit_results_are_refused(truth, write, tmp_path, name, line, cause):
    with pytest.raises(UserError, match=cause):
        read_predictions(write.file(tmp_path / "out" / name, line).parent, truth)


def test_results_for_a_test_server(write, tmp_path, found):
    document = write.document(write.scene)
    del document["annotations"]
    write.images(tmp_path / "test2017", write.scene)
    write.file(tmp_path / "annotations/image_info_test-dev2017.json", json.dumps(document))
    truth = read_split(tmp_path, "test-dev2017")
    assert (len(truth), truth.labelled) == (3, False)
    write_coco_results(tmp_path / "out.json", found, truth)
    assert [result["image_id"] for result in json.loads((tmp_path / "out.json").read_text())] == [2, 1]
