"""What checking a data set means for any task: decoding every image, finding copies across splits, and the result."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resight.console import print_table, progress
from resight.data.account import Account, describe
from resight.data.near_duplicates import near_duplicates
from resight.data.similarity import thumbnail
from resight.data.splits import role_of
from resight.data.suspects import Audit
from resight.errors import Problem
from resight.report.page import Section, Table, counted, write_page
from resight.report.sections import count_bars, problem_section
from resight.runtime.threads import attempt

IMAGES_AT_ONCE = 512
MAX_PRINTED_CLASSES = 30
COMMON_SIZES = 6


class Decoded(NamedTuple):
    size: tuple[int, int]
    """Height and width, upright."""
    digest: bytes
    """Of the pixels, so that a copy is found under any name, metadata or lossless format."""
    thumbnail: np.ndarray
    read: Callable[[], np.ndarray]


@dataclass(frozen=True)
class DataCheck:
    data: Path
    kind: str
    """Such as "VOC detection"."""
    images: int
    """One that is listed in several splits counts once, here and in `classes`."""
    unit: str
    """What `classes` counts: "Boxes" or "Images"."""
    classes: dict[str, int]
    splits: dict[str, int]
    """Images in each."""
    classes_by_split: dict[str, list[int]]
    problems: list[Problem]
    account: Account
    sections: Sequence[Section]
    """The task's own part of the page."""
    figures: dict[str, str] = field(default_factory=dict)
    audit: Audit | None = None
    """What a model makes of the labels, if one was given."""

    def as_json(self) -> dict[str, Any]:
        problems = [problem._asdict() for problem in self.problems]
        counts = {"images": self.images, "classes": self.classes, "splits": self.splits, "account": self.account}
        suspects = {"suspects": [suspect._asdict() for suspect in self.audit.suspects]} if self.audit else {}
        return counts | {"problems": problems} | suspects

    def print(self) -> None:
        rows, title = list(self.classes.items()), "Class"
        if len(rows) > MAX_PRINTED_CLASSES:
            rows, title = sorted(rows, key=lambda row: row[1])[:10], f"Rarest of {len(rows):,} classes"
        print_table(["Split", "Images"], self.splits.items())
        print_table([title, self.unit], rows)
        # Not a table, which would fold the paths.
        lines = [f"{file}: {message.removeprefix(f'{file}: ')}" for file, message in self.problems]
        for line in lines + (self.audit.lines() if self.audit else []):
            print(line.encode(errors="backslashreplace").decode())
        print(*describe(self.account), sep="\n")
        for name, value in self.figures.items():
            print(f"{name}: {value}")
        print(f"{self.kind} data: {counted(self.images, 'image')}, {counted(len(self.problems), 'problem')}.")

    def write_page(self, path: Path) -> None:
        totals = {"Problems": len(self.problems), "Images": self.images, "Classes": len(self.classes)}
        totals[self.unit] = sum(self.classes.values())
        suspects = [self.audit.section()] if self.audit else []
        totals |= {"Suspect labels": len(self.audit.likely)} if self.audit else {}
        by_split = self.classes_by_split if len(self.splits) > 1 else {}
        rows = list(zip(self.classes, count_bars(self.classes.values()), *by_split.values(), strict=True))
        classes = Section("Classes", "", [Table(("Class", self.unit, *by_split), rows)])
        splits = ", ".join(f"{name} ({count:,})" for name, count in self.splits.items())
        write_page(
            path,
            "Data check",
            f"{self.kind} data in {self.data}. Images by split: {splits}. {' '.join(describe(self.account))}",
            {name: f"{count:,}" for name, count in totals.items()} | self.figures,
            [problem_section(self.problems), *suspects, classes, *self.sections],
        )


