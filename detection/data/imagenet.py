"""ImageNet's boxes: ILSVRC's XML folders for LOC and DET, Kaggle's tables, and Tiny ImageNet.

All count pixels from 0 and include both ends.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detection.data.account import NO_ANNOTATION
from detection.data.annotations import Annotations
from detection.data.formats import voc
from detection.data.layout import Reader, Source, read_lines
from detection.data.repair import repair
from detection.data.sheet import CROWD, Sheet
from resight.data.tree import Tree, stem_of
from resight.errors import Problem, UserError
from resight.options.reading import ReadingOptions

FORMAT = replace(voc.FORMAT, counts_from_one=False, per_image=False)
INCLUSIVE_END = np.array([0, 0, 1, 1])
LOC, DET = "CLS-LOC", "DET"
TINY_SIDE = 64


class _Image(NamedTuple):
    origin: str
    size: tuple[float, float]
    objects: list[tuple[str, list[float]]]
    """WordNet ids, and boxes in continuous pixels."""


Classes = dict[str, tuple[str, int | str]]
"""WordNet id -> the class's name and id."""


def find_imagenet(root: Path, reading: ReadingOptions) -> list[Source]:
    """The data set in this folder, or in its ILSVRC/. Where LOC and DET lie together, Data/TASK chooses."""
    if (root / "wnids.txt").is_file() and (root / "val/val_annotations.txt").is_file():
        return [_tiny(root, reading)]
    if root.name in (LOC, DET) and root.parent.name == "Data":
        folders = [root]
    else:
        bases = [root, *sorted(root.glob("ILSVRC*"))]
        folders = [folder for base in bases for task in (LOC, DET) if (folder := base / "Data" / task).is_dir()]
    if len(folders) > 1:
        raise UserError(f"{root}: holds several ImageNet tasks. Give one of {', '.join(map(str, folders))}.")
    return [
        source for folder in folders if (source := _Challenge(folder.parents[1], folder.name).source(reading)).splits
    ]


@dataclass
class _Challenge:
    """One task of an ILSVRC folder, which holds Data/, Annotations/, ImageSets/ and devkit/."""

    base: Path
    task: str

    def source(self, reading: ReadingOptions) -> Source:
        images, classes = self.base / "Data" / self.task, self._classes()
        splits: dict[str, Reader] = {}
        for name in "train", "val", "val1", "val2", "test":
            part = name.rstrip("12")
            xml, table = self.base / "Annotations" / self.task / part, self._find(f"LOC_{part}_solution.csv")
            if name != part and not self._list(name):
                continue
            split = _Split(name, images, images / part, classes, reading, self._excluded if part == "val" else dict)
            if xml.is_dir():
                splits[name] = partial(split.read, partial(_from_xml, xml, self._list(name), split.problems))
            elif table and self.task == LOC:
                splits[name] = partial(split.read, partial(_from_kaggle, table))
            elif part == "test" and split.folder.is_dir():
                splits[name] = partial(split.read, None)
        return Source(images, splits)

    def _find(self, *patterns: str) -> Path | None:
        places = (
            place for folder in (self.base, self.base.parent) for place in (folder, *folder.glob("*devkit*/data"))
        )
        return next((file for place in places for pattern in patterns for file in sorted(place.glob(pattern))), None)

    def _list(self, name: str) -> Path | None:
        # The lists of training images include those without boxes.
        patterns = [f"ImageSets/{self.task}/{name}.txt"] + [f"det_lists/{name}.txt"] * (self.task == DET)
        return None if name == "train" else self._find(*patterns)

    def _classes(self) -> Classes:
        """LOC's classes go by their WordNet ids, as a classifier's folders do; its names are not unique."""
        if file := self._find("map_clsloc.txt" if self.task == LOC else "map_det.txt"):
            rows = _rows(file, "WNID NUMBER NAME", lambda wnid, number, *name: (wnid, int(number), " ".join(name)))
            return {wnid: (name if self.task == DET and name else wnid, number) for wnid, number, name in sorted(rows)}
        return _plain_classes(self._find("LOC_synset_mapping.txt") if self.task == LOC else None)

    def _excluded(self) -> dict[str, set[str]]:
        """The devkit's excluded classes of validation images, by stem. An empty set stands for the image's own."""
        file = self._find(f"*_{'clsloc' if self.task == LOC else 'det'}_validation_blacklist.txt")
        if file is None:
            return {}
        listing, excluded = self._list("val"), dict[str, set[str]]()
        if not listing and self.task == DET:
            raise UserError(f"{file}: numbers the images of ImageSets/DET/val.txt, which is missing. Restore it.")
        stems = dict(_rows(listing, "IMAGE NUMBER", lambda stem, number: (int(number), stem))) if listing else {}
        for number, wnids in _rows(file, "NUMBER [WNID]", lambda number, *rest: (int(number), rest)):
            excluded.setdefault(stems.get(number, "") if stems else f"ILSVRC2012_val_{number:08d}", set()).update(wnids)
        return excluded


