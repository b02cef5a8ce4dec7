"""The papers' claims, put to the test. Every step is a `resight` command, and is printed."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

from pydantic import PositiveFloat, PositiveInt
from scipy.special import stdtrit

from benchmarks import trials
from resight.console import print_table
from resight.errors import UserError
from resight.options import Options, cli

CIFAR_EPOCH = 391
RC_STEPS = 120 * CIFAR_EPOCH
WARMUP_STEPS = 400
"""As the ResNet paper gives its 110 layers."""
SLIM_C4 = "--frozen-stages 3 --pool-size 4 --proposals 100"
PAPER_REFINEMENT = "--vote-iou 1 --refine-nms 0.3 --refine-above 0"
"""Turns off what the presets add: voting in every row, their NMS, and the shortcuts."""
VOC_SPLITS = "--train-split train --val-split val500"


class Training(NamedTuple):
    steps: int
    flags: str = ""
    width: float = 1


SCALES = {
    "small": {
        "degradation": Training(8 * CIFAR_EPOCH),
        "rc": Training(15 * CIFAR_EPOCH, width=0.125),
        "classifier": Training(5 * CIFAR_EPOCH, width=0.25),
        "detector": Training(600, width=0.25),
        "table9": Training(2400, f"--weights timm/resnet18.tv_in1k --size 288 {SLIM_C4}"),
    },
    "paper": {
        "degradation": Training(64000),
        "rc": Training(RC_STEPS),
        "classifier": Training(RC_STEPS),
        "detector": Training(3000),
        "table9": Training(20000, "--weights timm/resnet50.tv_in1k --size 600"),
    },
}


class Config(Options):
    """Claims"""

    claim: Literal["degradation", "rc", "pretraining", "context", "table9"]
    """Which to test. table9 is context, followed by the additions at test time."""
    cifar: Path | None = None
    """CIFAR-10, for degradation, rc and pretraining."""
    voc: Path | None = None
    """VOC2007 with the splits train and val500, for the detectors."""
    boxes: Path | None = None
    """Any other data set for the detectors."""
    out: Path
    """Folder for the runs and plots. Repeating the command resumes it. Use a new one if --width or --flags change."""
    scale: Literal["small", "paper"] = "small"
    """small fits two cores. paper has the papers' widths and image sizes, and needs a GPU."""
    length: PositiveFloat = 1
    """Factor on the length of every training."""
    width: PositiveFloat | None = None
    """Factor on the channels of the nets that train from scratch, in place of the scale's."""
    seeds: PositiveInt = 3
    """Runs of each variant. degradation has one."""
    flags: str = ""
    """More options for every training: --flags='--precision fp32'."""
    pick: tuple[str, ...] = ()
    """Train only the matching runs, such as rc-0 or '*-1', without plots. pretraining always trains its classifier."""
    jobs: PositiveInt = 2
    """Trainings at a time. They share the cores evenly, which wastes less than taking turns."""
    table: bool = False
    """Only print the table of the records in --out, which needs neither data nor runs."""

    @property
    def images(self) -> str:
        if self.cifar is None:
            raise UserError(f"--cifar is required for {self.claim}.")
        return f"--data {_quoted(self.cifar)}"

    @property
    def scenes(self) -> str:
        if (path := self.boxes or self.voc) is None:
            raise UserError(f"--voc or --boxes is required for {self.claim}.")
        return f"--data {_quoted(path)}"

    def steps(self, name: str) -> int:
        return max(round(SCALES[self.scale][name].steps * self.length), 1)

    def training(self, name: str, **backbone_options: Any) -> str:
        """The data, length and size of a training, as flags."""
        detects = name in ("detector", "table9")
        data = f"{self.scenes} {'' if self.boxes else VOC_SPLITS}" if detects else self.images
        training = SCALES[self.scale][name]
        width = training.width if name == "table9" else self.width or training.width
        options = backbone_options | ({} if width == 1 else {"width": width})
        net = f"--backbone-options {shlex.quote(json.dumps(options))}" if options else ""
        return f"{data} --steps {self.steps(name)} {training.flags} {net} {self.flags}"

    def seeded(self, variants: dict[str, str]) -> dict[str, str]:
        """Seed by seed, so that whatever has finished can be compared."""
        return {f"{name}-{n}": f"{command} --seed {n}" for n in range(self.seeds) for name, command in variants.items()}

    def train(self, commands: dict[str, str]) -> list[Path]:
        """The run folders, or none if only some are wanted."""
        chosen = {name: it for name, it in commands.items() if any(fnmatch(name, one) for one in self.pick or "*")}
        trials.train(chosen, self.out, self.jobs)
        return [] if self.pick else [self.out / name for name in commands]

    def plot(self, commands: dict[str, str]) -> list[Path]:
        """Train, and plot the curves."""
        if runs := self.train(commands):
            trials.resight("compare", *runs, "--out", self.out / "curves.png")
        return runs


