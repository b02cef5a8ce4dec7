"""What a detector and a classifier have in common as Python objects."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, overload

from resight.data.images import ImageSource


class Predictor[Result](ABC):
    @abstractmethod
    def predict(self, images: Sequence[ImageSource]) -> list[Result]: ...

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...]) -> list[Result]: ...
    @overload
    def __call__(self, images: ImageSource) -> Result: ...
    def __call__(self, images: Any) -> Result | list[Result]:
        """The result for an image, or for each of a list of them."""
        return self.predict(images) if isinstance(images, list | tuple) else self.predict([images])[0]
