"""Training a localizer: the shared loop runs twice in one folder, on the RPN and then on the R-CNN."""

import copy
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

import backbones
from detection.data import Annotations
from detection.data.images import check_sizes
from detection.data.mirroring import with_mirroring
from detection.evaluation.running import batches_of
from detection.localization.config import LocalizerArchitecture, SearchOptions, TrainConfig, WindowOptions, fitted
from detection.localization.evaluation import IMAGES_AT_ONCE, Evaluation, score_split
from detection.localization.files import SavedLocalizer, backbone_of, is_localizer
from detection.localization.loading import ExampleLoader, mean_boxes
from detection.localization.localizer import Localizer, Queries
from detection.localization.networks import ClassRPN, RegionCNN
from detection.localization.report import write_report
from detection.localization.transfer import GEOMETRY, carry_over, inherit
from detection.metrics.ilsvrc import Examples
from detection.training.data import fingerprint, read_data
from detection.training.presets import plain_backbone
from detection.training.transfer import starting_backbone
from resight.checkpoints.model_files import Weights, read_model, write_model
from resight.checkpoints.weights import normalisation, starting_weights
from resight.errors import UserError, log
from resight.files import write_text
from resight.options.training import BudgetOptions
from resight.runtime import distributed
from resight.training import Callback, Run, Task, Trained, fit, recompute_bn, start
from resight.training.holdout import keep_holdout, precedent_of
from resight.training.run_folder import STATE_FILE

RPN_FILE, PROPOSALS_FILE = "rpn.safetensors", "proposals.safetensors"
PROPOSING_SHARE = 0.25
"""Of the R-CNN's minutes, the most that go to finding its proposals."""


def train(config: TrainConfig, *, callbacks: Sequence[Callback] = ()) -> Trained[Evaluation]:
    """Train both stages into the run folder `config.out`, and score the final weights."""
    with start(config, callbacks) as run:
        return _train(run)


def _train(run: Run[TrainConfig]) -> Trained[Evaluation]:
    given, runtime = run.given, run.runtime
    training, validation, validated = read_data(given, precedent_of(given))
    held_out = validation.files.tolist()  # the whole split, as evaluation will read it
    training, validation = _with_examples(training), _with_examples(validation)
    examples = len(Examples.of(training).images)
    check_sizes(training)
    check_sizes(validation)
    given = with_mirroring(given, training)
    weights = starting_weights(given, plain_backbone(runtime.on_cpu))
    given, source = inherit(given, weights)
    weights = backbone_of(weights) if weights and is_localizer(weights) else weights
    settled, backbone = starting_backbone(given, weights, plain_backbone(runtime.on_cpu))
    config = fitted(given.changed(**settled), examples, runtime.on_cpu, weights is not None)
    sample = np.linspace(0, len(validation) - 1, config.val_images).round().astype(int)
    validation = validation.subset(np.unique(sample))
    log.info(
        "Training on %d examples of %d classes in %d images and validating on %d images, on %s.",
        *(examples, len(training.classes), len(training), len(validation), runtime),
    )
    run.begin(config, fingerprint(training), fingerprint(validation))
    keep_holdout(given.out, validated, held_out)
    architecture = _architecture(config, training, weights)
    steps = config.steps or (config.epochs or 0) * math.ceil(examples / config.batch_size)
    same_classes = source is not None and set(source.architecture.classes) == set(training.classes)
    stages = _Stages(config, run, training, validation, steps, starts_trained=same_classes)

    if not (config.resume and (config.out / RPN_FILE).is_file()):
        rpn = ClassRPN(architecture, copy.deepcopy(backbone))
        rpn.sampled, rpn.ious = config.anchors, config.anchor_ious
        rpn.trunk.freeze(config.frozen_stages)
        member = SavedLocalizer(architecture, config.only(SearchOptions), mean_boxes(training), validated, rpn)
        if source:  # with the earlier R-CNN behind it, the RPN is scored as the whole earlier model was
            member = carry_over(source, member)
        load = ExampleLoader(training, config.only(WindowOptions), config.seed)
        trained = stages.fit("rpn", member, load, stages.rpn_budget())
        if config.rpn_share == 1 or trained.stopped:
            return stages.finish(trained, [trained.history])
        stages.hand_over(trained)

    proposals, first, _ = read_model(config.out / PROPOSALS_FILE)
    if first["examples"] != examples:
        raise UserError(f"{config.out}: was started on {first['examples']} examples, not {examples}. Start a new run.")
    fresh = RegionCNN(architecture, backbone)
    member = SavedLocalizer.of(read_model(config.out / RPN_FILE))
    stages.starts_trained &= member.rcnn is not None
    rcnn = member.rcnn or fresh
    rcnn.freeze(config.frozen_stages)
    member = member._replace(rcnn=rcnn)
    proposed = training.subset(proposals["images"].numpy())
    load = ExampleLoader(proposed, config.only(WindowOptions), config.seed, proposals["boxes"].numpy())
    before = first["history"][-1] | {"seconds": first["seconds"]}
    trained = stages.fit("rcnn", member, load, stages.rcnn_budget(first["seconds"]), before["step"])
    later = [line | {key: line[key] + before[key] for key in ("step", "epoch", "seconds")} for line in trained.history]
    return stages.finish(trained, [first["history"], later])


