"""Tensors inside lists, tuples and dicts of any depth."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """The same structure, with `function` applied to each tensor."""
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)  # a named tuple takes a list through `_make`
    return function(value) if isinstance(value, Tensor) else value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found
