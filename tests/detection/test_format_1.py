"""`format_1/` is a run that version 0.1.0 wrote and was stopped at step 28 of 30, with what its model then detected."""

import json
import shutil
from pathlib import Path

import numpy as np

import detection
from detection.data import read_split
from detection.model.files import SavedDetector
from detection.training.transfer import starting_network
from resight.checkpoints.weights import read_weights
from resight.recipes import from_recipe, saved_options

RUN = Path(__file__).with_name("format_1")


def test_its_model_detects_what_it_did(make_image):
    expected = json.loads((RUN / "detections.json").read_text())
    found = detection.Detector.load(RUN, precision="fp32")(make_image())
    assert found.labels[:3] == expected["labels"]
    np.testing.assert_allclose(found.scores[:3], expected["scores"], atol=1e-4)
    np.testing.assert_allclose(found.boxes[:3], expected["boxes"], atol=0.05)


def test_it_resumes_as_it_began_whatever_todays_defaults(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scenes").symlink_to(scenes)
    run = shutil.copytree(RUN, tmp_path / "run")
    trained = detection.train(detection.TrainConfig(data="scenes", out=run, resume=True))
    first_lines = [json.loads(line) for line in (RUN / "metrics.jsonl").read_text().splitlines()]
    assert trained.history[:28] == first_lines and trained.history[-1]["step"] == 30
    assert read_weights(run).tensors.keys() == read_weights(RUN).tensors.keys()
    options = saved_options(run)
    assert (options["light"], options["shared_boxes"], options["anchor_ious"]) == (False, False, [0.3, 0.7])


def test_its_options_build_the_same_network_as_a_recipe(scenes):
    split = read_split(scenes, "train")
    config, network = starting_network(from_recipe(detection.TrainConfig, RUN / "config.yaml"), split, split, True)
    assert config.anchor_ious == (0.3, 0.7)
    assert network.architecture == SavedDetector.of(read_weights(RUN)).architecture
