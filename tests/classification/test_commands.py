import subprocess
import sys

import numpy as np
import pytest
import torch
from resight_tools import models, responses, train_cls
from torch import nn

from classification.data import DataSet
from classification.model import Model
from classification.responses import layer_responses
from resight.checkpoints.weights import read_weights
from resight.data.images import read_image
from resight.runtime.devices import Runtime


@pytest.fixture(autouse=True)
def leave_the_process_alone(monkeypatch):
    monkeypatch.setattr("resight.options.cli._show_log", lambda: None)
    monkeypatch.setattr("resight.options.cli.keep_freed_memory", lambda: None)


def test_train_cls_runs_a_recipe_and_prints_its_scores(shapes, tmp_path, capsys):
    flags = ["--config", "resnet_cifar", "--backbone", "resnet8", "--steps", "1", "--batch-size", "8"]
    train_cls.main(["--data", str(shapes), "--out", str(tmp_path), *flags])
    assert "Top-5" in capsys.readouterr().out
    assert {"model.safetensors", "best.safetensors", "report.html"} <= {path.name for path in tmp_path.iterdir()}


def test_models_lists_the_papers_counts(capsys):
    models.main(["--match", "resnet18"])
    assert "resnet18 224 1000 11.69 1.81 timm/resnet18.tv_in1k" in " ".join(capsys.readouterr().out.split())


def test_responses_are_taken_after_bn_and_before_the_sum(learnt, shapes, tmp_path, monkeypatch):
    model, split = Model.of(read_weights(learnt[0])), DataSet(shapes).read("val")
    found = layer_responses(model, split, Runtime(torch.device("cpu"), torch.float32))
    responses.main(["--model", str(learnt[0]), "--data", str(shapes), "--out", str(tmp_path / "plot.png")])
    assert read_image(tmp_path / "plot.png").std() > 0

    monkeypatch.setattr("backbones.ConvUnit.foldable", False)
    expected = []
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.register_forward_hook(lambda _norm, _inputs, output: expected.append(output.std().item()))
    model(torch.from_numpy(np.stack([split.image(index) for index in range(len(split))])))
    assert len(found) == 7 and found == pytest.approx(expected, rel=1e-3)


def test_options_and_data_need_no_torch():
    modules = "classification.data, " + ", ".join(
        f"resight_tools.{n}" for n in ("train_cls", "models", "compare", "responses")
    )
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
