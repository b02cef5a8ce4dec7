"""Backbones whose layers changed after 0.3.0. Its files hold the tensors of the nets built here."""

import json

import pytest
import safetensors.torch
import torch

import backbones
from classification.model import Model
from resight.checkpoints.migrations import migrated_model, migrated_run
from resight.checkpoints.weights import read_weights

NARROW = {"width": 1 / 16}


@pytest.mark.parametrize(
    ("name", "stored", "built"),
    [
        ("inception_v2", {}, {"modules_17": 5}),
        ("inception_v3_79", {"version": 2}, {"version": 2, "modules_17": 5}),
        ("inception_v3", {}, {}),
        ("rc_resnet29", {"zero_init": True}, {}),
        ("resnet29", {"zero_init": True, "rc": "copy"}, {"rc": "copy"}),
        ("resnet29", {"zero_init": True}, {"zero_init": True}),
    ],
)
def test_files_and_runs_keep_the_layers_that_they_were_trained_with(tmp_path, name, stored, built):
    tensors = backbones.create(name, 2, **built, **NARROW).state_dict()
    old = {"backbone": name, "backbone_options": stored | NARROW}
    description = {"format_version": 2, "task": "classification", "classes": ["a", "b"], "image_size": 80, **old}
    metadata = {"resight": json.dumps(description)}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", metadata)
    torch.testing.assert_close(Model.of(read_weights(tmp_path)).net.state_dict(), tensors)

    detector, _ = migrated_model({"format_version": 2, "task": "detection", "architecture": old}, {}, "file")
    run = migrated_run({"format_version": 2, "task": "detection", **old}, "run")
    assert detector["architecture"]["backbone_options"] == run["backbone_options"] == built | NARROW
