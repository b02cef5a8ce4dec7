"""From what a reader found in the files to `Annotations`: one set of repairs for every format.

A problem's message reads "kind: detail", so that problems can be counted by kind.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detection.data.annotations import Annotations, Format, StatedBoxes, row_starts, to_xywh, to_xyxy
from resight.data.images import image_size
from resight.errors import Problem, UserError

log = logging.getLogger("resight")

ROUNDING = 0.05  # pixels over the edge that come from a file's few decimals, and are clipped without a word
NO_ANNOTATION = "image left out, having no annotation"
NO_IMAGE = "annotation left out, its image is missing"


@dataclass(kw_only=True)
class Draft:
    """A split as its files state it."""

    name: str
    source: Path
    format: Format
    classes: Sequence[str]
    class_ids: Sequence[int | str]
    origins: Sequence[str]  # [N] the file that annotates each image
    names: Sequence[str]  # [N] the image, as the annotation calls it
    files: Sequence[str | None]  # [N] where it was found
    image_ids: Sequence[int | str]  # [N]
    sizes: Sequence[tuple[float, float]]  # [N] height, width; 0 where not stated
    boxes: StatedBoxes
    labelled: bool = True
    problems: Sequence[Problem] = ()


def boxes_from_corners(rows: Sequence[Sequence[float]]) -> StatedBoxes:
    """From rows of (image, label, difficult, x1, y1, x2, y2)."""
    table = np.array(rows, np.float64).reshape(-1, 7)
    images, labels, difficult = table[:, :3].astype(np.int64).T
    xywh, everywhere = to_xywh(table[:, 3:]), np.ones(len(table), bool)
    return StatedBoxes(images, xywh, labels, np.abs(xywh[:, 2] * xywh[:, 3]), ~everywhere, difficult > 0, everywhere)


def around_rotated(x: float, y: float, width: float, height: float, degrees: float) -> tuple[float, ...]:
    """The upright x, y, width and height around a box turned about its centre. CVAT exports the box unturned."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wide, high = abs(width) * cos + abs(height) * sin, abs(width) * sin + abs(height) * cos
    return x + (width - wide) / 2, y + (height - high) / 2, wide, high


def repair(draft: Draft, need_images: bool) -> Annotations:
    problems = list(draft.problems)
    sizes, present = _measure_images(draft, need_images, problems)
    kept = np.flatnonzero(present)
    stated = draft.boxes.take(present[draft.boxes.images])

    def note(kind: str, rows: np.ndarray) -> None:
        for image, corners in zip(stated.images[rows], to_xyxy(stated.xywh[rows]).tolist(), strict=True):
            box, (height, width) = ", ".join(f"{corner:g}" for corner in corners), sizes[image]
            problems.append(Problem(draft.origins[image], f"{kind}: ({box}) in {draft.names[image]}, {width}×{height}"))

    corners = np.sort(to_xyxy(stated.xywh).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if not np.isfinite(corners).all():
        note("a box is not finite", ~np.isfinite(corners).all(1))
        raise UserError(f"{problems[-1].file}: {problems[-1].message}. Correct or remove it.")
    clipped = corners.clip(0, sizes[stated.images][:, [1, 0, 1, 0]])
    boxes = clipped.astype(np.float32)
    usable = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    empty = (stated.xywh[:, 2:] == 0).any(1)
    if need_images:
        _refuse_other_conventions(draft, corners[~empty], clipped[~empty])
    note("box dropped, having no size", empty)
    note("box dropped, lying outside its image", ~usable & ~empty)
    note("box with swapped corners put in order", usable & (stated.xywh[:, 2:] < 0).any(1))
    note("box clipped to its image", usable & (np.abs(corners - clipped) > ROUNDING).any(1))

    stated = stated._replace(usable=usable)
    order = np.argsort(stated.images, kind="stable")
    rows = order[usable[order]]
    # Only COCO has an official scorer that takes any box, and every number must stay as that scorer would see it.
    scored = stated if draft.format == "coco" else stated._replace(xywh=to_xywh(corners)).take(usable)
    return Annotations(
        name=draft.name,
        source=draft.source,
        format=draft.format,
        classes=tuple(draft.classes),
        class_ids=tuple(draft.class_ids),
        files=np.array([draft.files[image] or draft.names[image] for image in kept.tolist()], str),
        image_ids=np.array([draft.image_ids[image] for image in kept.tolist()]),
        sizes=sizes[kept],
        starts=row_starts(stated.images[rows], len(sizes))[np.append(kept, len(sizes))],
        boxes=boxes[rows],
        labels=stated.labels[rows],
        crowd=stated.crowd[rows],
        difficult=stated.difficult[rows],
        stated=scored.of_images(kept, len(sizes)),
        labelled=draft.labelled,
        problems=tuple(problems),
    )


def log_problems(problems: Iterable[Problem]) -> None:
    """One line for each kind, with its count and first case."""
    kinds: dict[str, list[Problem]] = {}
    for problem in dict.fromkeys(problems):
        kinds.setdefault(problem.message.partition(":")[0], []).append(problem)
    for kind, cases in kinds.items():
        log.warning("%d × %s (first: %s)", len(cases), kind, cases[0].file + cases[0].message.removeprefix(kind))


def _measure_images(draft: Draft, need_images: bool, problems: list[Problem]) -> tuple[np.ndarray, np.ndarray]:
    """[N, 2] sizes and [N] which images stay."""
    sizes = np.array(draft.sizes, np.float64).reshape(-1, 2)
    sizes = np.where((sizes > 0) & (sizes < 2**31), sizes, 0).round().astype(np.int64)
    present = np.array([file is not None or not need_images for file in draft.files], bool)
    problems += [Problem(draft.origins[i], f"{NO_IMAGE}: {draft.names[i]}") for i in np.flatnonzero(~present).tolist()]
    unknown = present & (sizes == 0).any(1)
    for image in np.flatnonzero(unknown).tolist():
        if file := draft.files[image]:
            try:
                sizes[image], unknown[image] = image_size(file), False
            except UserError as error:
                present[image] = False
                problems.append(Problem(file, f"image left out, being unreadable{str(error).removeprefix(file)}"))
    # Scoring needs neither the images nor their sizes: any frame that holds the boxes will do.
    rows = unknown[draft.boxes.images]
    reach = np.nan_to_num(to_xyxy(draft.boxes.xywh[rows])[:, [3, 2]]).clip(1, 2**31)
    np.maximum.at(sizes, draft.boxes.images[rows], np.ceil(reach).astype(np.int64))
    return sizes, present


def _refuse_other_conventions(draft: Draft, corners: np.ndarray, clipped: np.ndarray) -> None:
    """A few bad boxes are slips. When most are bad, the numbers mean something else, and repairs would hide that."""
    if len(corners) and corners.max() <= 1.01:
        raise UserError(f"{draft.source}: every box lies within one pixel. Give boxes in pixels, not as fractions.")
    far_out = to_xywh(clipped)[:, 2:].prod(1) < 0.5 * to_xywh(corners)[:, 2:].prod(1)
    if far_out.sum() >= max(10, len(corners) / 3):
        raise UserError(
            f"{draft.source}: {far_out.sum()} of {len(corners)} boxes lie mostly outside their images. "
            f"Check the image sizes, and that the boxes follow {draft.format.upper()}'s convention."
        )
