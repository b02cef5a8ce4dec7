"""List the backbones."""

__lazy_modules__ = ["torch", "backbones", "classification.model", "resight.checkpoints.weights"]


import torch
from pydantic import PositiveInt

import backbones
from classification.model import SMALL, usual_size
from resight.checkpoints.weights import IMAGENET_WEIGHTS
from resight.console import print_table
from resight.errors import UserError
from resight.options import Options, cli

SMALL_IMAGE_CLASSES, IMAGENET_CLASSES = 10, 1000


class ModelOptions(Options):
    """Listing"""

    match: str | None = None
    """List only the names that contain this."""
    classes: PositiveInt | None = None
    """Count for this many classes. By default 10 for the CIFAR nets and 1000 for the others."""
    size: PositiveInt | None = None
    """Count for images of this side. By default each net's own."""


@cli.command(ModelOptions)
def main(options: ModelOptions) -> None:
    """List the backbones, with their parameters, the multiply-accumulates of one image, and their ImageNet weights.

    example:
      resight models --match resnet
    """

    rows = []
    for name in (name for name in backbones.names() if (options.match or "").lower() in name):
        own_size = usual_size(name, {})
        classes = options.classes or (SMALL_IMAGE_CLASSES if own_size <= SMALL else IMAGENET_CLASSES)
        size = options.size or own_size
        with torch.device("meta"):
            net = backbones.create(name, classes)
        parameters, macs = backbones.count(net, size)
        rows.append(
            (name, size, classes, f"{parameters / 1e6:.2f}", f"{macs / 1e9:.2f}", IMAGENET_WEIGHTS.get(name, ""))
        )
    if not rows:
        raise UserError(f"No backbone's name contains '{options.match}'. Leave --match out to list them all.")
    print_table(["Backbone", "Image", "Classes", "Parameters, M", "GMACs", "ImageNet weights"], rows)


if __name__ == "__main__":
    main()
