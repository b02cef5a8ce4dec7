"""Train a detector."""

from collections.abc import Sequence

from detection import task
from detection.config import TrainConfig
from resight.options import cli


def train(config: TrainConfig) -> None:
    """Train a Faster R-CNN on COCO, VOC or YOLO data. --data and --out are enough."""
    task.train(config).evaluation.print()


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(train, TrainConfig, argv)


if __name__ == "__main__":
    main()
