"""Write a model as ONNX."""

from collections.abc import Sequence
from pathlib import Path

import classification
import detection
from detection.config import ExportOptions
from resight.errors import UserError
from resight.options import Options, cli, flag


class Inputs(Options):
    """What to export"""

    model: str
    """A model file, run folder or name of published weights."""
    out: Path
    """The .onnx file to write."""
    int8: bool = False
    """Run the convolutions in 8-bit integers. Needs --data."""
    data: Path | None = None
    """A data set whose training images join the check, and calibrate --int8."""


class Config(ExportOptions, Inputs):
    pass


def export(config: Config) -> None:
    """Write a detector or a classifier as one ONNX file for any image size, checked against the PyTorch model."""
    from detection.model.files import is_detector
    from resight.export.writing import source_and_target

    options = config.given_beyond(Inputs)
    if config.int8 and not config.data:
        raise UserError("--int8 needs --data: it measures the network's activations on training images.")
    weights, out = source_and_target(config.model, config.out)
    int8_data = config.data if config.int8 else None
    if is_detector(weights):
        detection.export(weights, out, config.data, int8_data, **options)
    elif options:
        raise UserError(f"{weights.source}: is no detector, so it takes no {', '.join(map(flag, options))}.")
    else:
        classification.export(weights, out, config.data, int8_data)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(export, Config, argv)


if __name__ == "__main__":
    main()