@dataclass
class _Stages:
    config: TrainConfig
    run: Run[TrainConfig]
    training: Annotations
    validation: Annotations
    steps: int
    """Of both stages together; 0 in a timed run."""
    starts_trained: bool
    validation_began: float = 0

    def rpn_budget(self) -> BudgetOptions:
        share, minutes = self.config.rpn_share, self.config.minutes
        return BudgetOptions(minutes=share * minutes) if minutes else BudgetOptions(steps=math.ceil(share * self.steps))

    def rcnn_budget(self, seconds: float = 0) -> BudgetOptions:
        """What the RPN leaves, which took `seconds` with its proposals. Overrunning costs the R-CNN at most half."""
        if minutes := self.config.minutes:
            left = (1 - self.config.rpn_share) * minutes
            return BudgetOptions(minutes=np.clip(minutes - seconds / 60, left / 2, left))
        return BudgetOptions(steps=max(self.steps - (self.rpn_budget().steps or 0), 1))

    def fit(
        self, stage: str, member: SavedLocalizer, load: ExampleLoader, budget: BudgetOptions, steps_before: int = 0
    ) -> Trained[Evaluation]:
        """Train the member's network of that name."""
        log.info("Training the %s.", {"rpn": "RPN", "rcnn": "R-CNN"}[stage])
        config, runtime = self.config.changed(**dict(budget)), self.run.runtime

        def having(network: Any) -> SavedLocalizer:
            return member._replace(**{stage: network})

        def validate(network: Any) -> Evaluation:
            self.validation_began = time.monotonic()
            return score_split(Localizer([having(network)], runtime), self.validation, tolerant=True)

        task: Task[Any, Evaluation] = Task(
            model=getattr(member, stage),
            files=load.split.files[load.examples.images],
            load=load,
            validate=validate,
            val_size=len(self.validation) * (config.proposals if member.rcnn else len(config.short_sides)),
            save=lambda network, path, _: having(network).save(path),
            metric="oracle_error",
            scorecard=Evaluation.scorecard,
            starts_trained=self.starts_trained,
            steps_before=steps_before,
            backbone_lr=config.backbone_lr,
        )
        if member.architecture.frozen_bn:
            recompute_bn(task.model, task, config, runtime)
            backbones.freeze_bn(task.model)
        return fit(task, config, self.run)

    def hand_over(self, trained: Trained[Evaluation]) -> None:
        """Save the trained RPN's proposals, and clear the folder for the second run of the loop."""
        out = self.config.out
        proposals = self._proposals(Localizer.load(out, **self.config.given("device", "precision")))
        seconds = (trained.history[-1]["seconds"] or 0) + time.monotonic() - self.validation_began
        if distributed.rank() == 0:
            facts = {"history": trained.history, "seconds": seconds, "examples": len(Examples.of(self.training).images)}
            write_model(out / PROPOSALS_FILE, proposals, facts)
            for name in "best.safetensors", STATE_FILE:
                (out / name).unlink(missing_ok=True)
            (out / "model.safetensors").replace(out / RPN_FILE)
        distributed.gather(None)

    def _proposals(self, localizer: Localizer) -> dict[str, torch.Tensor]:
        """For as many images as the R-CNN's budget can use: "images" [n], and their examples' "boxes" as shares."""
        config, examples, budget = self.config, Examples.of(self.training), self.rcnn_budget()
        order = np.random.default_rng(config.seed).permutation(len(self.training))
        order = order[: budget.steps and budget.steps * config.batch_size]
        deadline = time.monotonic() + 60 * PROPOSING_SHARE * (budget.minutes or math.inf)
        side, found = sorted(config.short_sides)[len(config.short_sides) // 2], dict[int, list[np.ndarray]]()
        for indices, images in batches_of(self.training, order, IMAGES_AT_ONCE).mine([], "Proposing"):
            queries = Queries(images, *examples.within(np.array(indices)))
            candidates = localizer.candidates(localizer.members[0], queries, side, whole=True)
            shares = map(torch.div, (own.proposals(config.proposals).boxes for own in candidates), queries.extents())
            boxes = (np.resize(own.half().numpy(), (config.proposals, 4)) for own in shares)
            counts = np.bincount(queries.owners).tolist()
            found |= {index: list(islice(boxes, count)) for index, count in zip(indices, counts, strict=True)}
            if time.monotonic() > deadline:
                break
        found = {index: boxes for share in distributed.gather(found) for index, boxes in share.items()}
        log.info("The R-CNN learns from the proposals in %d of the %d images.", len(found), len(self.training))
        return {"images": torch.tensor(list(found)), "boxes": torch.from_numpy(np.concatenate(list(found.values())))}

    def finish(self, trained: Trained[Evaluation], histories: list[Any]) -> Trained[Evaluation]:
        out = self.config.out
        history = [line for stage in histories for line in stage]
        for problem in trained.evaluation.problems:
            log.warning("The examples of a validation image count as missed. %s", problem.message)
        if distributed.rank() == 0:
            write_text(out / "metrics.jsonl", "".join(json.dumps(line) + "\n" for line in history))
            problems = [*trained.problems, *self.training.problems]
            write_report(out / "report.html", trained.evaluation, histories, self.config.portable(), problems)
            log.info("Wrote %s and report.html beside it.", out / "model.safetensors")
        return replace(trained, history=history)


def _with_examples(split: Annotations) -> Annotations:
    if not len(images := np.unique(Examples.of(split).images)):
        raise UserError(f"{split.source}: '{split.name}' has no object to localize. Choose another split.")
    return split.subset(images)


def _architecture(config: TrainConfig, training: Annotations, weights: Weights | None) -> LocalizerArchitecture:
    shared = {*GEOMETRY, "backbone", "backbone_options"}
    mean, std = normalisation(weights)
    facts: dict[str, Any] = {"classes": training.classes, "class_ids": training.class_ids, "mean": mean, "std": std}
    network: dict[str, Any] = {"arch": "fpn", "fpn_width": config.rpn_width, "frozen_bn": weights is not None}
    return LocalizerArchitecture(**config.model_dump(include=shared) | facts | network)
