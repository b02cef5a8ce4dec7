from pathlib import Path

import numpy as np
import pytest

from detection.data import Predictions
from detection.data.imagenet import FORMAT
from detection.data.repair import repair
from detection.data.sheet import CROWD, DIFFICULT, Sheet
from detection.metrics import score
from detection.metrics.ilsvrc import Examples, oracle_misses, top5_misses

BIG = (0, 0, 100, 100)
FAR = (300, 300, 400, 400)


def truth_of(*objects, crowd=(), difficult=(), images=3):
    """Objects are (image, label, box); `crowd` and `difficult` are places among them."""
    sheet = Sheet(FORMAT, classes=dict(enumerate("abcdefg")))
    for image in range(images):
        sheet.image(str(image), 500, 500)
    for place, (sheet.current, label, box) in enumerate(objects):
        sheet.box(label, box, CROWD * (place in crowd) + DIFFICULT * (place in difficult))
    return repair(sheet, "val", Path("here"), need_images=False)


def found(*detections):
    """(image, label, box), best first."""
    images, labels, boxes = zip(*detections, strict=True)
    return Predictions(images, np.array(boxes, float), -np.arange(len(images)), labels)


def mean_ap(truth, predictions, metric="ilsvrc-det", **options):
    return score(truth, predictions, metric, **options).summary["mAP"]


@pytest.mark.parametrize(
    ("box", "detection", "expected"),
    [
        ((10, 10, 20, 20), (5, 5, 25, 25), 1),  # the devkit's example: IoU and threshold are both 100 / 400
        ((10, 10, 20, 20), (5, 5, 26, 25), 0),
        (BIG, (0, 0, 100, 50), 1),  # 10,000 / 12,100 is capped at 0.5
        (BIG, (0, 0, 100, 49), 0),
    ],
)
def test_small_objects_get_a_lower_threshold(box, detection, expected):
    assert mean_ap(truth_of((0, 0, box)), found((0, 0, detection))) == expected


def test_a_detection_takes_the_best_free_object_where_voc_gives_no_second_choice():
    truth, twice = truth_of((0, 0, BIG), (0, 0, (0, 0, 100, 80))), found((0, 0, BIG), (0, 0, BIG))
    assert (mean_ap(truth, twice), mean_ap(truth, twice, "voc12")) == (1, 0.5)
    assert mean_ap(truth, twice, max_detections=1) == 0.5


def test_ap_is_the_area_under_the_envelope():
    truth = truth_of((0, 0, BIG), (1, 0, BIG), (2, 0, BIG))
    assert mean_ap(truth, found((0, 0, BIG), (0, 0, BIG), (1, 0, BIG))) == pytest.approx((1 + 2 / 3) / 3)


def test_an_excluded_pair_loses_its_objects_and_detections_but_other_classes_stay():
    truth = truth_of((0, 0, BIG), (0, 0, (0, 0, 9, 9)), (0, 1, BIG), (1, 0, BIG), crowd=[1])
    scores = score(truth, found((0, 0, FAR), (0, 1, FAR), (0, 1, BIG), (1, 0, BIG)), "ilsvrc-det")
    assert [scores.per_class[name] for name in "abc"] == [1, 0.5, None]


def test_difficult_objects_neither_count_nor_cost():
    truth = truth_of((0, 0, BIG), (1, 0, BIG), (2, 0, BIG), difficult=[0, 2])
    assert mean_ap(truth, found((0, 0, BIG), (0, 0, BIG), (1, 0, BIG))) == 1


def test_det_equals_voc_where_objects_are_large_and_apart():
    rng = np.random.default_rng(0)
    objects = [(image, int(rng.integers(3)), box) for image in range(30) for box in (BIG, FAR)]
    guesses = [(image, label, box + rng.uniform(-25, 25, 4)) for image, label, box in objects * 3]
    truth, predictions = truth_of(*objects, images=30), found(*(guesses[i] for i in rng.permutation(len(guesses))))
    assert 0.3 < mean_ap(truth, predictions) == mean_ap(truth, predictions, "voc12") < 1


@pytest.mark.parametrize(
    ("guesses", "top5", "oracle"),
    [
        ([(0, (0, 0, 100, 50))], False, False),  # IoU is exactly 0.5
        ([(0, (0, 0, 100, 49))], True, True),
        ([(0, FAR)], False, False),  # any instance will do
        ([(1, BIG)], True, True),
        ([(label, BIG) for label in (1, 2, 3, 4, 0)], False, False),
        ([(label, BIG) for label in (1, 2, 3, 4, 5, 0)], True, False),  # a sixth guess
        ([(0, (150, 150, 250, 250)), (0, BIG)], False, True),  # the oracle has one box
    ],
)
def test_an_image_is_right_if_one_of_five_guesses_has_its_class_and_place(guesses, top5, oracle):
    truth, predictions = truth_of((1, 0, BIG), (1, 0, FAR)), found((0, 0, BIG), *((1, *guess) for guess in guesses))
    assert (top5_misses(truth, predictions).tolist(), oracle_misses(truth, predictions).tolist()) == ([top5], [oracle])


def test_each_class_of_an_image_is_one_example_unless_it_is_only_ignored():
    truth = truth_of((0, 2, BIG), (0, 2, FAR), (0, 1, BIG), (1, 0, BIG), (2, 0, BIG), crowd=[3], difficult=[4])
    assert np.array(Examples.of(truth)).T.tolist() == [[0, 1], [0, 2]]
    assert top5_misses(truth, found((0, 2, BIG))).tolist() == [True, False]
