"""Lay runs side by side."""

__lazy_modules__ = ["resight.report", "resight.report.runs", "resight.runtime.devices", "resight_tools.tasks"]

from dataclasses import replace
from functools import partial
from pathlib import Path

from resight_tools.tasks import find_task

from resight.errors import UserError
from resight.files import write_json
from resight.options import DeviceOptions, JsonOptions, cli, flag
from resight.options.reading import ReadingOptions
from resight.outputs import protected
from resight.report import comparison
from resight.report.runs import Run
from resight.runtime.devices import Runtime

PAGES, PICTURES = (".html", ".htm"), (".png", ".svg", ".pdf")
COMMON = "runs", "out", "data", "split", "json"


class Inputs(JsonOptions):
    """Comparison"""

    runs: tuple[Path, ...]
    """Run folders, of classifiers, detectors or localizers."""
    out: Path | None = None
    """Also write everything to this .html page, or plot the curves into this .png, .svg or .pdf file."""


class CompareOptions(ReadingOptions, DeviceOptions, Inputs):
    """Scoring again"""

    data: Path | None = None
    """Score and time every finished run on this data set, in place of what each one saved."""
    split: str | None = None
    """Of --data. By default the one that each run was validated on, or else the validation or test split."""


@cli.command(CompareOptions, positional="runs", common=COMMON)
def main(options: CompareOptions) -> None:
    """Show runs' scores, classes, size, speed and differing options, and which differences are only noise.

    example:
      resight compare runs/* --out comparison.html
    """
    out = options.out
    if out and out.suffix.lower() not in PAGES + PICTURES:
        raise UserError(f"--out {out}: neither a page nor a picture. End it in one of {', '.join(PAGES + PICTURES)}.")
    if not options.data and (idle := options.given_beyond(Inputs)):
        raise UserError(f"{flag(min(idle))} does nothing without --data. Leave it out.")
    with protected([out, options.json]):
        compared = comparison.compare(options.runs, partial(_rescored, options) if options.data else list)
        compared.print()
        if options.json:
            write_json(options.json, compared.as_json(), indent=2)
        if out:
            (compared.write_page if out.suffix.lower() in PAGES else compared.plot)(out)


def _rescored(options: CompareOptions, runs: list[Run]) -> list[Run]:
    """Detectors keep their metric if they share one, and otherwise all get COCO's."""
    assert options.data
    given = options.given(*ReadingOptions.model_fields, *DeviceOptions.model_fields)
    metrics = {run.options["metric"] for run in runs if "metric" in run.options}

    def rescored(run: Run, data: Path) -> Run:
        metric = {"metric": run.options["metric"]} if metrics == {run.options.get("metric")} else {}
        task, models, chosen = find_task([str(run.folder)], given | metric, data)
        evaluation = task.evaluate(models, data, options.split, None, **chosen).evaluation
        card = replace(evaluation.scorecard(), hardware=str(Runtime.choose(options)))
        return run._replace(card=card, rescored=evaluation.summary)

    return [rescored(run, options.data.expanduser()) if run.scores else run for run in runs]


if __name__ == "__main__":
    main()