@dataclass
class _Split:
    name: str
    source: Path
    folder: Path
    classes: Classes
    """Empty where the data set lists none: then they are those of the objects."""
    reading: ReadingOptions
    excluded: Callable[[], dict[str, set[str]]] = dict
    problems: list[Problem] = field(default_factory=list)

    def read(self, parse: Callable[[], dict[str, _Image]] | None, need_images: bool) -> Annotations:
        """`parse` gives the annotated images by stem. An excluded pair becomes a crowd box over its whole image."""
        self.problems.clear()
        files = {stem_of(file): file for file in Tree(self.folder).images()}
        images = parse() if parse else {stem: _Image(file, (0, 0), []) for stem, file in files.items()}
        images = dict(sorted(images.items()))
        classes = self.classes or {w: (w, w) for w in sorted({w for it in images.values() for w, _ in it.objects})}
        sheet = Sheet(FORMAT, self.reading, classes={own: name for name, own in classes.values()})
        sheet.problems, excluded = [(0, problem) for problem in self.problems], self.excluded()
        for stem, (sheet.origin, (height, width), objects) in images.items():
            sheet.files[sheet.image(f"{stem}.JPEG", height, width, annotated=parse is not None)] = files.get(stem)
            skipped = (excluded[stem] or {wnid for wnid, _ in objects}) if stem in excluded else set()
            if skipped and height and width:
                objects = [it for it in objects if it[0] not in skipped]
                objects += [(wnid, [0, 0, width, height]) for wnid in sorted(skipped)]
            for place, (wnid, box) in enumerate(objects):
                if wnid in classes:
                    sheet.box(classes[wnid][1], box, CROWD if wnid in skipped else 0)
                else:
                    sheet.drop("its class is not in the list", wnid, place)
        return repair(sheet, self.name, self.source, need_images)


def _from_xml(folder: Path, listing: Path | None, problems: list[Problem]) -> dict[str, _Image]:
    files = {stem_of(file): file for file in Tree(folder).files(".xml")}
    images = {}
    for stem in [stem_of(line.split()[0]) for line in read_lines(listing)] if listing else files:
        if stem in files and (sheet := Sheet(voc.FORMAT).parse(files[stem])).annotated[0]:
            objects = [_object(str(wnid), *box) for wnid, box in zip(sheet.labels, sheet.numbers, strict=True)]
            images[stem] = _Image(files[stem], sheet.sizes[0], objects)
        else:
            problems.append(Problem(str(listing or files[stem]), f"{NO_ANNOTATION}: {stem}"))
    return images


def _from_kaggle(table: Path) -> dict[str, _Image]:
    def parse(stem: str, *fields: str) -> tuple[str, _Image]:
        objects = [_object(*fields[first : first + 5]) for first in range(0, len(fields), 5) if stem != "ImageId"]
        return stem, _Image(str(table), (0, 0), objects)

    images = dict(_rows(table, "IMAGE,WNID XMIN YMIN XMAX YMAX ...", parse))
    images.pop("ImageId", None)
    return images


def _tiny(root: Path, reading: ReadingOptions) -> Source:
    def parse(file: Path, name: str, *fields: str) -> tuple[str, _Image]:
        found = _object(file.parent.name, *fields) if file.name.endswith("_boxes.txt") else _object(*fields)
        return stem_of(name), _Image(str(file), (TINY_SIDE, TINY_SIDE), [found])

    def read(pattern: str) -> dict[str, _Image]:
        form = "IMAGE [WNID] XMIN YMIN XMAX YMAX"
        return dict(row for file in sorted(root.glob(pattern)) for row in _rows(file, form, partial(parse, file)))

    classes = _plain_classes(root / "wnids.txt")
    tables = {"train": partial(read, "train/*/*_boxes.txt"), "val": partial(read, "val/val_annotations.txt")}
    names = [name for name in ("train", "val", "test") if (root / name).is_dir()]
    return Source(
        root, {it: partial(_Split(it, root, root / it, classes, reading).read, tables.get(it)) for it in names}
    )


def _object(wnid: str, x1: str | float, y1: str | float, x2: str | float, y2: str | float) -> tuple[str, list[float]]:
    return wnid, (INCLUSIVE_END + np.array([x1, y1, x2, y2], float)).tolist()


def _plain_classes(file: Path | None) -> Classes:
    return {wnid: (wnid, wnid) for wnid in sorted(line.split()[0] for line in read_lines(file))} if file else {}


def _rows[T](file: Path, form: str, parse: Callable[..., T]) -> Iterator[T]:
    """`parse` of each line's fields."""
    for line in read_lines(file):
        try:
            yield parse(*line.replace(",", " ").replace('"', " ").split())
        except (TypeError, ValueError):
            raise UserError(f"{file}: {line[:80]!r} should be '{form}'. Restore the original file.") from None
