"""Loading weights so that every tensor, on both sides, is accounted for."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from backbones.base import Backbone
from backbones.blocks import Bottleneck
from backbones.registry import create
from backbones.renaming import native_keys
from resight.errors import UserError, log

_HEADS = ("fc.", "auxiliary.", "pooling.")
_CLASS_LAYERS = ("fc.", "auxiliary.fc.")
# The nets that torchvision or timm publish, by their number of residual blocks.
PUBLISHED = {
    0: ("inception_v3", "vgg16"),
    8: ("resnet18",),
    16: ("resnet50", "resnet34", "resnext50", "wide_resnet50", "seresnet50", "res2net50"),
    33: ("resnet101", "wide_resnet101", "resnext101_32x8d", "resnext101_64x4d"),
    50: ("resnet152",),
}


@dataclass(frozen=True)
class Transfer:
    """What became of each tensor, by Resight's key names. BN's batch counters are not listed."""

    loaded: list[str]
    left_out: list[str]
    """Classifier tensors of the source that the net has no place for."""
    fresh: list[str]
    """Classifier tensors of the net that keep their initial values."""

    def __str__(self) -> str:
        parts = [f"{len(self.loaded)} tensors loaded"]
        for keys, fate in (self.left_out, "left out"), (self.fresh, "fresh"):
            if keys:
                parts.append(f"{len(keys)} {fate} ({', '.join(sorted({key.split('.')[0] for key in keys}))})")
        return ", ".join(parts)


def load_weights(net: nn.Module, state_dict: Mapping[str, Tensor], file: str = "") -> Transfer:
    """Copy Resight's, torchvision's or timm's weights into `net`, or raise UserError and leave it unchanged."""
    source = net.own_keys(state_dict) if isinstance(net, Backbone) else native_keys(state_dict)
    target = net.state_dict()
    transfer = _match(source, target, f"{file}: " if file else "")
    counters = [key for key in source if _is_counter(key) and key in target]
    net.load_state_dict(target | {key: source[key] for key in transfer.loaded + counters})
    strides_early = any(isinstance(block, Bottleneck) and block.reduce.conv.stride != (1, 1) for block in net.modules())
    if strides_early and any("layer1." in key for key in state_dict):
        log.warning(
            "torchvision's and timm's weights are trained with the stride in the 3×3, but this net strides in the "
            "1×1. They will need fine-tuning; a net with stride_in='3x3' uses them as they are."
        )
    return transfer


def identify(state_dict: Mapping[str, Tensor]) -> str | None:
    """The registered name whose tensors a torchvision or timm state dict fits, whatever its number of classes."""
    source = native_keys(state_dict)
    blocks = sum(key.endswith((".first.conv.weight", ".expand.unit.conv.weight")) for key in source)
    for name in PUBLISHED.get(blocks, ()):
        with torch.device("meta"):
            target = create(name, num_classes=0).state_dict()
        try:
            _match(source, target)
        except UserError:
            continue
        return name
    return None


def _is_counter(key: str) -> bool:
    return key.endswith("num_batches_tracked")


def _match(source: Mapping[str, Tensor], target: Mapping[str, Tensor], where: str = "") -> Transfer:
    if others := [key for key, value in source.items() if not isinstance(value, Tensor)]:
        raise UserError(
            f"{where}The weights hold entries that are not tensors ({_examples(others)}). Pass only the weights."
        )
    given, needed = (
        {key: tuple(tensor.shape) for key, tensor in tensors.items() if not _is_counter(key)}
        for tensors in (source, target)
    )
    faults = {
        "missing": [key for key in needed if key not in given and not key.startswith(_HEADS)],
        "with no place in the network": [key for key in given if key not in needed and not key.startswith(_HEADS)],
        "of another shape": [
            f"{key} is {list(given[key])}, not {list(shape)}"
            for key, shape in needed.items()
            if given.get(key, shape) != shape and not (key.startswith(_CLASS_LAYERS) and given[key][1:] == shape[1:])
        ],
    }
    if found := [f"{len(keys)} {fault} ({_examples(keys)})" for fault, keys in faults.items() if keys]:
        raise UserError(
            f"{where}The weights don't fit this network. Tensors: {'; '.join(found)}. "
            "Use the backbone and options that they were trained with."
        )
    return Transfer(
        loaded=[key for key, shape in needed.items() if given.get(key) == shape],
        left_out=[key for key, shape in given.items() if needed.get(key) != shape],
        fresh=[key for key, shape in needed.items() if given.get(key) != shape],
    )


def _examples(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (", …" if len(keys) > 3 else "")
