"""The papers' claims, put to the test. Every step is a `resight` command, and is printed."""

import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt

import backbones
from resight.console import print_table
from resight.errors import UserError
from resight.options import Options, cli
from resight.report.comparison import Run

SEEDS = range(3)
SLIM_C4 = "--frozen-stages 3 --pool-size 4 --proposals 100"
VOC_SPLITS = "--train-split train --val-split val500"


class Training(NamedTuple):
    steps: int
    flags: str = ""


def _narrowed(width: float) -> str:
    return f"--backbone-options '{{width: {width}}}'"


SCALES = {
    "small": {
        "degradation": Training(3128),
        "rc": Training(1173, _narrowed(0.125)),
        "classifier": Training(1955, _narrowed(0.25)),
        "detector": Training(600, _narrowed(0.25)),
        "table9": Training(2400, f"--weights timm/resnet18.tv_in1k --size 288 {SLIM_C4}"),
    },
    "paper": {
        "degradation": Training(64000),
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

    def training(self, name: str) -> str:
        """The data, length and size of a training, as flags."""
        data = f"{self.data('voc')} {VOC_SPLITS}" if name in ("detector", "table9") else self.data("cifar")
        training = SCALES[self.scale][name]
        steps = max(round(training.steps * self.length), 1)
        return f"{data} --steps {steps} {training.flags}"


def claims(config: Config) -> None:
    """Train what a claim needs, and print its table."""
    {"degradation": degradation, "rc": rc, "pretraining": pretraining, "table9": table9}[config.claim](config)


def degradation(config: Config) -> None:
    """A deeper plain net has the higher training error, and a deeper ResNet doesn't."""
    recipe = f"train-cls --config resnet_cifar {config.training('degradation')}"
    nets = "plain56", "resnet56", "plain20", "resnet20"
    # At the paper's rate, ResNet-56 starts with a stall that a short run never makes up for.
    control = {"resnet56-warm-up": f"{recipe} --backbone resnet56 --warmup 0.15"}
    runs = _train(config, control | {net: f"{recipe} --backbone {net}" for net in nets})
    _resight("compare", *runs, "--out", config.out / "curves.png")
    _resight(f"responses {config.data('cifar')} --model", *runs, "--out", config.out / "responses.png")
    errors = [(run.name, f"{100 * Run.read(run).points('error')[-10:, 1].mean():.1f}") for run in runs]
    print_table(["Net", "Training error over the last tenth"], errors)


def rc(config: Config) -> None:
    """RC beats its baseline at a lower cost, and without the gradient through its copies it doesn't."""
    # The paper's three cuts of the rate would leave half of a short run idle.
    recipe = f"train-cls --config rc_cifar --schedule linear --warmup 0.1 {config.training('rc')} --validate-every 10"
    nets = "resnet29", "rc_resnet29", "rcs_resnet29"
    runs = _train(config, {f"{net}-{n}": f"{recipe} --backbone {net} --seed {n}" for n in SEEDS for net in nets})
    _resight("compare", *runs, "--out", config.out / "curves.png")
    rows = []
    for net in nets:
        seeds = [Run.read(run) for run in runs if run.name.startswith(f"{net}-")]
        parameters, macs = backbones.count(backbones.create(net, 10, **seeds[0].options["backbone_options"]), 32)
        rates = (run.history[-1]["step"] * run.options["batch_size"] / run.history[-1]["seconds"] for run in seeds)
        rows.append((net, parameters, f"{macs / 1e6:.2f}", " ".join(f"{rate:.0f}" for rate in rates)))
    print_table(["Net", "Parameters", "MMACs", "Training images per second"], rows)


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
    runs = _train(config, {"baseline": recipe, "context": f"{recipe} --context --seed 1"})
    _resight(f"evaluate --ablate {config.data('voc')} --model", *runs, "--out", config.out / "evaluation")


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
