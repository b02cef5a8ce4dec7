"""Times Resight beside torchvision. Contestants take turns, each turn in a process of its own."""

import platform
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from pydantic import PositiveInt

from benchmarks import classifiers, detectors, scoring
from benchmarks.contest import Setting, Work, alone, arithmetic, measure, peak_rate
from resight.errors import UserError
from resight.options import Options, cli

EVERYONE = ("stock", "tuned", "default", "fp32")


class Case(NamedTuple):
    prepare: Callable[[Setting], Work]
    contestants: tuple[str, ...] = EVERYONE
    needs: str = "coco"
    warmups: int = 1
    repeats: int = 3


CASES = {
    "c4-inference": Case(partial(detectors.inference, "c4"), (*EVERYONE, "int8")),
    "fpn-inference": Case(partial(detectors.inference, "fpn"), (*EVERYONE, "int8")),
    "c4-training": Case(partial(detectors.training_step, "c4")),
    "fpn-training": Case(partial(detectors.training_step, "fpn")),
    "cifar-training": Case(classifiers.cifar, needs="cifar"),
    "photo-training": Case(classifiers.photos, needs="photos", repeats=2),
    "coco-scoring": Case(scoring.coco_scoring, ("stock", "default"), warmups=0, repeats=1),
}


class Config(Options):
    """Benchmarks"""

    coco: Path
    """A small COCO data set with its images and a train split."""
    cifar: Path | None = None
    """CIFAR-10, for cifar-training."""
    photos: Path | None = None
    """A folder of JPEG photographs, for photo-training."""
    cases: tuple[str, ...] = ()
    """Some of: c4-inference fpn-inference c4-training fpn-training cifar-training photo-training coco-scoring."""
    rounds: PositiveInt = 2
    """Turns for each contestant."""
    device: str = "auto"
    """On a GPU, the GPU tests run first."""
    scratch: Path = Path("runs/benchmarks")
    """Where fitted models and generated files are kept between calls."""


def benchmark(config: Config) -> None:
    """Time Resight beside stock and tuned torchvision, and print a Markdown table."""
    if unknown := set(config.cases) - CASES.keys():
        raise UserError(f"--cases: there is no {unknown.pop()}. Choose from {', '.join(CASES)}.")
    setting = Setting("default", config.device, config.scratch, config.coco, config.cifar, config.photos)
    on_gpu = setting.device.type == "cuda"
    if on_gpu:
        subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"], check=True)
    peaks = {who: peak_rate(replace(setting, contestant=who)) for who in ("default", "fp32")}
    hardware = torch.cuda.get_device_name() if on_gpu else f"{platform.machine()}, {torch.get_num_threads()} threads"
    print(
        f"torch {torch.__version__} on {hardware}; {setting.runtime}. Peak GFLOP/s:",
        {k: round(v / 1e9) for k, v in peaks.items()},
    )
    print("\n| Work | Who | Seconds (range) | Over stock | Over tuned | Share of peak | Peak GB |\n" + "|---" * 7 + "|")
    for name in config.cases or CASES:
        case = CASES[name]
        if getattr(config, case.needs):
            contestants = [who for who in case.contestants if not (on_gpu and who == "int8")]
            _print_rows(name, _contest(name, contestants, setting, config.rounds), peaks)


def _contest(name: str, contestants: list[str], setting: Setting, rounds: int) -> dict[str, dict[str, Any]]:
    case, arch = CASES[name], name.partition("-")[0]
    if arch in detectors.OUTPUT:
        alone(detectors.prepare, arch, setting, "int8" in contestants)
    results: dict[str, dict[str, Any]] = {who: {"seconds": [], "peak": 0} for who in contestants}
    # A GPU's first steps also pick its kernels, and its steps are short.
    factor = 5 if setting.device.type == "cuda" and case.warmups else 1
    for _ in range(rounds):
        for who, result in results.items():
            turn = replace(setting, contestant=who)
            timed = alone(measure, case.prepare, turn, factor * case.warmups, factor * case.repeats)
            result.update(seconds=result["seconds"] + timed["seconds"], peak=max(result["peak"], timed["peak"]))
    if "fp32" in results:
        results["fp32"]["flops"] = results["default"]["flops"] = alone(arithmetic, case.prepare, setting)
    return results


def _print_rows(name: str, results: dict[str, dict[str, Any]], peaks: dict[str, float]) -> None:
    medians = {who: median(result["seconds"]) for who, result in results.items()}
    for who, result in results.items():
        spread = f"{medians[who]:.3f} ({min(result['seconds']):.3f}–{max(result['seconds']):.3f})"
        ratios = [f"{medians[peer] / medians[who]:.1f}×" if peer in medians else "" for peer in ("stock", "tuned")]
        share = f"{result['flops'] / medians[who] / peaks[who]:.0%}" if "flops" in result else ""
        print("|", " | ".join([name, who, spread, *ratios, share, f"{result['peak'] / 1e9:.1f}"]), "|", flush=True)


if __name__ == "__main__":
    cli.run(benchmark, Config)
