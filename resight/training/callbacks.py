"""The user's own functions, which follow a run and can end it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from torch import nn


@dataclass
class Event:
    """What a callback is given after each step and each validation. Only the first process calls callbacks."""

    kind: Literal["step", "validation"]
    step: int
    """Updates so far."""
    epoch: float
    metrics: Mapping[str, float | None]
    """A step's "loss", its parts and "lr", or a validation's scores. A step that was skipped has no event."""
    model: nn.Module = field(repr=False)
    """The network that is being trained, or the one that was validated, which may be its moving average."""
    stopped: bool = False

    def stop(self) -> None:
        """End training here. The model is still validated and saved, and the run can be resumed."""
        self.stopped = True


type Callback = Callable[[Event], object]
