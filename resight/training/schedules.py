"""The state of a run, and the learning rate that follows from it."""

import math
from dataclasses import dataclass, field

from resight.options.training import ScheduleOptions

ERROR_SMOOTHING = 0.1


@dataclass
class RunState:
    """All that a run remembers besides weights and the optimiser."""

    step: int = 0
    seconds: float = 0.0
    best: float | None = None
    start_score: float | None = None
    """Of the starting model, if it was a finished one."""
    validations_since_best: int = 0
    plateaus: int = 0
    smoothed_error: float = 1.0
    lowest_error: float = 1.0
    history: list[dict[str, float | None]] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)

    def note_error(self, error: float) -> None:
        self.smoothed_error += ERROR_SMOOTHING * (error - self.smoothed_error)
        self.lowest_error = min(self.lowest_error, self.smoothed_error)

    def note_score(self, score: float, patience: int) -> bool:
        """Record a validation, in which higher is better. True if it is the best so far."""
        if self.best is None or score > self.best:
            self.best, self.validations_since_best = score, 0
            return True
        self.validations_since_best += 1
        self.plateaus += self.validations_since_best % patience == 0
        return False


def lr_factor(options: ScheduleOptions, share: float, epoch: int, state: RunState) -> float:
    """The factor on the peak rate once `share` of the run's steps or time has passed."""
    warmed = min(share / options.warmup, 1.0) if options.warmup else 1.0
    if options.warmup_until_error is not None and state.lowest_error >= options.warmup_until_error:
        warmed *= 0.1
    decayed = min(max(share - options.warmup, 0.0) / max(1 - options.warmup, 1e-9), 1.0)
    factors = {
        "cosine": (1 + math.cos(math.pi * decayed)) / 2,
        "linear": 1 - decayed,
        "step": options.gamma ** sum(share >= milestone for milestone in options.milestones),
        "exponential": options.gamma ** (epoch // options.decay_epochs),
        "plateau": options.gamma**state.plateaus,
        "constant": 1.0,
    }
    return warmed * factors[options.schedule]
