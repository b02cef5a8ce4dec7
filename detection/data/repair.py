"""From a sheet to `Annotations`: one set of guards and repairs for every format."""

from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from pathlib import Path

import numpy as np

from detection.data.account import NO_ANNOTATION, NO_IMAGE, with_boxes
from detection.data.annotations import Annotations, StatedBoxes, box_areas, row_starts, to_xywh
from detection.data.classes import fitting_offset, look_up, unknown_ids
from detection.data.conventions import MAX_FRACTION, doubt, guard, in_fractions, overhangs, to_corners
from detection.data.layout import ids_of
from detection.data.sheet import ANY_CLASS, CROWD, DIFFICULT, OUTLINE, Sheet
from resight.data.class_map import mapped
from resight.data.images import image_size, require_decoders
from resight.errors import Problem, UserError, log

ROUNDING = 0.05  # pixels over the edge that come from a file's few decimals, and are clipped without a word
STRAY_DUPLICATES = 0.01  # public COCO files have fewer, and their official scores count them


def repair(sheet: Sheet, name: str, source: Path, need_images: bool) -> Annotations:
    """Without `need_images`, an image may be absent if its boxes are in pixels."""
    return _Repair(sheet, source, need_images).annotations(name)


class _Repair:
    """N images and K boxes. `self.rows` are the boxes of the images that stay, as places on the sheet."""

    def __init__(self, sheet: Sheet, source: Path, need_images: bool) -> None:
        self.sheet, self.source, self.need_images = sheet, source, need_images
        self.stated_format = sheet.box_format or sheet.format.box_format
        self.box_format = sheet.reading.box_format or self.stated_format
        self.problems = [problem for _, problem in sheet.problems]
        owners = np.array(sheet.owners, np.int64)
        self.sizes, self.present = self._measure_images(np.bincount(owners, minlength=len(sheet)).tolist())
        self.classes, self.labels = self._mapped_classes()
        self.dropped = np.bincount(owners[self.labels < 0], minlength=len(sheet))
        self.rows = np.flatnonzero(self.present[owners] & (self.labels >= 0))
        self.images, self.marks = owners[self.rows], np.array(sheet.marks, np.int64)[self.rows]
        numbers = np.fromiter(chain.from_iterable(sheet.numbers), np.float64, 4 * len(owners))
        self.numbers = numbers.reshape(-1, 4)[self.rows]

    def annotations(self, name: str) -> Annotations:
        sheet, images = self.sheet, self.images
        labels, drawn = self.labels[self.rows], self._corners()
        corners = np.sort(drawn.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        # Scoring needs neither the images nor their sizes: any frame that holds the boxes will do.
        unknown = (self.sizes == 0).any(1)[images]
        np.maximum.at(self.sizes, images[unknown], np.ceil(corners[unknown][:, [3, 2]].clip(1, 2**31)).astype(np.int64))
        clipped = corners.clip(0, self.sizes[images][:, [1, 0, 1, 0]])
        boxes = clipped.astype(np.float32)
        crowd, difficult = (self.marks & CROWD > 0) & sheet.reading.crowd, self.marks & DIFFICULT > 0
        any_class = self.marks & ANY_CLASS > 0
        crowd |= any_class

        empty, inside = (drawn[:, 2:] == drawn[:, :2]).any(1), (boxes[:, 2:] > boxes[:, :2]).all(1)
        self._refuse_boxes_outside(corners[~empty], clipped[~empty])
        repeated = inside & _repeats(np.column_stack([images, labels, crowd, difficult, corners]))
        usable = inside & ~repeated
        self._note("box dropped, having no size", empty, drawn)
        self._note("box dropped, lying outside its image", ~inside & ~empty, drawn)
        self._note("box dropped, being a duplicate", repeated, drawn)
        self._note("box with swapped corners put in order", usable & (drawn != corners).any(1), drawn)
        self._note("box clipped to its image", usable & (np.abs(corners - clipped) > ROUNDING).any(1), drawn)
        self._note_classes_of_crowds(labels[usable & ~any_class], crowd[usable & ~any_class])

        # Only COCO has an official scorer that takes any box, and every number must stay as that scorer would see it.
        official = sheet.format.own_ids and self.box_format == self.stated_format
        xywh = to_xywh(corners)
        if official:
            xywh = np.where((self.marks & OUTLINE > 0)[:, None], xywh, self.numbers)
        areas = np.array(sheet.areas, np.float64)[self.rows] if official else np.full(len(xywh), np.nan)
        areas = np.where(np.isnan(areas), np.abs(xywh[:, 2] * xywh[:, 3]), areas)
        scored = ~repeated | (repeated.sum() < STRAY_DUPLICATES * len(repeated)) if official else usable
        stated = StatedBoxes(images, xywh, labels, areas, crowd, difficult, usable).take(scored)
        stated = _in_every_class(stated, any_class[scored], len(self.classes))

        kept, order = np.flatnonzero(self.present), np.argsort(images, kind="stable")
        rows = order[usable[order]]
        self._note_mostly_unlabelled()
        return Annotations(
            name=name,
            source=self.source,
            format=sheet.format.name,
            classes=tuple(self.classes.values()),
            class_ids=tuple(self.classes),
            files=np.array([sheet.files[image] or sheet.names[image] for image in kept.tolist()], str),
            image_ids=self._image_ids(kept.tolist()),
            sizes=self.sizes[kept],
            annotated=np.array(sheet.annotated, bool)[kept],
            dropped=self.dropped[kept],
            starts=row_starts(images[rows], len(sheet))[np.append(kept, len(sheet))],
            boxes=boxes[rows],
            labels=labels[rows],
            crowd=crowd[rows],
            difficult=difficult[rows],
            stated=stated.of_images(kept, len(sheet)),
            labelled=any(sheet.annotated),
            problems=tuple(self.problems),
            stated_classes=tuple(sheet.classes.values()),
        )

    def _measure_images(self, box_counts: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """[N, 2] sizes, 0 where they are unknown, and [N] which images stay."""
        sheet, present = self.sheet, np.zeros(len(self.sheet), bool)
        sizes = np.array(sheet.sizes, np.float64).reshape(-1, 2)
        sizes = np.where(((sizes > 0) & (sizes < 2**31)).all(1, keepdims=True), sizes, 0).round().astype(np.int64)
        background = sheet.reading.unlabelled == "background" if sheet.reading.unlabelled else sheet.format.background
        skip_unannotated = any(sheet.annotated) and not background
        opened = (np.array(sheet.annotated, bool) | (not skip_unannotated)) & ((sizes[:, 0] == 0) | self.need_images)
        require_decoders(compress(sheet.files, opened.tolist()))
        for image, (file, unknown) in enumerate(zip(sheet.files, (sizes[:, 0] == 0).tolist(), strict=True)):
            if skip_unannotated and not sheet.annotated[image]:
                detail = "" if file else f": {sheet.names[image]}"
                self.problems.append(Problem(file or sheet.origins[image], NO_ANNOTATION + detail))
            elif file is None and (self.need_images or (unknown and in_fractions(self.box_format))):
                message = f"{NO_IMAGE}: {sheet.names[image]}{with_boxes(box_counts[image])}"
                self.problems.append(Problem(sheet.origins[image], message))
            elif file and unknown:
                try:
                    sizes[image], present[image] = image_size(file), True
                except UserError as error:
                    cause = str(error).removeprefix(file) + with_boxes(box_counts[image])
                    self.problems.append(Problem(file, f"image left out, being unreadable{cause}"))
            else:
                present[image] = True
        return sizes, present

    def _mapped_classes(self) -> tuple[dict[int | str, str], np.ndarray]:
        """Names by id, and the place among them of every box on the sheet: -1 if its class is dropped."""
        stated, labels, class_map = self.sheet.classes, self._labels(), self.sheet.reading.class_map
        if not class_map:
            return stated, labels
        names, places = mapped(list(stated.values()), class_map)
        if stated and not names:
            raise UserError(f"{self.source}: --class-map drops every class. Keep at least one.")
        if dropped := np.count_nonzero(places[labels] < 0):
            log.info("%s: --class-map leaves out %d of %d boxes.", self.source, dropped, len(labels))
        # Merged classes take the id of the one whose name stays, or else of the first.
        ids = {names[place]: own for own, place in zip(reversed(stated), places[::-1], strict=True) if place >= 0}
        ids |= {name: own for own, name in stated.items() if class_map.get(name, name) == name}
        return {ids[name]: name for name in names}, places[labels]

    def _labels(self) -> np.ndarray:
        """The place in the sheet's classes of every box on it."""
        sheet, known = self.sheet, list(self.sheet.classes)
        labels = look_up(sheet.labels, known, sheet.reading.class_offset)
        if (labels >= 0).all():
            return labels
        row, unknown = int(labels.argmin()), unknown_ids(sheet.labels, labels)
        named = f"the {len(known)} that are named" + (f", {known[0]} to {known[-1]}" if known else "")
        is_telling = len(set(sheet.labels)) > 1 or len(known) == 1
        if is_telling and (offset := fitting_offset(sheet.labels, known)) is not None:
            raise UserError(
                f"{self.source}: class {unknown} is not among {named} (first: {sheet.where(row)}). "
                f"If all ids are off by one, give --class-offset {offset}. Otherwise add its name."
            )
        raise UserError(f"{sheet.where(row)}: class {unknown} is not among {named}. Add its name.")

    def _corners(self) -> np.ndarray:
        """[K, 4] in continuous pixels, as drawn: not yet in order or inside the image."""
        numbers, plain, fractions = self.numbers, self.marks & OUTLINE == 0, in_fractions(self.box_format)
        self._refuse(~np.isfinite(numbers).all(1), "is not finite. Correct or remove it")
        sizes = self.sizes[self.images]
        corners = to_corners(numbers, self.box_format, sizes)
        corners[~plain] = to_corners(numbers[~plain], "xyxyn" if fractions else "xyxy", sizes[~plain])
        if not fractions:
            self._turn_sizes(corners)
        chosen, sizes = self.sheet.reading.box_format is not None, self.sizes[self.images]
        if plain.any():
            guard(self.source, numbers[plain], sizes[plain], self.box_format, chosen)
        else:  # outlines can still be in the wrong unit
            guard(self.source, numbers, sizes, "xyxyn" if fractions else "xyxy", chosen=True)
        if not chosen and (message := doubt(numbers[plain], self.box_format)):
            self.problems.append(Problem(str(self.source), message))
        if fractions:
            self._refuse((np.abs(numbers) > MAX_FRACTION).any(1), "should be in fractions of the image, like the rest")
        if self.sheet.format.counts_from_one and self.box_format == self.stated_format:
            # Plain IoU then equals the devkit's. Equal ends, a stray click, stay empty.
            corners -= plain[:, None] & (corners < np.roll(corners, 2, axis=1))
        return corners

    def _turn_sizes(self, corners: np.ndarray) -> None:
        """Some tools state a photograph's size as it is stored, though they showed it upright. Its boxes tell."""
        sheet, sizes = self.sheet, self.sizes[self.images]
        as_stated, turned = overhangs(corners, sizes), overhangs(corners, sizes[:, ::-1])
        telling = np.unique(self.images[as_stated & ~turned]).tolist()
        if not (sheet.sizes_ignore_exif or any(map(self._is_turned, telling[:100]))):
            return
        wrong = np.array([self._is_turned(image) for image in range(len(sheet))], bool)
        wrong[telling] |= np.array([sheet.sizes_ignore_exif and not sheet.files[image] for image in telling], bool)
        rows = wrong[self.images]
        if sheet.sizes_ignore_exif or np.sum(turned & rows) <= np.sum(as_stated & rows) / 10:
            self.sizes[wrong] = self.sizes[wrong, ::-1]

    def _is_turned(self, image: int) -> bool:
        with suppress(UserError):
            file = self.sheet.files[image]
            return file is not None and list(image_size(file)) == self.sizes[image, ::-1].tolist()
        return False

    def _refuse(self, faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            row = faulty.argmax()
            box, name = _spelled(self.numbers[row].tolist()), self.sheet.names[self.images[row]]
            raise UserError(f"{self.sheet.where(self.rows[row])}: the box ({box}) of {name} {fault}.")

    def _refuse_boxes_outside(self, corners: np.ndarray, clipped: np.ndarray) -> None:
        """No other convention fits them, so the sizes are to blame. COCO's scores do not depend on sizes."""
        far_out = np.count_nonzero(box_areas(clipped) < 0.5 * box_areas(corners))
        if far_out >= max(10, len(corners) / 3) and (self.need_images or not self.sheet.format.own_ids):
            raise UserError(
                f"{self.source}: {far_out} of {len(corners)} boxes lie mostly outside their images. Check that the "
                f"images were not resized, and that the boxes are {self.box_format}, or else give --box-format."
            )

    def _note(self, kind: str, chosen: np.ndarray, corners: np.ndarray) -> None:
        sheet = self.sheet
        for row in np.flatnonzero(chosen).tolist():
            image = self.images[row]
            (height, width), line = self.sizes[image], sheet.lines[self.rows[row]]
            detail = f"({_spelled(corners[row].tolist())}) in {sheet.names[image]}, {width}×{height}"
            position = f"line {line}" if line else f"number {self._places[row] + 1}"
            self.problems.append(Problem(sheet.origins[image], f"{kind}: {detail} ({position})"))

    @cached_property
    def _places(self) -> np.ndarray:
        """[K] each box's place among those of its image."""
        ranks = np.argsort(np.argsort(self.images, kind="stable"))
        return ranks - row_starts(self.images, len(self.sheet))[self.images]

    def _note_classes_of_crowds(self, labels: np.ndarray, crowd: np.ndarray) -> None:
        names = list(self.classes.values())
        for label in np.setdiff1d(labels[crowd], labels[~crowd]).tolist() if crowd.any() else ():
            message = (
                f"class with only crowds, which are never learnt or scored: all {np.count_nonzero(labels == label)} "
                f"boxes of {names[label]!r} are iscrowd. If they are single objects, give --no-crowd"
            )
            self.problems.append(Problem(str(self.source), message))

    def _note_mostly_unlabelled(self) -> None:
        """Unfinished labelling looks just like background, and would teach the model to miss objects."""
        annotated = np.array(self.sheet.annotated, bool)[self.present]
        if annotated.any() and annotated.mean() < 0.5 and not self.sheet.reading.unlabelled:
            message = (
                f"most images are taken as background: {np.count_nonzero(~annotated)} of {len(annotated)} have no "
                "label file. If they are yet to be labelled, give --unlabelled skip"
            )
            self.problems.append(Problem(str(self.source), message))

    def _image_ids(self, kept: list[int]) -> np.ndarray:
        sheet = self.sheet
        if sheet.ids:
            ids = [sheet.ids[image] for image in kept]
            return np.array(ids, object if len(set(map(type, ids))) > 1 else None)
        # An annotation file gives the same id whether or not its image is there, unless its boxes need the image.
        by_origin = sheet.format.per_image and not in_fractions(self.stated_format)
        keys = [
            sheet.origins[image] if by_origin and sheet.annotated[image] else sheet.files[image] or sheet.names[image]
            for image in kept
        ]
        return np.array(ids_of(keys, self.source if self.source.is_dir() else self.source.parent), str)


def _in_every_class(stated: StatedBoxes, regions: np.ndarray, classes: int) -> StatedBoxes:
    """Scoring compares within a class, so each of the `regions` [K] gets a copy in every other."""
    copies = stated.take(np.repeat(np.flatnonzero(regions), max(classes - 1, 0)))
    labels = (copies.labels + np.resize(np.arange(1, classes), len(copies.labels))) % classes
    copies = copies._replace(labels=labels, usable=np.zeros(len(labels), bool))
    return StatedBoxes(*map(np.concatenate, zip(stated, copies, strict=True)))


def _repeats(table: np.ndarray) -> np.ndarray:
    """[K] which rows equal an earlier one."""
    # Sorting whole rows is slow, so only those that share a weighted sum with another are compared.
    sums = sum(
        column * weight for column, weight in zip(table.T, np.pi ** np.arange(table.shape[1], 0, -1), strict=True)
    )
    ordered = np.sort(sums)
    suspects = np.flatnonzero(np.isin(sums, ordered[1:][ordered[1:] == ordered[:-1]]))
    repeated = np.zeros(len(table), bool)
    repeated[np.delete(suspects, np.unique(table[suspects], axis=0, return_index=True)[1])] = True
    return repeated


def _spelled(numbers: list[float]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)
