"""Running one trained model, or an ensemble, on images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

import backbones
from classification.classes import positions
from classification.config import ClassifierOptions, ViewOptions
from classification.data.split import in_threads
from classification.inference.views import Framing
from classification.model import Model, architecture
from resight.checkpoints.weights import Source, read_models
from resight.data.images import ImageSource, as_image
from resight.errors import UserError
from resight.export.onnx_files import Exported, Session, between, require_cpu
from resight.runtime.devices import Runtime, explaining_out_of_memory

Views = list[list[np.ndarray]]
"""One image's views, for each member."""

# Pixels in one pass. A CPU is fastest while the activations fit its caches.
CPU_PIXELS, GPU_PIXELS = 4 * 224**2, 128 * 224**2
PASSES_PER_CHUNK = 8


@dataclass(frozen=True)
class Prediction:
    labels: list[str]
    """Every class, the likeliest first."""
    scores: np.ndarray
    """[classes] their probabilities."""


@dataclass(frozen=True)
class Member:
    """One network, whatever runs it."""

    logits: Callable[[np.ndarray], Tensor]
    """uint8 [B, H, W, 3] -> [B, classes], on any device."""
    classes: Sequence[str]
    framing: Framing
    pixels_per_pass: int
    description: Mapping[str, Any]
    """The model file's, from which evaluation learns what it was trained on."""

    @classmethod
    def of(cls, model: Model, runtime: Runtime, description: Mapping[str, Any]) -> Self:
        """Of a model that is on the runtime's device and whose weights won't change while it is in use."""
        backbones.fix_weights(model)

        def logits(images: np.ndarray) -> Tensor:
            with torch.no_grad(), runtime.autocast():
                return model(torch.from_numpy(images).to(runtime.device))

        return cls(logits, model.classes, model.framing, CPU_PIXELS if runtime.on_cpu else GPU_PIXELS, description)

    @classmethod
    def of_exported(cls, file: Exported) -> Self:
        """Only the graph's network, so that it can be shown any views, and several at once."""
        architecture(file)  # refuses a detector
        session = Session(between(file.graph, "views", "logits"), file.source)
        framing = Framing(**{field.name: file.description[field.name] for field in fields(Framing)})

        def logits(images: np.ndarray) -> Tensor:
            return torch.from_numpy(session(images)[0])

        return cls(logits, file.description["classes"], framing, CPU_PIXELS, file.description)

    def probabilities(self, views: list[np.ndarray]) -> Tensor:
        """[len(views), classes]. Neighbours of one shape share a pass."""
        logits = []
        for (height, width, _), group in groupby(views, np.shape):
            alike, count = list(group), max(1, self.pixels_per_pass // (height * width))
            logits += [self.logits(np.stack(alike[start : start + count])) for start in range(0, len(alike), count)]
        return torch.cat(logits).float().softmax(1).cpu()


class Classifier:
    """Probabilities are averaged over each member's views, and then over the members."""

    def __init__(self, members: Sequence[Member], options: ViewOptions) -> None:
        self.members, self.options = members, options
        self.classes = list(members[0].classes)
        self._columns = [positions(self.classes, member.classes) for member in members]
        for number, (member, columns) in enumerate(zip(members, self._columns, strict=True), 1):
            if sorted(columns) != list(range(len(member.classes))):
                raise UserError(f"Model {number} has other classes than the first. An ensemble needs the same in all.")

    @classmethod
    def load(cls, source: Source | Sequence[Source], **options: Any) -> Self:
        """From a model file, run folder, hub name or state dict file, or a list of them. See `ClassifierOptions`."""
        chosen = ClassifierOptions(**options)
        runtime = Runtime.choose(chosen)
        members = []
        for weights in read_models(source):
            if isinstance(weights, Exported):
                require_cpu(chosen, weights.source)
                members.append(Member.of_exported(weights))
            else:
                members.append(Member.of(runtime.place(Model.of(weights)), runtime, weights.description))
        return cls(members, chosen)

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Prediction]: ...
    def __call__(self, images: ImageSource | list[Any] | tuple[Any, ...]) -> Prediction | list[Prediction]:
        """Classify a path or an RGB array, or each of a list of them."""
        if not isinstance(images, list | tuple):
            return self([images])[0]
        predictions = []
        for chunk in self.chunks(len(images)):
            for scores in self.probabilities(in_threads(lambda index: self.views(as_image(images[index])), chunk)):
                order = np.argsort(-scores, kind="stable")
                predictions.append(Prediction([self.classes[index] for index in order], scores[order]))
        return predictions

    def chunks(self, count: int) -> list[range]:
        """`range(count)` in runs of as many images as are worth holding at once."""
        first, options = self.members[0], self.options
        pixels = 2 * sum(side**2 for side in options.dense_sizes) or options.crops * first.framing.image_size**2
        length = max(1, PASSES_PER_CHUNK * first.pixels_per_pass // pixels)
        return [range(start, min(start + length, count)) for start in range(0, count, length)]

    def views(self, image: np.ndarray) -> Views:
        made = {framing: framing.views(image, self.options) for framing in {member.framing for member in self.members}}
        return [made[member.framing] for member in self.members]

    def probabilities(self, images: Sequence[Views]) -> np.ndarray:
        """[len(images), classes]."""
        total = np.zeros((len(images), len(self.classes)), np.float32)
        with explaining_out_of_memory("Use smaller --dense-sizes, or fewer models."):
            for number, (member, columns) in enumerate(zip(self.members, self._columns, strict=True)):
                scores = member.probabilities([view for views in images for view in views[number]])
                total += scores.view(len(images), -1, len(columns)).mean(1).numpy()[:, columns]
        if not np.isfinite(total).all():
            raise UserError("The model's scores are not finite. Try --precision fp32, or train it with a lower --lr.")
        return total / len(self.members)
