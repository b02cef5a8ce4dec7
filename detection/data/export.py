"""What a format's writer is given: splits as streams of labelled images, so that none has to fit in memory."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

DECIMALS = 3  # of a pixel


class Box(NamedTuple):
    corners: Sequence[float]
    """xyxy, in continuous pixels."""
    label: int
    """Index into the classes."""
    crowd: bool = False
    difficult: bool = False
    score: float | None = None
    area: float | None = None
    """Of its mask, if it had one."""

    @property
    def rounded(self) -> list[float]:
        return [round(number, DECIMALS) for number in self.corners]


class Labelled(NamedTuple):
    name: str
    """The image's file name. Its stem is unique in its folder."""
    height: int
    width: int
    boxes: list[Box]
    id: int
    """Unique in its split."""
    is_prelabelled: bool = False
    """A model drew its boxes, and nobody has corrected them."""

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


class Part[Image](NamedTuple):
    """One split."""

    name: str
    images: Iterable[Image]
    labelled: bool = True


class Export(NamedTuple):
    root: Path
    classes: Sequence[str]
    class_ids: Sequence[int | str]
    parts: Sequence[Part[Labelled]]

    def create(self, name: str) -> TextIO:
        """A new file below the root."""
        path = self.root / name
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        return path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n")


class Writer(NamedTuple):
    write: Callable[[Export], None]
    """Write the annotations. It takes every image of every part, which puts the image's file in its place."""
    makes: tuple[str, ...]
    """What it may make in the root."""
    image_folder: str = "images/{split}"
    can_ignore: bool = False
    """Whether the format can mark a region as neither object nor background."""
