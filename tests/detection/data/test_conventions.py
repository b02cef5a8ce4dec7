"""Boxes and class ids in another convention are refused with the option that reads them, and sound ones are not."""

import json
import re
from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.ops import box_convert

import detection
from benchmarks import reading
from detection.data import read_split
from detection.data.conventions import BOX_FORMATS, guard
from resight.errors import UserError
from resight.options.reading import ReadingOptions

SCENE = reading.random_scene(12, np.random.default_rng(0), (2, 2))
SIZE = np.array([reading.WIDTH, reading.HEIGHT] * 2)


def stated_as(box_format, corners):
    numbers = box_convert(torch.tensor(corners, dtype=torch.float64), "xyxy", box_format.rstrip("n")).numpy()
    return numbers / SIZE if box_format.endswith("n") else numbers


def random_corners(rng, count, smallest=8, largest=40):
    sides = rng.uniform(smallest, largest, (count, 2))
    starts = rng.uniform(0, 1, (count, 2)) * (SIZE[:2] - sides)
    return np.hstack([starts, starts + sides])


def results(box_format="xywh", shift=0, ids=tuple(range(12)), first_class=0):
    return [
        {
            "image_id": image,
            "category_id": reading.CLASSES.index(name) + first_class + shift,
            "bbox": stated_as(box_format, box).tolist(),
            "score": 0.9,
        }
        for image, boxes in zip(ids, SCENE.values(), strict=True)
        for name, *box in boxes
    ]


@pytest.fixture
def average_precision(tmp_path):
    def score(files, found, **options):
        (tmp_path / "found.json").write_text(json.dumps(found))
        data = reading.export(tmp_path / "set", SCENE, files)
        return detection.evaluate(data=data, predictions=tmp_path / "found.json", **options).summary["AP"]

    return score


def coco(box_format="xywh", **changes):
    document = json.loads(reading.coco(SCENE)["_annotations.coco.json"])
    document["annotations"] = results(box_format)
    return {"truth.json": json.dumps(document | changes)}


@pytest.mark.parametrize(("actual", "assumed"), list(permutations(BOX_FORMATS, 2)))
def test_the_guard_names_the_actual_convention(actual, assumed):
    numbers, sizes = stated_as(actual, random_corners(np.random.default_rng(0), 200)), np.tile([96, 128], (200, 1))
    with pytest.raises(UserError, match=f"give --box-format {actual}\\.$"):
        guard("file", numbers, sizes, assumed, chosen=False)


@pytest.mark.parametrize("box_format", BOX_FORMATS)
def test_sloppy_and_large_boxes_are_not_taken_for_another_convention(box_format):
    rng, refused = np.random.default_rng(0), []
    for count in np.tile([1, 3, 10, 30, 300], 20):
        corners = random_corners(rng, count, *rng.choice([(8, 40), (70, 96)])) + rng.normal(0, 1.5, (count, 4))
        corners += (rng.random((count, 1)) < 0.05) * np.tile(rng.normal(0, 20, (count, 2)), 2)
        try:
            guard("file", stated_as(box_format, corners), np.tile([96, 128], (count, 1)), box_format, chosen=False)
        except UserError as error:
            refused.append(error)
    assert refused == []


@pytest.mark.parametrize("actual", ["xyxy", "xywhn"])
def test_scoring_refuses_such_a_coco_file_until_it_is_told(average_precision, actual):
    with pytest.raises(UserError, match=f"truth.json: .*--box-format {actual}"):
        average_precision(coco(actual), results())
    assert average_precision(coco(actual), results(), box_format=actual) == pytest.approx(1)


@pytest.mark.parametrize(("writer", "actual"), [(reading.voc, "xywh"), (reading.yolo, "xyxyn"), (reading.yolo, "xyxy")])
def test_so_it_does_voc_and_yolo(average_precision, writer, actual):
    files = writer(SCENE)
    for stem, boxes in SCENE.items():
        numbers = [stated_as(actual, box[1:]).tolist() for box in boxes]
        if writer is reading.voc:
            files |= writer(
                {stem: [(box[0], a - 1, b - 1, c, d) for box, (a, b, c, d) in zip(boxes, numbers, strict=True)]}
            )
        else:
            rows = ([reading.CLASSES.index(box[0]), *row] for box, row in zip(boxes, numbers, strict=True))
            files[f"labels/{stem}.txt"] = "\n".join(" ".join(map(str, row)) for row in rows)
    found = results(ids=SCENE, first_class=int(writer is reading.voc))
    with pytest.raises(UserError, match=f"--box-format {actual}\\."):
        average_precision(files, found)
    assert average_precision(files, found, box_format=actual) == pytest.approx(1)


