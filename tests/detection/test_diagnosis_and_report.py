import json
from html.parser import HTMLParser

import numpy as np
import pytest

from detection.data import Predictions, read_split
from detection.diagnosis import Kind, best_f1_threshold, diagnose, threshold_curves
from detection.evaluation.scoring import Evaluation
from detection.metrics import score
from detection.report import write_report
from resight.data.images import write_image
from resight.errors import Problem

NAMES = ["<script>alert(1)</script>", "$x$", "猫", "قطة", '"><img src=x>']


def truth_of(folder, objects, classes=("a", "b"), images=1):
    """From rows of (image, label, x1, y1, x2, y2, crowd)."""
    content = {
        "images": [{"id": i, "file_name": f"{i}&猫.jpg", "height": 400, "width": 400} for i in range(images)],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {"id": n + 1, "image_id": i, "category_id": label + 1, "bbox": [x, y, r - x, b - y], "iscrowd": crowd}
            for n, (i, label, x, y, r, b, crowd) in enumerate(objects)
        ],
    }
    (folder / "val.json").write_text(json.dumps(content))
    return read_split(folder / "val.json", need_images=any(folder.glob("*.jpg")))


def found(rows):
    """From rows of (image, label, x1, y1, x2, y2, score)."""
    table = np.array(rows, float).reshape(-1, 7)
    return Predictions(table[:, 0], table[:, 2:6], table[:, 6], table[:, 1])


