import copy
import errno
import json
import multiprocessing
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from resight.checkpoints.model_files import read_model
from resight.errors import UserError
from resight.options.training import OptimizerOptions, ScheduleOptions
from resight.training.batches import BatchPlan
from resight.training.optimizers import TensorFlowRMSProp, peak_lr
from resight.training.schedules import RunState, lr_factor


def weights(run, name="model"):
    return read_model(run / f"{name}.safetensors").tensors


def at(call, action):
    return lambda number, x: (action(), x)[1] if number == call else x


@pytest.mark.parametrize("number, exit_type", [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_and_resuming_mid_epoch_is_exact(train, tmp_path, number, exit_type):
    options = {"epochs": 3, "optimizer": "adamw", "average": 0.9, "accumulate": 2}
    whole = train("whole", **options)
    with pytest.raises(exit_type):
        train(tamper=at(16, lambda: signal.raise_signal(number)), **options)
    seen = []
    resumed = train(resume=True, tamper=lambda _, x: seen.append(x) or x)
    assert len(seen) == 2 * (18 - 9)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)
    lines = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert lines == resumed.history
    assert [line.get("loss") for line in lines] == [line.get("loss") for line in whole.history]


def test_a_run_is_never_overwritten_nor_resumed_as_another(train):
    train(epochs=1)
    with pytest.raises(UserError, match="already holds a run"):
        train(epochs=1)
    with pytest.raises(UserError, match="started with --epochs 1, not 2"):
        train(epochs=2, resume=True)


def test_a_full_disk_leaves_the_last_good_files(train, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    train("whole", epochs=3)
    with pytest.raises(UserError, match="No space left on device. Free some space"):
        train(epochs=3, tamper=at(8, lambda: monkeypatch.setattr(Path, "write_bytes", write_half)))
    monkeypatch.undo()
    assert weights(tmp_path / "run", "best") and not list((tmp_path / "run").glob(".*"))
    train(resume=True)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_non_finite_step_changes_nothing_and_repeated_ones_stop_the_run(train, tmp_path, caplog):
    options = {"schedule": "constant", "warmup": 0}
    train("three", steps=3, **options)
    train("four", steps=4, tamper=lambda number, x: x * torch.nan if number == 3 else x, **options)
    assert "Skipped step 4" in caplog.text
    for name in "linear.weight", "norm.0.running_var":
        assert torch.equal(weights(tmp_path / "four")[name], weights(tmp_path / "three")[name])
    with pytest.raises(UserError, match=r"not finite in 5 of the last 20 steps, most recently on \d+\.jpg"):
        train(epochs=5, tamper=lambda number, x: x * torch.inf if number > 7 else x)
    assert weights(tmp_path / "run", "best")["linear.weight"].isfinite().all()


def test_accumulating_equals_one_large_batch(train, tmp_path):
    train("one", epochs=2, noisy=False)
    train("two", epochs=2, noisy=False, accumulate=2)
    torch.testing.assert_close(weights(tmp_path / "one"), weights(tmp_path / "two"))


def test_clipping_bounds_the_step_and_averaging_lags_behind(train, tmp_path):
    def flat(name, **options):
        train(name, noisy=False, momentum=0, weight_decay=0, schedule="constant", warmup=0, **options)
        return torch.cat([tensor.flatten() for tensor in weights(tmp_path / name).values()])

    start, after = flat("start", steps=1, lr=1e-20), flat("after", steps=1)
    assert (flat("clipped", steps=1, lr=1, clip_norm=0.25) - start).norm() == pytest.approx(0.25, rel=1e-4)
    torch.testing.assert_close(flat("averaged", steps=1, average=0.05), 0.05 * start + 0.95 * after)


def test_best_model_plateau_and_early_stop(train, tmp_path):
    trained = train(epochs=50, scores=[1, 5, 2, 3, 4, 4], early_stop=3, schedule="plateau", warmup=0)
    assert trained.history[-1]["epoch"] == 5
    assert read_model(tmp_path / "run/best.safetensors").description == {"score": 5}
    assert [line["lr"] for line in trained.history if "lr" in line][-1] == pytest.approx(0.001)


def test_a_timed_run_fits_its_schedule_to_the_clock(train, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    trained = train(minutes=1, tamper=lambda _, x: clock.__setitem__(0, clock[0] + 0.5) or x)
    rates = [line["lr"] for line in trained.history if "lr" in line]
    assert trained.history[-1]["step"] == 120
    assert max(rates) == pytest.approx(0.01, rel=0.01) and rates[-1] < 1e-5


@pytest.mark.parametrize(("batches", "size", "accumulate"), [(11, 2, 1), (1, 22, 2), (16, 2, 1)])
def test_recomputed_bn_statistics_are_those_of_one_epoch(train, tmp_path, samples, batches, size, accumulate):
    train(epochs=1, batch_size=size, recompute_bn=batches, accumulate=accumulate)
    saved = weights(tmp_path / "run")
    torch.testing.assert_close(saved["norm.0.running_mean"], samples.mean((0, 2, 3)))
    torch.testing.assert_close(saved["norm.0.running_var"], samples.var((0, 2, 3), correction=0))


def test_running_out_of_memory_says_what_to_change(train):
    with pytest.raises(UserError, match="Out of memory. Raise --accumulate"):
        train(epochs=1, tamper=lambda _, x: torch.empty(2**50))


def test_tensorboard_gets_the_scalars(train, tmp_path):
    train(epochs=1, tensorboard=True)
    (events,) = (tmp_path / "run/tensorboard").iterdir()
    assert b"val_score" in events.read_bytes()


def test_an_epoch_has_every_sample_in_full_batches_of_one_group():
    plan = BatchPlan(np.arange(21) % 2, requested_size=4, passes=1, seed=0)
    batches = plan.epoch(0)
    assert batches.shape == (6, 4) and set(batches.flat) == set(range(21))
    assert sum(len(set(batch % 2)) > 1 for batch in batches) <= 1
    assert not np.array_equal(batches, plan.epoch(1))


@pytest.mark.parametrize(
    "options, share, epoch, expected",
    [
        ({"warmup": 0.2}, 0.05, 0, 0.25),
        ({"warmup": 0.2}, 0.6, 0, 0.5),
        ({"schedule": "linear"}, 0.75, 0, 0.25),
        ({"schedule": "step"}, 0.49, 0, 1),
        ({"schedule": "step"}, 0.75, 0, 0.01),
        ({"schedule": "exponential", "gamma": 0.94}, 0.5, 5, 0.94**2),
    ],
)
def test_schedules(options, share, epoch, expected):
    assert lr_factor(ScheduleOptions(**{"warmup": 0} | options), share, epoch, RunState()) == pytest.approx(expected)


def test_warming_up_until_the_error_falls_happens_once():
    options, state, factors = ScheduleOptions(schedule="constant", warmup=0, warmup_until_error=0.8), RunState(), []
    for error in 0.9, 0.7, 0.9:
        for _ in range(50):
            state.note_error(error)
        factors.append(lr_factor(options, 0.5, 0, state))
    assert factors == [0.1, 1, 1]


def test_the_rate_follows_the_batch_size():
    assert peak_lr(OptimizerOptions(lr=0.1, lr_batch_size=256), 64) == 0.025
    assert peak_lr(OptimizerOptions(lr=0.1, lr_batch_size=256, optimizer="adam"), 64) == 0.05


def test_rmsprop_equals_timms_port_of_tensorflows():
    from timm.optim import RMSpropTF

    ours, theirs = (torch.linspace(-2, 3, 7).requires_grad_() for _ in range(2))
    optimizers = (
        TensorFlowRMSProp([{"params": [ours], "weight_decay": 0.1}], 0.045),
        RMSpropTF([theirs], 0.045, 0.9, 1.0, 0.1, 0.9),
    )
    for _ in range(5):
        for weight, optimizer in zip((ours, theirs), optimizers, strict=True):
            weight.grad = weight.detach() ** 3
            optimizer.param_groups[0]["lr"] *= 0.9
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_first_step_that_overflows_fp16_leaves_no_garbage_in_the_momentum(train, tmp_path, monkeypatch):
    empty_like = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda *args, **options: empty_like(*args, **options).fill_(torch.nan))
    losses = [line["loss"] for line in train(epochs=8, precision="fp16", noisy=False).history if "loss" in line]
    assert torch.load(tmp_path / "run/resume.pt")["updater"]["scaler"]["scale"] < 2**16
    assert losses[-1] < losses[0] / 2


def test_resuming_with_another_batch_size_is_refused(train):
    with pytest.raises(KeyboardInterrupt):
        train(epochs=2, tamper=at(3, lambda: signal.raise_signal(signal.SIGINT)))
    with pytest.raises(UserError, match="saved for 22 images in batches of 4, .* now give 22 images in batches of 6"):
        train(resume=True, accumulate=3)
    assert train(resume=True, accumulate=2).history[-1]["step"] == 12


def test_a_run_that_fails_before_saving_frees_its_folder(train):
    with pytest.raises(UserError, match="not finite"):
        train(epochs=2, tamper=lambda _, x: x * torch.nan)
    assert train(epochs=1).history[-1]["step"] == 6


def test_callbacks_see_every_step_and_validation_and_can_stop_a_run_that_resumes_exactly(train, tmp_path):
    events = []
    whole = train("whole", epochs=2, scores=[3, 4], callbacks=[events.append])
    assert [event.metrics["loss"] for event in events if event.kind == "step"] == [
        line["loss"] for line in whole.history if "loss" in line
    ]
    validations = [(event.step, event.epoch, event.metrics) for event in events if event.kind == "validation"]
    assert validations == [(6, 1, {"score": 3}), (12, 2, {"score": 4})] and not whole.stopped
    stopped = train(epochs=2, callbacks=[lambda event: event.kind == "validation" and event.stop()])
    assert stopped.stopped and stopped.history[-1]["step"] == 6
    train(resume=True)
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)


@pytest.mark.parametrize("average", [None, 0.5])
@pytest.mark.parametrize("scores, kept", [([5, 4, 3], 0), ([5, 6, 3], 1), ([5, 6, 5], 2)])
def test_a_run_from_a_finished_model_never_ends_worse(train, tmp_path, scores, kept, average):
    seen = []

    def note(event):
        if event.kind == "validation":
            seen.append(copy.deepcopy(event.model.state_dict()))

    options = {"epochs": 2, "average": average, "task": {"starts_trained": True}, "callbacks": [note]}
    with pytest.raises(KeyboardInterrupt):
        train(scores=scores[:2], tamper=at(8, lambda: signal.raise_signal(signal.SIGINT)), **options)
    trained = train(resume=True, scores=[scores[2], scores[kept]], **options)
    assert trained.history[0] == {"step": 0, "epoch": 0, "seconds": 0, "val_score": 5}
    assert trained.evaluation.summary == read_model(tmp_path / "run/model.safetensors").description
    assert trained.evaluation.summary == {"score": scores[kept]}
    torch.testing.assert_close(weights(tmp_path / "run"), dict(seen[kept]), atol=0, rtol=0)


def test_ctrl_c_during_the_last_validation_still_saves_its_result(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(
            steps=1, scores=[7], callbacks=[lambda it: it.kind == "validation" and signal.raise_signal(signal.SIGINT)]
        )
    assert read_model(tmp_path / "run/model.safetensors").description == {"score": 7}


@pytest.mark.skipif(sys.platform != "linux", reason="these batches cannot be pickled")
@pytest.mark.parametrize("error", [UserError("No image is readable."), ZeroDivisionError("a fault")])
def test_an_error_in_a_worker_ends_the_run_and_its_workers(train, error):
    def fail(_number, _x):
        raise error

    others = set(multiprocessing.active_children())
    with pytest.raises(type(error), match=str(error)) as caught:
        train(steps=4, workers=1, tamper=fail)
    assert set(multiprocessing.active_children()) <= others  # Python would wait for them on exit, without end
    assert ("Traceback" in str(caught.value)) != isinstance(error, UserError)
