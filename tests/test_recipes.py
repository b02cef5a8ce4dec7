"""Every shipped recipe trains, on tiny data with a shrunk network."""

import math

import numpy as np
import pytest
from resight_tools.scenes import write_coco

import classification
import detection
import detection.localization
from detection.model.files import SavedDetector
from resight.checkpoints.weights import read_weights
from resight.data.images import write_image
from resight.errors import UserError
from resight.recipes import from_recipe, shipped_recipes

TASKS = {"classification": classification, "detection": detection, "localization": detection.localization}
SHRUNK = {
    "classification": {},
    "detection": {"size": 64, "train_candidates": 30, "candidates": 30, "proposals": 4, "regions": 4, "anchors": 8},
    "localization": {"size": 64, "region_size": 32, "proposals": 2, "short_sides": (64,), "rpn_width": 8},
}
TRANSFERS = "coco_to_voc07", "coco_to_voc12"
VOC = {"steps": 80_000, "batch_size": 2, "anchors": 256, "anchor_sizes": (128, 256, 512), "metric": "voc12"}
COCO = {"steps": 320_000, "batch_size": 16, "anchors": 8 * 256 // 16, "anchor_sizes": (64, 128, 256, 512)}


@pytest.fixture(scope="module")
def data(tmp_path_factory, make_image):
    folders, boxes, rng = tmp_path_factory.mktemp("folders"), tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    for number in range(8):
        folder = folders / ("train", "val")[number // 4] / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        write_image(folder / f"{number}.png", make_image(48, 48, seed=number))
    for split, count in ("train", 4), ("val", 1):
        write_coco(boxes, split, count, rng, size=(64, 80), count=2, radii=(12, 18))
    return {"classification": folders, "detection": boxes, "localization": boxes}


def shrunk_backbone(recipe):
    options = recipe.backbone_options | {"width": 1 / 16}
    if "resnet" in recipe.backbone:
        options["blocks"] = [1] * (3 if recipe.backbone.endswith(("20", "29", "56", "110")) else 4)
    return {"backbone_options": options, "weights": "none"} | ({"size": 80} if "inception" in recipe.backbone else {})


def two_steps(task, name, data, out, **start):
    config_type, places = TASKS[task].TrainConfig, {"data": data[task], "out": out}
    shrunk = SHRUNK[task] | (start or shrunk_backbone(from_recipe(config_type, name, **places)))
    shrunk |= {"steps": 2, "batch_size": 2, "train_split": "train", "val_split": "val"}
    return TASKS[task].train(from_recipe(config_type, name, **places | shrunk, device="cpu", precision="fp32"))


@pytest.fixture(scope="module")
def coco_run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("coco") / "run"
    two_steps("detection", "coco", data, out)
    return out


@pytest.mark.parametrize(("task", "name"), [(task, name) for task in TASKS for name in shipped_recipes(task)])
def test_a_recipe_takes_two_steps(task, name, data, tmp_path, request):
    start = {"weights": str(request.getfixturevalue("coco_run"))} if name in TRANSFERS else {}
    trained = two_steps(task, name, data, tmp_path / "run", **start)
    assert trained.history[-1]["step"] == 2
    assert all(math.isfinite(line["loss"]) for line in trained.history if "loss" in line)
    description = read_weights(tmp_path / "run").description
    assert description["task"] == task
    if task == "detection":
        detector = detection.Detector.load(tmp_path / "run", refine=True)
        architecture = SavedDetector.of(read_weights(tmp_path / "run")).architecture
        assert detector.options.refine_above == 0  # the paper refines every proposal
        assert (architecture.pooling, architecture.frozen_bn) == ("max", name in TRANSFERS)


@pytest.mark.parametrize("name", TRANSFERS)
def test_a_transfer_without_its_detector_is_refused(name, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="runs/coco"):
        two_steps("detection", name, data, tmp_path / "run", seed=0)


@pytest.mark.parametrize(
    ("names", "splits", "values"),
    [
        (
            "voc07 voc07_vgg16 coco_to_voc07",
            "VOC2007/trainval VOC2012/trainval VOC2007/test",
            VOC | {"metric": "voc07"},
        ),
        ("voc12 voc12_vgg16 coco_to_voc12", "VOC2007/trainval VOC2007/test VOC2012/trainval VOC2012/val", VOC),
        ("coco coco_vgg16", "train2014 val2014", COCO),
        ("imagenet_det", "train val1 val2", COCO | {"metric": "ilsvrc-det", "context": True}),
    ],
)
def test_detection_recipes_have_the_papers_splits_and_batches(names, splits, values):
    for name in names.split():
        recipe = from_recipe(detection.TrainConfig, name, data="unused", out="unused")
        assert [*recipe.train_split, recipe.val_split] == splits.split()
        assert {option: getattr(recipe, option) for option in values} == values
