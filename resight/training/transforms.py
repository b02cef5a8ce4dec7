"""The user's own albumentations transform, and its description in plain values, which recipes and runs hold.

A step is described as `{NAME: {ARGUMENT: value}}`, or as its bare name. A description can name only albumentations'
own classes, so building one runs no code of the user's.
"""

import inspect
import json
import random
import re
from copy import deepcopy
from typing import Any

import albumentations as A
import cv2
import numpy as np
from albumentations.core.serialization import serialize_enum

from resight.errors import UserError
from resight.options.training import TransformOptions

type Transform = A.BasicTransform | A.BaseCompose

IN_PYTHON = "python:"
"""Begins the name of a step that only its object can stand for."""
TAKES_CODE = "Lambda", "TextImage"  # a function; a font, which is a program
MAKES_TENSORS = "Normalize", "ToFloat", "ToTensorV2", "ToTensor3D"
COUNTS_PIXELS = re.compile(f"Crop|Pad|Resize|Size|{IN_PYTHON}")
BOX_FILTERS = "min_area", "min_visibility", "min_width", "min_height"


class UserTransform:
    def __init__(self, description: dict[str, Any], given: Transform | None = None, min_visibility: float = 0) -> None:
        """`given` is needed only if some of its steps cannot be built from their description."""
        names = _names(description)
        if last := next((name for name in names if name in MAKES_TENSORS), None):
            raise UserError(f"--transform: the model converts and normalises its images itself. Leave out {last}.")
        self.has_code = any(name.startswith(IN_PYTHON) for name in names)
        self.needs_full_size = any(map(COUNTS_PIXELS.search, names))
        """Otherwise it is as good, and much quicker, on an image that is reduced to what training can use."""
        # Built also when the object is at hand, so that a run and its resumption use the very same.
        step = deepcopy(given) if self.has_code and given is not None else _built(description)
        filters = {"min_visibility": min_visibility} | _box_filters(step)
        # Its own conventions for boxes give way to ours.
        boxes = A.BboxParams("pascal_voc", ["rows"], clip=True, **filters) if min_visibility else None
        has_geometry = any(isinstance(it, A.DualTransform) for it in _steps(step))
        self.steps = A.Compose([step, *[A.NoOp()] * (not has_geometry)], boxes)

    def __call__(self, rng: np.random.Generator, image: np.ndarray, **boxes: np.ndarray) -> dict[str, Any]:
        """Takes and gives uint8 [height, width, 3] as "image", and for detection "bboxes" [n, 4] and "rows" [n]."""
        seed_steps(self.steps, rng)
        cv2.setRNGSeed(seed := int(rng.integers(2**31)))
        if self.has_code:  # which may draw from the global generators
            random.seed(seed)
            np.random.seed(seed)
        try:
            # A step may work in place, and the image may be held in memory.
            result = self.steps(image=image.copy(), **boxes)
        except Exception as error:
            size = f"{image.shape[1]}×{image.shape[0]}"
            raise UserError(f"--transform fails on an image of {size}: {error!r}. Correct that step.") from error
        made = result["image"]
        if not (isinstance(made, np.ndarray) and made.dtype == np.uint8 and made.shape[2:] == (3,) and made.size):
            kind = f"{made.dtype} {list(made.shape)}" if hasattr(made, "dtype") else type(made).__name__
            raise UserError(f"--transform gives {kind}. Change it to give an array, uint8 [height, width, 3].")
        return result


def seed_steps(steps: A.Compose, rng: np.random.Generator) -> None:
    """Left to itself, albumentations repeats its draws in every worker and epoch; `seed=` makes flips fire together."""
    steps.set_random_state(rng, random.Random(int(rng.integers(2**62))))


def with_transform[Config: TransformOptions](config: Config, transform: Transform | None) -> Config:
    if transform is None:
        return config
    if config.transform:
        raise UserError("Both the options and the call of train have a transform. Leave one out.")
    return config.changed(transform=_described(transform))


