"""Knowing a run's data by its content, so that it resumes on the same data wherever that lies, and on no other."""

import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from resight.files import file_checksum
from resight.runtime import distributed
from resight.runtime.threads import in_threads

EXAMPLES = 3

type Image = tuple[bytes, int, int]
"""A file's name, and checksums of its content and of its labels."""


class Fingerprint(NamedTuple):
    """Of one split. Names are bytes, because a file's or a folder's need not be valid text."""

    classes: list[bytes]
    images: list[Image]

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        files: Sequence[str],
        labels: Callable[[int], np.ndarray],
        pixels: np.ndarray | None = None,
    ) -> "Fingerprint":
        """`labels` gives an image's as one array. `pixels` [N, height, width, 3] are images that have no file."""

        def content(index: int) -> int:
            return file_checksum(files[index]) if pixels is None else zlib.crc32(pixels[index].tobytes())

        shares = distributed.gather(in_threads(content, distributed.my_share(len(files))))
        contents = (shares[index % len(shares)][index // len(shares)] for index in range(len(files)))
        names = (os.fsencode(file.rpartition(os.sep)[2]) for file in files)
        marks = (zlib.crc32(labels(index).tobytes()) for index in range(len(files)))
        return cls(list(map(os.fsencode, classes)), list(zip(names, contents, marks, strict=True)))

    def changes(self, before: "Fingerprint") -> list[str]:
        """In words, such as "1 image renamed (a.jpg to b.jpg)". Empty if nothing has changed."""
        if self.classes != before.classes:
            return list(class_changes(before.classes, self.classes))
        return list(_image_changes(before.images, self.images)) if self.images != before.images else []


def class_changes(before: list[bytes], now: list[bytes]) -> Iterator[str]:
    gone, new = ([name for name in ours if name not in theirs] for ours, theirs in ((before, now), (now, before)))
    yield from chain(_listed(gone, "class", "classes", "removed"), _listed(new, "class", "classes", "added"))
    if not (gone or new):
        yield "the classes are in another order"


def _image_changes(before: list[Image], now: list[Image]) -> Iterator[str]:
    gone, new = Counter(before) - Counter(now), Counter(now) - Counter(before)
    if not (gone or new):
        yield "the images are listed in another order"
    # Two images that agree in two of their three parts are one, whose third part has changed.
    for part, verb in enumerate(["renamed", "replaced", "relabelled"]):
        olds, names = {image[:part] + image[part + 1 :]: image for image in gone}, []
        for image in list(new):
            if old := olds.pop(image[:part] + image[part + 1 :], None):
                names.append(old[0] + b" to " + image[0] if part == 0 else image[0])
                del gone[old], new[image]
        yield from _listed(names, "image", "images", verb)
    for images, verb in (gone, "removed"), (new, "added"):
        yield from _listed([name for name, *_ in images.elements()], "image", "images", verb)


def _listed(names: list[bytes], singular: str, plural: str, verb: str) -> Iterator[str]:
    if names:
        shown = ", ".join(map(os.fsdecode, names[:EXAMPLES])) + (", …" if len(names) > EXAMPLES else "")
        yield f"{len(names):,} {singular if len(names) == 1 else plural} {verb} ({shown})"
