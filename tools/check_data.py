"""Find the faults of a data set."""

__lazy_modules__ = ["classification.data.layouts", "detection.data.recognising", "resight.task", "resight_tools.tasks"]

import tempfile
from pathlib import Path
from typing import Any

from resight_tools.tasks import find_task

from classification import task as classification
from classification.data.layouts import published_layout
from detection import task as detection
from detection.data.recognising import has_annotations
from resight.errors import UserError, log
from resight.files import write_json
from resight.options import DeviceOptions, JsonOptions, cli, flag
from resight.options.reading import ReadingOptions
from resight.outputs import protected
from resight.recipes import reading_of_run
from resight.task import Task


class CheckConfig(ReadingOptions, DeviceOptions, JsonOptions):
    """Checking"""

    data: Path
    """A detection or classification data set, as training takes it."""
    split: str | None = None
    """Check only this split."""
    out: Path | None = None
    """The page to write. By default, one in a new temporary folder."""
    model: tuple[str, ...] = ()
    """Find label errors with this model file, run folder or ONNX file. It may have been trained on these labels."""


@cli.command(CheckConfig)
def main(config: CheckConfig) -> None:
    """Decode every image, list every fault, and write a page with classes, sizes, anchors and augmented samples.

    example:
      resight check-data --data my-export --out check.html
      resight check-data --data my-export --model run --json check.json
    """
    data = config.data.expanduser()
    if config.out and config.out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {config.out}: the page needs a file name that ends in .html.")
    task = detection if not published_layout(data) and has_annotations(data) else classification
    if foreign := config.given(*ReadingOptions.model_fields).keys() - task.OPTIONS:
        raise UserError(f"{data}: has no boxes, so {flag(min(foreign))} does not apply. Leave it out.")
    with protected([config.json, config.out], [data, *config.model]):
        reading = ReadingOptions(**reading_of_run(config.model, data) | config.given(*ReadingOptions.model_fields))
        result = task.check(data, config.split, reading, _model(config, task))
        result.print()
        if config.json:
            write_json(config.json, result.as_json(), indent=2)
        page = config.out or Path(tempfile.mkdtemp(prefix="resight-"), "check.html")
        result.write_page(page)
    log.info("Wrote %s", page)


def _model(config: CheckConfig, wanted: Task) -> Any:
    hardware = config.given(*DeviceOptions.model_fields)
    if not config.model:
        if hardware:
            raise UserError(f"{flag(min(hardware))} does nothing without --model. Leave it out.")
        return None
    task, models, _ = find_task(config.model, {})
    if task is not wanted:
        raise UserError(
            f"{models[0].source}: is for {task.NAME}, but {config.data} holds {wanted.NAME} data. "
            "Give a --model that was trained on such data."
        )
    return task.load(models, **hardware)


if __name__ == "__main__":
    main()
