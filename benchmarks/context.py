"""Whether a detector learns anything from global context: its scores with each image's own, and with the average."""

from pathlib import Path

import torch
from torch import Tensor, nn

from detection.config import ScoringOptions
from detection.evaluation.running import prepare
from detection.evaluation.scoring import Evaluation, score_split
from resight.console import percent, print_table
from resight.errors import UserError
from resight.options import Options, cli


class Config(Options):
    """Context"""

    model: tuple[Path, ...]
    """Detectors that were trained with --context."""
    data: Path
    """Their data set."""
    split: str | None = None
    """The split to score."""


def own_and_average(model: Path, data: Path, split: str | None) -> tuple[Evaluation, Evaluation, Tensor]:
    """Also each image's context [N, D]. In the second scoring, the class layer sees their mean, whatever the image."""
    detector, truth = prepare(model, data, split, device="cpu")  # a GPU's replays would skip the hooks
    network = detector.members[0].network
    if not network.architecture.context:
        raise UserError(f"{model}: was trained without --context.")
    layer, width = network.roi_heads.predictor.cls_score, network.roi_heads.width
    seen: list[Tensor] = []

    def remember(_: nn.Module, inputs: tuple[Tensor]) -> None:
        seen.append(inputs[0][:, width:].unique(dim=0))  # an image's regions share one

    def replace(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return torch.cat([inputs[0][:, :width], average.expand(len(inputs[0]), -1)], 1)

    with layer.register_forward_pre_hook(remember):
        own = score_split(detector, truth, ScoringOptions())
    contexts = torch.cat(seen)
    average = contexts.mean(0)
    with layer.register_forward_pre_hook(replace):
        return own, score_split(detector, truth, ScoringOptions()), contexts


def run(config: Config) -> None:
    """Score each model both ways."""
    rows = []
    for model in config.model:
        scored = own_and_average(model, config.data, config.split)[:2]
        rows.append((model.name, *(percent(it.summary[name]) for it in scored for name in ("AP", "AP50"))))
    print_table(["Model", "AP, own context", "AP50", "AP, average context", "AP50"], rows)


if __name__ == "__main__":
    cli.run(run, Config)
