"""The loop: when to update, log, validate, save and stop."""

import shlex
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from torch import nn

from resight.console import percent, progress
from resight.errors import Problem, UserError, log, some_of
from resight.options.training import BatchOptions, LoopOptions, OptimizerOptions, ScheduleOptions
from resight.report.scorecard import SCORECARD_FILE
from resight.runtime import distributed
from resight.runtime.devices import explaining_out_of_memory
from resight.runtime.signals import caught_signals, exit_for
from resight.training.batches import BatchPlan, load_batches
from resight.training.callbacks import Event
from resight.training.optimizers import peak_lr
from resight.training.run import Run
from resight.training.schedules import RunState, lr_factor
from resight.training.statistics import recompute_bn
from resight.training.task import Batch, Scored, Task
from resight.training.updates import Updater

MAX_FAILED_STEPS, OF_THE_LAST = 5, 20
RECORDS_PER_RUN = 100
TRAINING_PER_VALIDATION = 12
"""In a timed run, seconds of training for each second of validation."""


@dataclass(frozen=True)
class Trained[Evaluation: Scored]:
    evaluation: Evaluation
    """Of the final weights."""
    history: list[dict[str, float | None]]
    """The lines of metrics.jsonl."""
    problems: list[Problem]
    stopped: bool = False
    """Whether a callback ended the run."""


def fit[Model: nn.Module, Evaluation: Scored](
    task: Task[Model, Evaluation], config: LoopOptions, run: Run[Any]
) -> Trained[Evaluation]:
    """Train, and fill the run folder. On Ctrl-C or SIGTERM, save and raise KeyboardInterrupt or SystemExit."""
    with explaining_out_of_memory("Raise --accumulate, or lower --batch-size or the image size."):
        return _Loop(task, config, run).train()


