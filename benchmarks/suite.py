"""Accuracy per minute and per millisecond on five data sets: versions side by side, one core each."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple

from pydantic import NonNegativeInt, PositiveFloat

from benchmarks.suite_report import write_report
from resight.errors import UserError
from resight.options import Options, cli

RELEASE = "b7f4b0e"
"""0.3.0"""
CHECKOUT = Path(__file__).parents[1]
# The training and the scored split: to report on, and to choose on.
SETS = {
    "aquarium": (("train", "test"), ("train", "val")),
    "bccd": (("trainval", "test"), ("train", "val")),
    "chess": (("train", "test"), ("train", "val")),
    "steel": (("train", "val"), ("train", "train-holdout")),
    "voc2007": (("train", "val500"), ("train", "train-holdout")),
}
# In float32, because 0.3.0 takes about twice as long over depthwise gradients in bf16.
RECIPE = {"backbone": "recipe_mobilenet", "frozen_stages": 2, "backbone_lr": 0.5, "precision": "fp32"}
RECIPE |= {"fpn_width": 64, "head_width": 256, "proposals": 100, "regions": 64}
RECIPE_BY_SET: dict[str, dict[str, Any]] = {"aquarium": {"size": 384, "pyramid": (8, 64)}, "steel": {"size": 224}}
RELEASED: dict[str, dict[str, Any]] = {"0.3.0": {}, "recipe": RECIPE}
CURRENT: dict[str, dict[str, Any]] = {preset: {"preset": preset} for preset in ("fast", "balanced", "accurate")}
CURRENT["resnet50"] = {"backbone": "resnet50"}


class Config(Options):
    """The suite"""

    data: Path
    """The folder that holds each set under its name."""
    out: Path
    """Folder for the runs, the table and the plot. Finished runs in it are kept, and join the table."""
    versions: tuple[str, ...] = ("balanced", "0.3.0")
    """Some of: fast balanced accurate resnet50, and 0.3.0 with its defaults or with the MobileNet recipe."""
    sets: tuple[str, ...] = tuple(SETS)
    """Some of: aquarium bccd chess steel voc2007."""
    minutes: tuple[PositiveFloat, ...] = (6,)
    """A run for each of these budgets."""
    seeds: tuple[NonNegativeInt, ...] = (0,)
    """A run for each of these."""
    choose: bool = False
    """Score the splits that choices are made on, instead of those that are reported."""
    precision: Literal["auto", "fp32"] = "auto"
    """With ONEDNN_MAX_CPU_ISA=AVX2 in the environment, fp32 stands in for a CPU without bf16."""
    cores: tuple[NonNegativeInt, ...] = (0, 1)
    """Each of these cores takes one run at a time."""


class Job(NamedTuple):
    set: str
    minutes: float
    seed: int
    version: str


def suite(config: Config) -> None:
    """Train each version on each set, and write table.md and suite.png. Repeat the command to go on after a stop."""
    if unknown := (set(config.versions) - CURRENT.keys() - RELEASED.keys()) | (set(config.sets) - SETS.keys()):
        raise UserError(f"There is no version or set {min(unknown)}. --help lists them.")
    folder = config.out.resolve() / f"{'choose' if config.choose else 'report'}-{config.precision}"
    folder.mkdir(parents=True, exist_ok=True)
    release = config.out.resolve() / RELEASE
    if RELEASED.keys() & config.versions and not release.exists():
        subprocess.run(["git", "archive", f"--output={release}.tar", RELEASE], cwd=CHECKOUT, check=True)
        shutil.unpack_archive(f"{release}.tar", release)
    free = SimpleQueue[int]()
    for core in config.cores:
        free.put(core)

    def on_a_free_core(job: Job) -> None:
        core = free.get()
        try:
            _run(job, config, folder, release if job.version in RELEASED else CHECKOUT, core)
        finally:
            free.put(core)

    jobs = map(Job._make, product(config.sets, config.minutes, config.seeds, config.versions))
    with ThreadPoolExecutor(len(config.cores)) as pool:
        list(pool.map(on_a_free_core, jobs))
    print(write_report(folder))


def _run(job: Job, config: Config, folder: Path, checkout: Path, core: int) -> None:
    out = folder / "{}_{:g}_{}_{}".format(*job) / "run"
    result = out.with_name("result.json")
    if result.exists():
        return
    shutil.rmtree(out.parent, ignore_errors=True)  # a run that was cut short would not be timed fairly
    out.parent.mkdir()
    train_split, val_split = SETS[job.set][config.choose]
    options = {"data": str(config.data.resolve() / job.set), "train_split": train_split, "val_split": val_split}
    # Only the final weights are scored, so the scored split has no say in them.
    rest = {"out": str(out), "minutes": job.minutes, "seed": job.seed, "validate_every": 10**6, "device": "cpu"}
    version = (CURRENT | RELEASED)[job.version] | (RECIPE_BY_SET.get(job.set, {}) if job.version == "recipe" else {})
    given = json.dumps(options | rest | {"precision": config.precision} | version)
    script = Path(__file__).with_name("suite_run.py")
    command = ["taskset", "-c", str(core), sys.executable, "-P", str(script), str(result), given, str(time.time())]
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with out.with_name("log.txt").open("w") as log:
        if subprocess.run(command, env=environment, stdout=log, stderr=log).returncode:
            raise UserError(f"{log.name}: the run failed.")
    print(out.parent.name, result.read_text(), flush=True)


if __name__ == "__main__":
    cli.run(suite, Config)
