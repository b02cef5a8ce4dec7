"""Every shipped recipe trains, on tiny data with a shrunk network."""

import math

import numpy as np
import pytest
from resight_tools.scenes import write_coco

import classification
import detection
import detection.localization
from resight.checkpoints.weights import read_weights
from resight.data.images import write_image
from resight.recipes import from_recipe, shipped_recipes

TASKS = {"classification": classification, "detection": detection, "localization": detection.localization}
SHRUNK = {
    "classification": {},
    "detection": {"size": 64, "train_candidates": 30, "candidates": 30, "proposals": 4, "regions": 4, "anchors": 8},
    "localization": {"size": 64, "region_size": 32, "proposals": 2, "short_sides": (64,), "rpn_width": 8},
}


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


@pytest.mark.parametrize(("task", "name"), [(task, name) for task in TASKS for name in shipped_recipes(task)])
def test_a_recipe_takes_two_steps(task, name, data, tmp_path):
    config_type, places = TASKS[task].TrainConfig, {"data": data[task], "out": tmp_path / "run"}
    recipe = from_recipe(config_type, name, **places)
    backbone = recipe.backbone or "resnet101"  # where the recipe expects a detector as --weights
    options = recipe.backbone_options | {"width": 1 / 16}
    if "resnet" in backbone:
        options["blocks"] = [1] * (3 if backbone.endswith(("20", "29", "56", "110")) else 4)
    shrunk = SHRUNK[task] | {"backbone": backbone, "backbone_options": options, "weights": "none", "batch_size": 2}
    shrunk |= {"steps": 2, "recompute_bn": min(recipe.recompute_bn, 1), "device": "cpu", "precision": "fp32"}
    shrunk |= {"train_split": "train", "val_split": "val"} | ({"size": 80} if "inception" in name else {})
    trained = TASKS[task].train(from_recipe(config_type, name, **places | shrunk))
    assert trained.history[-1]["step"] == 2
    assert all(math.isfinite(line["loss"]) for line in trained.history if "loss" in line)
    description = read_weights(tmp_path / "run").description
    assert description["task"] == task
    if task == "detection":  # the paper refines every proposal
        assert detection.Detector.load(tmp_path / "run", refine=True).options.refine_above == 0
