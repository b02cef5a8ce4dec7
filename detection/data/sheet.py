"""What a format is, and the sheet on which its reader notes what the files state.

A reader only parses. Finding images, splits, class ids, box conventions and repairs come after it, for all formats.
"""

import gc
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from detection.data.export import Writer
from resight.errors import Problem, UserError
from resight.options.reading import AS_STATED, BoxFormat, ReadingOptions

CROWD, DIFFICULT = 1, 2
OUTLINE = 4  # the box around a shape: its numbers are continuous corners, whatever order the format's boxes have
ANY_CLASS = 8  # a region that counts as a crowd of every class
_PER_IMAGE = ("names", "sizes", "origins", "files", "subsets", "annotated")
_PER_BOX = ("labels", "numbers", "marks", "lines")


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    title: str
    suffixes: tuple[str, ...]
    recognises: Callable[[str, bytes], object]
    """Whether a file is in this format, given its path and its first megabyte."""
    parse: Callable[[str, "Sheet"], None]
    """Note a file's images and boxes on the sheet."""
    box_format: BoxFormat
    counts_from_one: bool = False
    """Corners are pixels counted from 1, both ends included."""
    per_image: bool = False
    """Each image has a file named after it. Otherwise a file lists many images."""
    own_ids: bool = False
    """A file is a whole split, with its own ids of images and classes."""
    background: bool = False
    """An image without an annotation shows no object. Otherwise it has yet to be annotated."""
    writer: Writer | None = None


@dataclass
class Sheet:
    """N images and K boxes, in the files' own words and numbers."""

    format: Format
    reading: ReadingOptions = AS_STATED
    box_format: BoxFormat | None = None
    """Where a file's columns say what its numbers mean."""
    sizes_ignore_exif: bool = False
    """Boxes are drawn on the upright image, but its size is stated as it is stored."""
    classes: dict[int | str, str] = field(default_factory=dict)
    """Names by id, where the files list them."""

    names: list[str] = field(default_factory=list)  # [N] as the annotation calls the image
    sizes: list[tuple[float, float]] = field(default_factory=list)  # [N] height, width; 0 where not stated
    origins: list[str] = field(default_factory=list)  # [N] the file that annotates the image
    files: list[str | None] = field(default_factory=list)  # [N] where the image was found
    subsets: list[str] = field(default_factory=list)  # [N] its split, where the annotation says
    annotated: list[bool] = field(default_factory=list)  # [N]
    ids: list[int | str] = field(default_factory=list)  # [N], or empty where the format has none

    owners: list[int] = field(default_factory=list)  # [K] index of the image
    labels: list[int | str] = field(default_factory=list)  # [K] a class's name, or its id
    numbers: list[Sequence[float]] = field(default_factory=list)  # [K, 4]
    marks: list[int] = field(default_factory=list)  # [K] sums of CROWD, DIFFICULT, OUTLINE and ANY_CLASS
    lines: list[int] = field(default_factory=list)  # [K] 0 where the format has no lines
    areas: list[float | None] = field(default_factory=list)  # [K], or empty where the format has none

    problems: list[tuple[int, Problem]] = field(default_factory=list)
    """Each with the index of the image that it concerns."""
    origin: str = ""
    line: int = 0
    current: int = -1
    """The file, the line and the image that the reader is at."""
    _groups: dict[Hashable, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def parse(self, file: str) -> Self:
        self.origin, self.line = file, 0
        # A large file makes millions of objects, which the collector would search for cycles again and again.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            self.format.parse(file, self)
        finally:
            if was_enabled:
                gc.enable()
        return self

    def image(self, name: str, height: float = 0, width: float = 0, subset: str = "", annotated: bool = True) -> int:
        """Begin an image. The boxes that follow are its own."""
        self.current = len(self.names)
        self.names.append(name)
        self.sizes.append((height, width))
        self.origins.append(self.origin)
        self.files.append(None)
        self.subsets.append(subset)
        self.annotated.append(annotated)
        return self.current

    def unannotated(self, name: str, file: str | None) -> None:
        """Add an image that no annotation file mentions."""
        self.origin = file or self.origin
        self.files[self.image(name, annotated=False)] = file

    def box(self, label: int | str, numbers: Sequence[float], marks: int = 0) -> None:
        self.owners.append(self.current)
        self.labels.append(label)
        self.numbers.append(numbers)
        self.marks.append(marks)
        self.lines.append(self.line)

    def outline(
        self, label: int | str, xs: Sequence[float], ys: Sequence[float], marks: int = 0, group: Hashable = None
    ) -> None:
        """The box around some points. Outlines of one class and `group` are the parts of one object."""
        if not xs or len(xs) != len(ys):
            raise self.fault(f"a shape of {label!r} in {self.names[self.current]} lacks points. Complete or remove it.")
        row = len(self.labels)
        if group is not None and (first := self._groups.setdefault((self.current, label, group), row)) != row:
            xs, ys = [*xs, *self.numbers[first][::2]], [*ys, *self.numbers[first][1::2]]
            self.numbers[first] = min(xs), min(ys), max(xs), max(ys)
        else:
            self.box(label, (min(xs), min(ys), max(xs), max(ys)), marks | OUTLINE)

    def number(self, text: str | None, what: str) -> float:
        try:
            if math.isfinite(number := float(text or "")):
                return number
        except ValueError:
            pass
        raise self.fault(f"{what} is {(text or '').strip()!r}. It should be a number, such as 12 or 12.5.")

    def note(self, message: str) -> None:
        """Report something that was passed over or repaired, as "kind: detail"."""
        self.problems.append((self.current, Problem(self.origin, message)))

    def drop(self, why: str, label: object, place: int) -> None:
        """Report the image's shape at `place`, which gives no box."""
        self.note(f"box dropped, {why}: {label} (number {place + 1}) in {self.names[self.current]}")

    def fault(self, message: str) -> UserError:
        return UserError(f"{self.origin}{f', line {self.line}' if self.line else ''}: {message}")

    def where(self, row: int) -> str:
        """Where a box is stated, for a message."""
        return self.origins[self.owners[row]] + (f", line {self.lines[row]}" if self.lines[row] else "")

    def take(self, images: Iterable[int]) -> Self:
        """Some of the images, in that order, with their boxes and problems."""
        places = {image: place for place, image in enumerate(images)}
        rows = [row for row, owner in enumerate(self.owners) if owner in places]
        columns = {name: list(map(getattr(self, name).__getitem__, places)) for name in _PER_IMAGE}
        columns |= {name: list(map(getattr(self, name).__getitem__, rows)) for name in _PER_BOX}
        columns["owners"] = [places[self.owners[row]] for row in rows]
        columns["ids"] = [self.ids[image] for image in places] if self.ids else []
        columns["areas"] = [self.areas[row] for row in rows] if self.areas else []
        columns["problems"] = [(places[image], problem) for image, problem in self.problems if image in places]
        return replace(self, **columns)  # type: ignore[arg-type]
