import copy

import pytest
import torch
from torch import nn

from resight.options.training import OptimizerOptions
from resight.runtime.devices import Runtime
from resight.runtime.parameter_groups import ParameterGroups
from resight.training import muon
from resight.training.optimizers import build_optimizer
from resight.training.updates import Updater

OPTIONS = OptimizerOptions(optimizer="muon", lr=0.01, weight_decay=0.1)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 1), nn.Conv2d(16, 24, 3), nn.Conv2d(24, 40, 1), nn.Conv2d(40, 16, 1))


def give_gradients(seed, *models):
    for model in models:
        torch.manual_seed(seed)
        for weight in model.parameters():
            weight.grad = torch.empty_like(weight).copy_(torch.randn(weight.numel()).view(weight.shape))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_hidden_convolutions_follow_torchs_muon_and_the_rest_its_adamw(layout):
    ours, theirs = network().to(memory_format=layout), network()
    for layer in theirs[1:3]:
        layer.weight = nn.Parameter(layer.weight.flatten(1))
    before = copy.deepcopy(theirs)
    ours.parameter_groups = lambda: ParameterGroups(no_muon=[ours[3]])
    matrices = [theirs[1].weight, theirs[2].weight]
    rest = [{"params": [theirs[0].weight, theirs[3].weight]}, {"params": [m.bias for m in theirs], "weight_decay": 0}]
    optimizers = (
        build_optimizer(ours, OPTIONS, torch.float32),
        torch.optim.Muon(matrices, 0.02, 0.05, 0.9, ns_steps=muon.ITERATIONS, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, weight_decay=0.1),
    )
    for step in range(4):
        give_gradients(step, ours, theirs)
        for optimizer in optimizers:
            optimizer.step()
    for got, expected, start in zip(ours.parameters(), theirs.parameters(), before.parameters(), strict=True):
        assert (got.reshape(expected.shape) - expected).norm() < 0.03 * (expected - start).norm()  # torch's is in bf16


def test_a_restored_optimiser_takes_the_same_step():
    first = network()
    optimizer = build_optimizer(first, OPTIONS, torch.float32)
    give_gradients(0, first)
    optimizer.step()
    second = copy.deepcopy(first)
    restored = build_optimizer(second, OPTIONS, torch.float32)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    give_gradients(1, first, second)
    optimizer.step()
    restored.step()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_a_step_that_overflows_under_loss_scaling_changes_nothing():
    class Steep(nn.Conv2d):
        def forward(self, x):
            return {"loss": super().forward(x).float().sum() * 100}

    model = Steep(16, 16, 1)
    before = copy.deepcopy(model.state_dict())
    updater = Updater(model, OPTIONS, Runtime(torch.device("cpu"), torch.float16))
    updater.update([(torch.ones(1, 16, 2, 2),)], 0.01)
    assert updater.scaler.get_scale() < 2**16
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
