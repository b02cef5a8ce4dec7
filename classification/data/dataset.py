"""Recognising a data set's layout, and choosing the splits to train on and to score."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from classification.data.holdout import divide
from classification.data.layouts import find_splits
from classification.data.split import Split
from resight.data.class_map import mapped, require_known
from resight.data.holdout import NO_PRECEDENT, Precedent
from resight.data.images import require_decoders
from resight.data.splits import HELD_OUT, WHOLE, Validated, choose_unseen, role_of
from resight.errors import UserError, log
from resight.options.reading import AS_STATED, LabelOptions


class DataSet:
    """The splits below a folder. Besides its own there is `held-out`, a fixed part of the training split."""

    def __init__(self, root: str | os.PathLike[str], reading: LabelOptions = AS_STATED) -> None:
        self.root = Path(root)
        self._readers = find_splits(self.root, reading)
        self._class_map = reading.class_map or {}
        self.names = list(self._readers)
        self.dropped: dict[str, int] = {}
        """For each split that has been read, how many images the class map left out."""

    def read(self, name: str) -> Split:
        if name not in self._readers:
            raise UserError(f"{self.root}: has no split '{name}'. Its splits are: {', '.join(self.names)}.")
        split = self._readers[name]()
        require_decoders(split.paths)
        return self._mapped(split) if self._class_map else split

    def _mapped(self, split: Split) -> Split:
        # A split may lack some classes. Listing the others takes time, so is done only if there is doubt.
        if not set(self._class_map) <= set(split.classes):
            stated = (name for read in self._readers.values() for name in read().classes)
            require_known(self._class_map, stated, self.root)
        classes, places = mapped(split.classes, self._class_map)
        labels = places[split.labels]
        if (labels < 0).all():
            raise UserError(f"{self.root}: --class-map drops every image of '{split.name}'. Keep one of its classes.")
        if dropped := int((labels < 0).sum()):
            self.dropped[split.name] = dropped
            log.info("--class-map leaves out %d of the %d images of '%s'.", dropped, len(split), split.name)
        return replace(split, classes=classes, labels=labels).select(labels >= 0)

    def for_training(
        self, train: str | None = None, val: str | None = None, precedent: Precedent = NO_PRECEDENT
    ) -> tuple[Split, Split]:
        """The images to train on and, never among them and numbered alike, those to validate on."""
        train = train or self._training_name()
        val = val or self.validation_name(train)
        if val == train:
            raise UserError(f"{self.root}: split '{val}' cannot validate its own training. Use --val-split {HELD_OUT}.")
        training = self.read(train)
        if len(training.classes) < 2:
            raise UserError(f"{self.root}: split '{train}' has only the class '{training.classes[0]}'. Add another.")
        if val == HELD_OUT:
            rest, held = divide(training, precedent)
            if not held:
                raise UserError(
                    f"{self.root}: no longer has the images that the run held out. Restore them, or start a new run."
                )
            return rest, held
        return training, self.read(val).numbered_as(training.classes, f"split '{train}'")

    def for_scoring(self, name: str | None = None, models: Sequence[Mapping[str, Any]] = ()) -> Split:
        """The named split, by default the one that validates. `held-out` is what the models so described held out."""
        name = name or self.validation_name(None)
        if name != HELD_OUT:
            return self.read(name)
        trained_on = models[0].get("train_split") if models else None
        whole = self.read(trained_on if trained_on in self.names else self._training_name())
        members = [member for member in map(Validated.of, models) if member and member.is_held_out]

        def find(validated: Validated) -> Split:
            return divide(whole, Precedent.of(validated, binding=True))[1]

        return choose_unseen(self.root, members, find, lambda: divide(whole)[1])

    def unseen(self, models: Sequence[Mapping[str, Any]]) -> Split:
        """The split that validated the models so described or, in other data, one that they have not seen."""
        validated, seen = ([model.get(key) for model in models] for key in ("val_split", "train_split"))
        name = str(validated[0] if validated[0] in self.names else self.validation_name(seen[0]))
        if name != HELD_OUT:
            if any(name in (split or "") for split in seen[1:]):  # val is also a part of trainval
                raise UserError(f"{self.root}: one of the models was trained on '{name}'. Name a --split to score.")
            return self.read(name)
        if HELD_OUT in validated:
            log.info("Scoring the part that training held out. For every image, give --split %s.", "|".join(self.names))
            return self.for_scoring(HELD_OUT, models)
        if self.names == [WHOLE] and role_of(self.root.resolve().name) not in ("train", "trainval"):
            return self.read(WHOLE)
        raise UserError(f"{self.root}: has only training images. To score them, give --split {'|'.join(self.names)}.")

    def _training_name(self) -> str:
        if names := [name for name in self.names if name == WHOLE or role_of(name) in ("train", "trainval")]:
            return min(names, key=len)
        raise UserError(f"{self.root}: has no training split. Give --train-split one of: {', '.join(self.names)}.")

    def validation_name(self, train: str | None) -> str:
        """The split that validates a training on `train`, unless another is named."""
        roles = ("test",) if train and role_of(train) == "trainval" else ("val", "test")
        return next((name for key in roles for name in self.names if role_of(name) == key and name != train), HELD_OUT)
