import json

import numpy as np
import pytest

from detection.data import Predictions, read_split
from detection.evaluation.label_errors import KINDS, find_label_errors

CAT, DOG = 0, 1
BOX, FAR = [100, 100, 200, 200], [300, 300, 360, 380]


@pytest.fixture
def suspects(tmp_path):
    """Of one image's labels (box, class[, crowd]) and detections (box, class, score): those that score 0.5 or more."""

    def find(labels, detections, judged=None):
        entries = [
            {"id": n, "image_id": 1, "category_id": label, "bbox": [x, y, right - x, bottom - y], "iscrowd": len(crowd)}
            for n, ((x, y, right, bottom), label, *crowd) in enumerate(labels)
        ]
        content = {
            "images": [{"id": n, "file_name": f"{n}.jpg", "height": 500, "width": 500} for n in range(3)],
            "categories": [{"id": CAT, "name": "cat"}, {"id": DOG, "name": "dog"}],
            "annotations": [{"id": 99, "image_id": 0, "category_id": CAT, "bbox": [1, 1, 9, 9]}, *entries],
        }
        (tmp_path / "truth.json").write_text(json.dumps(content))
        truth = read_split(tmp_path / "truth.json", need_images=False)
        boxes, classes, scores = ([detection[n] for detection in detections] for n in range(3))
        found = Predictions([1] * len(scores), np.array(boxes, float), scores, classes)
        errors = find_label_errors(truth, found, ~truth.ignored if judged is None else np.array([True, *judged]))
        assert ((errors.scores > 0) & (errors.scores < 1)).all()
        return [
            (KINDS[kind], row, detection) for kind, row, detection, score in zip(*errors, strict=True) if score >= 0.5
        ]

    return find


def test_each_fault_is_reported_once_with_its_label_and_what_the_model_sees(suspects):
    assert suspects([(BOX, CAT)], [(FAR, DOG, 0.6), (FAR, CAT, 0.9), (BOX, CAT, 0.9)]) == [("missed object", -1, 1)]
    assert suspects([], [(FAR, CAT, 0.9)]) == [("missed object", -1, 0)]
    assert suspects([(BOX, CAT)], [(BOX, CAT, 0.05), (BOX, DOG, 0.9)]) == [("wrong class", 1, 1)]
    for loose in [80, 80, 230, 220], [60, 60, 240, 240], [130, 100, 230, 200], [115, 115, 185, 185]:
        assert suspects([(loose, CAT)], [(BOX, CAT, 0.9)]) == [("loose box", 1, 0)]


def test_a_models_ordinary_slips_are_no_suspects(suspects):
    assert suspects([(BOX, CAT)], [([103, 96, 204, 202], CAT, 0.9), (BOX, DOG, 0.4), (FAR, DOG, 0.1)]) == []
    assert suspects([(BOX, CAT)], [([130, 100, 230, 200], CAT, 0.2)]) == []
    assert suspects([(BOX, CAT)], []) == []


def test_overlapping_objects_are_not_taken_for_each_other(suspects):
    beside = [120, 100, 220, 200]
    assert suspects([(BOX, CAT), (beside, DOG)], [(BOX, CAT, 0.1), (beside, DOG, 0.95)]) == []
    assert suspects([(BOX, CAT), (beside, CAT)], [(beside, CAT, 0.95)]) == []


def test_crowds_and_classes_that_the_model_lacks_raise_no_suspicion(suspects):
    assert suspects([([50, 50, 450, 450], CAT, "crowd")], [(BOX, CAT, 0.9), (FAR, CAT, 0.9)]) == []
    assert suspects([(BOX, DOG)], [(BOX, CAT, 0.9)], judged=[False]) == []
