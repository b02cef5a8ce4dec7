"""How much of a backbone this machine has time to train."""

import time

import torch

from backbones import Backbone
from resight.runtime import distributed
from resight.runtime.devices import Runtime

MIN_STEPS = 1200
"""With time for fewer passes of the backbone, more updates of the new layers gain more than its own learning."""
BACKWARD_OVER_FORWARD = 2.5


def affordable_frozen_stages(backbone: Backbone, side: int, images: int, minutes: float, runtime: Runtime) -> int:
    """The fewest parts to freeze, from 2 on, that leave time for enough steps on so many square images."""
    seconds = distributed.maximum(_forward_seconds(backbone, side, runtime))
    passes = MIN_STEPS * images / distributed.world_size()
    for frozen in range(2, len(seconds)):
        if passes * (sum(seconds) + BACKWARD_OVER_FORWARD * sum(seconds[frozen:])) <= 60 * minutes:
            return frozen
    return len(seconds)


@torch.no_grad()
def _forward_seconds(backbone: Backbone, side: int, runtime: Runtime, images: int = 4) -> list[float]:
    """Of the stem and of each stage, for one image."""
    x, seconds = torch.zeros(images, side, side, 3).permute(0, 3, 1, 2), []
    with runtime.autocast():
        for part in runtime.place(backbone).eval().stem, *backbone.stages:
            times = []
            for _ in range(3):  # the first compiles the kernels
                started, output = time.perf_counter(), part(x.clone())
                times.append(time.perf_counter() - started)
            x = output
            seconds.append(min(times) / images)
    backbone.train()
    return seconds
