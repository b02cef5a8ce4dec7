"""Detections for a split, and the result files that COCO's and VOC's tools and test servers use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from detection.data.annotations import Annotations, to_xywh
from detection.data.classes import fitting_offset, look_up, match_classes, unknown_ids
from detection.data.formats.parsing import read_json
from detection.data.layout import read_lines
from detection.data.prediction_guard import checked_corners, warn_of_shifted_classes
from resight.errors import UserError
from resight.files import replacing
from resight.options.reading import PredictionFileOptions

DEVKIT_OFFSET = np.array([1, 1, 0, 0])  # the devkit counts pixels from 1 and includes both ends
WRITTEN_AT_ONCE = 10_000


@dataclass(eq=False)
class Predictions:
    """D detections in the images of one `Annotations`."""

    images: np.ndarray  # [D] index of the image
    boxes: np.ndarray  # [D, 4] xyxy in the image's pixels
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D] index of the class
    # [D, 2] a COCO file's widths and heights. (x + w) - x is not always w, which matters at an exact IoU threshold.
    stated_sizes: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.images, self.labels = np.asarray(self.images, np.int64), np.asarray(self.labels, np.int64)
        self.boxes, self.scores = np.asarray(self.boxes).reshape(-1, 4), np.asarray(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def xywh(self) -> np.ndarray:
        """[D, 4] float64."""
        boxes = self.boxes.astype(np.float64)
        if self.stated_sizes is not None and np.array_equal(boxes[:, :2] + self.stated_sizes, boxes[:, 2:]):
            return np.hstack([boxes[:, :2], self.stated_sizes])
        return to_xywh(boxes)

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        sizes = None if self.stated_sizes is None else self.stated_sizes[rows]
        return Predictions(self.images[rows], self.boxes[rows], self.scores[rows], self.labels[rows], sizes)

    def check(self, truth: Annotations, origin: object = "The predictions") -> None:
        """Refuse what a scorer would turn into a wrong number: a NaN box, for one, matches everything."""
        for name, indices, total in (("image", self.images, len(truth)), ("class", self.labels, len(truth.classes))):
            if len(indices) != len(self) or ((indices < 0) | (indices >= total)).any():
                raise ValueError(f"Each detection needs one {name} index, from 0 to {total - 1}.")
        finite = np.isfinite(self.boxes).all(1) & np.isfinite(self.scores)
        for bad, fault in (
            (~finite, "are NaN or infinite. The model that made them has diverged"),
            ((self.boxes[:, 2:] < self.boxes[:, :2]).any(1), "have a negative size. Check the order of the numbers"),
        ):
            if bad.any():
                image = truth.image_ids[self.images[bad.argmax()]]
                raise UserError(f"{origin}: {bad.sum()} detections, the first in image {image}, {fault}.")


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float


def read_predictions(path: Path, truth: Annotations, options: PredictionFileOptions | None = None) -> Predictions:
    """A COCO results file, or a folder of the VOC devkit's files, one a class."""
    path = Path(path)
    read = _read_voc_results if path.is_dir() else _read_coco_results
    predictions = read(path, truth, options or PredictionFileOptions())
    predictions.check(truth, path)
    return predictions


def write_coco_results(path: Path, predictions: Predictions, truth: Annotations) -> None:
    predictions.check(truth)
    with replacing(Path(path)) as scratch, scratch.open("wb") as file:
        file.write(b"[")
        for number, found in enumerate(_in_parts(predictions)):
            images, classes = truth.image_ids[found.images], [truth.class_ids[it] for it in found.labels.tolist()]
            results = map(_Result, images.tolist(), classes, found.xywh.tolist(), found.scores.tolist())
            file.write(b"," * bool(number) + msgspec.json.encode(list(results))[1:-1])
        file.write(b"]")


def write_voc_results(folder: Path, predictions: Predictions, truth: Annotations) -> None:
    """comp4_det_<split>_<class>.txt for every class, also those without a detection."""
    predictions.check(truth)
    for label, name in enumerate(truth.classes):
        path = Path(folder, f"comp4_det_{_split_in_file_names(truth)}_{_escape(name)}.txt")
        with replacing(path) as scratch, scratch.open("w", -1, "utf-8", "backslashreplace", "\n") as file:
            for found in _in_parts(predictions.take(predictions.labels == label)):
                numbers = np.column_stack([found.scores, found.boxes.astype(np.float64) + DEVKIT_OFFSET]).tolist()
                rows = zip(truth.image_ids[found.images].tolist(), numbers, strict=True)
                file.writelines(f"{image} {' '.join(map(repr, row))}\n" for image, row in rows)


