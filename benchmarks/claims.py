"""The papers' claims, put to the test. Every step is a `resight` command, and is printed."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt

import backbones
from resight.checkpoints.weights import read_weights
from resight.console import print_table
from resight.errors import UserError
from resight.options import Options, cli
from resight.report.runs import Run

SEEDS = range(3)
STUDENT_T = 4.303
"""For a 95% interval around the mean of three."""
SLIM_C4 = "--frozen-stages 3 --pool-size 4 --proposals 100"
VOC_SPLITS = "--train-split train --val-split val500"


class Training(NamedTuple):
    steps: int
    flags: str = ""
    width: float = 1


SCALES = {
    "small": {
        "degradation": Training(3128, "--warmup 0.15"),
        # 15 epochs. The paper's three cuts of the rate would leave half of so short a run idle.
        "rc": Training(5865, "--schedule linear --warmup 0.1", width=0.125),
        "classifier": Training(1955, width=0.25),
        "detector": Training(600, width=0.25),
        "table9": Training(2400, f"--weights timm/resnet18.tv_in1k --size 288 {SLIM_C4}"),
    },
    "paper": {
        "degradation": Training(64000, "--warmup 0.00625"),  # 400 steps, as the paper gives its 110 layers
        "rc": Training(46920),
        "classifier": Training(46920),
        "detector": Training(3000),
        "table9": Training(20000, "--weights timm/resnet50.tv_in1k --size 600"),
    },
}


class Config(Options):
    """Claims"""

    claim: Literal["degradation", "rc", "pretraining", "table9"]
    """Which to test."""
    cifar: Path | None = None
    """CIFAR-10, for all but table9."""
    voc: Path | None = None
    """VOC2007 with the splits train and val500, for pretraining and table9."""
    out: Path
    """Folder for the runs and plots. Repeating the command continues them."""
    scale: Literal["small", "paper"] = "small"
    """small fits two cores. paper has the papers' widths and image sizes, and needs a GPU."""
    length: PositiveFloat = 1
    """Factor on the length of every training."""
    jobs: PositiveInt = 2
    """Trainings at a time. They share the cores evenly, which wastes less than taking turns."""

    def data(self, name: str) -> str:
        if (path := getattr(self, name)) is None:
            raise UserError(f"--{name} is required for {self.claim}.")
        return f"--data {_quoted(path)}"

    def training(self, name: str, **backbone_options: Any) -> str:
        """The data, length and size of a training, as flags."""
        data = f"{self.data('voc')} {VOC_SPLITS}" if name in ("detector", "table9") else self.data("cifar")
        training = SCALES[self.scale][name]
        steps = max(round(training.steps * self.length), 1)
        options = backbone_options | ({} if training.width == 1 else {"width": training.width})
        net = f"--backbone-options {shlex.quote(json.dumps(options))}" if options else ""
        return f"{data} --steps {steps} {training.flags} {net}"


def claims(config: Config) -> None:
    """Train what a claim needs, and print its table."""
    {"degradation": degradation, "rc": rc, "pretraining": pretraining, "table9": table9}[config.claim](config)


def degradation(config: Config) -> None:
    """A deeper plain net has the higher training error, and a deeper ResNet doesn't."""
    recipe = f"train-cls --config resnet_cifar {config.training('degradation')}"
    nets = "plain56", "resnet56", "plain20", "resnet20"
    # All warm up alike. At the full rate, the first steps of a deep net overshoot, which is not what is claimed.
    runs = _train(config, {net: f"{recipe} --backbone {net}" for net in nets})
    _resight("compare", *runs, "--out", config.out / "curves.png")
    _resight(f"responses {config.data('cifar')} --model", *runs, "--out", config.out / "responses.png")
    errors = [(run.name, f"{100 * Run.read(run).points('error')[-10:, 1].mean():.1f}") for run in runs]
    print_table(["Net", "Training error over the last tenth"], errors)


