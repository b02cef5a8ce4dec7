"""The one training loop. A task supplies a module that returns losses, batches, validation and saving."""

# A model that only declares its parameter groups needs none of these.
__lazy_modules__ = [
    "resight.training.callbacks",
    "resight.training.fingerprints",
    "resight.training.loop",
    "resight.training.run",
    "resight.training.statistics",
    "resight.training.task",
]

from resight.training.callbacks import Callback, Event
from resight.training.fingerprints import Fingerprint
from resight.training.loop import Trained, fit
from resight.training.run import Run, start
from resight.training.statistics import recompute_bn
from resight.training.task import Batch, Task

__all__ = ["Batch", "Callback", "Event", "Fingerprint", "Run", "Task", "Trained", "fit", "recompute_bn", "start"]
