"""Real processes: killed at random moments, and working in pairs."""

import json
import multiprocessing
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from resight_tools.scenes import write_coco

import detection
from resight.checkpoints.weights import read_weights


def test_ten_kills_change_no_bit(tiny_options, tmp_path):
    # Forked from a server that has done the imports, each start costs a fraction of a second.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["detection.training.run", "resight.training.loop"])
    for split, images in ("train", 12), ("val", 2):  # short epochs, so that the kills fall in several
        write_coco(tmp_path / "data", split, images, np.random.default_rng(images), size=(96, 128), radii=(14, 26))
    options = tiny_options | {"data": tmp_path / "data", "steps": 60, "batch_size": 4, "average": 0.9}

    def launch(name):
        saving = {"save_minutes": 0} if name == "killed" else {}
        config = detection.TrainConfig(out=tmp_path / name, resume=True, **options, **saving)
        process = context.Process(target=detection.train, args=(config,))
        process.start()
        return process

    def wait_for_a_save(process):
        def saved_at():
            return state.stat().st_mtime_ns if state.exists() else 0

        state = tmp_path / "killed/resume.pt"
        before = saved_at()
        while saved_at() == before and process.is_alive():
            time.sleep(0.002)
        return time.monotonic()

    rng = random.Random(0)
    for _ in range(10):
        process = launch("killed")
        first, second = wait_for_a_save(process), wait_for_a_save(process)
        time.sleep(rng.uniform(0, min(second - first, 0.12)))  # anywhere in a step, however fast the machine
        process.kill()
        process.join()
        assert process.exitcode == -9
    for name in "killed", "whole":
        process = launch(name)
        process.join()
        assert process.exitcode == 0
    killed, whole = (read_weights(tmp_path / name).tensors for name in ("killed", "whole"))
    torch.testing.assert_close(killed, whole, atol=0, rtol=0)


PAIR = """
import json, os, sys, torch, detection
from detection.training.loading import Loader
from detection.model import FasterRCNN
from resight_tools import predict

options, rank, seen = json.loads(sys.argv[1]), int(os.environ["RANK"]), []
forward = FasterRCNN.forward

def troubled(network, images, targets):
    if not network.training:
        return forward(network, images, targets)
    seen.append(network)
    if rank == 1 and len(seen) in (2, 3):
        targets = type(targets)(*(0 * part for part in targets))
    factor = float("nan") if rank == 1 and len(seen) == 5 else 1.0
    return {name: loss * factor for name, loss in forward(network, images, targets).items()}

FasterRCNN.forward = troubled
trained = detection.train(detection.TrainConfig(**options))
scores = detection.evaluate(options["weights"], options["data"], device="cpu").summary
weights = [weight.detach() for weight in seen[0].parameters()]
torch.save({"weights": weights, "scores": scores, "history": trained.history}, f"{options['out']}/{rank}.pt")
predict.main([f"{options['data']}/val", f"--model={options['weights']}", f"--out={options['out']}/found", "--no-draw"])
"""


def test_two_processes_stay_in_step_and_score_like_one(trained_detector, scenes, tmp_path):
    run, trained = trained_detector
    (tmp_path / "pair.py").write_text(PAIR)
    options = {"data": str(scenes), "out": str(tmp_path / "run"), "weights": str(run), "steps": 8, "device": "cpu"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        *torchrun,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        tmp_path / "pair.py",
        json.dumps(options),
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(tmp_path / f"run/{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    assert [line["step"] for line in first["history"] if "loss" in line] == [1, 2, 3, 4, 6, 7, 8]
    assert len(trained.evaluation.truth) % 2 == 1
    assert first["scores"] == second["scores"] == pytest.approx(trained.evaluation.scores.summary, abs=1e-9)
    shares = [len(it.read_text().splitlines()) for it in (tmp_path / "run/found/.resight").glob("*.partial-*")]
    records = json.loads((tmp_path / "run/found/predictions.json").read_text())
    alone = [(it.source, it.labels) for it in detection.Detector.load(run).stream(scenes / "val")]
    assert sorted(shares) == [4, 5] and [(it["file"], it["labels"]) for it in records] == alone
