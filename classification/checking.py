"""Checking a classification data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from classification.audit import audit
from classification.config import TrainConfig
from classification.data import DataSet, Split
from classification.inference.classifier import Classifier
from classification.model import framing_of
from classification.training import augmentation
from classification.training.defaults import resolve
from classification.training.loading import Loader
from resight.data.account import BY_CLASS_MAP
from resight.data.checking import DataCheck, Decoded, common_sizes, copies_across_splits, decode_all, spread
from resight.data.splits import role_of
from resight.errors import Problem, UserError
from resight.options.reading import AS_STATED, LabelOptions
from resight.report.page import Section
from resight.report.pictures import Gallery, Picture, thumbnail
from resight.runtime.devices import Runtime

SAMPLES = 24


def check_data(
    data: Path, split: str | None = None, reading: LabelOptions = AS_STATED, model: Classifier | None = None
) -> DataCheck:
    """Decode every image of one split, or of all. With a model, also rank the labels that are likely to be wrong."""
    dataset = DataSet(data, reading)
    splits, problems = ([dataset.for_scoring(split)], []) if split else _readable_splits(dataset)
    classes = list(dict.fromkeys(name for part in splits for name in part.classes))
    training = next((part for part in splits if role_of(part.name) in ("train", "trainval")), splits[0])
    files = {part.name: [f"{part.root}/{file}" for file in part.files.tolist()] for part in splits}
    decoded: dict[str, Decoded] = {}
    for part in splits:
        found, unreadable = decode_all(files[part.name], part.image)
        decoded |= found
        problems += [*part.problems, *unreadable]
        if unseen := sorted(set(part.classes) - set(training.classes)):
            message = f"classes of '{part.name}' that '{training.name}' lacks: {', '.join(unseen)}. Rename or add them."
            problems.append(Problem(str(data), message))
    problems += copies_across_splits(files, decoded)
    counts = {
        part.name: np.bincount(part.numbered_as(classes, "the data set").labels, minlength=len(classes)).tolist()
        for part in splits
    }
    sizes = np.array([image.size for image in decoded.values()]).reshape(-1, 2)
    usable = {part.name: part.select(np.array([file in decoded for file in files[part.name]], bool)) for part in splits}
    readable = usable[training.name]
    fates = {
        "used": len(decoded),
        "left out, being unreadable": len({file for listed in files.values() for file in listed}) - len(decoded),
        "left out, being missing or without one class": sum(len(part.problems) for part in splits),
        BY_CLASS_MAP: sum(dataset.dropped.get(part.name, 0) for part in splits),
    }
    return DataCheck(
        data=data,
        kind="Classification",
        images=sum(map(len, splits)),
        unit="Images",
        classes=dict(zip(classes, np.sum(list(counts.values()), axis=0).tolist(), strict=True)),
        splits={part.name: len(part) for part in splits},
        classes_by_split=counts,
        problems=problems,
        account={"images": {fate: count for fate, count in fates.items() if count}},
        sections=[Section("Image sizes", "", [common_sizes(sizes)]), *([_samples(readable)] if len(readable) else [])],
        audit=audit(model, list(usable.values())) if model else None,
    )


def _readable_splits(dataset: DataSet) -> tuple[list[Split], list[Problem]]:
    splits, problems = [], []
    for name in dataset.names:
        try:
            splits.append(dataset.read(name))
        except UserError as error:
            problems.append(Problem(str(dataset.root), str(error)))
    if not splits:
        raise UserError(problems[0].message)
    return splits, problems


def _samples(split: Split) -> Section:
    # No weights, so that nothing is downloaded. The augmentation depends on the images alone.
    given = TrainConfig(data=split.root, out=Path(), weights="none", device="cpu")
    config, _ = resolve(given, Runtime.choose(given), split, split)
    framing = framing_of(None, str(config.backbone), config.backbone_options)
    chosen = split.select(np.array(spread(len(split), SAMPLES)))
    loader = Loader(chosen, config, replace(framing, image_size=config.size, crop_fraction=config.crop_fraction))
    squares, labels, drawn = loader(0, np.arange(len(chosen))).inputs
    pixels = squares.permute(0, 3, 1, 2) / 255
    mean = pixels.mean((0, 2, 3), keepdim=True)
    images = (augmentation.apply(pixels - mean, drawn, torch.ones(1)) + mean).clamp(0, 1).mul(255).round().byte()
    pictures = [
        Picture(thumbnail(image, 224), (config.size, config.size), split.classes[label], file)
        for image, label, file in zip(images.permute(0, 2, 3, 1).numpy(), labels, chosen.files.tolist(), strict=True)
    ]
    note = f"Images of '{split.name}' as training sees them by default, at {config.size}×{config.size}."
    return Section("Augmented samples", note, [Gallery(pictures, 180)])