def degradation(config: Config) -> None:
    """A deeper plain net has the higher training error, and a deeper ResNet doesn't."""
    steps = config.steps("degradation")
    # All warm up alike. At the full rate, the first steps of a deep net overshoot, which is not what is claimed.
    pace = f"--warmup {min(WARMUP_STEPS / steps, 0.5):.5f} --validate-every {max(steps // CIFAR_EPOCH // 10, 1)}"
    recipe = f"train-cls --config resnet_cifar {pace} {config.training('degradation')}"
    if runs := config.plot(
        {net: f"{recipe} --backbone {net}" for net in ("plain56", "resnet56", "plain20", "resnet20")}
    ):
        trials.resight(f"responses {config.images} --model", *runs, "--out", config.out / "responses.png")


def rc(config: Config) -> None:
    """RC beats its baseline at a lower cost, and without the gradient through its copies it doesn't."""
    # The paper's cuts of the rate come every 30 epochs. Brought forward, they would leave half of a short run idle.
    shortened = config.steps("rc") < RC_STEPS
    recipe = f"train-cls --config rc_cifar --validate-every 10 {'--schedule linear --warmup 0.1' * shortened}"
    variants = {
        "baseline": f"{recipe} --backbone resnet29 {config.training('rc')}",
        "rc": f"{recipe} --backbone rc_resnet29 {config.training('rc')}",
        "rc_joined": f"{recipe} --backbone rc_resnet29 {config.training('rc', rc_bn='joined')}",
    }
    if not shortened:
        variants["rc_s"] = f"{recipe} --backbone rcs_resnet29 {config.training('rc')}"
    config.plot(config.seeded(variants))


def pretraining(config: Config) -> None:
    """An RC backbone that Resight pretrained makes a better detector than the same one from scratch."""
    net = "--backbone rc_resnet29 --validate-every 1000"
    recipe = f"train-det {net} {config.training('detector')}"
    # Whichever runs are picked, they may start from this one.
    trials.train({"classifier": f"train-cls {net} {config.training('classifier')}"}, config.out, 1)
    starts = {"scratch": "none", "pretrained": _quoted(config.out / "classifier")}
    config.plot(config.seeded({name: f"{recipe} --weights {start}" for name, start in starts.items()}))


def context(config: Config) -> None:
    """Global context improves a C4 detector. A seed gives both variants the same weights and batches."""
    recipe = f"train-det --arch c4 --scale-jitter 0.6 1.5 --validate-every 1000 {config.training('table9')}"
    config.plot(config.seeded({"baseline": recipe, "context": f"{recipe} --context"}))


def table9(config: Config) -> None:
    """Each of the ResNet paper's additions improves a C4 detector."""
    context(config)
    if not config.pick:
        pair = config.out / "baseline-0", config.out / "context-0"
        command = f"evaluate --ablate {PAPER_REFINEMENT} {config.scenes} --model"
        trials.resight(command, *pair, "--out", config.out / "evaluation")


class Claim(NamedTuple):
    test: Callable[[Config], None]
    scores: tuple[str, ...]
    baseline: str | None = "baseline"


CLAIMS = {
    "degradation": Claim(degradation, ("training error", "top1"), baseline=None),
    "rc": Claim(rc, ("top1", "training error")),
    "pretraining": Claim(pretraining, ("AP", "AP50"), baseline="scratch"),
    "context": Claim(context, ("AP", "AP50", "context weights")),
    "table9": Claim(table9, ("AP", "AP50", "context weights")),
}


def claims(config: Config) -> None:
    """Train what a claim needs, and print its table."""
    claim = CLAIMS[config.claim]
    if not config.table:
        claim.test(config)
    if not (rows := table(claim, trials.records(config.out))):
        raise UserError(f"{config.out}: holds no record of a finished run of {config.claim}. Check --out and --pick.")
    print_table(["Variant", "Runs", "Epochs", "Score", "Mean ± deviation, %", "Over the baseline, 95% interval"], rows)


def table(claim: Claim, records: dict[str, trials.Record]) -> list[tuple[object, ...]]:
    """A row for each variant and score. Only runs of the same seed and length are compared."""
    rows: list[tuple[object, ...]] = []
    for score in claim.scores:
        values: dict[tuple[str, float], dict[str, float]] = defaultdict(dict)
        for name, record in records.items():
            variant, _, seed = name.partition("-")
            if (value := record["scores"].get(score)) is not None:
                values[variant, record["epoch"]][seed] = value
        for (variant, epochs), by_seed in values.items():
            baseline = {} if variant == claim.baseline else values.get((claim.baseline or "", epochs), {})
            gain = paired_gain([by_seed[seed] - baseline[seed] for seed in by_seed if seed in baseline])
            points = [100 * value for value in by_seed.values()]
            mean = f"{fmean(points):.2f}" + (f" ± {stdev(points):.2f}" if points[1:] else "")
            rows.append((variant, len(points), f"{epochs:.3g}", score, mean, gain))
    return rows


def paired_gain(differences: list[float]) -> str:
    """The mean difference in points between runs of the same seed, its 95% interval, and what follows from that."""
    gains = [100 * difference for difference in differences]
    if len(gains) < 2:
        return f"{gains[0]:+.2f}: not resolved" if gains else ""
    mean, margin = fmean(gains), stdtrit(len(gains) - 1, 0.975) * stdev(gains) / len(gains) ** 0.5
    return f"{mean:+.2f} ± {margin:.2f}: {'not resolved' if abs(mean) <= margin else 'higher' if mean > 0 else 'lower'}"


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


if __name__ == "__main__":
    cli.run(claims, Config)
