from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from resight.checkpoints.model_files import write_model
from resight.options import LoopOptions
from resight.training import Batch, Fingerprint, Task, fit, start

SAMPLES = 22


class Regression(nn.Module):
    def __init__(self, noisy):
        super().__init__()
        self.norm = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0.2)) if noisy else nn.Identity()
        self.linear = nn.Linear(3, 1)

    def forward(self, x):
        return {"squared_loss": (self.linear(self.norm(x).flatten(1))[:, 0] - x.sum((1, 2, 3))).square().mean()}


@pytest.fixture
def samples():
    return torch.randn(SAMPLES, 3, 1, 1, generator=torch.Generator().manual_seed(0)) * 2 + 1


@pytest.fixture
def train(tmp_path, samples):
    """Fits a tiny regression. `tamper(call number, inputs)` sees every batch; `scores` are what validation says."""

    def train(name="run", tamper=lambda number, x: x, scores=None, noisy=True, callbacks=(), task=None, **options):
        options = {"batch_size": 4, "lr": 0.01, "precision": "fp32", "device": "cpu"} | options
        with start(LoopOptions(out=Path(tmp_path, name), **options), callbacks) as run:
            run.begin(run.given, *[Fingerprint([], [])] * 2)
            return fit(replace(regression(tamper, scores, noisy), **task or {}), run.given, run)

    def regression(tamper, scores, noisy):
        calls, scores = iter(range(10**6)), iter(scores or range(10**6))
        return Task(
            model=Regression(noisy),
            files=np.array([f"{number}.jpg" for number in range(SAMPLES)]),
            load=lambda epoch, indices: Batch((tamper(next(calls), samples[indices]),)),
            validate=lambda model: SimpleNamespace(summary={"score": next(scores)}),
            val_size=1,
            save=lambda model, path, scored: write_model(path, model.state_dict(), scored.summary if scored else {}),
            metric="score",
        )

    return train