def test_corners_that_stay_inside_as_sizes_are_doubted(write, tmp_path):
    boxes = [("cat", x, 2, x + 20, 25) for x in range(1, 13)]
    file = write.coco(
        tmp_path / "val.json", tmp_path, {"a": [(name, x, y, x + a, y + b) for name, x, y, a, b in boxes]}
    )
    assert ["--box-format xyxy" in problem.message for problem in read_split(file).problems] == [True]
    assert write.scene_of(read_split(file, reading=ReadingOptions(box_format="xyxy"))) == {"a": boxes}
    assert read_split(file, reading=ReadingOptions(box_format="xywh")).problems == ()


def test_yolo_ids_that_count_from_one(average_precision):
    files = {
        name: re.sub(r"(?m)^\d", lambda it: str(int(it[0]) + 1), text) for name, text in reading.yolo(SCENE).items()
    }
    with pytest.raises(UserError, match="class 3 is not among the 3 .*--class-offset -1"):
        average_precision(files, results(ids=SCENE))
    assert average_precision(files, results(ids=SCENE), class_offset=-1) == pytest.approx(1)


@pytest.mark.parametrize("actual", [it for it in BOX_FORMATS if it != "xywh"])
def test_predictions_in_another_convention(average_precision, actual):
    with pytest.raises(UserError, match=f"found.json: .*--prediction-box-format {actual}\\."):
        average_precision(coco(), results(actual))
    assert average_precision(coco(), results(actual), prediction_box_format=actual) == pytest.approx(1)


def test_predicted_ids_that_are_off_by_one(average_precision, caplog):
    with pytest.raises(UserError, match="category ids 3.*--prediction-class-offset -1"):
        average_precision(coco(), results(shift=1))
    files = coco(categories=[{"id": own, "name": f"class {own}"} for own in range(-1, 3)])
    assert average_precision(files, results(shift=-1)) == 0
    assert "are of a class without objects" in caplog.text and "--prediction-class-offset 1" in caplog.text
    caplog.clear()
    assert average_precision(files, results(shift=-1), prediction_class_offset=1) == pytest.approx(1)
    assert "off by one" not in caplog.text


def test_a_class_that_is_all_crowd_is_named_and_can_be_read_as_objects(average_precision, caplog):
    files = coco(annotations=[it | {"iscrowd": int(it["category_id"] == 0)} for it in results()])
    found = [it for it in results() if it["category_id"]]
    assert average_precision(files, found) == pytest.approx(1)
    assert re.search(r"all \d+ boxes of 'bolt' are iscrowd.*--no-crowd", caplog.text)
    assert average_precision(files, found, crowd=False) == pytest.approx(2 / 3)


@pytest.mark.parametrize("writer", [reading.coco, reading.yolo])
def test_duplicate_boxes_are_dropped_and_counted(average_precision, writer, caplog):
    files = writer({stem: boxes * 3 for stem, boxes in SCENE.items()})
    assert average_precision(files, results(ids=SCENE if writer is reading.yolo else range(12))) == pytest.approx(1)
    assert "48 × box dropped, being a duplicate" in caplog.text


@pytest.mark.parametrize(
    ("box", "tool", "size"),
    [
        ((8, 80, 40, 120), None, [128, 64]),
        ((8, 8, 40, 40), "Label Studio", [128, 64]),
        ((80, 8, 120, 40), None, [64, 128]),
    ],
)
def test_a_stated_size_that_ignores_exif_rotation_yields_to_the_boxes(write, tmp_path, box, tool, size):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (128, 64)).save(tmp_path / "a.jpg", exif=exif)
    document = write.document({"a": [("cat", *box)]}) | {"info": {"contributor": tool}}
    split = read_split(write.file(tmp_path / "result.json", json.dumps(document)), "all")
    assert (split.sizes.tolist(), split.boxes.tolist(), split.problems) == ([size], [list(box)], ())


def test_a_run_keeps_its_options_of_reading(tmp_path, tiny_options):
    data, options = reading.export(tmp_path / "set", SCENE, coco("xyxy")), tiny_options | {"steps": 1}
    with pytest.raises(UserError, match="--box-format xyxy"):
        detection.train(detection.TrainConfig(data=data, out=tmp_path / "run", **options))
    detection.train(detection.TrainConfig(data=data, out=tmp_path / "run", box_format="xyxy", **options))
    truth = detection.train(detection.TrainConfig(data=data, out=tmp_path / "run", resume=True)).evaluation.truth
    assert truth.boxes.tolist() == [list(box[1:]) for image in truth.image_ids for box in SCENE[f"p{image}"]]
    assert detection.evaluate(tmp_path / "run", data, box_format="xyxy").truth.boxes.tolist() == truth.boxes.tolist()

    again = options | {"weights": str(tmp_path / "run"), "out": tmp_path / "again"}
    other = reading.export(tmp_path / "other", SCENE, coco("xywh"))
    with pytest.raises(UserError, match="other: is new to .*--box-format"):
        detection.train(detection.TrainConfig(data=(data, other), **again))
    assert (
        detection.train(detection.TrainConfig(data=data, **again)).evaluation.truth.boxes.tolist()
        == truth.boxes.tolist()
    )
