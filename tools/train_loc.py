"""Train a localizer."""

from collections.abc import Sequence

from detection.localization import task
from detection.localization.config import TrainConfig
from resight.options import cli


def train(config: TrainConfig) -> None:
    """Train a per-class RPN, then an R-CNN on its proposals, within one budget. --data and --out are enough."""
    task.train(config).evaluation.print()


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(train, TrainConfig, argv)


if __name__ == "__main__":
    main()