def _in_parts(predictions: Predictions) -> Iterator[Predictions]:
    """As Python objects, detections take ten times the memory of their arrays."""
    for first in range(0, len(predictions), WRITTEN_AT_ONCE):
        yield predictions.take(slice(first, first + WRITTEN_AT_ONCE))


def _escape(name: str) -> str:
    """Percent-encode what a file name cannot hold."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda match: quote(match[0], safe=""), name)


def _split_in_file_names(truth: Annotations) -> str:
    return _escape(truth.name.rpartition("/")[2])


def _image_indices(path: Path, ids: list[int | str], truth: Annotations) -> np.ndarray:
    images = look_up(ids, truth.image_ids.tolist())
    if (images < 0).any():
        raise UserError(
            f"{path}: has the image ids {unknown_ids(ids, images)}, which '{truth.name}' of {truth.source} lacks. "
            "Name the split that the predictions were made for."
        )
    return images


def _read_coco_results(path: Path, truth: Annotations, options: PredictionFileOptions) -> Predictions:
    results = read_json(path, list[_Result], "a list of detections with image_id, category_id, bbox and score")
    images = _image_indices(path, [result.image_id for result in results], truth)
    class_ids = [result.category_id for result in results]
    labels = look_up(class_ids, truth.class_ids, options.prediction_class_offset)
    if (labels < 0).any():
        known = ", ".join(f"{own} ({name})" for own, name in zip(truth.class_ids[:5], truth.classes, strict=False))
        offset = fitting_offset(class_ids, truth.class_ids)
        raise UserError(
            f"{path}: has the category ids {unknown_ids(class_ids, labels)}, which {truth.source} lacks. "
            f"Use the data set's own ids, which begin {known}."
            + ("" if offset is None else f" If all are off by one, give --prediction-class-offset {offset}.")
        )
    numbers = np.fromiter(chain.from_iterable(r.bbox for r in results), np.float64, 4 * len(results)).reshape(-1, 4)
    scores, chosen = np.array([result.score for result in results]), options.prediction_box_format
    boxes = checked_corners(path, truth, images, numbers, scores, chosen or "xywh", chosen is not None)
    warn_of_shifted_classes(path, truth, images, boxes, scores, labels, options.prediction_class_offset)
    return Predictions(images, boxes, scores, labels, numbers[:, 2:] if chosen in (None, "xywh") else None)


def _read_voc_results(folder: Path, truth: Annotations, options: PredictionFileOptions) -> Predictions:
    if options.prediction_class_offset:
        raise UserError(f"{folder}: its files name their classes. Leave out --prediction-class-offset.")
    ids: list[int | str] = []
    rows = []
    for label, file in _voc_result_files(folder, truth).items():
        for line in read_lines(file):
            image, *fields = line.rsplit(maxsplit=5)
            try:
                score, x1, y1, x2, y2 = map(float, fields)
            except ValueError:
                raise UserError(f"{file}: {line[:80]!r} should be 'image score xmin ymin xmax ymax'.") from None
            ids.append(image)
            rows.append((label, score, x1, y1, x2, y2))
    table = np.array(rows).reshape(-1, 6)
    images, scores, chosen = _image_indices(folder, ids, truth), table[:, 1], options.prediction_box_format
    boxes = checked_corners(folder, truth, images, table[:, 2:], scores, chosen or "xyxy", chosen is not None)
    return Predictions(images, boxes - DEVKIT_OFFSET * (chosen in (None, "xyxy")), scores, table[:, 0])


def _voc_result_files(folder: Path, truth: Annotations) -> dict[int, Path]:
    """The file of each class. Where the folder has the results of several splits, those of this one."""
    files = sorted(folder.glob("comp*_det_*.txt"))
    own = f"_det_{_split_in_file_names(truth)}_"
    if any(own in file.name for file in files):
        names = {file: file.stem.partition(own)[2] for file in files if own in file.name}
    else:
        names = {file: file.stem.partition("_det_")[2].partition("_")[2] for file in files}
    if not names:
        raise UserError(f"{folder}: has no comp4_det_<split>_<class>.txt. Give their folder, or a COCO results file.")
    found: dict[int, Path] = {}
    for file, label in zip(names, match_classes(list(map(unquote, names.values())), truth.classes), strict=True):
        if label is None and read_lines(file):
            raise UserError(f"{file}: {truth.source} has no class '{names[file]}'. Rename or remove the file.")
        if label is not None and found.setdefault(label, file) != file:
            raise UserError(f"{file}: is for the same class as {found[label].name}. Keep one set of results here.")
    return found
