"""The table of names: each is a builder with some options set."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from backbones.base import Backbone
from backbones.inception import Inception
from backbones.resnet import basic_resnet, bottleneck_resnet
from backbones.vgg import VGG

Builder = Callable[..., Backbone]

BLOCKS = {
    18: (2, 2, 2, 2),
    29: (3, 3, 3),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}

# Each family exists at 29 and 50 layers, as it is and with the prefix rc_.
FAMILIES: dict[str, dict[str, Any]] = {
    "resnet": {},
    "wide_resnet": {"expansion": 2},
    "preact_resnet": {"preact": True},
    "resnext": {"expansion": 2, "groups": 32},
    "seresnet": {"se": True},
    "res2net": {"middle": "res2", "expansion": 256 / 104},  # four slices of 26 channels
    "sknet": {"middle": "sk", "expansion": 2, "groups": 32},
}
RC_VARIANTS: dict[str, dict[str, Any]] = {
    "rcs_resnet": {"rc": "stop_gradient"},
    "rcse_seresnet": {**FAMILIES["seresnet"], "rc": "outside_se"},
    "rcres2_res2net": {**FAMILIES["res2net"], "rc": "copy", "rc_in_last_block": False},
}


def cifar_builder(name: str) -> Builder | None:
    """The builder for `resnetN` or `plainN` where N = 6n + 2. The prefix `cifar_` reaches depths 50 and 152 too."""
    match = re.fullmatch(r"(?:cifar_)?(resnet|plain)([0-9]{1,4})", name)
    if not match or int(match[2]) % 6 != 2 or int(match[2]) < 8:
        return None
    shortcut: Any = "A" if match[1] == "resnet" else "none"
    return partial(basic_resnet, blocks=(int(match[2]) // 6,) * 3, stem="3x3", channels=16, shortcut=shortcut)


def built_in() -> Iterator[tuple[str, Builder]]:
    for depth in (18, 34):
        yield f"resnet{depth}", partial(basic_resnet, blocks=BLOCKS[depth])
        yield f"plain{depth}", partial(basic_resnet, blocks=BLOCKS[depth], shortcut="none")
    for depth in (50, 101, 152):
        yield f"resnet{depth}", partial(bottleneck_resnet, blocks=BLOCKS[depth])
        yield f"resnet{depth}_paper", partial(bottleneck_resnet, blocks=BLOCKS[depth], stride_in="1x1")

    for kind, depths in ("resnet", (20, 32, 44, 56, 110, 1202)), ("plain", (20, 32, 44, 56, 110)):
        for name in (f"{kind}{depth}" for depth in depths):
            builder = cifar_builder(name)
            assert builder is not None
            yield name, builder

    for version in (2, 3):
        inception: Builder = partial(Inception, version=version)
        yield f"inception_v{version}", inception
        for resolution in (151, 79):
            yield f"inception_v{version}_{resolution}", partial(inception, resolution=resolution)

    yield "vgg16", VGG

    for depth, stem in (29, "3x3"), (50, "7x7"):
        layout: dict[str, Any] = {"blocks": BLOCKS[depth], "stem": stem}
        for family, options in FAMILIES.items():
            yield f"{family}{depth}", partial(bottleneck_resnet, **layout, **options)
            yield f"rc_{family}{depth}", partial(bottleneck_resnet, **layout, **options, rc="copy")
        for variant, options in RC_VARIANTS.items():
            yield f"{variant}{depth}", partial(bottleneck_resnet, **layout, **options)
        yield f"sharp_resnet{depth}", partial(basic_resnet, **layout, channels=256, single_conv=True)

    # The other depths for which torchvision publishes weights.
    deep = partial(bottleneck_resnet, blocks=BLOCKS[101])
    yield "wide_resnet101", partial(deep, **FAMILIES["wide_resnet"])
    yield "resnext101_32x8d", partial(deep, expansion=1, groups=32)
    yield "resnext101_64x4d", partial(deep, expansion=1, groups=64)


# What torchvision and timm call some of these nets.
ALIASES = {
    "resnext50_32x4d": "resnext50",
    "wide_resnet50_2": "wide_resnet50",
    "wide_resnet101_2": "wide_resnet101",
    "res2net50_26w_4s": "res2net50",
}
