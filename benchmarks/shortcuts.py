"""Refinement with multi-scale testing, against the naive way: every scale built, and every region refined."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

from detection.config import ScoringOptions
from detection.evaluation.running import detect_split, prepare
from detection.evaluation.scoring import scored
from detection.inference import scorers
from resight.console import print_table
from resight.options import Options, cli

LAZY_MAXOUT = scorers.maxout


class Config(Options):
    """Shortcuts"""

    model: Path
    """A trained detector."""
    data: Path
    """Its data set."""
    split: str | None = None
    """The split to score."""
    proposals: int = 300
    """Proposals for each image; the paper's."""


def run(config: Config) -> None:
    """Time and score both ways, in turn."""
    detector, truth = prepare(
        config.model, config.data, config.split, proposals=config.proposals, refine=True, multi_scale=True
    )
    rows = []
    for naive in True, False:
        with mock.patch.object(scorers, "maxout", _building_every_scale) if naive else nullcontext():
            predictions, _, seconds = detect_split(detector.with_options(refine_above=0) if naive else detector, truth)
        score = scored(truth, predictions, ScoringOptions(), None).summary["AP"]
        rows.append(("naive" if naive else "default", f"{100 * (score or 0):.2f}", f"{1000 * seconds:.0f}"))
    print_table(["Way", "AP", "ms/image"], rows)


def _building_every_scale(network: Any, pyramid: scorers.Pyramid, factors: Any, *rest: Any) -> scorers.Scorer:
    for factor in factors:
        pyramid(factor)
    return LAZY_MAXOUT(network, pyramid, factors, *rest)


if __name__ == "__main__":
    cli.run(run, Config)
