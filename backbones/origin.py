"""The network that weights were trained in. Shapes can't tell: strides, shortcuts and blur filters have no tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from backbones.catalogue import ALIASES
from backbones.registry import create
from backbones.timm_models import TIMM
from backbones.units import ConvUnit
from backbones.weights import PUBLISHED, identify
from resight.checkpoints.model_files import Weights
from resight.errors import UserError, log
from resight.options.training import StartOptions


class Network(NamedTuple):
    name: str
    options: dict[str, Any]

    def __str__(self) -> str:
        options = ", ".join(f"{option}: {value}" for option, value in self.options.items())
        return self.name + (f" with {{{options}}}" if options else "")


def origin(tensors: Mapping[str, Tensor], description: Mapping[str, Any], source: str) -> Network | None:
    """The network that the description names or, if it names none, the published one that the tensors fit."""
    if stated := _stated(description):
        return stated
    if name := identify(tensors):
        log.info("%s names no network. Its tensors fit the standard %s.", source, name)
    return Network(name, {}) if name else None


def chosen_network(given: StartOptions, weights: Weights | None, default: str) -> Network:
    """The one to train: what the user has named, and else what the weights were trained in, or else the default."""
    source = origin(*weights) if weights else None
    if source and given.backbone in (None, source.name):
        return Network(source.name, given.backbone_options or source.options)
    if weights and not given.backbone:
        raise UserError(f"{weights.source}: cannot tell which network these weights are for. Give --backbone.")
    return Network(given.backbone or default, given.backbone_options)


def require_origin(name: str, options: dict[str, Any], description: Mapping[str, Any], source: str) -> None:
    """Raise UserError if the described weights were trained in a network that computes something else than this."""
    wanted = Network(_untagged(name), options)
    stated = _stated(description, in_timm=name.startswith(TIMM))
    if stated is None or stated._replace(name=_untagged(stated.name)) == wanted:
        return
    if stated.name.startswith(TIMM) != name.startswith(TIMM) or _wiring(stated) != _wiring(wanted):
        given = " and those --backbone-options" if stated.options else " and no --backbone-options" if options else ""
        raise UserError(
            f"{source}: these weights don't fit this network, {wanted}. They were trained in {stated}. "
            f"Give --backbone {stated.name}{given}, or other --weights."
        )


def _untagged(name: str) -> str:
    """The tag of a timm name stands for weights, not for another network."""
    return name.partition(".")[0] if name.startswith(TIMM) else name


def _stated(description: Mapping[str, Any], in_timm: bool = False) -> Network | None:
    if "backbone" in description:
        return Network(description["backbone"], description.get("backbone_options", {}))
    if "published_as" not in description:
        return None
    name, options = description["published_as"], description.get("published_options", {})
    ours = ALIASES.get(name, name)
    has_twin = not options and any(ours in names for names in PUBLISHED.values())
    return Network(ours, {}) if has_twin and not in_timm else Network(TIMM + name, options)


def _wiring(network: Network) -> list[tuple[Any, ...]]:
    """The settings of each layer that acts in testing."""
    with torch.device("meta"):
        net = create(network.name, num_classes=0, **network.options)
    return [
        (place, type(layer), layer.extra_repr(), isinstance(layer, ConvUnit) and layer.relu)
        for place, layer in net.named_modules()
        if not (isinstance(layer, nn.Identity) or "Drop" in type(layer).__name__)
    ]
