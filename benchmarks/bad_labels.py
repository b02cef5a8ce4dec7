"""How many deliberately spoilt labels `check-data --model` finds, with a model that was trained on them."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import PositiveInt
from resight_tools import check_data

import classification
import detection
from classification.data import DataSet, Split
from detection.data import Annotations, read_training
from detection.data.annotations import paired_iou, to_xywh
from detection.data.recognising import has_annotations
from detection.evaluation.label_errors import KINDS
from resight.console import percent, print_table
from resight.data.images import write_image
from resight.files import write_json
from resight.options import Fraction, Options, cli

LOOSE_IOUS = 0.35, 0.7
SAME_BOX = 0.5


class Config(Options):
    """Spoilt labels"""

    data: Path
    """A detection or classification data set. It is copied, not changed."""
    out: Path
    """A new folder for the spoilt copy, the run and the check's page."""
    share: Fraction = 0.05
    """Of the training labels to spoil."""
    seed: int = 0
    """Of the spoiling."""
    steps: PositiveInt = 300
    """Updates to train for, with the defaults."""


class Spoilt(NamedTuple):
    file: str
    kind: str
    boxes: np.ndarray | None = None
    """[2, 4] the true box, and the one in its place."""


def spoil_boxes(split: Annotations, folder: Path, share: float, rng: np.random.Generator) -> list[Spoilt]:
    """Copy a split to a COCO folder. Equal numbers of its labels are deleted, given another class, and loosened."""
    boxes, labels, kept = split.boxes.astype(float), split.labels.copy(), np.ones(len(split.boxes), bool)
    images, used = split.box_images, np.unique(labels)
    names = [f"{index}{Path(file).suffix}" for index, file in enumerate(split.files.tolist())]
    kinds, objects, spoilt = KINDS if len(used) > 1 else KINDS[::2], np.flatnonzero(~split.ignored), []
    for number, row in enumerate(rng.permutation(objects)[: round(share * len(objects))]):
        match kind := kinds[number % len(kinds)]:
            case "missed object":
                kept[row] = False
            case "wrong class":
                labels[row] = rng.choice(used[used != labels[row]])
            case "loose box":
                boxes[row] = _loosened(boxes[row], split.sizes[images[row]], rng)
        spoilt.append(Spoilt(str(folder / names[images[row]]), kind, np.stack([split.boxes[row], boxes[row]])))

    folder.mkdir(parents=True)
    listed = []
    for index, (height, width) in enumerate(split.sizes.tolist()):
        shutil.copyfile(split.files[index], folder / names[index])
        listed.append({"id": index, "file_name": names[index], "height": height, "width": width})
    columns = (column[kept].tolist() for column in (images, labels, to_xywh(boxes), split.ignored.astype(int)))
    keys = "image_id", "category_id", "bbox", "iscrowd"
    content = {
        "images": listed,
        "categories": [{"id": label, "name": name} for label, name in enumerate(split.classes)],
        "annotations": [dict(zip(keys, row, strict=True), id=n) for n, row in enumerate(zip(*columns, strict=True))],
    }
    write_json(folder / "_annotations.coco.json", content)
    return spoilt


def _loosened(box: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each side moves by up to 40% of the box, more often outwards, until the IoU is within `LOOSE_IOUS`."""
    while True:
        moves = rng.uniform(-0.25, 0.4, 4) * [-1, -1, 1, 1] * np.tile(box[2:] - box[:2], 2)
        moved = (box + moves).clip(0, np.tile(size[::-1], 2))
        if LOOSE_IOUS[0] <= paired_iou(box[None], moved[None])[0] <= LOOSE_IOUS[1]:
            return moved


def spoil_classes(split: Split, folder: Path, share: float, rng: np.random.Generator) -> list[Spoilt]:
    """Copy a split to class folders, with some images in a wrong one."""
    labels, count = split.labels.copy(), len(split.classes)
    wrong = rng.permutation(len(split))[: round(share * len(split))]
    labels[wrong] = (labels[wrong] + rng.integers(1, count, len(wrong))) % count
    files = [folder / split.classes[label] / f"{index}.png" for index, label in enumerate(labels)]
    for index, file in enumerate(files):
        write_image(file, split.image(index))
    return [Spoilt(str(files[index]), "wrong class") for index in wrong]


def named_as(spoilt: Spoilt, suspects: list[dict[str, object]]) -> set[object]:
    """The kinds of the suspects that point at this label."""
    return {
        suspect["kind"]
        for suspect in suspects
        if suspect["file"] == spoilt.file
        and (spoilt.boxes is None or paired_iou(spoilt.boxes, np.array([suspect["box"]] * 2)).max() >= SAME_BOX)
    }


def run(config: Config) -> None:
    """Spoil some training labels, train on them, and count those in a list of suspects of twice their number."""
    out, rng = config.out.resolve(), np.random.default_rng(config.seed)
    data, model = out / "data", out / "run"
    options: dict[str, Any] = {"data": data, "out": model, "steps": config.steps, "validate_every": 10**6}
    if has_annotations(config.data):
        training, validation = read_training([config.data])
        spoilt = spoil_boxes(training, data / "train", config.share, rng)
        spoil_boxes(validation, data / "valid", 0, rng)
        detection.train(detection.TrainConfig(**options))
    else:
        images, held_out = DataSet(config.data).for_training(None, None)
        spoilt = spoil_classes(images, data / "train", config.share, rng)
        spoil_classes(held_out, data / "valid", 0, rng)
        classification.train(classification.TrainConfig(**options))
    check = {"data": data, "split": "train", "model": model, "json": out / "check.json", "out": out / "check.html"}
    check_data.main([f"--{name}={value}" for name, value in check.items()])
    suspects = json.loads((out / "check.json").read_bytes())["suspects"][: 2 * len(spoilt)]

    def row(title: str, chosen: list[Spoilt]) -> tuple[object, ...]:
        hits = [(bool(kinds := named_as(it, suspects)), it.kind in kinds) for it in chosen]
        return title, len(chosen), *map(percent, np.mean(hits, axis=0))

    groups = {kind: [it for it in spoilt if it.kind == kind] for kind in KINDS} | {"all": spoilt}
    header = ["Spoilt", "Labels", f"In the first {2 * len(spoilt)}, %", "And of the right kind, %"]
    print_table(header, [row(title, chosen) for title, chosen in groups.items() if chosen])


if __name__ == "__main__":
    cli.run(run, Config)