def rc(config: Config) -> None:
    """RC beats its baseline at a lower cost, and without the gradient through its copies it doesn't."""
    nets: dict[str, tuple[str, dict[str, Any]]] = {
        "baseline": ("resnet29", {}),
        "rc": ("rc_resnet29", {}),
        "rc_joined": ("rc_resnet29", {"rc_bn": "joined"}),
    }
    if config.scale == "paper":
        nets["rc_s"] = "rcs_resnet29", {}
    recipe = "train-cls --config rc_cifar --validate-every 10"
    commands = {
        f"{name}-{n}": f"{recipe} --backbone {net} {config.training('rc', **options)} --seed {n}"
        for n in SEEDS
        for name, (net, options) in nets.items()
    }
    _resight("compare", *_train(config, commands), "--out", config.out / "curves.png")
    rows = []
    for name, (net, _) in nets.items():
        seeds = _seeds(config, name)
        parameters, macs = backbones.count(backbones.create(net, 10, **seeds[0].options["backbone_options"]), 32)
        rates = (run.history[-1]["step"] * run.options["batch_size"] / run.history[-1]["seconds"] for run in seeds)
        gain = (
            ""
            if name == "baseline"
            else paired_gain(_finals(config, "baseline", "top1"), _finals(config, name, "top1"))
        )
        rows.append((name, parameters, f"{macs / 1e6:.2f}", " ".join(f"{rate:.0f}" for rate in rates), gain))
    print_table(["Net", "Parameters", "MMACs", "Training images per second", "Top-1 over the baseline"], rows)


def pretraining(config: Config) -> None:
    """An RC backbone that Resight pretrained makes a better detector than the same one from scratch."""
    net = "--backbone rc_resnet29 --validate-every 1000"
    recipe = f"train-det {net} {config.training('detector')}"
    (classifier,) = _train(config, {"classifier": f"train-cls {net} {config.training('classifier')}"})
    starts = {"pretrained": _quoted(classifier), "scratch": "none"}
    detectors = {
        f"{name}-{n}": f"{recipe} --weights {start} --seed {n}" for n in SEEDS for name, start in starts.items()
    }
    _resight("compare", *_train(config, detectors), "--out", config.out / "curves.png")


def table9(config: Config) -> None:
    """Each of the ResNet paper's additions improves a C4 detector."""
    recipe = f"train-det --arch c4 {config.training('table9')} --scale-jitter 0.6 1.5 --validate-every 1000"
    flags = {"baseline": "", "context": "--context"}
    _train(config, {f"{name}-{n}": f"{recipe} {flag} --seed {n}" for n in SEEDS for name, flag in flags.items()})
    pair = (config.out / f"{name}-0" for name in flags)
    _resight(f"evaluate --ablate {config.data('voc')} --model", *pair, "--out", config.out / "evaluation")
    rows = [(name, paired_gain(*(_finals(config, model, name) for model in flags))) for name in ("AP", "AP50")]
    # The context's weights start at zero. If they stay far below the region's, the run was too short to use it.
    sizes = " ".join(f"{_context_share(run.folder):.2f}" for run in _seeds(config, "context"))
    print_table(["Context", "Over the baseline"], [*rows, ("Its class weights' size over the region's", sizes)])


def paired_gain(baseline: list[float], changed: list[float]) -> str:
    """The mean difference in points between runs of the same seed, its 95% interval, and what follows from that."""
    gains = [100 * (after - before) for before, after in zip(baseline, changed, strict=True)]
    mean, margin = fmean(gains), STUDENT_T * stdev(gains) / len(gains) ** 0.5
    return f"{mean:+.2f} ± {margin:.2f}: {'not resolved' if abs(mean) <= margin else 'gains' if mean > 0 else 'loses'}"


def _seeds(config: Config, name: str) -> list[Run]:
    return [Run.read(config.out / f"{name}-{n}") for n in SEEDS]


def _finals(config: Config, name: str, score: str) -> list[float]:
    return [run.history[-1][f"val_{score}"] for run in _seeds(config, name)]


def _context_share(run: Path) -> float:
    (weight,) = (tensor for key, tensor in read_weights(run).tensors.items() if key.endswith("cls_score.weight"))
    region, context = weight.chunk(2, 1)
    return float(context.norm() / region.norm())


def _train(config: Config, commands: dict[str, str]) -> list[Path]:
    threads = max(torch.get_num_threads() // min(config.jobs, len(commands)), 1)
    runs = [config.out / name for name in commands]
    with ThreadPoolExecutor(config.jobs) as pool:
        list(pool.map(lambda run: _resight(commands[run.name], "--resume", "--out", run, threads=threads), runs))
    return runs


def _resight(command: str, *arguments: object, threads: int | None = None) -> None:
    words = [*shlex.split(command), *map(str, arguments)]
    print(f"\n$ resight {shlex.join(words)}", flush=True)
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    if status := subprocess.run([sys.executable, "-m", "resight_tools.main", *words], env=environment).returncode:
        raise SystemExit(status)


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


if __name__ == "__main__":
    cli.run(claims, Config)
