"""Accuracy for the time spent: the defaults beside tuned torchvision, one run after another."""

import json
from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt

import detection
from benchmarks import peer
from benchmarks.contest import alone
from detection.config import ScoringOptions
from detection.data import read_training
from detection.data.images import without_copies
from detection.evaluation import scored
from resight import cli
from resight.allocator import keep_freed_memory
from resight.comparison import Run
from resight.config import DeviceOptions
from resight.console import percent, print_table
from resight.devices import Runtime
from resight.files import read_text, write_text
from resight.weights import IMAGENET_WEIGHTS, read_weights

Result = tuple[str, int, dict[str, Any]]
"""The network, the images that it saw, and its scores."""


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
    peer_backbone: str = "resnet18"
    """One of torchvision's ResNets."""
    peer_size: PositiveInt = 320
    """The peer's short side."""
    out: Path
    """A folder for this data set's runs. Finished ones are not repeated."""


def accuracy(config: Config) -> None:
    """Train for each budget from ImageNet weights, and print the final weights' scores."""
    turns = [("tuned torchvision", _peer, minutes) for minutes in config.peer_minutes]
    turns += [("Resight", _resight, minutes) for minutes in config.minutes]
    rows = []
    for who, run, minutes in turns:
        network, seen, scores = alone(run, config, minutes)
        rows.append((who, network, f"{minutes:g}", seen, percent(scores["AP"]), percent(scores["AP50"])))
    print_table(["Who", "Network", "Minutes", "Images seen", "AP", "AP50"], rows)


def _resight(config: Config, minutes: float) -> Result:
    out = config.out / f"resight-{minutes:g}"
    if not (out / "report.html").is_file():
        keep_freed_memory()
        given = config.given("data", "train_split", "val_split", *DeviceOptions.model_fields)
        detection.train(detection.TrainConfig(**given, out=out, minutes=minutes, resume=True))
    run = Run.read(out)
    network = "{backbone} {arch}, {size} px".format(**run.options)
    return network, run.history[-1]["step"] * run.options["batch_size"], run.scores


def _peer(config: Config, minutes: float) -> Result:
    path = config.out / f"peer-{config.peer_backbone}-{config.peer_size}-{minutes:g}.json"
    if not path.is_file():
        keep_freed_memory()
        torch.manual_seed(0)
        runtime = Runtime.choose(config)
        training, validation = read_training((config.data,), (config.train_split,), config.val_split)
        weights = read_weights(IMAGENET_WEIGHTS[config.peer_backbone])
        resnet = peer.folded_resnet(config.peer_backbone, dict(weights.tensors))
        network = peer.build(resnet, len(training.classes), config.peer_size, runtime)
        seen = peer.train(network, without_copies(training, validation), minutes, runtime)
        evaluation = scored(validation, peer.detect(network, validation, runtime), ScoringOptions(), None)
        write_text(path, json.dumps({"images": seen, "scores": evaluation.summary}))
    result = json.loads(read_text(path))
    return f"{config.peer_backbone} fpn, {config.peer_size} px", result["images"], result["scores"]


if __name__ == "__main__":
    cli.run(accuracy, Config)
