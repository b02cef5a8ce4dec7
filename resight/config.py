"""Options that all tasks share. Flags, YAML keys, `--help` and validation derive from these fields."""

import warnings
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from resight.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "fp32", "bf16", "fp16"]
Group = TypeVar("Group", bound="Options")
BUDGETS = ("epochs", "steps", "minutes")


class Options(BaseModel):
    """Keyword-only, immutable and checked on construction. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UserError(" ".join(self._explain(fault) for fault in error.errors())) from None

    @field_validator("*", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any, info: ValidationInfo) -> Any:
        """Let `data: folder` stand for `data: [folder]`."""
        several = value_type(cls.model_fields[info.field_name or ""].annotation) is tuple
        return (value,) if several and isinstance(value, str | PathLike | int | float) else value

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Of those values that this class declares, which are removed from `values`."""
        return cls(**{name: values.pop(name) for name in cls.model_fields if name in values})

    def given(self, *names: str) -> dict[str, Any]:
        """The options that were set, rather than left to their defaults; of `names`, if there are any."""
        return {name: getattr(self, name) for name in names or type(self).model_fields if name in self.model_fields_set}

    def given_beyond(self, group: type["Options"]) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name not in group.model_fields}

    def only(self, group: type[Group]) -> Group:
        """The options that `group` declares, as an instance of it."""
        return group(**{name: getattr(self, name) for name in group.model_fields})

    def changed(self, **values: Any) -> Self:
        """A copy with these values, checked like the original."""
        return type(self)(**(self.given() | values))

    def completed(self, **choices: Any) -> Self:
        """A copy with `choices` in place of the defaults. Whatever was set stays."""
        return type(self)(**(choices | self.given()))

    @classmethod
    def _explain(cls, fault: Any) -> str:
        if not fault["loc"]:
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, 1)
            return f"There is no option '{name}'." + (f" Did you mean '{close[0]}'?" if close else "")
        if fault["type"] == "missing" and len(fault["loc"]) == 1:
            return f"{flag(name)} is required."
        return f"{flag(name)}: {fault['msg']}, not {fault['input']!r}."


def model_path(source: str | Path) -> Path:
    """A run folder stands for its final model."""
    return Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(annotation: Any) -> Any:
    """An annotation's outer type, past `| None` and constraints: bool, tuple, dict, Literal..."""
    origin = get_origin(annotation)
    return value_type(get_args(annotation)[0]) if origin in (Union, UnionType, Annotated) else origin or annotation


class DeviceOptions(Options):
    """Hardware"""

    device: str = "auto"
    """cpu, cuda, cuda:N or mps; auto takes a CUDA GPU if there is one."""
    precision: Precision = "auto"
    """auto is bf16 where the hardware has it natively, fp16 on older GPUs, and otherwise fp32."""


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
    """Split each batch into this many passes, to save memory."""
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
    """Clip the norm of the whole gradient to this."""
    average: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Evaluate and save a moving average of the weights, with this decay."""
    schedule: Literal["cosine", "linear", "step", "exponential", "plateau", "constant"] = "cosine"
    """How the rate falls over the run."""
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
    """Model file, hub name, torchvision state dict or none. auto is the backbone's ImageNet weights, if published."""
    epochs: PositiveInt | None = None
    """Train for this many epochs."""
    steps: PositiveInt | None = None
    """Train for this many updates."""
    minutes: PositiveFloat | None = None
    """Train for this long, with the schedule fitted to it. Start-up and the final evaluation come on top."""
    recompute_bn: NonNegativeInt = 0
    """Set the BN statistics to plain averages over this many batches: before freezing, or else after training."""
    seed: NonNegativeInt = 0
    """Seed of initial weights, order and augmentation."""
    resume: bool = False
    """Continue the run in --out from its last save."""
    validate_every: PositiveInt = 1
    """Epochs between validations. With --minutes, they also stay under a tenth of the time."""
    early_stop: PositiveInt | None = None
    """Stop after this many validations without a better score."""
    save_minutes: NonNegativeFloat = 5
    """Minutes between saves of the resume state."""
    workers: NonNegativeInt | None = None
    """Loading processes. By default none on a CPU, whose cores are busy training, and up to 12 for each GPU."""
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

    task: ClassVar[str]
    """The folder of this task's shipped recipes."""

    def portable(self) -> dict[str, Any]:
        """Plain values with absolute paths, which mean the same from any working directory."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(item) for item in value]
            return str(value.resolve()) if isinstance(value, Path) else value

        values = {name: plain(value) for name, value in self}
        weights = model_path(self.weights)
        return values | ({"weights": plain(weights)} if weights.is_file() else {})
