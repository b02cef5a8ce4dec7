"""Write a data set of boxes in another format."""

__lazy_modules__ = ["detection.data", "detection.data.converting"]

from pathlib import Path

from detection.data.converting import convert
from resight.options import cli
from resight.options.reading import ReadingOptions, WritingOptions


class Config(WritingOptions, ReadingOptions):
    """Converting"""

    data: Path
    """A detection data set, as training takes it."""
    out: Path
    """A new folder for the annotations and copies of the images."""
    split: tuple[str, ...] = ()
    """Write only these splits."""


@cli.command(Config, common=("data", "format", "out", "split", "class_map"))
def main(config: Config) -> None:
    """Write a data set of boxes in the format that a labelling tool or another trainer imports.

    example:
      resight convert --data my-export --format yolo --out my-yolo
    """
    convert(**config.given())


if __name__ == "__main__":
    main()
