"""Generated scenes that break naive detectors: tiny objects in large images, and thousands in one."""

import resource
from pathlib import Path
from typing import Any, Literal

import numpy as np
from resight_tools.scenes import write_coco

import detection
from resight.options import Options, cli


class Config(Options):
    """Hard scenes"""

    scene: Literal["large", "dense"]
    """large: 12-pixel objects in 4000×3000 images. dense: a training step on over 2,000 objects."""
    out: Path
    """A new folder for the data and the run."""
    steps: int = 200
    """large: updates to train for."""


def run(config: Config) -> None:
    """Train with the defaults on a generated data set."""
    data, rng = config.out / "data", np.random.default_rng(0)
    options: dict[str, Any] = {"data": data, "out": config.out / "run", "validate_every": 10**6}
    if config.scene == "large":
        for split, images in ("train", 10), ("val", 3):
            write_coco(data, split, images, rng, size=(3000, 4000), count=400, radii=(6, 6.5))
        detection.train(detection.TrainConfig(steps=config.steps, **options)).evaluation.print()
    else:
        for split in "train", "val":
            write_coco(data, split, 1, rng, size=(1200, 1600), count=6000, radii=(10, 12))
        detection.train(detection.TrainConfig(steps=2, size=1200, backbone="resnet50", batch_size=1, **options))
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    cli.run(run, Config)
