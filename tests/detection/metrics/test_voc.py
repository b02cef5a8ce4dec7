"""Boxes here are the devkit's: counted from 1, both ends included."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detection.data import read_predictions, read_split
from detection.metrics import match_detections, score

FIRST, SECOND, THIRD, NOWHERE = (1, 1, 10, 10), (21, 1, 30, 10), (41, 1, 50, 10), (61, 61, 70, 70)
MISSED = [(61, 61, 70, 70 + extra) for extra in range(7)]


def read(folder, objects, detections):
    """objects: (image, class, difficult, box); detections: (image, class, score, box). There are no image files."""
    for image in "ab":
        body = "".join(
            f"<object><name>{name}</name><difficult>{int(difficult)}</difficult><bndbox>"
            + "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(*box)
            for owner, name, difficult, box in objects
            if owner == image
        )
        (folder / f"{image}.xml").write_text(f"<annotation>{body}</annotation>")
    truth = read_split(folder, need_images=False)
    for name in truth.classes:
        lines = [" ".join(map(str, (image, value, *box))) for image, of, value, box in detections if of == name]
        (folder / f"comp4_det_test_{name}.txt").write_text("\n".join(lines))
    return truth, read_predictions(folder, truth)


def cats(folder, objects, boxes, difficult=()):
    """One image and class, with detections in falling order of score."""
    detections = [("a", "cat", 1 - rank / 100, box) for rank, box in enumerate(boxes)]
    return read(folder, [("a", "cat", box in difficult, box) for box in objects], detections)


@pytest.mark.parametrize(
    ("objects", "difficult", "boxes", "voc07", "voc12"),
    [
        pytest.param([FIRST], [], [], 0, 0, id="no detections"),
        pytest.param([FIRST], [], [(1, 1, 10, 5)], 1, 1, id="IoU of exactly a half"),
        pytest.param([FIRST], [], [(1, 1, 7, 7)], 0, 0, id="IoU of 0.49"),
        pytest.param([FIRST, SECOND], [], [FIRST, FIRST, SECOND], (6 + 5 * 2 / 3) / 11, 5 / 6, id="duplicate"),
        pytest.param([FIRST, SECOND], [SECOND], [SECOND, SECOND, FIRST], 1, 1, id="difficult found twice"),
        pytest.param([FIRST, SECOND], [SECOND], [NOWHERE, FIRST], 0.5, 0.5, id="difficult missed"),
        pytest.param([FIRST, (1, 1, 10, 12)], [], [FIRST, FIRST], 6 / 11, 0.5, id="no second choice"),
        pytest.param([FIRST, SECOND, THIRD, *MISSED], [], [FIRST, SECOND, THIRD], 4 / 11, 0.3, id="recall 0.3"),
    ],
)
def test_worked_examples(tmp_path, objects, difficult, boxes, voc07, voc12):
    truth, found = cats(tmp_path, objects, boxes, difficult)
    assert score(truth, found, "voc07").summary == {"mAP": pytest.approx(voc07)}
    assert score(truth, found, "voc12").summary == {"mAP": pytest.approx(voc12)}


def test_verdicts_curves_and_the_limit(tmp_path):
    truth, found = cats(tmp_path, [FIRST, SECOND, THIRD], [SECOND, SECOND, THIRD, NOWHERE, FIRST], difficult=[THIRD])
    matches = match_detections(truth, found)
    assert (matches.true.tolist(), matches.false.tolist()) == ([1, 0, 0, 0, 1], [0, 1, 0, 1, 0])
    assert matches.rows.tolist() == [1, 1, 2, -1, 0]
    assert score(truth, found, "voc12").curves["cat"].tolist() == [1] * 51 + [0.5] * 50
    assert score(truth, found, "voc12", max_detections=4).summary == {"mAP": 0.5}


def devkit_ap(objects, detections, eleven_points):
    """The devkit's loop, for one class."""

    def area(x1, y1, x2, y2):
        return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)

    def iou(a, b):
        shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
        return shared / (area(*a) + area(*b) - shared)

    positives, taken, points = sum(not difficult for _, _, difficult, _ in objects), set(), []
    if not positives:
        return None
    for image, _, _, box in sorted(detections, key=lambda detection: -detection[2]):
        ious = [iou(box, other) if owner == image else 0 for owner, _, _, other in objects]
        if max(ious) >= 0.5:
            if objects[best := ious.index(max(ious))][2]:
                continue
            taken.add(best)
        points.append((len(taken) / positives, len(taken) / (len(points) + 1)))
    levels = [i / 10 for i in range(11)] if eleven_points else [i / positives for i in range(1, positives + 1)]
    return sum(max((p for r, p in points if r >= level), default=0) for level in levels) / len(levels)


images, names = st.sampled_from("ab"), st.sampled_from(["cat", "dog"])
boxes = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(4, 8), st.integers(4, 8))


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(images, names, st.sampled_from([False, False, True]), boxes), min_size=4, max_size=12, unique=True
    ),
    st.lists(st.tuples(images, names, st.sampled_from([0.2, 0.5, 0.9]), boxes), min_size=4, max_size=20),
)
def test_equals_the_devkits_loop(tmp_path_factory, objects, detections):
    detections = sorted(detections, key=lambda detection: detection[0])  # as a detector writes them, image by image
    truth, found = read(tmp_path_factory.mktemp("voc"), objects, detections)
    for metric in ("voc07", "voc12"):
        expected = {
            name: devkit_ap(
                *([row for row in rows if row[1] == name] for rows in (objects, detections)), metric == "voc07"
            )
            for name in truth.classes
        }
        assert score(truth, found, metric).per_class == pytest.approx(expected)
