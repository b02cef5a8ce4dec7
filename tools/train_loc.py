"""Train a localizer."""

from detection.localization import task
from detection.localization.config import TrainConfig
from resight.options import cli

COMMON = "data out minutes epochs size batch_size weights backbone rpn_share val_split device resume"


@cli.command(TrainConfig, common=COMMON.split())
def main(config: TrainConfig) -> None:
    """Train a per-class RPN, then an R-CNN on its proposals, within one budget.

    --data and --out are enough.

    examples:
      resight train-loc --data my-data --out runs/first --minutes 10
      resight train-loc --out runs/first --resume
    """
    task.train(config).evaluation.print()


if __name__ == "__main__":
    main()
