"""Reading a data set's splits by name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detection.data.account import UNLISTED, log_problems
from detection.data.annotations import Annotations
from detection.data.holdout import held_out
from detection.data.layout import Source
from detection.data.recognising import open_sources
from resight.data.class_map import require_known
from resight.data.splits import HOLDOUT, is_split_name, role_of
from resight.errors import UserError, log
from resight.options.reading import AS_STATED, ReadingOptions


def read_split(
    data: Path, split: str | None = None, need_images: bool = True, reading: ReadingOptions = AS_STATED
) -> Annotations:
    """One split of a data set, by default the one to evaluate on. Repairs are logged.

    Without `need_images`, as for scoring a file of predictions, images may be absent if the boxes are in pixels.
    """
    sources = open_sources(data, reading)
    if split is None:
        found = _read_default(sources[0], need_images)
    else:
        (source, name), *others = resolve(sources, split)
        if others:
            raise UserError(f"{data}: '{split}' is in several data sets. Name one, as in {source.path.name}/{split}.")
        found = read_named(source, name, need_images)
    log_problems(found.problems)
    require_known(reading.class_map, found.stated_classes, found.source)
    return qualified(found, sources)


def split_names(data: Path, reading: ReadingOptions = AS_STATED) -> list[str]:
    return _names(open_sources(data, reading))


def read_all(data: Path, need_images: bool = True, reading: ReadingOptions = AS_STATED) -> list[Annotations]:
    """Every split, and as "unlisted" the files that are in none. Splits may share images, or be left with none."""
    sources = open_sources(data, reading)
    splits = [qualified(read(need_images), sources) for source in sources for read in source.splits.values()]
    require_known(reading.class_map, (name for split in splits for name in split.stated_classes), data)
    return [split for split in splits if len(split) or split.problems]


def listed(source: Source) -> list[str]:
    return [name for name in source.splits if name != UNLISTED]


def find_split(source: Source, wanted: str) -> str | None:
    """The split of that name, or else the one that a plain "train", "val" or "test" stands for."""
    if wanted in source.splits:
        return wanted
    names = [name for name in listed(source) if name.casefold() == wanted.casefold()]
    if not names and wanted.isalpha() and (role := role_of(wanted)):
        names = [name for name in listed(source) if role_of(name) == role]
        names = [name for name in names if name.isalpha()] or names
    if len(names) > 1:
        raise UserError(f"{source.path}: '{wanted}' could mean {' or '.join(names)}. Name the split in full.")
    return names[0] if names else None


def training_split(source: Source) -> str:
    names = [name for name in listed(source) if role_of(name) not in ("val", "test")] or listed(source)
    found = find_split(source, "train") or find_split(source, "trainval") or (names[0] if len(names) == 1 else None)
    if found is None:
        raise UserError(f"{source.path}: has the splits {', '.join(listed(source))}. Name the one to use.")
    return found


def validation_split(source: Source) -> str | None:
    """None also where the only split is called "val": then it is what training uses."""
    return find_split(source, "val") if len(listed(source)) > 1 else None


def resolve(sources: Sequence[Source], wanted: str) -> list[tuple[Source, str]]:
    """The splits that a name means: that of every source which has it, or with "SOURCE/" before it, of that one."""
    prefix, _, name = wanted.replace("\\", "/").rpartition("/")
    among = [s for s in sources if not prefix or f"{s.path.as_posix()}/".casefold().endswith(f"/{prefix}/".casefold())]
    suffix = HOLDOUT if name.endswith(HOLDOUT) and not any(name in source.splits for source in among) else ""
    found = [(source, split + suffix) for source in among if (split := find_split(source, name.removesuffix(suffix)))]
    if not found and name.isalpha() and role_of(name) in ("train", "val"):
        found = [(source, training_split(source) + (HOLDOUT if role_of(name) == "val" else "")) for source in among]
    if not found:
        places = ", ".join(str(source.path) for source in sources)
        raise UserError(f"{places}: has no split '{wanted}'. Choose from {', '.join(_names(sources))}.")
    return found


def read_named(source: Source, name: str, need_images: bool = True) -> Annotations:
    if name not in source.splits:
        whole = read_named(source, name.removesuffix(HOLDOUT), need_images)
        part = held_out(whole)
        log.info("Using the %d images held out of '%s'. Name that split for all %d.", len(part), whole.name, len(whole))
        return part
    split = source.splits[name](need_images)
    if not len(split):
        cause = f" ({split.problems[-1].file}: {split.problems[-1].message})" if split.problems else ""
        raise UserError(
            f"{split.source}: found none of the images of '{name}'{cause}. "
            "Put them beside the annotations, in images/ or in a folder named after the split."
        )
    return split


def qualified(split: Annotations, sources: Sequence[Source]) -> Annotations:
    """Among several sources, a split's name says whose it is."""
    if len(sources) == 1:
        return split
    owners = [source.path for source in sources if split.source.is_relative_to(source.path)]
    return replace(split, name=f"{max(owners).name}/{split.name}") if owners else split


def _names(sources: Sequence[Source]) -> list[str]:
    several = len(sources) > 1
    return [f"{source.path.name}/{name}" if several else name for source in sources for name in listed(source)]


def _read_default(source: Source, need_images: bool) -> Annotations:
    """A split that no usual way of training on this data set has seen."""
    names = listed(source)
    if len(names) == 1:
        # A file of predictions is for the whole, and so is a path that points straight at validation data.
        aim = names[0] if source.path.is_file() else source.path.name
        aimed_at = role_of(aim) in ("val", "test") and (source.path.is_file() or is_split_name(aim))
        return read_named(source, names[0] if aimed_at or not need_images else names[0] + HOLDOUT, need_images)
    val = validation_split(source)
    if val is None or "trainval" in map(role_of, names):
        test = read_test(source, need_images)
        if test is not None:
            return test
    return read_named(source, val or training_split(source) + HOLDOUT, need_images)


def read_test(source: Source, need_images: bool = True) -> Annotations | None:
    """The test split, if there is one with labels."""
    tests = (source.splits[name](need_images) for name in listed(source) if role_of(name) == "test")
    return next((test for test in tests if test.labelled and len(test)), None)


def read_unlisted(sources: Sequence[Source]) -> list[Annotations]:
    """The annotated images that are in no split, for the account. Nothing uses them, so their faults stop nothing."""
    found = []
    for source in sources:
        with suppress(UserError):
            found += [source.splits[UNLISTED](True)] if UNLISTED in source.splits else []
    return found
