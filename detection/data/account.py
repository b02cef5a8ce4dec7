"""What became of every image and every box: used, background, or left out and why.

A problem's message reads "kind: detail", so that problems can be counted by kind.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from detection.data.annotations import Annotations
from resight.data.account import BY_CLASS_MAP, Account
from resight.errors import Problem, log

UNLISTED = "unlisted"  # the split of annotated images that are in none of a data set's own
NO_ANNOTATION = "image left out, having no annotation"
NO_IMAGE = "annotation left out, its image is missing"


def account_of(splits: Sequence[Annotations], problems: Iterable[Problem] = ()) -> Account:
    """Of the splits, and of what their problems and `problems` left out. An image in two splits counts once."""
    images, boxes, seen = Counter[str](), Counter[str](), set[str]()
    for whole in sorted(splits, key=lambda split: split.name.endswith(UNLISTED)):
        split = whole.subset(~whole.among(seen)) if seen else whole
        seen.update(split.files.tolist())
        boxes[BY_CLASS_MAP] += int(split.dropped.sum())
        if split.name.endswith(UNLISTED):
            images["left out, being in no split"] += len(split)
            boxes["left out with their image"] += len(split.boxes)
            continue
        empty = np.diff(split.starts) == 0
        images["with boxes"] += int(np.sum(~empty))
        images["background"] += int(np.sum(empty & split.annotated))
        bare = "background, having no label file" if split.labelled else "in a split without labels"
        images[bare] += int(np.sum(~split.annotated))
        boxes["used"] += int(np.sum(~split.ignored))
        boxes["ignored, being crowds or difficult"] += int(np.sum(split.ignored))
    for _, message in dict.fromkeys([*(problem for split in splits for problem in split.problems), *problems]):
        kind = message.partition(":")[0]
        if kind.startswith("box dropped, "):
            boxes[kind.replace("box dropped", "left out")] += 1
        elif kind == NO_IMAGE or kind.startswith("image left out, "):
            images["left out, being missing" if kind == NO_IMAGE else kind.removeprefix("image ")] += 1
            lost = re.search(r" \(with (\d+) box(es)?\)$", message)
            boxes["left out with their image"] += int(lost[1]) if lost else 0
    return {"images": dict(+images), "boxes": dict(+boxes)}


def with_boxes(count: int) -> str:
    """Ends the message of an image that is left out, so that its boxes are accounted for."""
    return f" (with {count} {'box' if count == 1 else 'boxes'})" if count else ""


def log_problems(problems: Iterable[Problem]) -> None:
    """One line for each kind, with its count and first case."""
    kinds: dict[str, list[Problem]] = {}
    for problem in dict.fromkeys(problems):
        kinds.setdefault(problem.message.partition(":")[0], []).append(problem)
    for kind, cases in kinds.items():
        log.warning("%d × %s (first: %s)", len(cases), kind, cases[0].file + cases[0].message.removeprefix(kind))
