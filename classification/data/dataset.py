"""Recognising a data set's layout, and choosing the splits to train on and to score."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from classification.data.cifar import cifar
from classification.data.folders import UNSPLIT, class_folders, kaggle_imagenet, role, tiny_imagenet
from classification.data.split import Split
from resight.errors import UserError

HELD_OUT = "held-out"
HELD_OUT_SHARE = 0.2


class DataSet:
    """The splits below a folder. Besides its own there is `held-out`, a fixed part of the training split."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = root = Path(root)
        if not root.is_dir():
            raise UserError(f"{root}: no such folder. Give the folder that holds the classes or the splits.")
        self._readers = cifar(root) or kaggle_imagenet(root) or tiny_imagenet(root) or class_folders(root)
        if not self._readers:
            raise UserError(f"{root}: no classes found. Put each class's images in a folder named after it.")
        self.names = list(self._readers)

    def read(self, name: str) -> Split:
        if name not in self._readers:
            raise UserError(f"{self.root}: has no split '{name}'. Its splits are: {', '.join(self.names)}.")
        return self._readers[name]()

    def for_training(self, train: str | None = None, val: str | None = None) -> tuple[Split, Split]:
        """The images to train on and, never among them and numbered alike, those to validate on."""
        train = train or self._training_name()
        val = val or self.validation_name(train)
        if val == train:
            raise UserError(f"{self.root}: split '{val}' cannot validate its own training. Use --val-split {HELD_OUT}.")
        training = self.read(train)
        if len(training.classes) < 2:
            raise UserError(f"{self.root}: split '{train}' has only the class '{training.classes[0]}'. Add another.")
        if val == HELD_OUT:
            return _hold_out(training)
        return training, self.read(val).numbered_as(training.classes, f"split '{train}'")

    def for_scoring(self, name: str | None = None, trained_on: str | None = None) -> Split:
        """The named split. By default, the one that validates a training on the split `trained_on`."""
        trained_on = trained_on if trained_on in self.names else None
        name = name or self.validation_name(trained_on)
        return _hold_out(self.read(trained_on or self._training_name()))[1] if name == HELD_OUT else self.read(name)

    def _training_name(self) -> str:
        if names := [name for name in self.names if name == UNSPLIT or role(name) == "train"]:
            return min(names, key=len)
        raise UserError(f"{self.root}: has no training split. Give --train-split one of: {', '.join(self.names)}.")

    def validation_name(self, train: str | None) -> str:
        """The split that validates a training on `train`, unless another is named."""
        roles = ("test",) if train and "trainval" in train.lower() else ("val", "test")
        return next((name for key in roles for name in self.names if role(name) == key and name != train), HELD_OUT)


def read_splits(root: str | os.PathLike[str]) -> dict[str, Split]:
    """Every split as it is stored, each with the classes of all. Unsplit class folders are the one split `all`."""
    data = DataSet(root)
    splits = [data.read(name) for name in data.names]
    classes = list(dict.fromkeys(name for split in splits for name in split.classes))
    return {split.name: split.numbered_as(classes, "the data set") for split in splits}


def _hold_out(split: Split) -> tuple[Split, Split]:
    """Set a share of each class aside, by a hash of the file names: the same on any machine and for any seed."""
    hashes = np.array([hashlib.sha1(os.fsencode(file.rpartition("/")[2])).digest() for file in split.files.tolist()])
    order = np.lexsort((hashes, split.labels))
    held = np.zeros(len(split), bool)
    for members in np.split(order, np.flatnonzero(np.diff(split.labels[order])) + 1):
        held[members[: max(round(HELD_OUT_SHARE * len(members)), int(len(members) > 1))]] = True
    if not held.any():
        raise UserError(f"{split.root}: no class has a second image to validate on. Add more images.")
    return split.select(~held), replace(split.select(held), name=HELD_OUT, problems=())
