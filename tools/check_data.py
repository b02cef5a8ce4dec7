"""Find the faults of a data set."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from resight.errors import UserError
from resight.files import write_json
from resight.options import JsonOptions, cli

log = logging.getLogger("resight")


class CheckConfig(JsonOptions):
    """Checking"""

    data: Path
    """A detection or classification data set, as training takes it."""
    split: str | None = None
    """Check only this split."""
    out: Path | None = None
    """The page to write. By default, one in a new temporary folder."""


def check(config: CheckConfig) -> None:
    """Decode every image, list every fault, and write a page with classes, sizes, anchors and augmented samples."""
    data = config.data.expanduser()
    config.check_json("problems")
    if config.out and config.out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {config.out}: the page needs a file name that ends in .html.")
    if _has_boxes(data):
        from detection.checking import check_data
    else:
        from classification.checking import check_data
    result = check_data(data, config.split)
    result.print()
    if config.json:
        write_json(config.json, result.as_json(), indent=2)
    page = config.out or Path(tempfile.mkdtemp(prefix="resight-"), "check.html")
    result.write_page(page)
    log.info("Wrote %s", page)


def _has_boxes(data: Path) -> bool:
    from classification.data.cifar import cifar
    from classification.data.folders import kaggle_imagenet, tiny_imagenet
    from detection.data.formats.imagenet import DET
    from detection.data.tolerant import has_annotations

    if data.resolve().parts[-2:] == ("Data", DET):  # its annotations lie in another folder
        return True
    # These come with boxes, but are classification data.
    return not data.is_dir() or (
        not (cifar(data) or kaggle_imagenet(data) or tiny_imagenet(data)) and has_annotations(data)
    )


def main(argv: Sequence[str] | None = None) -> None:
    cli.run(check, CheckConfig, argv)


if __name__ == "__main__":
    main()
