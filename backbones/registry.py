"""Networks by name, with checked options."""

import difflib
import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from backbones.base import Backbone
from backbones.catalogue import ALIASES, Builder, built_in, cifar_builder
from backbones.timm_models import TIMM, TimmBackbone, is_timm_name
from resight.errors import UserError

_builders: dict[str, Builder] = dict(built_in())


def names() -> list[str]:
    """Every registered name. CIFAR nets of any other depth 6n + 2 are built on request."""
    return list(_builders)


def is_built_in(name: str) -> bool:
    """Resight's own nets run the same kernels on every batch. Nothing is known of timm's or a registered one."""
    return (name not in _builders and not name.startswith(TIMM)) or name in dict(built_in())


def register(name: str, builder: Builder) -> None:
    """Make `create(name, ...)` call `builder(num_classes=..., dense=..., **options)`."""
    if _find(name) is not None:
        raise UserError(f"There is already a backbone named {name!r}. Choose another name.")
    _builders[name] = builder


def create(name: str, num_classes: int = 1000, dense: bool = False, **options: Any) -> Backbone:
    """A freshly initialised network. `num_classes=0` builds no classifier.

    `dense=True` is the form for detectors: the same weights, on maps of size ceil(image / stride).
    """
    builder = _find(name)
    if builder is None:
        raise UserError(
            f"Unknown backbone {name!r}.{_suggest(name, _builders)} `resight models` lists ours; timm's are timm/NAME."
        )
    if num_classes < 0:
        raise UserError(f"num_classes must be 0 (no classifier) or more, not {num_classes}.")
    _check_options(name, builder, options)
    return builder(num_classes=num_classes, dense=dense, **options)


def _find(name: str) -> Builder | None:
    if is_timm_name(name):
        return partial(TimmBackbone, name)
    return _builders.get(ALIASES.get(name, name)) or cifar_builder(name)


def _suggest(word: str, known: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word.lower(), list(known))
    return f" Did you mean {' or '.join(matches)}?" if matches else ""


def _check_options(name: str, builder: Builder, options: dict[str, Any]) -> None:
    """Hold the options to the names and type annotations in the builder's signature."""
    parameters = inspect.signature(builder, eval_str=True).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    known = [option for option in parameters if option not in ("num_classes", "dense")]
    for option, value in options.items():
        if option not in known:
            if takes_any:
                continue
            listed = ", ".join(known) or "none"
            raise UserError(f"{name} has no option {option!r}.{_suggest(option, known)} Its options: {listed}.")
        annotation = parameters[option].annotation
        if annotation is inspect.Parameter.empty:
            continue
        try:
            TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value, strict=True)
        except ValidationError as error:
            raise UserError(f"{name} cannot take {option}={value!r}. {error.errors()[0]['msg']}.") from None
