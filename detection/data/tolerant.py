"""Reading as much of a data set as can be read, for listing its faults. Training stops at the first of these."""

from pathlib import Path

from detection.data.annotations import Annotations
from detection.data.layout import Source, Tree
from detection.data.sources import find_sources, open_sources, qualified
from resight.errors import Problem, UserError

MAX_SKIPPED = 20  # each costs another reading, and so many are more likely one fault than several


def has_annotations(folder: Path) -> bool:
    return bool(find_sources(Tree(folder.resolve())))


def read_despite_faults(data: Path) -> tuple[list[Annotations], list[Problem]]:
    """Every split that can be read, if need be without the annotation files that stop its reader; and their faults."""
    sources, splits, problems = open_sources(data), [], list[Problem]()
    for source in sources:
        splits += [qualified(split, sources) for split in _read(source, problems)]
    return splits, problems


class _TreeWithout(Tree):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.skipped: set[str] = set()

    def files(self, *suffixes: str) -> list[str]:
        return [file for file in super().files(*suffixes) if file not in self.skipped]


def _read(source: Source, problems: list[Problem]) -> list[Annotations]:
    splits, errors = _attempt(source)
    if errors and source.path.is_dir():
        tree = _TreeWithout(source.path)
        while errors and len(tree.skipped) < MAX_SKIPPED:
            file = next((file for file in tree.files(".xml", ".txt") if errors[0].startswith(file)), None)
            if file is None:
                break
            tree.skipped.add(file)
            problems.append(Problem(file, errors[0].removeprefix(file).lstrip(":, ")))
            rest = find_sources(tree)
            splits, errors = _attempt(rest[0]) if rest else ([], [])
    for error in errors:
        file, _, cause = error.partition(": ")
        problems.append(Problem(file, f"{cause} Until then, the rest of its split is not checked."))
    return splits


def _attempt(source: Source) -> tuple[list[Annotations], list[str]]:
    splits, errors = [], []
    for read in source.splits.values():
        try:
            splits.append(read(True))
        except UserError as error:
            errors.append(str(error))
    return splits, errors
