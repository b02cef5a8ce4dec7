"""Train a classifier."""

from classification import task
from classification.config import TrainConfig
from resight.options import cli

COMMON = "data out minutes epochs size batch_size lr weights backbone val_split device resume"


@cli.command(TrainConfig, common=COMMON.split())
def main(config: TrainConfig) -> None:
    """Train a classifier, or pretrain a backbone for a detector. --data and --out are enough.

    examples:
      resight train-cls --data my-folders --out runs/first --minutes 10
      resight train-cls --data cifar --download cifar10 --out runs/cifar --config resnet_cifar
      resight train-cls --out runs/first --resume
    """
    task.train(config).evaluation.print()


if __name__ == "__main__":
    main()
