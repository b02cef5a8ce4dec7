"""Checking a detection data set."""

from pathlib import Path

import numpy as np

from detection.config import TrainConfig
from detection.data import Annotations, read_split
from detection.data.account import UNLISTED, account_of, with_boxes
from detection.data.annotations import concatenate
from detection.data.formats import FORMATS
from detection.data.images import read_annotated
from detection.data.tolerant import read_despite_faults, unmentioned_images
from detection.evaluation.audit import audit
from detection.evaluation.running import check_classes
from detection.inference.detector import Detector
from detection.training.augmentation import Augmenter
from detection.training.geometry import object_shapes, object_sides
from detection.training.presets import choose_start, resolve
from resight.data.account import Account
from resight.data.checking import DataCheck, common_sizes, copies_across_splits, decode_all, spread
from resight.data.decoding import is_turned
from resight.data.splits import role_of
from resight.drawing import colour_of
from resight.errors import Problem, UserError, log
from resight.options import DeviceOptions
from resight.options.reading import AS_STATED, ReadingOptions
from resight.report.charts import histogram
from resight.report.page import Section, counted
from resight.report.pictures import MAX_CAPTIONS, MAX_MARKS, Gallery, Mark, Picture, thumbnail
from resight.runtime.devices import Runtime

SAMPLES = 12
COVERED_IOU = 0.5
IGNORED_COLOUR = (190, 196, 208)


def check_data(
    data: Path, split: str | None = None, reading: ReadingOptions = AS_STATED, model: Detector | None = None
) -> DataCheck:
    """Decode every image of one split, or of all. With a model, also rank the labels that are likely to be wrong."""
    splits, problems = ([read_split(data, split, reading=reading)], []) if split else read_despite_faults(data, reading)
    problems += [problem for part in splits for problem in part.problems]
    read, splits = splits, [part for part in splits if len(part)]
    if not splits:
        cause = ": ".join(problems[0]) if problems else ""
        raise UserError(f"{data}: has no usable image. {cause}" if read or not cause else cause)
    whole = concatenate(splits)
    if model:
        check_classes(model.classes, whole, "so their labels are not checked")
    decoded, faults = decode_all(whole.files.tolist(), lambda index: read_annotated(whole, index))
    listed = {part.name: part.files.tolist() for part in splits if not part.name.endswith(UNLISTED)}
    problems += faults + copies_across_splits(listed, decoded)

    def boxes_by_class(part: Annotations) -> list[int]:
        return np.bincount(part.with_classes(whole.classes).labels[~part.crowd], minlength=len(whole.classes)).tolist()

    training = next((part for role in ("train", "trainval") for part in splits if role_of(part.name) == role), whole)
    training = training.subset(training.among(decoded))
    sections, figures = [_sizes(whole)], {}
    if turned := sum(map(is_turned, decoded)):
        figures["Images with EXIF rotation"] = f"{turned:,}"
        log.info("Boxes are taken to be drawn on the upright images. The page's samples show whether they were.")
    if not training.ignored.all():
        config, device = _default_config(training)
        ious = anchor_ious(training, config)
        figures["Covered by anchors"] = f"{np.mean(ious >= COVERED_IOU):.1%}"
        sections += [_anchors(training, config, ious, device), _samples(training, config)]
    elif whole.labelled:
        problems.append(Problem(str(training.source), f"'{training.name}' has no usable box to learn from."))
    return DataCheck(
        data=data,
        kind=f"{FORMATS[whole.format].title} detection",
        images=len(whole),
        unit="Boxes",
        classes=dict(zip(whole.classes, boxes_by_class(whole), strict=True)),
        splits={part.name: len(part) for part in splits},
        classes_by_split={part.name: boxes_by_class(part) for part in splits},
        problems=list(dict.fromkeys(problems)),
        account=_account(read, set(decoded), [] if split else unmentioned_images(data, read)),
        sections=sections,
        figures=figures,
        audit=audit(model, _labelled(data, splits, set(decoded))) if model else None,
    )


def _labelled(data: Path, splits: list[Annotations], decoded: set[str]) -> Annotations:
    """The readable images, but for those of splits without labels, in which every object would count as missed."""
    parts = [part.subset(part.among(decoded)) for part in splits]
    if not (parts := [part for part in parts if part.labelled and len(part.boxes)]):
        raise UserError(f"{data}: has no readable image with a box for --model to check. Leave --model out.")
    return concatenate(parts)


