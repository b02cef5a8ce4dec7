"""Plot how strongly each layer responds."""

__lazy_modules__ = [
    "classification.data",
    "classification.model",
    "classification.responses",
    "resight.checkpoints.weights",
    "resight.runtime.devices",
]

from pathlib import Path

from pydantic import PositiveInt

from classification.data import DataSet
from classification.model import Model
from classification.responses import layer_responses, plot_responses
from resight.checkpoints.weights import read_weights
from resight.console import print_table
from resight.options import DeviceOptions, cli
from resight.options.reading import LabelOptions
from resight.outputs import protected
from resight.runtime.devices import Runtime


class ResponseOptions(LabelOptions, DeviceOptions):
    """Responses"""

    model: tuple[str, ...]
    """Classifiers: model files, run folders or hub names."""
    data: Path
    """The data set whose images are shown to them."""
    split: str | None = None
    """By default the validation split."""
    images: PositiveInt = 1000
    """Use at most this many images."""
    out: Path
    """The .png, .svg or .pdf file to write."""


@cli.command(ResponseOptions)
def main(options: ResponseOptions) -> None:
    """Plot the standard deviation of each 3×3 layer's output, after BN and before any sum or ReLU.

    example:
      resight responses --model plain residual --data cifar10 --out responses.png
    """
    with protected([options.out], options.model):
        split = DataSet(options.data, options).for_scoring(options.split).sample(options.images)
        runtime = Runtime.choose(options)
        found = {source: layer_responses(Model.of(read_weights(source)), split, runtime) for source in options.model}
        rows = [(source, len(values), f"{values.mean():.3f}") for source, values in found.items()]
        print_table(["Model", "3×3 layers", "Mean response"], rows)
        plot_responses(options.out, found)


if __name__ == "__main__":
    main()
