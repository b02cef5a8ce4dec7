"""What a detector and a classifier, and their results, have in common as Python objects."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from resight.data.images import ImageSource, as_image, write_image
from resight.prediction.media import decoded_bytes, find_sources
from resight.prediction.video import camera_frames, is_video, read_frames
from resight.report.pictures import shrunk_jpeg
from resight.runtime.threads import in_batches, prefetched

NOTEBOOK_SIDE = 1280


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    source: ImageSource = field(kw_only=True)
    """The image as it was given. A file is read again when its pixels are needed, so results stay small."""
    frame: int | None = field(default=None, kw_only=True)
    """Its number in a video, from 0."""

    @property
    def image(self) -> np.ndarray:
        """RGB, uint8 [height, width, 3]."""
        return as_image(self.source)

    @abstractmethod
    def plot(self) -> np.ndarray:
        """A copy of the image with the result drawn on it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `plot()` as a picture file."""
        write_image(Path(path), self.plot())

    def _repr_jpeg_(self) -> bytes:
        return shrunk_jpeg(self.plot(), NOTEBOOK_SIDE)


class Predictor[Found: Result](ABC):
    """It can be pickled, and called from several threads at once."""

    @property
    @abstractmethod
    def images_at_once(self) -> int:
        """How many are worth holding, to fill the network's batches."""

    @abstractmethod
    def predict(self, images: list[np.ndarray]) -> list[Found]:
        """For RGB arrays, uint8 [height, width, 3]."""

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Found]: ...
    @overload
    def __call__(self, images: ImageSource) -> Found: ...
    def __call__(self, images: Any) -> Found | list[Found]:
        """The result for a path, a file's bytes, an RGB array, a PIL image or a tensor, or for each of a list."""
        if isinstance(images, list | tuple):
            return list(self._of_images(images))
        return replace(self.predict([as_image(images)])[0], source=images)

    def stream(self, source: int | ImageSource | Iterable[ImageSource]) -> Iterator[Found]:
        """One result at a time: for a file or folder of images and videos, a camera's number, or any iterable."""
        if isinstance(source, str | os.PathLike):
            files = [found.file for found in find_sources([Path(source)])]
            yield from self._of_images([file for file in files if not is_video(file)])
            for file in filter(is_video, files):
                frames = ((it.image, {"frame": it.number}) for it in read_frames(Path(file)))
                yield from self._of_pairs(frames)
        elif isinstance(source, bytes | Image.Image) or getattr(source, "ndim", 4) < 4:
            yield self(source)  # type: ignore[arg-type]
        elif isinstance(source, Sequence):
            yield from self._of_images(source)
        else:  # it may be live, so nothing is taken from it before it is asked for
            yield from map(self, camera_frames(source) if isinstance(source, int) else source)

    def _of_images(self, images: Sequence[Any]) -> Iterator[Found]:
        def read(image: ImageSource) -> tuple[np.ndarray, dict[str, Any]]:
            return as_image(image), {"source": image}

        def size(image: ImageSource) -> int:
            return decoded_bytes(image) if isinstance(image, str | os.PathLike) else 0

        are_arrays = all(isinstance(image, np.ndarray) for image in images)  # which threads would only slow down
        return self._of_pairs(map(read, images) if are_arrays else prefetched(read, images, 8, size=size))

    def _of_pairs(self, images: Iterable[tuple[np.ndarray, dict[str, Any]]]) -> Iterator[Found]:
        """Each image comes with what its result is to say about its origin."""
        for batch in in_batches(images, self.images_at_once, lambda pair: pair[0].nbytes):
            for found, (_, origin) in zip(self.predict([image for image, _ in batch]), batch, strict=True):
                yield replace(found, **origin)
