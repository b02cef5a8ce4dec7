"""Training a classifier with the shared loop."""

__lazy_modules__ = ["resight.training.transforms"]  # albumentations takes a second to import

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import backbones
from classification.config import AugmentationOptions, LossOptions, TrainConfig, ViewOptions
from classification.data import DataSet, Split
from classification.data.cifar import download
from classification.data.holdout import validated_on
from classification.evaluation import Evaluation, log_left_out, score
from classification.inference.classifier import Classifier
from classification.inference.views import Framing
from classification.model import Model, Normalise, framing_of
from classification.report import write_report
from classification.training import augmentation
from classification.training.defaults import resolve
from classification.training.loading import Loader
from resight.allocator import return_huge_blocks
from resight.checkpoints.model_files import Weights
from resight.data.class_map import renamed_in_model
from resight.errors import UserError, log
from resight.runtime import distributed
from resight.runtime.devices import Runtime
from resight.training import Callback, Fingerprint, Task, Trained, fit, start
from resight.training.holdout import keep_holdout, precedent_of
from resight.training.transforms import Transform, with_transform

PIXELS_FOR_STATISTICS = 5000 * 32**2


class Learner(nn.Module):
    """A model with its augmentation and its losses."""

    def __init__(self, model: Model, options: LossOptions) -> None:
        super().__init__()
        self.model, self.smoothing, self.auxiliary_weight = model, options.label_smoothing, options.auxiliary_weight

    def forward(self, squares: Tensor, labels: Tensor, drawn: augmentation.Augmentation) -> dict[str, Tensor]:
        """`squares` is uint8 [B, side, side, 3], and `labels` [B]."""
        normalise = self.model.normalise
        images = augmentation.apply(normalise(squares), drawn, normalise.std)
        logits, auxiliary = self.model.net.logits_with_auxiliary(images)
        targets = torch.zeros_like(logits, dtype=torch.float32).scatter_(1, labels[:, None], 1.0)  # [B, classes]
        targets = targets.lerp(targets.roll(1, 0), 1 - drawn.kept)
        scalars = {"class_loss": self._loss(logits, targets)}
        if auxiliary is not None:
            scalars["auxiliary_loss"] = self.auxiliary_weight * self._loss(auxiliary, targets)
        return scalars | {"error": 1 - targets.gather(1, logits.argmax(1, keepdim=True)).mean()}

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), targets, label_smoothing=self.smoothing)


def train(
    config: TrainConfig, *, transform: "Transform | None" = None, callbacks: Sequence[Callback] = ()
) -> Trained[Evaluation]:
    """Train a classifier into the run folder `config.out`, and score its final weights."""
    with start(config if transform is None else with_transform(config, transform), callbacks) as run:
        if name := run.given.download:
            distributed.on_first(lambda: download(name, run.given.data))
        config, task, training, validation = training_task(run.given, run.runtime, transform)
        run.begin(config, _fingerprint(training), _fingerprint(validation))
        keep_holdout(config.out, validated_on(validation, training), validation.files.tolist())
        trained = fit(task, config, run)
        for problem in trained.evaluation.problems[len(validation.problems) :]:
            log.warning("A validation image counts as wrong. %s", problem.message)
        problems = [*training.problems, *trained.problems]
        if distributed.rank() == 0:
            write_report(config.out / "report.html", trained.evaluation, trained.history, config.portable(), problems)
        return replace(trained, problems=problems)


def training_task(
    given: TrainConfig, runtime: Runtime, transform: "Transform | None" = None
) -> tuple[TrainConfig, Task[Learner, Evaluation], Split, Split]:
    """The options with nothing left open, the task for the loop, and its training and validation splits."""
    training, validation = DataSet(given.data, given).for_training(
        given.train_split, given.val_split, precedent_of(given)
    )
    training = training if given.keep_copies else training.without_copies_of(validation)
    log.info(
        "Training on %d images of %d classes and validating on %d, on %s.",
        *(len(training), len(training.classes), len(validation), runtime),
    )
    log_left_out(training)
    log_left_out(validation)
    if runtime.on_cpu and runtime.dtype == torch.float32:
        return_huge_blocks()  # a fifth less memory, and such steps are slow enough to hide most of the page faults
    config, weights = resolve(given, runtime, training, validation)
    if weights and config.class_map and (before := weights.description.get("classes")):
        renamed = renamed_in_model(before, training.classes, config.class_map)
        weights = weights._replace(description={**weights.description, "classes": renamed})
    model = _starting_model(config, weights, training)
    weighted = given.auxiliary_weight not in (0, LossOptions().auxiliary_weight)
    if weighted and not given.resume and getattr(model.net, "auxiliary", None) is None:
        raise UserError(f"--auxiliary-weight: {model.backbone} has no auxiliary classifier. Leave it out.")
    loader = Loader(training, config.only(AugmentationOptions), model.framing, config.seed, transform)
    splits = {"train_split": training.name, **validated_on(validation, training).described()}
    task: Task[Learner, Evaluation] = Task(
        model=Learner(model, config.only(LossOptions)),
        files=training.files,
        load=loader,
        in_memory=loader.held is not None,
        replayable=backbones.is_built_in(model.backbone) and not (config.mixup or config.cutmix),
        validate=lambda learner: score(Classifier.of(learner.model, runtime), validation, tolerant=True),
        val_size=len(validation),
        scorecard=Evaluation.scorecard,
        save=lambda learner, path, _: learner.model.save(path, **splits),
        metric="top1",
        starts_trained=weights is not None and set(weights.description.get("classes", ())) == set(training.classes),
    )
    return config, task, training, validation


def _fingerprint(split: Split) -> Fingerprint:
    labels = split.labels.astype("<i8")
    return Fingerprint.of(split.classes, split.paths, lambda image: labels[image], split.pixels)


def _starting_model(config: TrainConfig, weights: Weights | None, training: Split) -> Model:
    assert config.backbone is not None
    framing = framing_of(weights, config.backbone, config.backbone_options)
    framing = replace(framing, image_size=config.size, crop_fraction=config.crop_fraction, mirrored=config.flip)
    normalise = Normalise.of(weights) if weights else None
    if normalise is None or (config.pixel_mean and normalise.pixel_mean is None):
        pixels = _some_pixels(training, framing)
        if normalise is None:
            # A channel that never varies must not be divided by zero.
            normalise = Normalise(pixels.mean((0, 2, 3)), pixels.std((0, 2, 3)).clamp(min=0.01))
        normalise.pixel_mean = pixels.mean(0) if config.pixel_mean else None
    model = Model(config.backbone, config.backbone_options, list(training.classes), framing, normalise)
    if weights:
        log.info("%s: %s.", weights.source, model.start_from(weights))
    return model


def _some_pixels(split: Split, framing: Framing) -> Tensor:
    """The central crops of an even sample of the images, [n, 3, size, size] in 0..1."""
    sample, centre = split.sample(max(500, PIXELS_FOR_STATISTICS // framing.image_size**2)), ViewOptions()
    crops, _ = sample.attempt(
        lambda index: framing.views(sample.image(index, 2 * framing.short_side), centre)[0], range(len(sample))
    )
    return torch.from_numpy(np.stack(list(crops.values()))).permute(0, 3, 1, 2).contiguous() / 255
