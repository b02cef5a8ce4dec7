"""A second round of labelling: training on from the first round's detector, beside a fresh start.

python -m benchmarks.rounds --data chess --added white-knight --out runs/rounds
"""

import shutil
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from resight_tools import predict

import detection
from detection.data import Annotations, read_split
from detection.data.converting import pictured
from detection.data.export import Part
from detection.data.prelabels import uncorrected
from detection.data.writing import write_data_set
from resight.console import percent, print_table
from resight.errors import UserError
from resight.options import DeviceOptions, cli


class Config(DeviceOptions):
    """Two rounds"""

    data: Path
    """A detection data set with the splits train, val and test."""
    added: str
    """The class that the first round lacks."""
    images: PositiveInt = 40
    """Training images of the first round."""
    steps: PositiveInt = 300
    """Of the first round and of the fresh start. Training on gets half."""
    seed: NonNegativeInt = 0
    """Of the choice of images, and of training."""
    out: Path
    """A new folder for the data sets and the runs."""


@cli.command(Config)
def main(config: Config) -> None:
    """Train on a few images, pre-label the rest, correct them with the true labels, and train on with a class added."""
    if (out := config.out).exists():
        raise UserError(f"{out}: exists. Choose another --out.")
    training, validation = read_split(config.data, "train"), read_split(config.data, "val")
    order = np.random.default_rng(config.seed).permutation(len(training))
    few, rest = (training.subset(np.sort(part)) for part in np.split(order, [config.images]))
    _write(out / "few", train=few, val=validation.with_classes(training.classes))
    rows = [_run(config, "first-round", config.steps, data=out / "few", class_map={config.added: None})]

    hardware = [f"--{name}={value}" for name, value in config.given(*DeviceOptions.model_fields).items()]
    flags = [f"--model={out / 'first-round'}", f"--out={out / 'rest'}", "--format=coco", *hardware]
    predict.main([*rest.files.tolist(), *flags])
    _write(out / "corrected", all=rest)
    shutil.copytree(out / "corrected/annotations", out / "rest/annotations", dirs_exist_ok=True)
    shutil.rmtree(out / "corrected")
    print(f"Still taken for pre-labels: {uncorrected(read_split(out / 'rest', 'all')).sum()} of {len(rest)} images.")

    both = {"data": (out / "few", out / "rest"), "val_split": "val", "class_map": None}
    rows.append(_run(config, "trained-on", config.steps // 2, weights=str(out / "first-round"), **both))
    rows.append(_run(config, "fresh", config.steps, **both))
    print_table(["Run", "Steps", "CPU seconds", "Val AP", "Test AP", "Old classes", config.added], rows)


def _write(folder: Path, **splits: Annotations) -> None:
    first, parts = next(iter(splits.values())), [Part(name, pictured(split)) for name, split in splits.items()]
    write_data_set(folder, "coco", first.classes, first.class_ids, parts)


def _run(config: Config, name: str, steps: int, **options: Any) -> tuple[Any, ...]:
    hardware, started = config.given(*DeviceOptions.model_fields), time.process_time()
    options |= {"out": config.out / name, "steps": steps, "seed": config.seed, "validate_every": steps}
    validated = detection.train(detection.TrainConfig(**options, **hardware)).evaluation.summary["AP"]
    seconds = round(time.process_time() - started)
    tested = detection.evaluate(config.out / name, config.data, "test", class_map=options.get("class_map"), **hardware)
    old = fmean(ap for label, ap in tested.per_class.items() if ap is not None and label != config.added)
    return (
        name,
        steps,
        seconds,
        *map(percent, (validated, tested.summary["AP"], old, tested.per_class.get(config.added))),
    )


if __name__ == "__main__":
    main()
