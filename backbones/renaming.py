"""torchvision's and timm's tensor names, translated into ours."""

import re
from collections.abc import Callable, Mapping

from torch import Tensor

Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_RESNET: list[Rule] = [
    (r"^(conv|bn)1\.", r"stem.unit.\1."),
    (r"^layer(\d)\.", lambda match: f"stages.{int(match[1]) - 1}."),
    (r"\.downsample\.0\.", ".shortcut.conv."),
    (r"\.downsample\.1\.", ".shortcut.bn."),
]
_BASIC: list[Rule] = [(r"\.(conv|bn)1\.", r".first.\1."), (r"\.(conv|bn)2\.", r".last.\1.")]
_BOTTLENECK: list[Rule] = [
    (r"\.(conv|bn)1\.", r".reduce.\1."),
    (r"\.(conv|bn)2\.", r".middle.\1."),
    (r"\.(conv|bn)3\.", r".expand.unit.\1."),
    (r"\.(conv|bn)s\.(\d)\.", r".middle.convs.\2.\1."),
    (r"\.se\.fc1\.", ".expand.se.squeeze.conv."),
    (r"\.se\.fc2\.", ".expand.se.excite.conv."),
]
_INCEPTION: list[Rule] = [
    (r"^Conv2d_1a_3x3\.", "stem.1."),
    (r"^Conv2d_2a_3x3\.", "stem.2."),
    (r"^Conv2d_2b_3x3\.", "stem.3."),
    (r"^Conv2d_3b_1x1\.", "stages.0.0."),
    (r"^Conv2d_4a_3x3\.", "stages.0.1."),
    (r"^Mixed_([567])([a-e])\.", lambda match: f"stages.{int(match[1]) - 4}.{'abcde'.index(match[2])}."),
    (r"\.branch1x1\.", ".point."),
    (r"\.branch_pool\.", ".pool.1."),
    (r"\.branch(3x3dbl|7x7dbl|7x7x3)(?=_)", ".long"),
    (r"\.branch(3x3|5x5|7x7)(?=[_.])", ".short"),
    (r"(short|long)_(\d)", lambda match: f"{match[1]}.{int(match[2]) - 1}"),
    (r"(?<=\.\d)([ab])\.", r".\1."),
    (r"^AuxLogits\.conv0\.", "auxiliary.reduce."),
    (r"^AuxLogits\.conv1\.", "auxiliary.hidden."),
    (r"^AuxLogits\.", "auxiliary."),
]
_VGG_CONVS = {0: "stem.0", 2: "stem.1", 5: "stem.3", 7: "stem.4"}
_VGG_CONVS |= {10 + 7 * stage + 2 * place: f"stages.{stage}.{place + 1}" for stage in range(3) for place in range(3)}
_VGG16: list[Rule] = [
    *((rf"^features\.{number}\.", f"{name}.conv.") for number, name in _VGG_CONVS.items()),
    (r"^(classifier\.0|pre_logits\.fc1)\.", "stages.3.1.conv."),
    (r"^(classifier\.3|pre_logits\.fc2)\.", "stages.3.3.conv."),
    (r"^(classifier\.6|head\.fc)\.", "fc."),
]


def native_keys(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors, in the same order, under Resight's names. Names that are already ours, or unknown, stay."""
    keys = [re.sub(r"^(module\.|_orig_mod\.)+", "", key) for key in state_dict]  # left by DataParallel and compile
    rules: list[Rule] = []
    if any(key.startswith("Mixed_") for key in keys):
        rules = _INCEPTION
    elif any(key.startswith("layer1.") for key in keys):
        rules = _RESNET + (_BOTTLENECK if any(".conv3." in key for key in keys) else _BASIC)
    elif "features.28.weight" in keys:
        rules = _VGG16
    for pattern, replacement in rules:
        rename = re.compile(pattern).sub
        keys = [rename(replacement, key) for key in keys]
    tensors = dict(zip(keys, state_dict.values(), strict=True))
    for key, side in ("stages.3.1.conv.weight", 7), ("stages.3.3.conv.weight", 1):
        if rules is _VGG16 and key in tensors and tensors[key].ndim == 2:  # torchvision's are linear layers
            tensors[key] = tensors[key].unflatten(1, (-1, side, side))
    return tensors