class _Loop[Model: nn.Module, Evaluation: Scored]:
    def __init__(self, task: Task[Model, Evaluation], config: LoopOptions, run: Run[Any]) -> None:
        self.task, self.config, self.runtime, self.folder = task, config, run.runtime, run.folder
        self.batching, self.schedule = config.only(BatchOptions), config.only(ScheduleOptions)
        self.plan = BatchPlan.of(task, self.batching)
        self.total_steps = config.steps or (config.epochs or 1) * self.plan.steps_per_epoch
        self.updater = Updater(
            task.model, config.only(OptimizerOptions), run.runtime, task.replayable, task.backbone_lr
        )
        self.state = self.folder.restore(self.updater, self.plan) if config.resume else RunState()
        self.callbacks, self.stopped = run.callbacks if self.folder.writes else (), False
        self.stop_wanted = False
        """By a callback. `stopped` follows once the other processes have heard."""
        self.unrecorded: list[dict[str, float]] = []
        self.failures: deque[int] = deque(maxlen=MAX_FAILED_STEPS)
        self.saved_at = self.validated_at = self.state.seconds
        self.validation_seconds: float | None = None
        if self.state.step:
            log.info("Resuming %s at step %d.", config.out, self.state.step)

    @property
    def share(self) -> float:
        """How much of the budget is spent."""
        minutes = self.config.minutes
        return self.state.seconds / (60 * minutes) if minutes else self.state.step / self.total_steps

    @property
    def finished(self) -> bool:
        return self.stopped or self.share >= 1 or self.state.validations_since_best == self.config.early_stop

    def train(self) -> Trained[Evaluation]:
        if self.task.starts_trained and self.state.step == 0 and self.state.start_score is None:
            self._validate(first=True)
        with caught_signals() as signals:
            self._spend_budget(signals)
            evaluation = self._finish()
            if number := distributed.maximum([max(signals, default=0)])[0]:
                self._leave(int(number))
        problems = {file: text for found in distributed.gather(self.state.problems) for file, text in found.items()}
        return Trained(evaluation, self.state.history, [Problem(*it) for it in problems.items()], self.stopped)

    def _spend_budget(self, signals: list[int]) -> None:
        config, state = self.config, self.state
        batches = load_batches(self.task, self.batching, self.runtime.device, state.step)
        started = time.monotonic() - state.seconds
        self.task.model.train()
        with closing(batches), progress("Training", self.share) as show:
            while not self.finished:
                share_before = self.share
                loss = self._step([next(batches) for _ in range(config.accumulate)])
                # One clock and one decision to stop, or the processes would fall out of step.
                seconds = time.monotonic() - started if self.folder.writes else 0.0
                state.seconds, number, stop = distributed.maximum([seconds, max(signals, default=0), self.stop_wanted])
                self.stopped = bool(stop)
                epoch, position = divmod(state.step, self.plan.steps_per_epoch)
                show(self.share, f"epoch {epoch + 1}  loss {loss:.3f}  {self._images_per_second():.1f} img/s")
                if int(self.share * RECORDS_PER_RUN) > int(share_before * RECORDS_PER_RUN):
                    self._record_training()
                if position == 0 and epoch % config.validate_every == 0 and self._can_afford_validation():
                    self._validate()
                if number:
                    self._save_interrupted()
                    self._leave(int(number))
                if state.seconds - self.saved_at >= 60 * config.save_minutes:
                    self._save_state()
        self._save_state()

    def _finish(self) -> Evaluation:
        recompute_bn(self.updater.evaluated, self.task, self.config, self.runtime)
        self._save_model("model", None)  # first without its scores, so that a failing evaluation loses nothing
        evaluation = self._validate(final=True)
        if self.state.start_score is not None and self._score(evaluation) < self.state.start_score:
            log.warning("The last weights score worse than the starting model, so the run returns to its best ones.")
            self.updater.evaluated.load_state_dict(self.updater.kept)
            evaluation = self._validate(final=True)
        self._save_model("model", evaluation)
        if self.task.scorecard and self.folder.writes:
            card = replace(self.task.scorecard(evaluation), hardware=str(self.runtime))
            card.write(self.folder.path / SCORECARD_FILE)
        return evaluation

    def _step(self, passes: list[Batch]) -> float:
        state, config = self.state, self.config
        for file, message in (problem for batch in passes for problem in batch.problems):
            if file not in state.problems:
                state.problems[file] = message
                log.error("Training goes on without an image. %s", message)
        # Seeded by the step, so that resuming needs no generator state.
        torch.manual_seed(int(np.random.default_rng([config.seed, state.step, distributed.rank()]).integers(2**62)))
        share = self.share if config.minutes else (state.step + 0.5) / self.total_steps
        factor = lr_factor(self.schedule, share, state.step // self.plan.steps_per_epoch, state)
        lr = peak_lr(self.updater.options, self.plan.batch_size) * factor
        scalars = self.updater.update([batch.inputs for batch in passes], lr)
        if scalars is None:
            self._note_failure()
        else:
            self.unrecorded.append(scalars | {"lr": lr})
            if config.warmup_until_error is not None:
                state.note_error(*distributed.maximum([scalars.get("error", 0.0)]))
        state.step += 1
        if scalars:
            self._call_back("step", self.unrecorded[-1], self.task.model)
        return scalars["loss"] if scalars else float("nan")

    def _call_back(self, kind: Literal["step", "validation"], metrics: Mapping[str, Any], model: Model) -> None:
        step = self.task.steps_before + self.state.step
        for callback in self.callbacks:
            callback(event := Event(kind, step, step / self.plan.steps_per_epoch, dict(metrics), model))
            self.stop_wanted |= event.stopped

    def _note_failure(self) -> None:
        step = self.state.step
        epoch, position = divmod(step, self.plan.steps_per_epoch)
        names = some_of([str(file) for file in self.task.files[self.plan.epoch(epoch)[position]]], 16)
        self.failures.append(step)
        if len(self.failures) == MAX_FAILED_STEPS and step - self.failures[0] < OF_THE_LAST:
            raise UserError(
                f"The loss or its gradient was not finite in {MAX_FAILED_STEPS} of the last {OF_THE_LAST} steps, most "
                f"recently on {names}. Check these images, lower --lr or try --precision fp32."
            )
        log.warning("Skipped step %d, whose loss or gradient is not finite, on %s.", step + 1, names)

    def _images_per_second(self) -> float:
        return self.state.step * self.plan.batch_size / max(self.state.seconds, 1e-9)

    def _record(self, values: dict[str, float | None]) -> None:
        state = self.state
        when = {"step": state.step, "epoch": state.step / self.plan.steps_per_epoch, "seconds": round(state.seconds, 2)}
        self.folder.record(state, when | values, self.task.steps_before)

    def _record_training(self) -> None:
        if self.unrecorded:
            self._record({name: fmean(step[name] for step in self.unrecorded) for name in self.unrecorded[0]})
            self.unrecorded.clear()

    def _can_afford_validation(self) -> bool:
        if self.finished or not self.config.minutes:
            return not self.finished
        cost = self.validation_seconds or 0.5 * self.task.val_size / self._images_per_second()
        since, left = self.state.seconds - self.validated_at, 60 * self.config.minutes - self.state.seconds
        return since > TRAINING_PER_VALIDATION * cost and left > TRAINING_PER_VALIDATION / 2 * cost

    def _validate(self, first: bool = False, final: bool = False) -> Evaluation:
        model, state, started = self.updater.evaluated, self.state, time.monotonic()
        self._record_training()
        distributed.share_buffers(model)
        evaluation = self.task.validate(model.eval())
        self._call_back("validation", evaluation.summary, model)
        self.task.model.train()
        self._record({f"val_{name}": value for name, value in evaluation.summary.items()})
        score, epoch = self._score(evaluation), state.step / self.plan.steps_per_epoch
        log.info("Epoch %.4g: validation %s %s", epoch, self.task.metric, percent(abs(score)))
        if first:
            state.start_score = score
        if state.note_score(score, self.config.decay_epochs):
            self._save_model("best", evaluation)
            if state.start_score is not None:
                self.updater.keep()
            if self.stopped or not final:
                self._save_state()  # or a resumed run might replace this best model with a worse one
        self.validation_seconds, stop = distributed.maximum([time.monotonic() - started, self.stop_wanted])
        self.stopped, self.validated_at = bool(stop), state.seconds + (0 if first else self.validation_seconds)
        return evaluation

    def _score(self, evaluation: Evaluation) -> float:
        """Higher is better."""
        score = evaluation.summary[self.task.metric] or 0.0
        return -score if self.task.metric.endswith("error") else score

    def _save_model(self, name: str, evaluation: Evaluation | None) -> None:
        self.folder.save_model(name, self.state, lambda path: self.task.save(self.updater.evaluated, path, evaluation))

    def _save_state(self) -> None:
        self.folder.save(self.state, self.updater, self.plan)
        self.saved_at = self.state.seconds

    def _save_interrupted(self) -> None:
        self._save_state()
        self._save_model("model", None)  # first, because a scheduler that sent SIGTERM may not wait
        if self.task.validate_briefly:
            distributed.share_buffers(self.updater.evaluated)
            self._save_model("model", self.task.validate_briefly(self.updater.evaluated.eval()))

    def _leave(self, signal_number: int) -> NoReturn:
        out = shlex.quote(str(self.folder.path))
        log.warning(
            "Stopped at step %d. Continue with --out %s --resume.", self.task.steps_before + self.state.step, out
        )
        distributed.gather(None)  # torchrun kills the other processes once one has left
        raise exit_for(signal_number)
