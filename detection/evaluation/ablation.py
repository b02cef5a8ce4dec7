"""The ResNet paper's Table 9, for any models and data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection.config import PAPER_VOTING_IOU, ScoringOptions
from detection.evaluation.additions import gain
from detection.evaluation.results import write_results
from detection.evaluation.running import fitted_to, prepare
from detection.evaluation.scoring import Evaluation, score_split
from detection.inference.detector import Detector
from detection.inference.pipeline import ADDITIONS
from detection.model.files import SavedDetector
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import Source, read_models
from resight.console import percent, print_table
from resight.errors import UserError
from resight.options.reading import ReadingOptions


class Row(NamedTuple):
    name: str
    evaluation: Evaluation | None = None
    note: str = ""


@dataclass(frozen=True)
class Ablation:
    rows: list[Row]

    @property
    def last(self) -> Evaluation:
        """With all the additions."""
        return next(row.evaluation for row in reversed(self.rows) if row.evaluation)

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "summary": it and it.summary, "seconds_per_image": it and it.seconds_per_image, "note": note}
            for name, it, note in self.rows
        ]

    def print(self) -> None:
        columns = [name for name in ("AP", "AP50", "mAP") if name in self.last.summary]
        rows = []
        for name, evaluation, note in self.rows:
            summary, seconds = (evaluation.summary, evaluation.seconds_per_image) if evaluation else ({}, None)
            milliseconds = "–" if seconds is None else f"{1000 * seconds:.0f}"
            rows.append((name, *(percent(summary.get(column)) for column in columns), milliseconds, note))
        print_table(["System", *columns, "ms/image", ""], rows)


def ablate(
    model: Source | Sequence[Source],
    data: str | os.PathLike[str],
    split: str | None = None,
    results: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Ablation:
    """Score each addition on top of those before it.

    Box refinement has a row for each of its parts: a stricter NMS, the second pass and voting.
    The first model is the baseline. Context is trained, so its row switches to the first model that has it.
    Several models end as an ensemble. The options are those of `evaluate`; a further addition like `flip` adds a row.
    """
    if fixed := {"refine", "multi_scale"} & options.keys():
        raise UserError(f"--ablate turns {' and '.join(sorted(fixed))} on in turn. Leave that option out.")
    scoring, reading = ScoringOptions.taken_from(options), ReadingOptions.taken_from(options)
    further, models = [name for name in ADDITIONS if options.pop(name, False)], read_models(model)
    threshold = options.pop("threshold", None)
    whole, truth = prepare(models, data, split, reading, **options)
    with_context = [weights for weights in models if SavedDetector.of(weights).architecture.context]

    def row(name: str, members: Sequence[Weights], **additions: Any) -> Row:
        options.update(additions)
        detector = fitted_to(Detector.load(members, **options), truth)
        detector.run([np.zeros((*np.minimum(truth.sizes[0], 1000), 3), np.uint8)], {})  # the first call is slow
        return Row(name, replace(score_split(detector, truth, scoring), given_threshold=threshold))

    rows, tested = [row("baseline", models[:1])], whole.options
    if tested.nms != tested.refine_nms:
        rows.append(row(f"+ NMS at {tested.refine_nms:g}", models[:1], nms=tested.refine_nms))
    if tested.vote_iou not in (None, 1):
        rows += [
            row("+ second pass", models[:1], refine=True),
            Row("+ box voting", note=f"every row has --vote-iou {tested.vote_iou:g}"),
        ]
    else:
        rows.append(row("+ second pass", models[:1], refine=True, vote_iou=1))
        rows.append(row("+ box voting", models[:1], vote_iou=PAPER_VOTING_IOU))
    if not with_context:
        rows.append(Row("+ context", note="trained without context"))
    elif with_context[0] is models[0]:
        rows.append(Row("+ context", note="trained with context: it is in every row"))
    else:
        rows.append(row("+ context", with_context[:1]))
    best = (with_context or models)[:1]
    rows.append(row("+ multi-scale", best, multi_scale=True))
    rows += [row(f"+ {name.replace('_', '-')}", best, **{name: True}) for name in further]
    if len(models) > 1:
        rows.append(row(f"+ ensemble of {len(models)}", models))
    ablation = Ablation(_with_gains(rows))
    if results is not None:
        write_results(Path(results), ablation.last.predictions, truth, whole.options.max_detections)
    return ablation


def _with_gains(rows: list[Row]) -> list[Row]:
    """Each scored row notes what it gains over the scored row before it."""
    cards = {row.name: row.evaluation.scorecard() for row in rows if row.evaluation}
    notes = {name: gain(cards[name], cards[before]) for before, name in pairwise(cards)}
    return [row._replace(note=notes.get(row.name, row.note)) for row in rows]
