"""Where a timm network's stages end, and the grid of each one's map, found by watching it run."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from backbones.base import Stage
from resight.errors import UserError

STRIDES = 4, 8, 16, 32
SIDE = 128
REMEDY = "Choose a convolutional network, such as timm/efficientnet_b0."


class _Call(NamedTuple):
    name: str
    module: nn.Module
    taken: Any
    returned: Any


def find_stages(net: Any, name: str) -> tuple[list[str], list[int], list[Stage]]:
    """The names of the layers that run one after another, how many of them end each stage, and each stage's map."""
    ends = {info["reduction"]: info["module"] for info in getattr(net, "feature_info", ())}
    if not ends.keys() >= set(STRIDES) or net.pretrained_cfg.get("fixed_input_size"):
        raise UserError(f"{name}: has no feature maps at strides 4 to 32 for images of any size. {REMEDY}")
    last_layers, image = [ends[stride] for stride in STRIDES], torch.zeros(1, 3, SIDE, SIDE)
    calls, last_map = _calls(net, image)
    links = set(_links(net, last_layers))
    chain = [call for call in calls if call.name in links]
    layers = [call.name for call in chain]
    passed = zip([image, *(call.returned for call in chain)], [*(call.taken for call in chain), last_map], strict=True)
    if not (all(given is taken for given, taken in passed) and set(last_layers) <= set(layers)):
        raise UserError(f"{name}: its stages don't run one after another. {REMEDY}")
    # The last stage takes the layers that follow its declared end, too: wider features learn a detector faster.
    cuts, offsets, specs = [*(layers.index(layer) + 1 for layer in last_layers[:-1]), len(layers)], _offsets(calls), []
    for cut, stride in zip(cuts, STRIDES, strict=True):
        shape: Any = getattr(chain[cut - 1].returned, "shape", ())
        if shape[2:] != (SIDE // stride,) * 2:
            raise UserError(f"{name}: its feature maps are not grids that cover the image. {REMEDY}")
        specs.append(Stage(shape[1], stride, offsets.get(stride, stride / 2)))
    return layers, cuts, specs


def _links(module: nn.Module, last_layers: list[str], prefix: str = "") -> Iterator[str]:
    """The largest parts of a network that no stage ends inside."""
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList) or any(last.startswith(f"{prefix}{name}.") for last in last_layers):
            yield from _links(child, last_layers, f"{prefix}{name}.")
        else:
            yield prefix + name


@torch.no_grad()
def _calls(net: Any, image: Tensor) -> tuple[list[_Call], Tensor]:
    calls = []

    def note(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls.append(_Call(name, module, inputs[0] if len(inputs) == 1 else None, output))

    hooks = [module.register_forward_hook(partial(note, name)) for name, module in net.named_modules()]
    last_map = net.eval().forward_features(image)
    net.train()
    for hook in hooks:
        hook.remove()
    return calls, last_map


def _offsets(calls: list[_Call]) -> dict[int, float]:
    """For each stride, where the first cell's centre is, by the first convolution or pooling that reaches it."""
    offsets = {1: 0.5}
    for _, layer, taken, returned in calls:
        if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d) and returned.shape[3] < taken.shape[3]:
            before, after = SIDE // taken.shape[3], SIDE // returned.shape[3]
            kernel, padding = (int(np.asarray(it).max()) for it in (layer.kernel_size, layer.padding))
            if type(layer).__name__.endswith("Same"):  # TensorFlow's padding, most of which comes last
                padding = max(kernel - after // before, 0) // 2
            if before in offsets:
                offsets.setdefault(after, offsets[before] + before * ((kernel - 1) / 2 - padding))
    return offsets
