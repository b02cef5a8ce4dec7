"""Accuracy for the time spent: the defaults beside tuned torchvision, one run after another."""

from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt

import backbones
import detection
from benchmarks import peer
from benchmarks.contest import alone
from detection.config import ScoringOptions
from detection.data import read_training
from detection.data.images import without_copies
from detection.evaluation.scoring import scored
from resight.allocator import keep_freed_memory
from resight.checkpoints.weights import read_weights
from resight.console import percent, print_table
from resight.errors import UserError
from resight.options import DeviceOptions, cli
from resight.report.runs import Run
from resight.runtime.devices import Runtime

Result = tuple[str, int, dict[str, Any]]
"""The starting weights and image size, the images that it saw, and its scores."""


class Config(DeviceOptions):
    """Accuracy per minute"""

    data: Path
    """A detection data set."""
    train_split: str
    """The split to train on."""
    val_split: str
    """The split to score."""
    minutes: tuple[PositiveFloat, ...] = ()
    """A run of Resight for each of these budgets."""
    peer_minutes: tuple[PositiveFloat, ...] = ()
    """A run of the peer for each of these."""
    peer_weights: str = "timm/resnet18.tv_in1k"
    """The peer's backbone: the weights of one of torchvision's ResNets."""
    peer_size: PositiveInt = 320
    """The peer's short side."""
    out: Path
    """A new folder for the runs."""


def accuracy(config: Config) -> None:
    """Train for each budget from ImageNet weights, and print the final weights' scores."""
    if config.out.exists():
        raise UserError(f"{config.out}: exists. Choose another --out.")
    turns = [("tuned torchvision", _peer, minutes) for minutes in config.peer_minutes]
    turns += [("Resight", _resight, minutes) for minutes in config.minutes]
    rows = []
    for who, run, minutes in turns:
        network, seen, scores = alone(run, config, minutes)
        rows.append((who, network, f"{minutes:g}", seen, percent(scores["AP"]), percent(scores["AP50"])))
        print(*rows[-1], sep=" | ", flush=True)
    print_table(["Who", "Starts from", "Minutes", "Images seen", "AP", "AP50"], rows)


def _resight(config: Config, minutes: float) -> Result:
    keep_freed_memory()
    out = config.out / f"{minutes:g}"
    given = config.given("data", "train_split", "val_split", *DeviceOptions.model_fields)
    detection.train(detection.TrainConfig(**given, out=out, minutes=minutes))
    run = Run.read(out)
    return "{weights}, {size} px".format(**run.options), run.history[-1]["step"] * run.options["batch_size"], run.scores


def _peer(config: Config, minutes: float) -> Result:
    keep_freed_memory()
    torch.manual_seed(0)
    runtime, tensors = Runtime.choose(config), read_weights(config.peer_weights).tensors
    training, validation = read_training((config.data,), (config.train_split,), config.val_split)
    resnet = peer.folded_resnet(str(backbones.identify(tensors)), tensors)
    network = peer.build(resnet, len(training.classes), config.peer_size, runtime)
    seen = peer.train(network, without_copies(training, validation), minutes, runtime)
    evaluation = scored(validation, peer.detect(network, validation, runtime), ScoringOptions(), None)
    return f"{config.peer_weights}, {config.peer_size} px", seen, evaluation.summary


if __name__ == "__main__":
    cli.run(accuracy, Config)
