import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.data import Predictions, read_predictions, read_split
from detection.evaluation.scorecard import resamples_of, scorecard
from detection.metrics import score

IMAGES, CLASSES = 12, 3


@pytest.fixture
def case(tmp_path):
    """Objects with crowds and a rare class, and detections near them and anywhere."""
    rng = np.random.default_rng(0)
    objects, results = [], []
    for number in range(70):
        place = {"image_id": int(rng.integers(1, IMAGES)), "category_id": int(rng.integers(2)) if number else 2}
        box = rng.uniform([0, 0, 20, 20], [100, 100, 90, 90]).round(1)
        objects.append(place | {"bbox": box.tolist(), "area": box[2] * box[3], "iscrowd": int(number % 9 == 8)})
        for spread in 2, 6, 15:
            near = np.abs(box + rng.normal(0, spread, 4)).round(1) + 1
            results.append(place | {"bbox": near.tolist(), "score": rng.random()})
    results += [results[n] | {"image_id": IMAGES, "score": rng.random()} for n in range(10)]
    files = write(tmp_path / "whole", range(1, IMAGES + 1), objects, results)
    truth = read_split(files[0], need_images=False)
    return truth, read_predictions(files[1], truth), objects, results


def write(folder, drawn, objects, results):
    """The files of a set in which an image appears as often as it was drawn, each time under a new id."""

    def copies(entries):
        return [it | {"image_id": new} for new, old in enumerate(drawn, 1) for it in entries if it["image_id"] == old]

    content = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 300, "width": 300} for n in range(1, len(drawn) + 1)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": [it | {"id": n} for n, it in enumerate(copies(objects), 1)],
    }
    folder.mkdir()
    (folder / "truth.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(copies(results)))
    return folder / "truth.json", folder / "results.json"


def resampled(case, folder, rows):
    truth, _, objects, results = case
    counts = resamples_of(truth).counts
    assert (counts.sum(1) == IMAGES).all()
    for row in rows:
        yield row, *write(folder / str(row), truth.image_ids.repeat(counts[row]).tolist(), objects, results)


def test_each_resample_scores_what_pycocotools_gives_for_a_set_with_those_copies(case, tmp_path):
    card = scorecard(*case[:2], "coco", 100)
    for row, truth_file, results_file in resampled(case, tmp_path, [0, 1, 2, 3, 4, 1000]):
        truth = COCO(str(truth_file))
        reference = COCOeval(truth, truth.loadRes(str(results_file)), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
        per_class = reference.eval["precision"][..., 0, -1].mean((0, 1))
        assert card.scores[row] == pytest.approx(reference.stats[0], abs=1e-9)
        assert np.nan_to_num(card.per_class[:, row], nan=-1) == pytest.approx(per_class, abs=1e-9)
    assert 0.25 < np.isnan(card.per_class[2]).mean() < 0.45, "one image is left out of 35% of the resamples"


@pytest.mark.parametrize("metric", ["voc07", "voc12", "ilsvrc-det"])
def test_the_devkits_rules_score_a_resample_as_they_score_a_set_with_those_copies(case, tmp_path, metric):
    card = scorecard(*case[:2], metric, None)
    for row, truth_file, results_file in resampled(case, tmp_path, [0, 1, 2, 1000]):
        truth = read_split(truth_file, need_images=False)
        assert card.scores[row] == pytest.approx(
            score(truth, read_predictions(results_file, truth), metric).summary["mAP"]
        )


def test_no_detections_score_zero_throughout(case):
    card = scorecard(case[0], Predictions([], [], [], []), "coco", 100)
    assert card.scores.tolist() == [0] * 1001


def test_resamples_follow_the_content_and_not_the_order_of_images_or_classes(case):
    truth, order = case[0], np.random.default_rng(0).permutation(IMAGES)
    plain, shuffled = resamples_of(truth), resamples_of(truth.subset(order).with_classes(["new", *truth.classes[::-1]]))
    assert plain.digest == shuffled.digest and np.array_equal(plain.counts[:, order], shuffled.counts)
    moved = truth.boxes.copy()
    moved[0, 0] += 1
    others = truth.subset(order[1:]), replace(truth, boxes=moved), replace(truth, labels=np.roll(truth.labels, 1))
    assert plain.digest not in [resamples_of(other).digest for other in others]
