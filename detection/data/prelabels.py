"""Knowing pre-labels that nobody has corrected. A model scores too well on boxes that a model drew.

Labelling tools drop any mark in a file, but leave untouched boxes where they were. So the boxes themselves are
recorded, beside the data set and in the model's run folder, and an image counts as corrected once it has a box that
is not in a record. To delete a box or change its class is not enough: the rest are still the model's.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import numpy as np

from detection.data.annotations import Annotations
from detection.data.export import Labelled
from resight.data.grouping import source_of
from resight.data.locating import UPLOAD_PREFIX
from resight.errors import UserError
from resight.files import replacing

FOLDER, SUFFIX = "prelabels", ".record"
RECORDS = f"[!.]*{SUFFIX}"  # a hidden one is unfinished
LEVELS = 3  # images/train/ lies two folders below its data set
ROUNDING = 0.05
WHOLE_PIXELS = -2 - ROUNDING, 0.5 + ROUNDING
"""The shifts of a number that is rounded, or cut off at its point and then read as VOC's."""


class PrelabelledError(UserError):
    def __init__(self, split: Annotations) -> None:
        super().__init__(
            f"{split.source}: too few images of '{split.name}' are labelled by a person to validate on: the others are "
            "pre-labels that nobody has corrected. Correct more of them, or add your labelled data set to --data."
        )


class _Entry(msgspec.Struct, array_like=True):
    name: str
    height: int
    width: int
    boxes: list[tuple[float, float, float, float]]


class Recorder:
    """Writes one JSON line for each image, to a file that is named after its content."""

    def __init__(self, root: Path) -> None:
        self._path, self._digest = root / FOLDER / SUFFIX, hashlib.sha256()
        self._file: BinaryIO | None = None

    def add(self, image: Labelled) -> None:
        if self._file is None:
            self._path.parent.mkdir()
            self._file = self._path.open("wb")
        line = msgspec.json.encode([image.name, image.height, image.width, [box.rounded for box in image.boxes]])
        self._file.write(line + b"\n")
        self._digest.update(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
            self._path.rename(self._path.with_name(self._digest.hexdigest()[:16] + SUFFIX))


def copy_records(source: Path, run: Path) -> None:
    for record in (source / FOLDER).glob(RECORDS):
        if not (copy := run / FOLDER / record.name).exists():
            with replacing(copy) as scratch:
                shutil.copyfile(record, scratch)


def uncorrected(split: Annotations, run: Path | None = None) -> np.ndarray:
    """[N] which images have only boxes that a model drew, by the records near them and in the folder `run`."""
    files, found = split.files.tolist(), np.zeros(len(split), bool)
    folders = {Path(folder) for folder in set(map(os.path.dirname, files))}
    homes = {home for folder in folders for home in (folder, *folder.parents)[:LEVELS]} | ({run} if run else set())
    if not (records := [record for home in homes for record in (home / FOLDER).glob(RECORDS)]):
        return found
    namesakes: dict[str, list[int]] = {}
    for index, file in enumerate(files):
        namesakes.setdefault(_key(file), []).append(index)
    for entry in (entry for record in records for entry in _entries(record)):
        for index in namesakes.get(_key(entry.name), ()):
            found[index] = found[index] or _are_among(split.boxes[split.rows(index)], split.sizes[index], entry)
    return found


def _entries(record: Path) -> Iterator[_Entry]:
    try:
        with record.open("rb") as file:
            yield from map(msgspec.json.Decoder(_Entry).decode, file)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{record}: cannot be read: {error}. Copy it again, or delete it.") from None


def _key(file: str) -> str:
    """What the renaming by Label Studio and Roboflow leaves of a name."""
    return re.sub(r"[\W_]", "", UPLOAD_PREFIX.sub("", source_of(file)))


def _are_among(boxes: np.ndarray, size: np.ndarray, entry: _Entry) -> bool:
    """Whether each of the boxes [n, 4] is a recorded one, but for what an export does to it."""
    if not (len(boxes) and entry.boxes):
        return not len(boxes)
    scale = [size[1] / max(entry.width, 1), size[0] / max(entry.height, 1)] * 2
    shifts = boxes[:, None] - np.array(entry.boxes) * scale  # [n, recorded, 4]
    if scale != [1] * 4 or np.abs(boxes - boxes.round()).max() <= ROUNDING:
        least, most = np.multiply(WHOLE_PIXELS, max(1, *scale))
        widened = (boxes[:, 2:] - boxes[:, :2]).min(1) <= 2  # by the writer of VOC
        near = (least <= shifts) & (shifts <= most + 2 * widened[:, None, None])
    else:  # some tools write VOC without counting from 1
        near = np.minimum(np.abs(shifts), np.abs(shifts + 1)) <= ROUNDING
    return bool(near.all(2).any(1).all())