def _described(step: Any) -> dict[str, Any]:
    kind = type(step)
    if not isinstance(step, A.BasicTransform | A.BaseCompose):
        raise UserError(f"transform: a {kind.__name__} is not of albumentations. Give A.Compose([...]) of its steps.")
    is_plain = getattr(A, kind.__name__, None) is kind and kind.__name__ not in TAKES_CODE
    if isinstance(step, A.BaseCompose):
        stated = {name: getattr(step, name) for name in ("p", "n", "replace", "channels") if hasattr(step, name)}
        stated |= {"transforms": list(map(_described, step.transforms))}
        stated |= {"bbox_params": filters} if (filters := _box_filters(step)) else {}
    else:
        stated = step.get_transform_init_args() | {"p": step.p}
    taken, arguments = inspect.signature(kind).parameters, {}
    for name in filter(taken.__contains__, stated):
        try:
            arguments[name] = json.loads(json.dumps(serialize_enum(stated[name]), allow_nan=False))
        except (TypeError, ValueError):
            is_plain = False
    if is_plain and isinstance(step, A.BasicTransform):
        try:  # a few steps keep an argument in another form than they take it
            is_plain = _built({kind.__name__: arguments}).to_dict_private() == step.to_dict_private()
        except UserError:
            is_plain = False
    return {kind.__name__ if is_plain else IN_PYTHON + kind.__name__: arguments}


def _built(description: Any) -> Transform:
    name, arguments = _parts(description)
    if name.startswith(IN_PYTHON):
        raise UserError(
            f"--transform: only its Python object can stand for {name.removeprefix(IN_PYTHON)}. "
            "Call train(config, transform=...) with the same transform."
        )
    kind = vars(A).get(name)
    if not (isinstance(kind, type) and issubclass(kind, A.BasicTransform | A.BaseCompose)) or name in TAKES_CODE:
        raise UserError(f"--transform: {name} is no step of albumentations that a recipe can hold. Check its name.")
    if unknown := arguments.keys() - (taken := inspect.signature(kind).parameters.keys()):
        raise UserError(f"--transform: {name} takes no '{min(map(str, unknown))}'. It takes {', '.join(taken)}.")
    if "transforms" in arguments:
        arguments["transforms"] = list(map(_built, arguments["transforms"]))
    try:
        if arguments.get("bbox_params"):
            arguments["bbox_params"] = A.BboxParams(**{"format": "pascal_voc"} | arguments["bbox_params"])
        # Unless it is strict, a step may answer a bad argument by taking its defaults.
        return kind(**arguments, **{"strict": True} if "InitSchema" in vars(kind) else {})
    except (TypeError, ValueError) as error:
        raise UserError(f"--transform: {name}: {' '.join(str(error).partition('[type=')[0].split())}") from None


def _parts(description: Any) -> tuple[str, dict[str, Any]]:
    """A step's name and arguments."""
    match description:
        case str():
            return description, {}
        case {"transform": {"__class_fullname__": _} as saved}:  # as A.save writes it
            return _parts(saved)
        case {"__class_fullname__": str(name), **arguments}:
            return name, {str(key): value for key, value in arguments.items() if value is not None}
        case dict() if len(description) == 1:
            ((name, given),) = description.items()
            given = {"transforms": given} if isinstance(given, list) else given or {}
            if isinstance(given, dict) and isinstance(given.get("transforms", []), list):
                return str(name), given.copy()
    raise UserError(f"--transform: expected a list of steps such as '[{{Rotate: {{limit: 15}}}}]', not {description}.")


def _names(description: Any) -> list[str]:
    name, arguments = _parts(description)
    return [name, *(inner for step in arguments.get("transforms", ()) for inner in _names(step))]


def _steps(step: Transform) -> list[Transform]:
    return [step, *(inner for child in getattr(step, "transforms", ()) for inner in _steps(child))]


def _box_filters(step: Transform) -> dict[str, float]:
    boxes = step.processors.get("bboxes") if isinstance(step, A.Compose) and step.main_compose else None
    return {name: value for name in BOX_FILTERS if boxes and (value := getattr(boxes.params, name))}
