"""Builders of residual networks. Their keyword arguments are the options of `create`."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt
from torch import nn

from backbones.base import Backbone, Stage
from backbones.blocks import (
    BasicBlock,
    Bottleneck,
    Expansion,
    PreActivationBottleneck,
    Res2Conv,
    Reuse,
    SelectiveKernel,
    Shortcut,
    make_shortcut,
)
from backbones.layers import Multiplier, he_initialise, scaled, shrink
from backbones.units import ConvUnit
from resight.errors import UserError

Blocks = Annotated[Sequence[PositiveInt], Field(min_length=2)]
Stem = Literal["7x7", "3x3"]
BlockMaker = Callable[[int, int, int, int, int], nn.Module]
"""(stage, position in the stage, input channels, output channels, stride) -> block"""


def basic_resnet(
    num_classes: int,
    dense: bool,
    *,
    blocks: Blocks,
    stem: Stem = "7x7",
    shortcut: Shortcut = "B",
    channels: PositiveInt = 64,
    single_conv: bool = False,
    output_scale: Multiplier = 1.0,
    width: Multiplier = 1.0,
    zero_init: bool = False,
) -> Backbone:
    """A net of 3×3 blocks, whose first stage outputs `channels`."""

    def block(stage: int, position: int, in_channels: int, out_channels: int, stride: int) -> nn.Module:
        return BasicBlock(in_channels, out_channels, stride, shortcut, single_conv)

    widths = [scaled(channels * 2**stage * output_scale, width) for stage in range(len(blocks))]
    net = _assemble(block, blocks, widths, stem, scaled(min(channels, 64), width), num_classes, dense)
    return _initialise(net, shortcut, zero_init)


def bottleneck_resnet(
    num_classes: int,
    dense: bool,
    *,
    blocks: Blocks,
    stem: Stem = "7x7",
    shortcut: Shortcut = "B",
    stride_in: Literal["3x3", "1x1"] = "3x3",
    middle: Literal["conv", "res2", "sk"] = "conv",
    expansion: Multiplier = 4.0,
    groups: PositiveInt = 1,
    se: bool = False,
    preact: bool = False,
    rc: Reuse = "none",
    rc_bn: Literal["new", "joined"] = "new",
    rc_in_last_block: bool = True,
    output_scale: Multiplier = 1.0,
    width: Multiplier = 1.0,
    zero_init: bool = False,
) -> Backbone:
    """A net of bottlenecks. The first stage has 256 / `expansion` middle and 256 × `output_scale` output channels."""
    if rc == "outside_se" and not se:
        raise UserError("rc='outside_se' needs a net with squeeze-and-excitation. Set se=true, or use rc='copy'.")
    if rc_bn == "joined" and (preact or rc not in ("copy", "stop_gradient")):
        raise UserError("rc_bn='joined' needs rc='copy' or 'stop_gradient', without pre-activation. Leave it out.")
    groups = max(1, round(groups * width))  # a narrower net keeps the width of each group

    def block(stage: int, position: int, in_channels: int, out_channels: int, stride: int) -> nn.Module:
        n = scaled(256 * 2**stage / expansion, width)
        reduce_stride, middle_stride = (stride, 1) if stride_in == "1x1" else (1, stride)
        is_last = (stage + 1, position + 1) == (len(blocks), blocks[-1])
        reuse = rc if rc_in_last_block or not is_last else "none"
        return (PreActivationBottleneck if preact else Bottleneck)(
            ConvUnit(in_channels, n, 1, reduce_stride),
            _middle(middle, n, middle_stride, groups, opens_stage=position == 0),
            Expansion(n, out_channels, reuse, se, preact, bn_after_join=reuse != "none" and rc_bn == "joined"),
            make_shortcut(shortcut, in_channels, out_channels, stride, bn=not preact),
        )

    widths = [scaled(256 * 2**stage * output_scale, width) for stage in range(len(blocks))]
    net = _assemble(block, blocks, widths, stem, scaled(64, width), num_classes, dense, preact)
    return _initialise(net, shortcut, zero_init)


def _middle(kind: str, channels: int, stride: int, groups: int, opens_stage: bool) -> nn.Module:
    if kind == "res2":
        return Res2Conv(channels, stride, math.gcd(groups, channels // 4), opens_stage)
    groups = math.gcd(groups, channels)
    if kind == "sk":
        return SelectiveKernel(channels, stride, groups)
    return ConvUnit(channels, channels, 3, stride, groups=groups)


def _assemble(
    block: BlockMaker,
    blocks: Sequence[int],
    widths: Sequence[int],
    stem: Stem,
    channels: int,
    num_classes: int,
    dense: bool,
    preact: bool = False,
) -> Backbone:
    large = stem == "7x7"
    shrinkage = 4 if dense and not large else 1
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        shrink=shrink(shrinkage),
        unit=ConvUnit(3, channels, 7 if large else 3, 2 if large else 1, bn=not preact, relu=not preact),
        pool=nn.MaxPool2d(3, 2, 1) if large else nn.Identity(),
    )
    stages, specs = [], []
    for index, (length, out_channels) in enumerate(zip(blocks, widths, strict=True)):
        stage = nn.Sequential(block(index, 0, channels, out_channels, 2 if index else 1))
        stage.extend(block(index, position, out_channels, out_channels, 1) for position in range(1, length))
        stages.append(stage)
        specs.append(Stage(out_channels, (4 if large else shrinkage) * 2**index, shrinkage / 2))
        channels = out_channels
    if preact:
        stages[-1].extend([nn.BatchNorm2d(channels), nn.ReLU(inplace=True)])
    net = Backbone(nn.Sequential(layers), stages, specs, num_classes)
    net.image_size = 224 if large else 4 * 2 ** len(blocks)  # small images end on an 8×8 map
    return net


def _initialise(net: Backbone, shortcut: Shortcut, zero_init: bool) -> Backbone:
    he_initialise(net)
    if zero_init:
        if shortcut == "none":
            raise UserError("zero_init would silence a net that has no shortcuts. Leave it off for plain nets.")
        for module in net.modules():
            if isinstance(module, Expansion):
                module.silence()
            elif isinstance(module, BasicBlock) and module.last.bn is not None:
                nn.init.zeros_(module.last.bn.weight)
    return net
