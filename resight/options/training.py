"""The options of training that all tasks share, in a group for each part that reads them."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from resight.options.declaring import Fraction, Options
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
    """Precise BN: average the BN statistics over this many batches, before freezing or else after training."""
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
    """Data loading processes. By default none on a CPU, whose cores are busy training, and up to 12 for each GPU."""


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
    nesterov: bool = False
    """Nesterov momentum for SGD."""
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
    warmup_until_error: Fraction | None = None
    """Train at a tenth of the rate until the training error is below this."""
    milestones: tuple[Fraction, ...] = (0.5, 0.75)
    """step: the shares of the run at which the rate is multiplied by --gamma."""
    gamma: Fraction = 0.1
    """Factor of each cut of the step, exponential and plateau schedules."""
    decay_epochs: PositiveInt = 2
    """exponential: epochs between cuts. plateau: validations without a better score before a cut."""


class LoopOptions(
    RunOptions, StartOptions, BudgetOptions, BatchOptions, OptimizerOptions, ScheduleOptions, DeviceOptions
):
    """What every task's `TrainConfig` has."""

    task: ClassVar[str] = ""
    """Its name in stored files, and the folder of its shipped recipes."""

    def portable(self) -> dict[str, Any]:
        """Plain values with absolute paths, which mean the same from any working directory."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(item) for item in value]
            return str(value.resolve()) if isinstance(value, Path) else value

        values = {name: plain(value) for name, value in self}
        weights = model_path(self.weights)
        return values | ({"weights": plain(weights)} if weights.is_file() else {})
