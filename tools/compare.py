"""Lay runs side by side."""

__lazy_modules__ = ["resight.report"]

from collections.abc import Sequence
from pathlib import Path

from resight.options import Options, cli
from resight.outputs import protected
from resight.report import comparison


class CompareOptions(Options):
    """Comparison"""

    runs: tuple[Path, ...]
    """Run folders, of classifiers or of detectors."""
    out: Path | None = None
    """Also plot the curves, into this .png, .svg or .pdf file."""


def compare(options: CompareOptions) -> None:
    """Print runs' final scores, with the mean ± standard deviation of those that differ only in their seed.

    example:
      resight compare runs/* --out curves.png
    """
    with protected([options.out]):
        compared = comparison.compare(options.runs)
        compared.print()
        if options.out:
            compared.plot(options.out)


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(compare, CompareOptions, argv, positional="runs")


if __name__ == "__main__":
    main()
