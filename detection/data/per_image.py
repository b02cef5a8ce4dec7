"""Data sets in which each image has an annotation file of its own, named after it."""

import os
import re
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from detection.data.account import UNLISTED
from detection.data.annotations import Annotations
from detection.data.class_lists import TEXT_LISTS, Classes, listed_classes, settle_classes
from detection.data.classes import VOC_CLASSES
from detection.data.formats import FORMATS
from detection.data.layout import Source, by_split, without_copied_val
from detection.data.repair import repair
from detection.data.sheet import Format, Sheet
from detection.data.split_lists import Lists
from resight.data.locating import locate, places
from resight.data.splits import WHOLE, role_of
from resight.data.tree import Tree, head, name_of, split_path, stem_of
from resight.errors import Problem, UserError, log, some_of
from resight.options.reading import ReadingOptions
from resight.prediction.media import is_drawn

# Where Ultralytics and YOLOv5 save what they predict, in the format of labels.
PREDICTIONS = re.compile(r"/runs/(detect|segment|obb|pose|predict-seg|val|track)/|/(predict|exp)\d*/labels/")


class UnmatchedError(UserError):
    """Files that look like labels, but of no image. They may be something else, beside a data set that is sound."""


class _Entry(NamedTuple):
    name: str
    image: str | None
    file: str | None


