"""Run the whole pipeline on generated scenes."""

__lazy_modules__ = ["numpy", "resight_tools"]

import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
from resight_tools import scenes

from resight.errors import UserError
from resight.files import unused_path
from resight.options import DeviceOptions, cli

SHAPES_PER_CLASS = {"train": 800, "val": 50}
SCENES = {"train": 800, "val": 20, "test": 100}
# Budgets are times, so that the demo takes as long on any machine.
PRETRAINING = (
    "--backbone rc_resnet29 --backbone-options '{width: 0.25}' --minutes 0.8 --batch-size 32 "
    "--optimizer adamw --lr 0.004"
)
TRAINING = (
    "--arch c4 --context --size 192 --minutes 1.2 --regions 32 --foreground 0.5 --proposals 40 --rpn-width 64 "
    "--pool-size 8 --scale-jitter 0.7 1.5 --frozen-stages 0 --lr 0.002 --backbone-lr 0.5"
)


class Config(DeviceOptions):
    """The demo"""

    out: Path | None = None
    """Folder for the data, the runs and the pictures. By default a new one in runs/."""


@cli.command(Config)
def main(config: Config) -> None:
    """Draw a data set, pretrain an RC backbone, train a detector on it, score it and draw its detections.

    example:
      resight demo --out demo
    """
    out = config.out or unused_path(Path("runs/demo"))
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out}: is not an empty folder. Choose another --out.")
    print(f"Drawing shapes among clutter into {out}. These images are generated, not photographs.", flush=True)
    rng = np.random.default_rng(0)
    for split, images in SHAPES_PER_CLASS.items():
        scenes.write_class_folders(out / "shapes" / split, images, rng)
    for split, images in SCENES.items():
        scenes.write_coco(out / "scenes", split, images, rng)

    def run(command: str, *arguments: object) -> None:
        words = [str(word) for word in arguments] + [
            f"--{name}={value}" for name, value in config.given("device", "precision").items()
        ]
        print(f"\n$ resight {command} {shlex.join(words)}", flush=True)
        import_module(f"resight_tools.{command.replace('-', '_')}").main(words)

    backbone, detector = out / "classifier/model.safetensors", out / "detector/model.safetensors"
    run("train-cls", "--data", out / "shapes", "--out", backbone.parent, *shlex.split(PRETRAINING))
    run("train-det", "--data", out / "scenes", "--out", detector.parent, "--weights", backbone, *shlex.split(TRAINING))
    run("predict", "--model", detector, out / "scenes/test", "--out", out / "pictures")
    scoring = "--data", out / "scenes", "--split", "test", "--out", out / "evaluation", "--json", out / "scores.json"
    run("evaluate", "--model", detector, *scoring, "--ablate")


if __name__ == "__main__":
    main()
