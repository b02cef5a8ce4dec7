"""Reading as much of a data set as can be read, for listing its faults. Training stops at the first of these."""

from pathlib import Path

from detection.data.annotations import Annotations
from detection.data.layout import Source
from detection.data.recognising import find_sources, open_sources
from detection.data.sources import qualified
from resight.data.archives import unpacked
from resight.data.class_map import require_known
from resight.data.locating import locate
from resight.data.tree import Tree
from resight.errors import Problem, UserError
from resight.options.reading import ReadingOptions

MAX_SKIPPED = 20  # each costs another reading, and so many are more likely one fault than several


def read_despite_faults(data: Path, reading: ReadingOptions) -> tuple[list[Annotations], list[Problem]]:
    """Every split that can be read, if need be without the annotation files that stop its reader; and their faults."""
    sources, splits, problems = open_sources(data, reading), [], list[Problem]()
    for source in sources:
        splits += [qualified(split, sources) for split in _read(source, reading, problems)]
    if not problems:  # otherwise the class may be in a file that could not be read
        require_known(reading.class_map, (name for split in splits for name in split.stated_classes), data)
    return splits, problems


def unmentioned_images(data: Path, splits: list[Annotations]) -> list[str]:
    """Those under a data set's folder that no split uses or reports."""
    known = {file for split in splits for file in (*split.files.tolist(), *(it.file for it in split.problems))}
    folder = unpacked(data).resolve()
    return [image for image in Tree(folder).images() if image not in known] if folder.is_dir() else []


def _read(source: Source, reading: ReadingOptions, problems: list[Problem]) -> list[Annotations]:
    splits, errors = _attempt(source)
    if errors and source.path.is_dir():
        tree = Tree(source.path)
        for _ in range(MAX_SKIPPED):
            files = [file for file in tree.files(".xml", ".txt", ".json") if errors and errors[0].startswith(file)]
            # Only one image's file, with its image: without a list of classes, say, the rest would be misread.
            if not files or not (image := locate(files[:1], tree.images(), by_stem=True)[0]):
                break
            tree.skipped |= {file := files[0], image}
            problems.append(Problem(file, errors[0].removeprefix(file).lstrip(":, ")))
            rest = find_sources(tree, reading)
            splits, errors = _attempt(rest[0]) if rest else ([], [])
    for error in dict.fromkeys(errors):
        file, _, cause = error.partition(": ")
        problems.append(Problem(file, cause + (" Until then, the rest of its split is not checked." if splits else "")))
    return splits


def _attempt(source: Source) -> tuple[list[Annotations], list[str]]:
    splits, errors = [], []
    for read in source.splits.values():
        try:
            splits.append(read(True))
        except UserError as error:
            errors.append(str(error))
    return splits, errors
