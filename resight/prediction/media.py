"""Finding the images and videos to run a model on, and naming what is made of each."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from resight.data.images import image_size, is_image, require_decoders, walk
from resight.errors import UserError
from resight.prediction.video import is_video, read_frames

DRAWN = ".drawn"
"""Ends the stem of every copy, so that none can replace an original or be taken for one."""
MAX_STEM_BYTES = 220  # of the 255 that a file's name may have


class Source(NamedTuple):
    file: str
    name: str
    """Without a suffix, and unique among the sources: what its copies are called, below the output folder."""


def find_sources(paths: Sequence[Path], skipped: Path | None = None) -> list[Source]:
    """Each file once: first the images, then the videos. Folders are searched at any depth, except for `skipped`."""
    names: dict[str, str] = {}
    for path in paths:
        if path.is_dir():
            if not (found := sorted(_media_in(path, skipped), key=lambda name: name.replace(os.sep, "\0"))):
                raise UserError(f"{path}: holds no images or videos.")
            names |= {str(path / name): name for name in found}
        elif path.exists():
            names[str(path)] = path.name
        else:
            raise UserError(f"{path}: no such file or folder.")
    require_decoders(names)
    sources, taken = [], set()
    for file, name in names.items():
        stem = str(Path(name).with_name(shortened(Path(name).stem)))
        stems = (f"{stem}.{number}" if number > 1 else stem for number in count(1))
        sources.append(Source(file, next(stem for stem in stems if stem.casefold() not in taken)))
        taken.add(sources[-1].name.casefold())
    return sorted(sources, key=lambda source: is_video(source.file))


def with_frames[Record: Mapping[str, Any]](records: Iterable[Record]) -> Iterator[tuple[Record, np.ndarray | None]]:
    """Each of a job's records, in their order, with its pixels if it is of a video's frame."""
    for file, own in groupby(records, lambda record: record["file"]):
        frames = read_frames(Path(file)) if is_video(file) else iter(())
        for record in own:
            yield record, next((frame.image for frame in frames if frame.number == record["frame"]), None)


def is_drawn(path: Path) -> bool:
    return path.stem.endswith(DRAWN)


def folder_name(label: str) -> str:
    """A class's name, with what a visible folder's name cannot hold percent-encoded."""
    escaped = re.sub(r'[\x00-\x1f%/\\:*?"<>|]|^\.', lambda match: quote(match[0], "").replace(".", "%2E"), label)
    return shortened(escaped) or "%20"


def decoded_bytes(file: str | os.PathLike[str]) -> int:
    with suppress(UserError):  # reading the file will say what is wrong with it
        height, width = image_size(file)
        return 3 * height * width
    return 0


def _media_in(folder: Path, skipped: Path | None) -> Iterable[str]:
    last, inside, passed_over = None, Path(), False
    for parent, name in walk(folder):
        if parent != last:
            last, inside = parent, Path(parent).relative_to(folder)
            passed_over = skipped is not None and Path(parent).resolve().is_relative_to(skipped.resolve())
        if (is_image(name) or is_video(name)) and not (passed_over or is_drawn(Path(name))):
            yield str(inside / name)


def shortened(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= MAX_STEM_BYTES else encoded[:MAX_STEM_BYTES].decode(errors="ignore")
