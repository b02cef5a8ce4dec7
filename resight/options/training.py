"""The options of training that all tasks share, in a group for each part that reads them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from resight.errors import UserError
from resight.options.declaring import Fraction, Needs, Options, flag
from resight.options.groups import DeviceOptions, model_path

BUDGETS = ("epochs", "steps", "minutes")


class RunOptions(Options):
    """The run"""

    out: Path
    """Run folder to write. An existing run is never overwritten."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint."""
    validate_every: PositiveInt = 1
    """Epochs between validations. With --minutes, they also stay under a tenth of the time."""
    early_stop: PositiveInt | None = None
    """Early stopping's patience: stop after this many validations without a better score."""
    recompute_bn: NonNegativeInt = 0
    """Precise BN: average BN's statistics over so many batches, at most an epoch, before freezing or after training."""
    save_minutes: NonNegativeFloat = 5
    """Minutes between checkpoints."""
    tensorboard: bool = False
    """Also write TensorBoard events."""


class StartOptions(Options):
    """The network to start from"""

    backbone: str | None = None
    """A name that the models command lists. By default that of --weights, or one that suits the data and device."""
    backbone_options: dict[str, Any] = Field(default_factory=dict)
    """Options of the backbone's family, as YAML: '{shortcut: A}'."""
    weights: str = "auto"
    """Pretrained weights: a run, model file, state dict, timm/NAME or none. By default ImageNet's, if published."""


def _as_one_step(steps: Any) -> Any:
    return {"Compose": {"transforms": list(steps)}} if isinstance(steps, list | tuple) else steps


class TransformOptions(Options):
    """Your own augmentation"""

    transform: Annotated[dict[str, Any] | None, BeforeValidator(_as_one_step)] = None
    """Steps of albumentations, applied before all other augmentation: '[{Rotate: {limit: 15, p: 0.5}}, MotionBlur]'."""


class BudgetOptions(Options):
    """How long to train"""

    epochs: PositiveInt | None = None
    """Train for this many epochs."""
    steps: PositiveInt | None = None
    """Train for this many updates."""
    minutes: PositiveFloat | None = None
    """Train for this long, with the schedule fitted to it. Start-up and the final evaluation come on top."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if sum(getattr(self, name) is not None for name in BUDGETS) > 1:
            raise ValueError("Give only one of --epochs, --steps and --minutes.")
        return self

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, name) for name in BUDGETS)


class BatchOptions(Options):
    """Batches"""

    batch_size: PositiveInt = 128
    """Images in one update, over all processes and accumulated passes."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: split each batch into this many passes, to save memory."""
    seed: NonNegativeInt = 0
    """Seed of initial weights, order and augmentation."""
    workers: NonNegativeInt | None = None
    """Data loading processes. By default up to 12 for each GPU, and none on a CPU or for images held in memory."""


class OptimizerOptions(Options):
    """Optimiser"""

    optimizer: Literal["sgd", "adam", "adamw", "muon", "rmsprop"] = "sgd"
    """muon is AdamW with orthogonal steps for convolutions. rmsprop is TensorFlow's, as in the Inception paper."""
    lr: PositiveFloat = 0.1
    """Peak learning rate."""
    lr_batch_size: PositiveInt | None = None
    """The batch size that --lr is meant for; the rate then follows the real one. A recipe's own by default."""
    momentum: Fraction = 0.9
    """Momentum, or Adam's first beta."""
    nesterov: Annotated[bool, Needs("optimizer", "sgd")] = False
    """Nesterov momentum."""
    weight_decay: NonNegativeFloat = 1e-4
    """Weight decay."""
    decay_all: bool = False
    """Decay biases and BN parameters too."""
    clip_norm: PositiveFloat | None = None
    """Gradient clipping: the largest norm of the whole gradient."""
    average: Annotated[float, Field(gt=0, lt=1)] | None = None
    """EMA decay: validate and save an exponential moving average of the weights."""


class ScheduleOptions(Options):
    """Learning rate schedule"""

    schedule: Literal["cosine", "linear", "step", "exponential", "plateau", "constant"] = "cosine"
    """Learning rate schedule."""
    warmup: Fraction = 0.05
    """Share of the run over which the rate rises from zero."""
    warmup_until_error: Annotated[Fraction | None, Needs("task", "classification")] = None
    """Train at a tenth of the rate until the training error is below this."""
    milestones: Annotated[tuple[Fraction, ...], Needs("schedule", "step")] = (0.5, 0.75)
    """The shares of the run at which the rate is multiplied by --gamma."""
    gamma: Annotated[Fraction, Needs("schedule", "step", "exponential", "plateau")] = 0.1
    """Factor by which the rate is cut."""
    decay_epochs: Annotated[PositiveInt, Needs("schedule", "exponential", "plateau")] = 2
    """exponential: epochs between cuts. plateau: validations without a better score before a cut."""


class LoopOptions(
    RunOptions, StartOptions, BudgetOptions, BatchOptions, OptimizerOptions, ScheduleOptions, DeviceOptions
):
    """What every task's `TrainConfig` has."""

    task: ClassVar[str] = ""
    """Its name in stored files, and the folder of its shipped recipes."""

    @classmethod
    def without_effect(cls, values: Mapping[str, Any]) -> dict[str, Needs]:
        """The options that these values leave with nothing to do, and what each needs."""
        values = {"task": cls.task, **values}
        return {
            name: mark
            for name, field in cls.model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Needs) and mark.option in values and values[mark.option] not in mark.values
        }

    def require_effect(self, given: Mapping[str, Any]) -> None:
        """Refuse the user's options that this complete config would ignore."""
        for name, needs in self.without_effect(dict(self)).items():
            if given.get(name) and given[name] != type(self).model_fields[name].default:
                actual = Needs(needs.option, getattr(self, needs.option))
                raise UserError(f"{flag(name)} has no effect with {actual}. It needs {needs}; else leave it out.")

    def paths(self, name: str) -> list[Path]:
        """Those in an option's value, which may be several."""
        value = getattr(self, name, None)
        return [item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, Path)]

    def portable(self) -> dict[str, Any]:
        """Plain values with absolute paths, which mean the same from any working directory."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(item) for item in value]
            return str(value.resolve()) if isinstance(value, Path) else value

        values = {name: plain(value) for name, value in self}
        weights = model_path(self.weights)
        return values | ({"weights": plain(weights)} if weights.is_file() else {})
