"""Train a detector."""

from detection import task
from detection.config import TrainConfig
from resight.options import cli

COMMON = "data out preset minutes epochs size batch_size weights backbone val_split device resume"


@cli.command(TrainConfig, common=COMMON.split())
def main(config: TrainConfig) -> None:
    """Train a Faster R-CNN on COCO, VOC or YOLO data. --data and --out are enough.

    examples:
      resight train-det --data my-data --out runs/first --minutes 10
      resight train-det --data more-data --out runs/second --weights runs/first
      resight train-det --out runs/first --resume
    """
    task.train(config).evaluation.print()


if __name__ == "__main__":
    main()
