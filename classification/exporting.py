"""Writing a classifier as one ONNX file, and checking the file against the PyTorch model."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from classification.data import DataSet, Split
from classification.inference.classifier import Classifier
from classification.inference.views import MAX_ASPECT, Framing
from classification.model import Model
from resight.checkpoints.weights import Source
from resight.data.holdout import Precedent
from resight.data.splits import HELD_OUT, Validated
from resight.errors import UserError
from resight.export import writing as exporting
from resight.export.onnx_files import Exported, Graph, Session, describe, extra
from resight.export.quantisation import quantise
from resight.options.reading import LabelOptions

CALIBRATION_IMAGES, INT8_CHECKED_IMAGES = 128, 64
SAME_LOGIT = 0.02
"""Float32: the largest difference, as a share of the range of an image's logits."""
INT8_SHARE = 0.85

FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "bilinear": lambda x: (1 - x).clamp(min=0),
    "bicubic": lambda x: torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)),
}
"""Pillow's, of the distance from a pixel's centre."""


def export(
    model: Source,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    int8_data: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Path:
    """Write uint8 RGB [height, width, 3] -> probabilities [classes], if the result agrees with the model.

    Training images of `data` join the check. Those of `int8_data` take their place, and calibrate an int8 file.
    The options are those of `LabelOptions`.
    """
    weights, path = exporting.source_and_target(model, out)
    int8, data = int8_data is not None, int8_data or data
    network = Model.of(weights)
    framing = network.framing
    if framing.interpolation not in FILTERS:
        raise UserError(f"{weights.source}: resizes by {framing.interpolation}. Export takes {' or '.join(FILTERS)}.")
    train = None if data is None else _training_split(DataSet(data, LabelOptions(**options)), weights.description)
    order = np.random.default_rng(0).permutation(len(train or ())).tolist()
    graph = _trace(network)
    if int8:
        assert train
        quantise(graph, map(train.image, order[::2][:CALIBRATION_IMAGES]), weights.source, lambda name: "/fc/" in name)
    describe(graph, {**weights.description, "task": "classification", "classes": network.classes, **asdict(framing)})
    reference = Classifier.load(weights, device="cpu", precision="fp32")

    def check(file: Exported) -> None:
        chosen = (order[1::2] or order)[: INT8_CHECKED_IMAGES if int8 else exporting.CHECKED_IMAGES]
        images = [] if int8 else exporting.made_up_images(framing.short_side)
        images += [train.image(index) for index in chosen] if train else []
        views = [reference.views(image) for image in images]
        expected, whole = reference.probabilities(views), Session(file.graph, file.source)
        found = np.array([[whole(image)[0] for image in images], Classifier.load(file).probabilities(views)])
        if int8:
            # A near tie may tip either way.
            same = expected[np.arange(len(images)), found.argmax(2)] >= 0.9 * expected.max(1)
            what = f"the model's best guesses on {len(images)} images"
        else:
            ours, theirs = np.log(expected.clip(1e-30)), np.log(found.clip(1e-30))
            same = np.abs(ours - theirs).max(2) <= SAME_LOGIT * np.ptp(ours, axis=1) + 1e-3
            what = f"the model's scores on {len(images)} images"
        exporting.require_agreement(same.mean(1).min(), INT8_SHARE if int8 else 1, what, weights.source, int8)

    exporting.write_checked(path, graph, check)
    return path


class _CentreView(nn.Module):
    """`Framing`'s one view: uint8 [height, width, 3] -> uint8 [1, size, size, 3].

    Runtimes differ in how they antialias, so each axis is resized and cropped by a matrix of Pillow's weights.
    """

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing = framing

    def forward(self, image: Tensor) -> Tensor:
        sides: Any = image.shape[:2]
        height, width = (side.float() for side in sides)
        short, pixels = torch.minimum(height, width), image.permute(2, 0, 1).float()
        pixels = _as_bytes(pixels @ self._weights(width, short).T)
        return _as_bytes(self._weights(height, short) @ pixels).permute(1, 2, 0)[None].to(torch.uint8)

    def _weights(self, side: Any, short: Tensor) -> Tensor:
        """[size, side]"""
        size, kept = self.framing.image_size, torch.minimum(side, MAX_ASPECT * short)
        resized = (kept * self.framing.short_side / short + 0.5 / short).floor()
        step = kept / resized
        centres = (torch.arange(size) + ((resized - size) / 2).round() + 0.5) * step
        sources = torch.arange(side.long()) - ((side - kept) / 2).round() + 0.5
        weights = FILTERS[self.framing.interpolation]((sources - centres[:, None]).abs() / step.clamp(min=1))
        weights = weights * ((sources > 0) & (sources < kept))
        return weights / weights.sum(1, keepdim=True)


class _Outputs(nn.Module):
    def __init__(self, network: Model) -> None:
        super().__init__()
        self.network = network

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network(views)
        return logits.softmax(1)[0], logits


def _as_bytes(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).floor().clamp(0, 255)


def _trace(network: Model) -> Graph:
    """The network is traced apart, for any batch and size, because Resight enters the graph at `views`."""
    size, compose = network.framing.image_size, extra("onnx").compose
    image = torch.zeros(size, size, 3, dtype=torch.uint8)
    first = exporting.trace(_CentreView(network.framing), (image,), exporting.IMAGE, {"views": {}})
    first = compose.add_prefix(first, "view", rename_inputs=False, rename_outputs=False)
    inputs, outputs = {"batch": {0: "count", 1: "rows", 2: "columns"}}, {"probabilities": {}, "logits": {0: "count"}}
    second = exporting.trace(_Outputs(network), (image[None],), inputs, outputs)
    graph = compose.merge_models(first, second, [("views", "batch")])
    del graph.graph.output[1:]
    return graph


def _training_split(dataset: DataSet, trained: dict[str, Any]) -> Split:
    """Without the images that validate the model, or that `evaluate` would score."""
    names = trained.get("train_split"), trained.get("val_split")
    train, val = (name if name in (*dataset.names, HELD_OUT) else None for name in names)
    return dataset.for_training(train, val, Precedent.of(Validated.of(trained)))[0]
