"""Find the faults of a data set."""

__lazy_modules__ = ["classification.data.layouts", "detection.data.recognising"]

import logging
import tempfile
from pathlib import Path

from classification import task as classification
from classification.data.layouts import published_layout
from detection import task as detection
from detection.data.recognising import has_annotations
from resight.errors import UserError
from resight.files import write_json
from resight.options import JsonOptions, cli, flag
from resight.options.reading import ReadingOptions
from resight.outputs import protected

log = logging.getLogger("resight")


class CheckConfig(ReadingOptions, JsonOptions):
    """Checking"""

    data: Path
    """A detection or classification data set, as training takes it."""
    split: str | None = None
    """Check only this split."""
    out: Path | None = None
    """The page to write. By default, one in a new temporary folder."""


@cli.command(CheckConfig)
def main(config: CheckConfig) -> None:
    """Decode every image, list every fault, and write a page with classes, sizes, anchors and augmented samples.

    example:
      resight check-data --data my-export --out check.html
    """
    data = config.data.expanduser()
    if config.out and config.out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {config.out}: the page needs a file name that ends in .html.")
    task = detection if not published_layout(data) and has_annotations(data) else classification
    if foreign := config.given(*ReadingOptions.model_fields).keys() - task.OPTIONS:
        raise UserError(f"{data}: has no boxes, so {flag(min(foreign))} does not apply. Leave it out.")
    with protected([config.json, config.out], [data]):
        result = task.check(data, config.split, config.only(ReadingOptions))
        result.print()
        if config.json:
            write_json(config.json, result.as_json(), indent=2)
        page = config.out or Path(tempfile.mkdtemp(prefix="resight-"), "check.html")
        result.write_page(page)
    log.info("Wrote %s", page)


if __name__ == "__main__":
    main()
