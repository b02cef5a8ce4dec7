from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from detection.data import read_split
from detection.localization.config import TrainConfig, fitted
from detection.localization.loading import ExampleLoader, mean_boxes
from detection.localization.localizer import Candidates
from detection.localization.networks import PerClass
from detection.localization.submission import write_submissions
from detection.localization.windows import into, warp
from resight.errors import UserError
from resight.recipes import from_recipe


def test_per_class_outputs_are_those_of_a_layer_over_all_classes():
    layer, vectors, labels = PerClass(7, 4, 5), torch.randn(3, 6, 4), torch.tensor([6, 0, 6])
    torch.nn.init.normal_(layer.weight), torch.nn.init.normal_(layer.bias)
    weight, bias = layer.weight + layer.shared.weight, layer.bias + layer.shared.bias
    every = F.linear(vectors, weight.flatten(0, 1), bias.flatten()).unflatten(2, (7, 5))
    torch.testing.assert_close(layer(vectors, labels), every[torch.arange(3), :, labels])


@pytest.mark.parametrize("window", [(8, 4, 40, 20), (40, 4, 8, 20), (-24, -12, 40, 52)])
def test_boxes_follow_the_pixels_into_a_window(window):
    image, window = np.zeros((60, 60, 3), np.uint8), np.array(window, float)
    image[8:16, 12:20] = 255
    y, x = np.nonzero(warp(image, window, 64, 64)[..., 0] > 127)
    assert into(np.array([[12, 8, 20, 16]]), window, 64).tolist() == [[x.min(), y.min(), x.max() + 1, y.max() + 1]]


def test_the_answer_is_the_weighted_mean_around_the_best_box():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 14, 10], [50, 50, 60, 60.0]])
    assert Candidates(boxes, torch.tensor([0.75, 0.25, 0.5])).answer().tolist() == [0, 0, 11, 10]


def test_the_mean_box_is_that_of_each_examples_largest_object(scenes):
    split = read_split(scenes, "train")
    largest = []
    for image in range(len(split)):
        own = split.boxes[split.rows(image)][split.labels[split.rows(image)] == 1]
        largest += sorted(own, key=lambda box: (box[2] - box[0]) * (box[1] - box[3]))[:1]
    np.testing.assert_allclose(mean_boxes(split)[1], np.mean(largest, 0) / [128, 96, 128, 96], rtol=1e-5)


def test_batches_repeat_hold_their_class_and_survive_a_bad_image(scenes):
    split, config = read_split(scenes, "train"), TrainConfig(data=scenes, out="unused", size=64)
    load = ExampleLoader(replace(split, files=np.array(["missing.png", *split.files[1:]])), config)
    (crops, labels, targets), problems = load(0, np.arange(40))
    assert ((targets.labels == labels[:, None] + 1).sum(1) > 0).all()
    assert {problem.file for problem in problems} == {"missing.png"}
    assert crops.equal(load(0, np.arange(40)).inputs[0]) and not crops.equal(load(1, np.arange(40)).inputs[0])


@pytest.mark.parametrize("on_cpu", [True, False])
def test_the_recipe_keeps_the_papers_values_on_any_device(on_cpu):
    config = fitted(from_recipe(TrainConfig, "imagenet", data="x", out="y"), 1000, on_cpu, pretrained=True)
    values = config.size, config.region_size, config.batch_size, config.anchors, config.proposals, config.optimizer
    assert values == (224, 224, 256, 8, 200, "sgd")


def test_no_size_is_tested_twice():
    assert fitted(TrainConfig(data="x", out="y", size=64), 1000, on_cpu=True, pretrained=True).short_sides == (64, 96)


def test_reversed_anchor_ious_are_refused():
    with pytest.raises(UserError, match="lower IoU comes first"):
        TrainConfig(data="x", out="y", anchor_ious=(0.7, 0.3))


def test_submissions_are_in_name_order_with_inclusive_corners(tmp_path):
    guesses = {"labels": ["n2", "n1"], "boxes": [[0, 0, 500, 375], [10.2, 19.8, 30, 40]]}
    records = [{"file": "a/c.JPEG", **guesses}, {"file": "z/b.JPEG", "error": "bad"}, {"file": "a.mp4", "frame": 0}]
    write_submissions(tmp_path, records, {"n1": 7, "n2": 3})
    assert (tmp_path / "submission.txt").read_text() == "\n3 0 0 499 374 7 10 20 29 39\n"
    expected = "ImageId,PredictionString\nb,\nc,n2 0 0 499 374 n1 10 20 29 39\n"
    assert (tmp_path / "submission.csv").read_text() == expected
