"""Adds a release's files to this folder. Run it with that release's Python: `python tests/releases/write.py 0.3.0`.

For each task, it writes a tiny run that was stopped by Ctrl-C, an ONNX file of its model, and `expected.json`: what
that model gave for one image, and the losses with which the release itself finished the run.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import classification
import detection
from detection import localization
from resight.training.updates import Updater

IMAGE = "data/boxes/val/val_1.jpg"
SHARED = {"backbone": "resnet8", "backbone_options": {"width": 0.25}, "weights": "none", "batch_size": 2, "lr": 3e-3}
SHARED |= {"device": "cpu", "precision": "fp32", "steps": 12, "schedule": "constant", "validate_every": 100}
BOXES = {"data": "data/boxes", "backbone_lr": 0.5, "rpn_width": 16, "proposals": 8, "size": 64}
DETECTOR = BOXES | {"pool_size": 2, "regions": 16, "train_proposals": 16}


def tasks(release):
    """Each run's package, options, and the update after which it is stopped."""
    first = release == "0.1.0"
    fpn = {"arch": "fpn", "fpn_width": 16, "head_width": 16}
    stages = {"region_size": 32, "short_sides": [64], "pyramid": (8, 16), "anchor_sizes": (16, 32), "steps": 16}
    return {
        "classifier": (classification, {"data": "data/classes", "optimizer": "sgd", "lr": 0.05, "average": 0.9}, 8),
        "fpn": (detection, DETECTOR | fpn, 8),
        "c4": (detection, DETECTOR | {"arch": "c4", "optimizer": "sgd"}, 8),
        "localizer": (localization, BOXES | stages, 4 if first else 12),  # in the RPN's stage, or the R-CNN's
    }


def outputs(package, model):
    """What a model file gives for `IMAGE`, as lists of names and of numbers."""
    if package is classification:
        found = classification.Classifier.load(model, precision="fp32")(IMAGE)
        return {"labels": found.labels, "scores": found.scores.tolist()}
    if package is localization:
        return {"boxes": localization.Localizer.load(model, precision="fp32")(IMAGE, ["disc", "star"]).tolist()}
    found = detection.Detector.load(model, precision="fp32", threshold=0.05)(IMAGE)
    return {"labels": found.labels[:3], "scores": found.scores[:3].tolist(), "boxes": found.boxes[:3].tolist()}


def train_until(package, options, last):
    update, done = Updater.update, []

    def counted(*arguments):
        done.append(None)
        if len(done) == last:
            signal.raise_signal(signal.SIGINT)
        return update(*arguments)

    Updater.update = counted
    with suppress(KeyboardInterrupt):
        package.train(package.TrainConfig(**options))
    Updater.update = update


def write(release):
    for name, (package, options, last) in tasks(release).items():
        run = Path(release, name)
        train_until(package, SHARED | options | {"out": run}, last)
        config = run / "config.yaml"
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(run, folder, dirs_exist_ok=True)
            history = package.train(package.TrainConfig(data=options["data"], out=folder, resume=True)).history
        expected = {"losses": [line["loss"] for line in history if "loss" in line], "outputs": outputs(package, run)}
        (run / "expected.json").write_text(json.dumps(expected) + "\n")
        if name in ("classifier", "fpn"):
            package.export(run, run / "model.onnx")


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    write(sys.argv[1])