def _account(splits: list[Annotations], decoded: set[str], unmentioned: list[str]) -> Account:
    losses = [Problem(file, "image left out, being in no split that was read") for file in unmentioned]
    for split in splits:
        counts = dict(zip(split.files.tolist(), (np.diff(split.starts) + split.dropped).tolist(), strict=True))
        kind = "image left out, being unreadable or of another size:"
        losses += [Problem(file, kind + with_boxes(count)) for file, count in counts.items() if file not in decoded]
    return account_of([split.subset(split.among(decoded)) for split in splits], losses)


def anchor_ious(split: Annotations, config: TrainConfig) -> np.ndarray:
    """Each object's best IoU with an anchor centred on it, once its image is resized."""
    sizes, roots = np.meshgrid(config.anchor_sizes, np.sqrt(config.anchor_ratios))
    objects, best = object_shapes(split, config), np.zeros(np.count_nonzero(~split.ignored))
    for anchor in np.column_stack([(sizes / roots).ravel(), (sizes * roots).ravel()]):
        shared = np.minimum(objects, anchor).prod(1)
        best = np.maximum(best, shared / (objects.prod(1) + anchor.prod() - shared))
    return best


def _default_config(training: Annotations) -> tuple[TrainConfig, str]:
    """What training would choose on this machine, and the kind of device that it would use."""
    runtime, given = Runtime.choose(DeviceOptions()), TrainConfig(data=(training.source,), out=Path(), weights="none")
    config = resolve(given, choose_start(given, runtime.on_cpu), training, training, runtime)
    return config, "CPU" if runtime.on_cpu else "GPU"


def _sizes(split: Annotations) -> Section:
    shapes, counts = split.boxes[:, 2:] - split.boxes[:, :2], np.diff(split.starts)
    charts = (
        histogram("Box size (√area), pixels", np.sqrt(shapes.prod(1))),
        histogram("Box height ÷ width", shapes[:, 1] / shapes[:, 0]),
        histogram("Boxes in an image", counts[counts > 0], 2.0 ** np.arange(int(counts.max()).bit_length() + 1)),
        common_sizes(split.sizes),
    )
    note = (
        f"{counted(np.count_nonzero(counts == 0), 'image')} without a box. "
        f"{counted(np.count_nonzero(split.ignored), 'crowd or difficult region')}, which training and scoring ignore."
    )
    return Section("Sizes", note, charts)


def _anchors(split: Annotations, config: TrainConfig, ious: np.ndarray, device: str) -> Section:
    resizing = f"tiles of {config.tile} pixels are resized" if config.tile else "images are resized on their short side"
    sizes, ratios = (", ".join(f"{n:g}" for n in values) for values in (config.anchor_sizes, config.anchor_ratios))
    note = (
        f"By default on a {device}, {resizing} to {config.size}, and anchors have the sizes {sizes} and the ratios "
        f"{ratios}. An object of '{split.name}' is covered if an anchor centred on it reaches IoU {COVERED_IOU}."
    )
    charts = (
        histogram("Best IoU with an anchor", ious, np.linspace(0, 1, 11)),
        histogram("Box size (√area) after resizing, pixels", object_sides(split, config)),
    )
    return Section("Anchors", note, charts)


def _samples(split: Annotations, config: TrainConfig) -> Section:
    augment, rng, pictures = Augmenter(config, config), np.random.default_rng(0), []
    for index in spread(len(split), SAMPLES):
        rows = split.rows(index)
        image, boxes, kept, cut = augment(read_annotated(split, index), split.boxes[rows], augment.draw_zoom(rng), rng)
        objects = zip(boxes.tolist(), split.labels[rows][kept], split.ignored[rows][kept] | cut, strict=True)
        marks = [
            Mark(box, split.classes[label], IGNORED_COLOUR if ignored else colour_of(label), ignored, n < MAX_CAPTIONS)
            for n, (box, label, ignored) in enumerate(objects)
        ]
        height, width = image.shape[:2]
        name, detail = Path(split.files[index]).name, f"{width}×{height} · {counted(len(marks), 'box', 'boxes')}"
        pictures.append(Picture(thumbnail(image, 560), (height, width), name, detail, marks[:MAX_MARKS]))
    note = f"Images of '{split.name}' as training sees them by default. Dashed grey regions are ignored."
    return Section("Augmented samples", note, [Gallery(pictures, 280)])