def decode_all(files: Sequence[str], read: Callable[[int], np.ndarray]) -> tuple[dict[str, Decoded], list[Problem]]:
    """The images that `read(index)` decodes, by file, and a problem for each of the others."""

    def decode(index: int) -> Decoded:
        image = np.ascontiguousarray(read(index))
        size, digest = (image.shape[0], image.shape[1]), hashlib.sha256(image.data).digest()
        return Decoded(size, digest, thumbnail(image), partial(read, index))

    decoded, problems = dict[str, Decoded](), []
    with progress("Decoding") as show:
        for indices in batched(range(len(files)), IMAGES_AT_ONCE):
            images, unreadable = attempt(decode, files.__getitem__, indices)
            decoded |= {files[index]: image for index, image in images.items()}
            problems += [Problem(file, message.removeprefix(f"{file}: ")) for file, message in unreadable]
            show((done := indices[-1] + 1) / len(files), f"{done:,} of {len(files):,} images")
    return decoded, problems


def copies_across_splits(splits: Mapping[str, Sequence[str]], decoded: Mapping[str, Decoded]) -> list[Problem]:
    """Images that are, or nearly are, in splits of different roles: "train", "val" and "test".

    "trainval" is both of the first two, and a split without a role counts as training data.
    The problem names the copy that is scored on.
    """
    ranks = {name: {"val": 1, "test": 2}.get(role_of(name) or "", 0) for name in splits}
    places = defaultdict(list)
    for name, files in splits.items():
        for file in filter(decoded.__contains__, files):
            places[decoded[file].size, decoded[file].digest].append((name, file))
    apart = {
        (earlier, later)
        for earlier, later in permutations(splits, 2)
        if ranks[earlier] < ranks[later] and (role_of(earlier), role_of(later)) != ("trainval", "val")
    }
    problems: dict[str, Problem] = {}
    for copies in (copies for copies in places.values() if len(copies) > 1):
        firsts = dict(reversed(copies))
        for name, file in copies:
            if other := next((other for other in splits if other in firsts and (other, name) in apart), None):
                twin = "also listed" if firsts[other] == file else f"the same image as {firsts[other]}"
                message = f"duplicate across splits: in '{name}', and {twin} in '{other}'. Keep it in one."
                problems.setdefault(file, Problem(file, message))
    return list((_nearly_across_splits(splits, decoded, apart) | problems).values())


def _nearly_across_splits(
    splits: Mapping[str, Sequence[str]], decoded: Mapping[str, Decoded], apart: set[tuple[str, str]]
) -> dict[str, Problem]:
    # An image that is listed in several splits goes by the smallest: "val", not "trainval".
    largest_first = sorted(splits, key=lambda name: -len(splits[name]))
    homes = {file: name for name in largest_first for file in splits[name] if file in decoded}
    if not (apart and homes):
        return {}
    files, names = list(homes), list(homes.values())
    twins = near_duplicates(
        files,
        np.stack([decoded[file].thumbnail for file in files]),
        read=lambda index: decoded[files[index]].read(),
        matters=lambda image, twin: (names[twin], names[image]) in apart,
    )
    return {
        files[image]: Problem(
            files[image],
            f"near-duplicate across splits: in '{names[image]}', and {relation} {files[twin]} in '{names[twin]}'. "
            "Keep them in one.",
        )
        for image, (twin, relation) in sorted(twins.items())
    }


def common_sizes(sizes: np.ndarray) -> Table:
    """Of [N, 2] heights and widths."""
    shapes, counts = np.unique(sizes, axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    rows = {f"{shapes[row, 1]}×{shapes[row, 0]}": int(counts[row]) for row in order[:COMMON_SIZES]}
    if len(rest := order[COMMON_SIZES:]):
        sides = shapes[rest].min(1)
        rows[f"others, with a short side of {sides.min()} to {sides.max()}"] = int(counts[rest].sum())
    return Table(("Image size", "Images"), list(zip(rows, count_bars(rows.values()), strict=True)))


def spread(total: int, count: int) -> list[int]:
    """`count` of `total` indices, the same each time and in no order of the data's. They repeat if there are few."""
    return np.resize(np.random.default_rng(0).permutation(total), count if total else 0).tolist()
