"""The one training loop. A task supplies a module that returns losses, batches, validation and saving."""

from resight.training.callbacks import Callback, Event
from resight.training.fingerprints import Fingerprint
from resight.training.loop import Trained, fit
from resight.training.run import Run, start
from resight.training.statistics import recompute_bn
from resight.training.task import Batch, Task

__all__ = ["Batch", "Callback", "Event", "Fingerprint", "Run", "Task", "Trained", "fit", "recompute_bn", "start"]
