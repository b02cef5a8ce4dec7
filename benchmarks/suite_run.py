"""One run of the suite. It uses only what 0.3.0 has too, so that it works on a checkout of either version."""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from torch import nn

import backbones
import detection
from resight.allocator import keep_freed_memory

TIMED_IMAGES = 20


def run(options: dict[str, Any], started: float) -> dict[str, float]:
    """Train, score the final weights, and time them through `Detector`. `started` is when the process was."""
    keep_freed_memory()
    out = Path(options["out"])
    if options.get("backbone") == "recipe_mobilenet":
        backbones.register("recipe_mobilenet", recipe_mobilenet)
        options["weights"] = str(out.with_suffix(".pt"))
        torch.save(recipe_mobilenet(0, True).state_dict(), options["weights"])
    trained = detection.train(detection.TrainConfig(**options))
    whole, last = time.time() - started, trained.history[-1]
    detector = detection.Detector.load(out, precision=options["precision"])
    images = [np.array(Image.open(file).convert("RGB")) for file in trained.evaluation.truth.files[:TIMED_IMAGES]]
    seconds = []
    for image in 2 * images:  # the first round warms up
        before = time.perf_counter()
        detector(image)
        seconds.append(time.perf_counter() - before)
    return {
        "AP": 100 * (trained.evaluation.summary["AP"] or 0),
        "AP50": 100 * (trained.evaluation.summary["AP50"] or 0),
        "seen": last["step"] * yaml.safe_load((out / "config.yaml").read_bytes())["batch_size"],
        "ms": 1000 * median(seconds[len(images) :]),
        "MB": (out / "model.safetensors").stat().st_size / 1e6,
        "around": whole - (last["seconds"] or 0),
    }


def recipe_mobilenet(num_classes: int, dense: bool) -> backbones.Backbone:
    """timm's MobileNetV3 with foldable BN, for 0.3.0, which has no adapter for timm."""
    import timm

    net: Any = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
    for block in list(net.modules()):
        for (first, conv), (second, bn) in pairwise(list(block.named_children())):
            if isinstance(bn, timm.layers.BatchNormAct2d):
                unit = backbones.ConvUnit(1, conv.out_channels, relu=isinstance(bn.act, nn.ReLU))
                unit.conv = conv
                unit.get_submodule("bn").load_state_dict(bn.state_dict())
                setattr(block, first, unit)
                setattr(block, second, nn.Identity() if unit.relu else bn.act)
    stages = [net.blocks[:2], net.blocks[2], net.blocks[3:5], net.blocks[5:]]
    specs = [backbones.Stage(*spec) for spec in ((24, 4), (40, 8), (112, 16), (960, 32))]
    return backbones.Backbone(nn.Sequential(net.conv_stem, net.bn1), stages, specs, num_classes)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(run(json.loads(sys.argv[2]), float(sys.argv[3]))))
