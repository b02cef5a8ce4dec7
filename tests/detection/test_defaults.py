from dataclasses import replace

import numpy as np
import pytest
import torch

from detection import TrainConfig
from detection.data import read_split
from detection.training.presets import with_backbone, with_own_backbone
from resight.checkpoints.model_files import Weights

STRONGEST = {"backbone": "resnet50", "weights": "timm/resnet50.a1_in1k"}


@pytest.fixture
def choose(scenes, monkeypatch):
    """What is chosen for scenes whose objects are squares of this share of the short side."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    split = read_split(scenes, "train")

    def choose(classes, share, on_cpu=True, own=None, **options):
        count = len(split.boxes)
        boxes = np.tile(np.float32([0, 0, 96 * share, 96 * share]), (count, 1))
        data = replace(split, boxes=boxes, labels=np.arange(count) % classes)
        given = TrainConfig(data=scenes, out="unused", **options)
        chosen = with_own_backbone(given, data, own) if own else with_backbone(given, data, on_cpu)
        return dict(chosen.given().items() - given.given().items())

    return choose


def test_the_backbone_follows_the_data_the_budget_and_the_device(choose):
    assert choose(3, 0.2) == choose(3, 0.2, minutes=4) == STRONGEST | {"backbone_lr": 1.5}
    assert choose(3, 0.2, minutes=2) == choose(3, 0.2, backbone="resnet18") == {"backbone_lr": 0.4}
    assert choose(20, 0.2) == choose(1, 0.8) == choose(20, 0.2, minutes=10) == STRONGEST | {"frozen_stages": 3}
    assert choose(20, 0.2, minutes=2) == STRONGEST | {"frozen_stages": 5}
    assert choose(20, 0.2, on_cpu=False, minutes=2) == STRONGEST


def test_what_the_user_or_the_paper_sets_is_left_alone(choose):
    for given in {"weights": "none"}, {"weights": "timm/resnet50.tv_in1k"}, {"defaults": "paper"}:
        assert choose(20, 0.8, **given) == {}
    assert choose(20, 0.8, backbone="rc_resnet50") == {}
    assert choose(20, 0.8, backbone="resnet18", frozen_stages=0) == {"weights": "timm/resnet18.a1_in1k"}
    assert choose(3, 0.2, backbone_lr=1) == STRONGEST
    assert choose(20, 0.2, minutes=1, backbone_lr=1) == STRONGEST | {"frozen_stages": 3}


def test_naming_the_chosen_weights_changes_nothing_else(choose):
    assert choose(3, 0.2, weights=STRONGEST["weights"]) == {"backbone_lr": 1.5}
    assert choose(20, 0.2, weights=STRONGEST["weights"]) == {"frozen_stages": 3}


def test_the_cores_of_all_processes_count(choose, monkeypatch):
    monkeypatch.setattr("resight.runtime.distributed.gather", lambda mine: [mine] * 4)
    assert choose(20, 0.2, minutes=2) == STRONGEST | {"frozen_stages": 3}


def test_a_train_cls_backbone_learns_whole_on_small_objects_at_a_rate_that_suits_its_weights(choose):
    def own(size, task="classification"):
        return Weights({"conv": torch.full((4, 4, 3, 3), -size), "bn": torch.ones(4)}, {"task": task}, "run")

    assert choose(3, 0.2, own=own(0.25)) == {"frozen_stages": 0, "backbone_lr": 3}
    assert choose(3, 0.2, own=own(0.025), frozen_stages=1) == {"backbone_lr": 0.3}
    assert choose(20, 0.2, own=own(0.25)) == choose(3, 0.2, own=own(0.25), defaults="paper") == {}
    assert choose(3, 0.2, own=own(0.25, task=None)) == {}
