"""timm's networks as backbones, with BN that folds."""

__lazy_modules__ = ["timm", "timm.layers"]

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import timm
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional as F

from backbones.base import Backbone, global_average
from backbones.fused import DepthwiseConv, is_depthwise
from backbones.timm_stages import find_stages
from backbones.units import ConvUnit
from resight.runtime.devices import without_autocast

TIMM = "timm/"
# In the blocks of these modules, a convolution's output goes to the BN that is declared after it, and nowhere else.
FOLDABLE = "conv_bn_act", "_efficientnet_blocks", "efficientnet", "mobilenetv3", "resnet"


def is_timm_name(name: str) -> bool:
    """timm/ARCHITECTURE, or with the tag of its weights, timm/ARCHITECTURE.TAG."""
    return bool(re.fullmatch(rf"{TIMM}\w[\w.-]*", name)) and timm.is_model(_architecture(name))


class TimmBackbone(Backbone):
    def __init__(self, name: str, num_classes: int, dense: bool) -> None:
        net: Any = timm.create_model(_architecture(name))
        published, classifier = net.state_dict(keep_vars=True), net.get_classifier()
        image_size = net.pretrained_cfg.get("input_size", [self.image_size])[-1]
        layers, cuts, specs = find_stages(net, name)
        _fold_bn(net)
        _speed_up(net)
        modules = [net.get_submodule(layer) for layer in layers]
        stem, *stages = (nn.Sequential(*modules[first:last]) for first, last in pairwise([0, 1, *cuts]))
        super().__init__(stem, stages, specs, 0)
        self.image_size = image_size
        if not dense:
            for layer, module in list(net.named_modules()):
                if layer in layers or module is classifier:
                    net.set_submodule(layer, nn.Identity())
            self.pooling = net
            self.fc = nn.Linear(net.head_hidden_size, num_classes) if num_classes else nn.Identity()
        ours = {id(tensor): key for key, tensor in self.state_dict(keep_vars=True).items()}
        ours |= {id(tensor): f"fc.{key}" for key, tensor in classifier.state_dict(keep_vars=True).items()}
        self._keys = {key: ours.get(id(tensor), f"pooling.{key}") for key, tensor in published.items()}

    def head(self, last_map: Tensor) -> Tensor:
        return self.fc(self.pooling.forward_head(last_map, pre_logits=True))

    def own_keys(self, state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """timm's names and ours overlap, so the majority tells whose they are."""
        if len(state_dict.keys() & self._keys) <= len(state_dict.keys() & self.state_dict()):
            return dict(state_dict)
        return {self._keys.get(key, key): tensor for key, tensor in state_dict.items()}


def _architecture(name: str) -> str:
    return name.removeprefix(TIMM).partition(".")[0]


class _SqueezeExcite(nn.Module):
    """timm's block, with its 1×1 convolutions of one cell as matrix products, whose weights need no cast."""

    conv_reduce: nn.Conv2d
    act1: nn.Module
    conv_expand: nn.Conv2d
    gate: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        reduce, expand = self.conv_reduce, self.conv_expand
        with without_autocast(x.device):
            hidden = self.act1(
                F.linear(global_average(x).type_as(reduce.weight), reduce.weight.flatten(1), reduce.bias)
            )
            gate = self.gate(F.linear(hidden, expand.weight.flatten(1), expand.bias))
        return x * gate.to(x.dtype)[:, :, None, None]


def _speed_up(net: nn.Module) -> None:
    for layer in net.modules():
        if type(layer) is nn.Conv2d and is_depthwise(layer):
            layer.__class__ = DepthwiseConv
        elif type(layer).__name__ == "SqueezeExcite" and type(layer).__module__.endswith("_efficientnet_blocks"):
            layer.__class__ = _SqueezeExcite
        elif isinstance(layer, nn.Hardswish | nn.SiLU):
            layer.inplace = False  # in place, they first copy their input for the backward pass


def _fold_bn(net: nn.Module) -> None:
    """Join each BN to its convolution, and part the others from their activations, so that all can be frozen."""
    for parent in list(net.modules()):
        for (before, conv), (name, norm) in pairwise([("", None), *parent.named_children()]):
            if not (type(norm) is nn.BatchNorm2d or type(norm) is BatchNormAct2d):
                continue
            activation = getattr(norm, "act", nn.Identity())
            bn = nn.BatchNorm2d(norm.num_features, norm.eps)
            for key, tensor in norm.state_dict(keep_vars=True).items():
                setattr(bn, key, tensor)
            follows = isinstance(parent, nn.Sequential) or type(parent).__module__.endswith(FOLDABLE)
            if follows and type(conv) is nn.Conv2d and conv.bias is None:
                unit = ConvUnit(1, 1, relu=type(activation) is nn.ReLU)
                unit.conv, unit.bn = conv, bn
                setattr(parent, before, unit)
                setattr(parent, name, nn.Identity() if unit.relu else activation)
            else:
                setattr(parent, name, nn.Sequential(bn, activation))