class PerImageSet:
    """The annotation files and images under one root, and the images outside it that its lists name."""

    def __init__(
        self, path: Path, tree: Tree, format: Format, reading: ReadingOptions, lists: Lists, config: Path | None = None
    ) -> None:
        self.path, self.tree, self.format, self.reading, self.config = path, tree, format, reading, config
        self.problems: list[Problem] = []
        """Those of no one split."""
        images, files = self._candidates({image for listed in lists.values() for image in listed})
        self.entries = self._pair(files, images)
        self.groups = self._by_lists(lists) if lists else self._by_folders()

    def source(self) -> Source:
        return Source(self.path, {name: partial(self.read, name, group) for name, group in self.groups.items()})

    def read(self, name: str, group: list[int], need_images: bool) -> Annotations:
        foreign = [self._in_other_formats[index] for index in group if index in self._in_other_formats]
        group = [index for index in group if index not in self._in_other_formats]
        if self.format.background:  # YOLO's classes are listed, so the other splits' files need not be read
            sheet = self._parse(self.entries[index] for index in group)
            sheet.classes = self._listed_classes
        else:
            sheet = self._whole.take(group)
        # VOC2012's test download has XML files for a few of its images, which belong to other tasks.
        if role_of(name) == "test" and self.format.name == "voc" and sum(sheet.annotated) < len(sheet) / 2:
            sheet = self._parse(self.entries[index]._replace(file=None) for index in group)
            sheet.classes = self._whole.classes or dict(enumerate(VOC_CLASSES, 1))
        sheet.problems += [(0, problem) for problem in foreign]
        if name == next(iter(self.groups)):
            sheet.problems += [(0, problem) for problem in self.problems]
        return repair(sheet, name, self.path, need_images)

    @cached_property
    def _in_other_formats(self) -> dict[int, Problem]:
        """By entry. LabelImg changes format at one click, and such an image must not pass for background."""
        bare = {it.image: index for index, it in enumerate(self.entries) if it.image and not it.file}
        stems, found = set(map(stem_of, bare)), {}
        for other in (it for it in FORMATS.values() if it.per_image and it.suffixes != self.format.suffixes):
            files = [it for it in self.tree.files(*other.suffixes) if stem_of(it) in stems]
            files = [it for it in files if not PREDICTIONS.search(it) and other.recognises(it, head(it))]
            for file, image in zip(files, locate(files, bare, by_stem=True) if files else (), strict=True):
                if image:
                    why = f"being annotated in another format: {file} is {other.title}. Save it as {self.format.title}"
                    found[bare[image]] = Problem(image, f"image left out, {why}")
        return found

    @cached_property
    def _whole(self) -> Sheet:
        sheet = self._parse(self.entries)
        settle_classes(sheet, self.tree)
        return sheet

    @cached_property
    def _listed_classes(self) -> Classes:
        files = [entry.file for entry in self.entries if entry.file]
        if classes := listed_classes(self.tree, files, self.reading, self.config):
            return classes
        raise UserError(
            f"{self.path}: has {self.format.title} labels but no class names. "
            "Add a classes.txt with one name a line, or give one as --class-names."
        )

    def _parse(self, entries: Iterable[_Entry]) -> Sheet:
        sheet = Sheet(self.format, self.reading)
        for name, image, file in entries:
            if file is None:
                sheet.origin = str(self.path)
                sheet.unannotated(name, image)
            else:
                sheet.parse(file)
                sheet.names[-1], sheet.files[-1] = name, image
        return sheet

    def _candidates(self, listed: set[str]) -> tuple[list[str], list[str]]:
        """The images and the annotation files, without what a model made."""
        images, files = self.tree.images(), self.tree.files(*self.format.suffixes)
        outside = [image for image in listed.difference(images) if Path(image).is_absolute() and Path(image).is_file()]
        # Their annotations lie beside them, or where "images" in their path reads "labels".
        for folder in {split_path(image)[0] for image in outside}:
            twins = {Path(folder), Path("labels".join(folder.rsplit("images", 1)))} - {self.tree.root}
            files += [file for twin in twins for file in Tree(twin).files(*self.format.suffixes)]
        files = sorted(file for file in set(files) if name_of(file).lower() not in TEXT_LISTS)
        predicted = set(filter(self._is_predicted, [*files, *images])) - listed
        used_folders = {places(image) for image in listed} if predicted else set()
        predicted = {file for file in predicted if places(file) not in used_folders}
        if skipped := sorted(predicted.intersection(files)):
            log.info("Not reading %s: a model's predictions, not labels.", some_of(skipped))
        predicted.update(image for image in images if ".drawn" in image and is_drawn(Path(image)))
        images = [image for image in images if image in listed or image not in predicted]
        return images + sorted(outside), [file for file in files if file not in predicted]

    def _is_predicted(self, file: str) -> bool:
        inside = file.removeprefix(str(self.tree.root)).replace(os.sep, "/")
        return self.format.background and inside != file and PREDICTIONS.search(inside) is not None

    def _pair(self, files: list[str], images: list[str]) -> list[_Entry]:
        """An entry for each annotation file, and for each image that has none."""
        pairs = dict(zip(files, locate(files, images, by_stem=True), strict=True))
        far = {file: image for file, image in pairs.items() if not image or places(file) != places(image)}
        # A namesake elsewhere may be anything, such as KITTI's calibration, or another run's labels.
        served = {split_path(image)[0] for file, image in pairs.items() if image and file not in far}
        for file, image in far.items():
            if not self.format.recognises(file, content := head(file)) and (content or not image):
                del pairs[file]
            elif image and self.format.background and split_path(image)[0] in served:
                del pairs[file]
                self.problems.append(Problem(file, f"file skipped, lying outside its image's labels folder: {image}"))
        if free := set(images).difference(pairs.values()):
            # The name inside a file goes stale when files are renamed, so it comes second.
            names = {file: Sheet(self.format).parse(file).names[0] for file, image in pairs.items() if not image}
            names = {file: name for file, name in names.items() if name}
            pairs.update(zip(names, locate(list(names.values()), free), strict=True))
        if self.format.background and pairs and images and not any(pairs.values()):
            raise UnmatchedError(
                f"{self.path}: none of its {len(pairs):,} {self.format.title} files, such as {next(iter(pairs))}, "
                f"matches the name of an image, such as {images[0]}. Name each file after its image."
            )
        owners: dict[str, str] = {}
        for file, image in pairs.items():
            if image and owners.setdefault(image, file) != file:
                raise UserError(f"{image}: is labelled by both {owners[image]} and {file}. Remove one.")
        entries = [_Entry(name_of(image or file), image, file) for file, image in pairs.items()]
        entries += [_Entry(name_of(image), image, None) for image in images if image not in owners]
        return sorted(entries, key=lambda entry: entry.image or entry.file or "")

    def _by_lists(self, lists: Lists) -> dict[str, list[int]]:
        index_of = {path: index for index, entry in enumerate(self.entries) for path in entry[1:] if path}
        absent = list(dict.fromkeys(name for listed in lists.values() for name in listed if name not in index_of))
        files = [entry.file for entry in self.entries if entry.file]
        # A list gives ids or the names of images. Either may still have an annotation.
        by_id = locate([name + self.format.suffixes[0] for name in absent], files, by_stem=True)
        for name, first, second in zip(absent, by_id, locate(absent, files, by_stem=True), strict=True):
            file = first or second
            index_of[name] = index_of[file] if file else len(self.entries)
            self.entries += [] if file else [_Entry(name, None, None)]
        groups = {name: list(dict.fromkeys(map(index_of.__getitem__, it))) for name, it in lists.items() if it}
        groups = without_copied_val(groups)
        used = set().union(*groups.values())
        rest = [index for index in range(len(self.entries)) if index not in used]
        if self.format.background:  # labels of no image belong with their split, and other images to none
            by_role = {role_of(name): group for name, group in reversed(groups.items())}
            for index in (index for index in rest if not self.entries[index].image and groups):
                role = role_of(self.tree.split_of(self.entries[index].file or ""))
                by_role.get(role, next(iter(groups.values()))).append(index)
            rest = [index for index in rest if self.entries[index].image and self.entries[index].file]
        return groups | ({UNLISTED: rest} if rest else {})

    def _by_folders(self) -> dict[str, list[int]]:
        if self.format.background:
            self._leave_out_bystanders()
        homes = [
            next((home for path in entry[1:] if path and (home := self.tree.split_of(path)) != WHOLE), WHOLE)
            for entry in self.entries
        ]
        settled = [bool(entry.image if self.format.background else entry.file) for entry in self.entries]
        return by_split(homes, settled, [entry.image or entry.file or "" for entry in self.entries])

    def _leave_out_bystanders(self) -> None:
        """Every image without labels becomes background, so those that only lie near the export must stay out."""
        root = str(self.tree.root)
        outside = [
            it for it in self.entries if it.image and f"{os.sep}images{os.sep}" not in it.image[len(root) :].lower()
        ]
        if not any(entry.file for entry in outside):
            why = "image left out, having no labels and lying outside images/"
            self.problems += [Problem(entry.image or "", why) for entry in outside]
            self.entries = sorted(set(self.entries).difference(outside), key=lambda it: it.image or it.file or "")
