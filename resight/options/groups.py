"""The options that all tasks share."""

import warnings
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from resight.errors import UserError
from resight.options.declaring import Fraction, Options

Precision = Literal["auto", "fp32", "bf16", "fp16"]
BUDGETS = ("epochs", "steps", "minutes")


def model_path(source: str | Path) -> Path:
    """A run folder stands for its final model."""
    return Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)


class DeviceOptions(Options):
    """Hardware"""

    device: str = "auto"
    """cpu, cuda, cuda:N or mps; auto takes a CUDA GPU if there is one."""
    precision: Precision = "auto"
    """Mixed precision (AMP). auto is bf16 where the hardware has it, fp16 on older GPUs, and otherwise fp32."""


with warnings.catch_warnings(action="ignore"):  # the field hides only a deprecated method of pydantic

    class JsonOptions(Options):
        """For scripts"""

        json: Path | None = None  # type: ignore[assignment]
        """Write the results to this file."""

        def check_json(self, own_key: str) -> None:
            """--json is easily taken for the place to name a COCO file. Replace only a file with our own key."""
            content = self.json.read_bytes().strip() if self.json and self.json.is_file() else b""
            if content and f'"{own_key}"'.encode() not in content:
                raise UserError(f"{self.json}: holds something else, and --json would overwrite it. Name a new file.")


class OptimizerOptions(Options):
    """Optimiser and schedule"""

    batch_size: PositiveInt = 128
    """Images in one update, over all processes and accumulated passes."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: split each batch into this many passes, to save memory."""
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


class RunOptions(Options):
    """The run"""

    out: Path
    """Run folder to write. An existing run is never overwritten."""
    backbone: str | None = None
    """A name that the models command lists. By default that of --weights, or one that suits the data and device."""
    backbone_options: dict[str, Any] = Field(default_factory=dict)
    """Options of the backbone's family, as YAML: '{shortcut: A}'."""
    weights: str = "auto"
    """Pretrained weights: a run, model file, state dict, timm/NAME or none. By default ImageNet's, if published."""
    epochs: PositiveInt | None = None
    """Train for this many epochs."""
    steps: PositiveInt | None = None
    """Train for this many updates."""
    minutes: PositiveFloat | None = None
    """Train for this long, with the schedule fitted to it. Start-up and the final evaluation come on top."""
    recompute_bn: NonNegativeInt = 0
    """Precise BN: average the BN statistics over this many batches, before freezing or else after training."""
    seed: NonNegativeInt = 0
    """Seed of initial weights, order and augmentation."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint."""
    validate_every: PositiveInt = 1
    """Epochs between validations. With --minutes, they also stay under a tenth of the time."""
    early_stop: PositiveInt | None = None
    """Early stopping's patience: stop after this many validations without a better score."""
    save_minutes: NonNegativeFloat = 5
    """Minutes between checkpoints."""
    workers: NonNegativeInt | None = None
    """Data loading processes. By default none on a CPU, whose cores are busy training, and up to 12 for each GPU."""
    tensorboard: bool = False
    """Also write TensorBoard events."""

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if sum(getattr(self, name) is not None for name in BUDGETS) > 1:
            raise ValueError("Give only one of --epochs, --steps and --minutes.")
        return self

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, name) for name in BUDGETS)


class LoopOptions(DeviceOptions, OptimizerOptions, RunOptions):
    """All that the training loop reads."""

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