def test_each_kind_of_error(tmp_path):
    objects = [
        (1, 1, 500, 500, 600, 600, 0),  # outside its image, so no row of `boxes`
        (1, 0, 0, 0, 50, 50, 0),
        (1, 1, 100, 0, 150, 50, 0),
        (1, 0, 200, 0, 250, 50, 0),
        (1, 0, 0, 200, 200, 400, 1),
        (2, 1, 0, 0, 50, 50, 0),
    ]
    verdicts = [
        ((1, 0, 0, 0, 50, 50, 0.9), Kind.RIGHT),
        ((1, 0, 1, 1, 50, 50, 0.85), Kind.DUPLICATE),
        ((1, 1, 0, 0, 50, 50, 0.8), Kind.DUPLICATE),
        ((1, 0, 100, 0, 150, 50, 0.75), Kind.WRONG_CLASS),
        ((1, 0, 101, 0, 150, 50, 0.72), Kind.DUPLICATE),
        ((1, 0, 230, 0, 280, 50, 0.7), Kind.MISPLACED),
        ((1, 0, 300, 300, 350, 350, 0.65), Kind.BACKGROUND),
        ((1, 0, 10, 210, 30, 230, 0.6), Kind.IGNORED),
        ((1, 1, 10, 210, 30, 230, 0.55), Kind.BACKGROUND),
    ]
    rows = [row for row, _ in verdicts] + [(2, 1, 0, 0, 50, 50, 0.1)]
    diagnosis = diagnose(truth_of(tmp_path, objects, images=4), found(rows[::-1]), 0.5)
    assert diagnosis.kinds.tolist() == [kind for _, kind in verdicts]
    assert diagnosis.missed.tolist() == [False, False, True, False, True]
    matrix = np.zeros((3, 3), int)
    np.add.at(matrix, diagnosis.confusions(), 1)
    assert matrix.tolist() == [[1, 0, 1], [1, 0, 1], [4, 2, 0]]
    assert diagnosis.worst_images(10).tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_best_of_a_search_by_brute_force(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cells = [(image, x) for image in range(3) for x in range(0, 400, 50)]
    objects = {(image, int(rng.integers(2)), x, 0, x + 40, 40) for image, x in cells if rng.random() < 0.7}
    rows = [(i, int(rng.integers(2)), x, 0, x + 40, 40, rng.integers(1, 10) / 10) for i, x in cells * 2]

    def f1(threshold):
        kept = [row[:6] for row in rows if row[6] >= threshold]
        return 2 * len(set(kept) & objects) / (len(kept) + len(objects))

    truth = truth_of(tmp_path, [(*row, 0) for row in objects], images=3)
    curves = threshold_curves(truth, found(rows))
    assert curves.f1 == pytest.approx([f1(threshold) for threshold in curves.thresholds])
    best = best_f1_threshold(truth, found(rows))
    assert f1(best - 1e-3) == f1(best + 1e-3) == max(f1(row[6]) for row in rows)


@pytest.mark.parametrize("rows", [[], [(0, 0, 100, 100, 150, 150, 0.9)]])
def test_there_is_no_threshold_when_nothing_is_found(tmp_path, rows):
    assert best_f1_threshold(truth_of(tmp_path, [(0, 0, 0, 0, 50, 50, 0)]), found(rows)) is None


class Page(HTMLParser):
    def __init__(self, folder, truth, predictions, metric="coco", **more):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        write_report(folder / "report.html", Evaluation(truth, predictions, score(truth, predictions, metric)), **more)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts += filter(None, [text.strip()])

    def after(self, text, count=1):
        return self.texts[self.texts.index(text) + 1 :][:count]


def test_the_page_is_offline_and_names_stay_text(tmp_path):
    write_image(tmp_path / "0&猫.jpg", np.zeros((400, 400, 3), np.uint8))
    objects = [(0, label, 50 * label, 0, 50 * label + 40, 40) for label in range(5)]
    rows = [(*objects[0], 0.9), (0, 2, *objects[1][2:], 0.8), (*objects[3], 0.7), (0, 4, 0, 300, 50, 350, 0.1)]
    history = [
        {"step": 1, "epoch": 0.5, "seconds": 1, "lr": 0.1, "loss": 2.0, "rpn_box_loss": 1.0},
        {"step": 2, "epoch": 1.0, "seconds": 61, "val_AP": 0.4, "val_AP50": None, "val_loss": float("nan")},
    ]
    truth = truth_of(tmp_path, [(*row, 0) for row in objects], NAMES)
    page = Page(tmp_path, truth, found(rows), history=history, options={"seed": 0}, problems=[Problem("<b>", "<hr>")])
    assert not page.tags & {"script", "hr"}
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert sum(link.startswith("data:image/jpeg") for link in page.links) == 1
    assert {*NAMES, "0&猫.jpg", "猫 0.80, is $x$", "2 right · 2 missed · 1 wrong class"} <= set(page.texts)
    assert {"rpn box", "2 steps in 0:01:01.", "<hr>"} <= set(page.texts)
    assert page.after("AP") == ["40.0"] and page.after("Best-F1 threshold") == ["0.40"] and page.after("seed") == ["0"]
    assert page.after("猫", 5) == ["0.0", "1", "1", "0.0", "0.0"]
    assert any("F1 is 50.0" in text for text in page.texts)


@pytest.mark.parametrize("metric", ["coco", "voc07"])
@pytest.mark.parametrize("objects", [[], [(0, 0, 0, 0, 50, 50, 0)]])
def test_a_page_without_images_or_detections(tmp_path, metric, objects):
    page = Page(tmp_path, truth_of(tmp_path, objects), found([]), metric)
    assert page.after("Best-F1 threshold") == ["–"]
    assert ("1 missed" in page.texts) == bool(objects)
    assert "img" not in page.tags and "Learning curves" not in page.texts


def test_a_page_of_1203_classes_lists_all_and_stays_small(tmp_path):
    names = [f"class {label}" for label in range(1203)]
    truth = truth_of(tmp_path, [(label, label, 0, 0, 50, 50, 0) for label in range(1203)], names, images=1203)
    page = Page(tmp_path, truth, found([(i, i - i % 2, 0, 0, 50, 50, 0.9) for i in range(1203)]), "voc12")
    assert {*names, "1,179 more"} <= set(page.texts)
    assert (tmp_path / "report.html").stat().st_size < 500_000
