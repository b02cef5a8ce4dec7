"""Choosing what to train and validate on, from one data set or several, so that the two share no image."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from detection.data.account import account_of, log_problems
from detection.data.annotations import Annotations, concatenate
from detection.data.classes import unite_classes
from detection.data.holdout import held_out
from detection.data.layout import Source
from detection.data.prelabels import PrelabelledError, uncorrected
from detection.data.recognising import open_sources
from detection.data.sources import (
    qualified,
    read_named,
    read_split,
    read_test,
    read_unlisted,
    resolve,
    split_names,
    training_split,
    validation_split,
)
from resight.data.account import describe
from resight.data.class_map import require_known
from resight.data.holdout import NO_PRECEDENT, Precedent
from resight.data.splits import HOLDOUT, Validated, choose_unseen, role_of
from resight.errors import UserError, log
from resight.options.reading import AS_STATED, ReadingOptions


def read_training(
    data: Sequence[Path],
    train_split: Sequence[str] = (),
    val_split: str | None = None,
    reading: ReadingOptions = AS_STATED,
    precedent: Precedent = NO_PRECEDENT,
) -> tuple[Annotations, Annotations]:
    """(training, validation), with the same classes. `read_split` finds the validation split again by its name.

    A split's name means that split of every source that has it; "VOC2007/test" means that of one source.
    """
    sources = [source for path in data for source in open_sources(path, reading)]
    chosen = [pair for name in train_split for pair in resolve(sources, name)]
    named = [] if val_split is None else resolve(sources, val_split)
    if not chosen:
        defaults = [(source, training_split(source)) for source in sources]
        # Given train.json and val.json, the second is there to validate on.
        chosen = [pair for pair in defaults if role_of(pair[1]) != "val" and pair not in named] or defaults
        named = named or [pair for pair in defaults if pair not in chosen]
    parts = [(source, _labelled([read_named(source, name)])[0]) for source, name in chosen]
    if named:
        trains, vals = _named_validation(named, parts, precedent)
    else:
        trains, vals = _default_validation(sources, parts, bool(train_split), precedent)
    stated = (name for part in trains + vals for name in part.stated_classes)
    require_known(reading.class_map, stated, ", ".join(map(str, data)))
    train, val = (concatenate([qualified(part, sources) for part in side]) for side in (trains, vals))

    if not len(val):
        raise UserError(
            f"{val.source}: no longer has the images that the run held out. Restore them, or start a new run."
        )
    log_problems(train.problems + val.problems)
    log.info("%s", " ".join(describe(account_of([train, val, *read_unlisted(sources)]))))
    used = [source for source, _ in chosen + named]
    for source in sources:
        if source not in used:
            log.warning("%s is not trained on: it has none of the splits %s.", source.path, ", ".join(train_split))
    if shared := _shared(val, [train]).sum():
        log.warning("%d of the %d validation images are also trained on: the scores will flatter.", shared, len(val))
    if train.ignored.all():
        raise UserError(f"{train.source}: '{train.name}' has no usable box to learn from. Check its annotations.")
    classes = unite_classes([train.classes, val.classes])
    train, val = train.with_classes(classes), val.with_classes(classes)
    if unseen := [classes[label] for label in np.setdiff1d(val.labels, train.labels)]:
        log.warning("No training image shows %s, so validation will score 0 there.", ", ".join(unseen))
    return train, val


def unseen_split(
    data: Path, members: Sequence[Validated | None], reading: ReadingOptions = AS_STATED, split: str | None = None
) -> Annotations:
    """The named split, or by default the one that the models were validated on, where the data set has it.

    The name of a held-out part means the images that these models held out.
    """

    def find(validated: Validated) -> Annotations | None:
        if (whole := validated.split.removesuffix(HOLDOUT)) not in split_names(data, reading):
            return None
        found = read_split(data, whole, reading=reading)
        if validated.is_held_out:
            return held_out(found, Precedent.of(validated, binding=True))
        return _corrected(found, NO_PRECEDENT)

    if split is None:
        return choose_unseen(data, members, find, lambda: read_split(data, reading=reading))
    named = read_split(data, split, reading=reading)
    if barred := uncorrected(named).sum():
        log.warning("%d images of '%s' are pre-labels that nobody has corrected: scores will flatter.", barred, split)
    holders = [member for member in members if member and member.is_held_out and member.split == named.name]
    return choose_unseen(data, holders, find, lambda: named)


def _named_validation(
    named: list[tuple[Source, str]], parts: list[tuple[Source, Annotations]], precedent: Precedent
) -> tuple[list[Annotations], list[Annotations]]:
    trains, vals = [part for _, part in parts], []
    for source, name in named:
        if name in source.splits:
            vals.append(_corrected(read_named(source, name), precedent))
        else:
            whole = [part for owner, part in parts if owner is source and part.name + HOLDOUT == name]
            vals.append(_held_out(whole[0] if whole else read_named(source, name.removesuffix(HOLDOUT)), precedent))
            trains = _without(trains, vals[-1:])
    return trains, _labelled(vals)


def _default_validation(
    sources: list[Source], parts: list[tuple[Source, Annotations]], by_choice: bool, precedent: Precedent
) -> tuple[list[Annotations], list[Annotations]]:
    trains = [part for _, part in parts]
    vals: list[Annotations] = []
    for source in sources:
        own = [part for owner, part in parts if owner is source]
        name = validation_split(source)
        if name is None:
            for part in own:
                with suppress(PrelabelledError):  # another data set may have something to validate on
                    vals.append(_held_out(part, precedent))
            continue
        val = read_named(source, name)
        # Training on "trainval" asks for the validation images. Any other overlap is a slip in the data set.
        asked_for = by_choice and _shared(val, trains).all()
        if val.labelled and not asked_for and (not own or any(map(len, _without(own, [val])))):
            if shared := _shared(val, trains).sum():
                log.warning("%d images of '%s' are also listed for training, which leaves them out.", shared, name)
            vals.append(_corrected(val, precedent))
        elif (test := read_test(source)) is not None and not _shared(test, trains).any():
            vals.append(_corrected(test, precedent))
    vals = vals or [_held_out(max(trains, key=len), precedent)]
    return _without(trains, vals), vals


def _held_out(split: Annotations, precedent: Precedent) -> Annotations:
    if (barred := uncorrected(split, precedent.run)).all():
        raise PrelabelledError(split)
    if barred.any():
        log.info(
            "%d images of '%s' are pre-labels that nobody has corrected, so are not held out.", barred.sum(), split.name
        )
    part = held_out(split, precedent)
    log.info("Holding out %d of the %d images of '%s' for validation.", len(part), len(split), split.name)
    return part


def _corrected(split: Annotations, precedent: Precedent) -> Annotations:
    barred = uncorrected(split, precedent.run)
    if barred.all():
        raise PrelabelledError(split)
    if barred.any():
        log.warning(
            "Validation leaves out %d images of '%s': pre-labels that nobody has corrected.", barred.sum(), split.name
        )
    return split.subset(~barred) if barred.any() else split


def _labelled(splits: list[Annotations]) -> list[Annotations]:
    if not any(split.labelled for split in splits):
        raise UserError(f"{splits[0].source}: '{splits[0].name}' has no labels. Choose another split.")
    return [split for split in splits if split.labelled]


def _shared(split: Annotations, others: list[Annotations]) -> np.ndarray:
    """[N] which images are in any of the others."""
    return split.among({file for other in others for file in other.files.tolist()})


def _without(splits: list[Annotations], others: list[Annotations]) -> list[Annotations]:
    return [split.subset(~shared) if (shared := _shared(split, others)).any() else split for split in splits]
