"""Writing a data set that can be read in another format."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detection.data.account import UNLISTED, log_problems
from detection.data.annotations import Annotations
from detection.data.classes import unite_classes
from detection.data.export import Box, Labelled, Part
from detection.data.images import check_sizes
from detection.data.prelabels import uncorrected
from detection.data.sources import read_all, read_split
from detection.data.writing import Pictured, write_data_set
from resight.data.splits import WHOLE, role_of
from resight.errors import UserError, log
from resight.options.reading import ReadingOptions, WritingOptions
from resight.outputs import RECORDS


def convert(
    data: str | os.PathLike[str], format: str, out: str | os.PathLike[str], split: Sequence[str] = (), **options: Any
) -> None:
    """Write the named splits, or all, with copies of their images, to a new folder. See `ReadingOptions`."""
    data, out, reading = Path(data).expanduser(), Path(out).expanduser(), ReadingOptions(**options)
    WritingOptions(format=format)  # type: ignore[arg-type]
    if out.exists() and not (out.is_dir() and {path.name for path in out.iterdir()} <= {RECORDS}):
        raise UserError(f"{out}: exists, and labels are never replaced. Choose a new or empty folder as --out.")
    if out.resolve().is_relative_to(data.resolve()):
        raise UserError(f"{out}: lies inside {data}, which would then hold each image twice. Choose another --out.")
    wanted = [split] if isinstance(split, str) else dict.fromkeys(split)
    splits = [read_split(data, name, reading=reading) for name in wanted] or _every_split(data, reading)
    for part in splits:
        check_sizes(part)  # some formats would lose the sizes, and with them any sign of the fault
    classes = unite_classes(part.classes for part in splits)
    splits = [part.with_classes(classes) for part in splits]
    named = zip(_names(splits, format), splits, strict=True)
    parts = [Part(name, pictured(part), part.labelled) for name, part in named]
    write_data_set(out, format, classes, splits[0].class_ids, parts)


def _every_split(data: Path, reading: ReadingOptions) -> list[Annotations]:
    splits = read_all(data, reading=reading)
    log_problems(problem for split in splits for problem in split.problems)
    if loose := sum(len(split) for split in splits if split.name.endswith(UNLISTED)):
        log.warning("%d annotated images are in no split, and are left out.", loose)
    if found := [split for split in splits if len(split) and not split.name.endswith(UNLISTED)]:
        return found
    raise UserError(f"{data}: found none of its images. Put them beside the annotations, or in images/.")


def _names(splits: Sequence[Annotations], format: str) -> list[str]:
    """Under which each split is found again. Only COCO and VOC can name a split freely."""
    names = [split.name.replace("/", "_") for split in splits]
    if format in ("coco", "voc") or all(map(role_of, names)):
        return names
    if len(names) > 1:
        raise UserError(
            f"{splits[0].source}: has the splits {', '.join(names)}, but {format} tells apart only training, "
            "validation and test. Convert each with --split, or choose --format coco."
        )
    return [WHOLE]


def pictured(split: Annotations) -> Iterator[Pictured]:
    files, ids, starts = split.files.tolist(), split.image_ids.tolist(), split.starts.tolist()
    names = [os.path.basename(file) for file in files]  # noqa: PTH119
    if len(set(names)) < len(set(files)):  # so their folders tell them apart
        root, uses = os.path.commonpath(files), Counter(names)
        names = [
            os.path.relpath(file, root) if uses[name] > 1 else name for file, name in zip(files, names, strict=True)
        ]
    ids = ids if all(isinstance(own, int) for own in ids) else range(1, len(ids) + 1)
    areas, marks = split.stated.areas[split.stated.usable], uncorrected(split).tolist()
    for index, (height, width) in enumerate(split.sizes.tolist()):
        rows = slice(starts[index], starts[index + 1])
        columns = (it[rows].tolist() for it in (split.boxes, split.labels, split.crowd, split.difficult, areas))
        boxes = [Box(*row)._replace(area=area) for *row, area in zip(*columns, strict=True)]
        yield files[index], Labelled(names[index], height, width, boxes, ids[index], marks[index])
