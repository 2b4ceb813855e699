"""The training loop itself."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from minigrad._base.atomic_files import Path
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor
from minigrad.amp import GradScaler
from minigrad.data._samplers import count_groups
from minigrad.nn.utils import clip_grad_norm_
from minigrad.optim import Optimizer
from minigrad.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from minigrad.training._accumulation import Accumulation
from minigrad.training._display import Display
from minigrad.training._history import History
from minigrad.training._interrupts import Interrupts
from minigrad.training._measuring import Evaluator, Tally, keeping_modes, padded_batch, pooled
from minigrad.training._run import Diverged, Run


@dataclass
class Loop:
    evaluator: Evaluator
    optimizer: Optimizer
    loader: Iterable[Any]
    epochs: int
    accumulate: int
    accumulation: Accumulation
    validation: Iterable[Any] | None
    schedule: LRScheduler | None
    schedule_every: str
    patience: int | None
    monitor: str
    sign: int  # times the monitored value, lower is better
    max_grad_norm: float | None
    scaler: GradScaler
    checkpoint: Path | None
    run: Run
    display: Display
    interrupts: Interrupts = field(default_factory=Interrupts)
    # Whether the state is one that an unbroken run passes through, and so may be saved.
    resumable: bool = False
    padded: dict[int, int] = field(default_factory=dict)

    def __call__(self) -> History:
        model, history = self.evaluator.model, self.run.history
        # Ranks would each stop at a step of their own, so there an interrupt ends the job.
        alone = self.run.world.size == 1
        with self.interrupts if alone else nullcontext(), keeping_modes(model), GradMode(True):
            if not model.training:  # otherwise layers that were put in evaluation mode stay frozen
                model.train()
            try:
                self._begin()
                while self._goes_on(self.run.epochs_done, history.best_epoch):
                    self._epoch()
                self._finish()
            except KeyboardInterrupt:
                if not alone:
                    raise
                self._handle_interrupt()
            finally:
                self.optimizer.zero_grad()
                self.display.close(history)
            if history.status == "interrupted":
                self.display.say(f"interrupted after {len(history.step_losses):,} steps")
        return history

    def _begin(self) -> None:
        run = self.run
        resuming = self.checkpoint is not None and os.path.exists(self.checkpoint)
        if len(set(run.world.gather(resuming))) > 1:
            raise ValueError(f"fit: only some ranks find {self.checkpoint}; give all of them the same file")
        changes = []
        if self.checkpoint is not None:
            run.record_start()
            if resuming:
                changes = run.resume(self.checkpoint, self._goes_on)
        done = len(run.history.step_losses) + len(run.tally)
        if resuming:
            self.display.say("; ".join([f"resuming from {self.checkpoint}, after {done:,} steps", *changes]))
        else:
            self._save()  # a bad path then fails before the work, and the first epoch can be redone
        try:
            total = max(done, self.epochs * count_groups(self.loader, self.accumulate, False))  # type: ignore[arg-type]
        except TypeError:
            total = None
        self.display.open(done, total)

    def _epoch(self) -> None:
        run = self.run
        self.interrupts.check()
        self.display.begin_epoch(run.epochs_done + 1, self.epochs)
        began = time.perf_counter()
        try:
            batches = self._remaining_batches()
            while self._step(batches):
                self.display.step(run.history, run.tally)
                self.interrupts.check()
            if not run.tally:
                raise ValueError(f"fit: loader gave no batches in epoch {run.epochs_done + 1}")
            validation = self._validate()
        finally:
            run.seconds += time.perf_counter() - began
        self._end_epoch(validation)

    def _remaining_batches(self) -> Iterator[Any]:
        run, self.resumable = self.run, False
        present, self.padded = run.data.random_state(), padded_batch(self.loader)
        batches, used = run.data.epoch(run.epochs_done, len(run.tally) * self.accumulate, run.random_at_start)
        batches = itertools.chain(batches)  # which stays at its end, where a short step has met that
        if run.tally:
            with self.interrupts.allowed():
                for _ in self.interrupts.between(itertools.islice(batches, used)):
                    pass
            run.data.set_random_state(present)
        return batches

    def _step(self, batches: Iterator[Any]) -> bool:
        """Learn from the next `accumulate` batches, if there are any."""
        optimizer, scaler, self.resumable = self.optimizer, self.scaler, False
        self.optimizer.zero_grad()
        with self.interrupts.allowed():
            self.run.data.mark_advanced()
            row = self._next_row(batches, 0) if self.accumulate == 1 else self._accumulated_row(batches)
            if row is None:
                self.resumable = True
                return False
        if self.max_grad_norm is not None:
            scaler.unscale_(optimizer)
            clip_grad_norm_(optimizer._parameters(), self.max_grad_norm)
        scaler.step(optimizer)
        scaler.update()
        if self.schedule is not None and self.schedule_every == "step":
            self.schedule.step()
        self.run.tally.add(row)
        self.resumable = True
        return True

    def _next_row(self, batches: Iterator[Any], number: int) -> list[Any] | None:
        """Take in the gradients of this step's batch `number`, if there is one, and give its figures."""
        run = self.run
        try:
            batch = next(batches)
        except StopIteration:
            return None
        position = len(run.tally) * self.accumulate + number
        if not position and run.data.record_first_batch(batch, run.epochs_done, run.random_at_start):
            self._save()
            run.data.mark_advanced()
        return self._backward(batch, self.padded.get(position))

    def _accumulated_row(self, batches: Iterator[Any]) -> list[Any] | None:
        tally, world = Tally(self.evaluator.names), self.run.world
        self.accumulation.begin()
        for number in range(self.accumulate):
            with world.no_sync() if number < self.accumulate - 1 else nullcontext():
                if (row := self._next_row(batches, number)) is None:
                    break
            tally.add(row)
        if not tally:
            return None
        if len(tally) < self.accumulate or not self.accumulation.took_latest:
            world.average_gradients()  # since no backward pass has
        return pooled(tally.read())

    def _backward(self, batch: Any, padded: int | None) -> list[Any]:
        return self.evaluator.measure(batch, padded, self._learn)

    def _learn(self, loss: Tensor, weight: float | Tensor) -> None:
        if self.accumulate == 1:
            self.scaler.scale(loss).backward()
        else:
            self.accumulation.add(self.scaler.scale(loss), weight)

    def compile(self, compiler: Callable[[Any], Any]) -> None:
        """Run the model, the loss and the backward pass through `compiler`: for training, and validation."""
        self._backward = compiler(self._backward)  # type: ignore[method-assign]
        self.evaluator.measure = compiler(self.evaluator.measure)  # type: ignore[method-assign]

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        # Validating must not change the random numbers that training gets.
        with self.run.data.keeping_random_state(), self.interrupts.allowed():
            batches = self.interrupts.between(self.validation)
            means = self.evaluator.evaluate(batches, padded_batch(self.validation), self.run.world)
        return {f"val_{name}": value for name, value in means.items()}

    def _end_epoch(self, validation: dict[str, float]) -> None:
        run, self.resumable = self.run, False
        if run.world.size > 1:  # with the same figures, all ranks change the rate, and stop, together
            run.tally.rows = [pooled(step) for step in zip(*run.world.gather(run.tally.read()), strict=True)]
        means = run.tally.means()
        watched = (means | validation)[self.monitor]
        if isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step(watched)
        elif self.schedule is not None and self.schedule_every == "epoch":
            self.schedule.step()
        run.record_epoch(validation)
        run.next_epoch()
        if self.patience is not None and self.sign * watched < run.best_score:
            run.best_weights, run.best_score = self.evaluator.model.state_dict(), self.sign * watched
            run.history.best_epoch = run.epochs_done
        self.display.end_epoch(means, validation)
        # With best weights to go back to, a run that has diverged still ends well.
        self._save(must=run.best_weights is None)

    def _goes_on(self, epochs_done: int, best_epoch: int | None) -> bool:
        waited = epochs_done - (best_epoch or 0)
        return epochs_done < self.epochs and (self.patience is None or waited < self.patience)

    def _finish(self) -> None:
        self.interrupts.check()
        if self.run.epochs_done < self.epochs:
            self.run.history.status = "stopped early"
        if self.patience is not None and self.run.best_weights is not None:
            self.evaluator.model.load_state_dict(self.run.best_weights)

    def _handle_interrupt(self) -> None:
        run = self.run
        run.history.status, run.history.best_weights = "interrupted", run.best_weights
        self.scaler._start_round()
        if run.tally:
            if self.resumable:
                self._save(must=False)
            run.record_epoch({})

    def _save(self, must: bool = True) -> None:
        if self.checkpoint is None:
            return
        try:
            self.run.save(self.checkpoint)
        except Diverged as error:
            if must:
                raise FloatingPointError(f"fit: {error}") from None
            self.display.say(str(error))
