"""Train a classifier."""

from collections.abc import Sequence

from classification import task
from classification.config import TrainConfig
from resight.options import cli


def train(config: TrainConfig) -> None:
    """Train a classifier, or pretrain a backbone for a detector. --data and --out are enough."""
    task.train(config).evaluation.print()


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(train, TrainConfig, argv)


if __name__ == "__main__":
    main()
