"""`fit`, and the checks of its arguments."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Iterable
from typing import Any, Literal

from minigrad._base.arguments import as_count
from minigrad._base.interrupts import import_module
from minigrad._core.tensor import describe
from minigrad.amp import GradScaler
from minigrad.nn import Module
from minigrad.optim import Optimizer
from minigrad.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau
from minigrad.training._accumulation import Accumulation
from minigrad.training._display import Display
from minigrad.training._history import History
from minigrad.training._loop import Loop
from minigrad.training._measuring import Evaluator, Measure, Metrics
from minigrad.training._process_group import ProcessGroup
from minigrad.training._resumable_loader import ResumableLoader
from minigrad.training._run import Run
from minigrad.training._settings import description


def fit(
    model: Module,
    loss_fn: Measure,
    optimizer: Optimizer,
    loader: Iterable[Any],
    epochs: int = 1,
    *,
    validation: Iterable[Any] | None = None,
    metrics: Metrics = (),
    schedule: LRScheduler | None = None,
    schedule_every: Literal["step", "epoch"] | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    mode: Literal["min", "max"] | None = None,
    accumulate: int = 1,
    max_grad_norm: float | None = None,
    scaler: GradScaler | None = None,
    compile: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    plot: bool | None = None,
) -> History:
    """Train on batches of (input, ..., target), minimising `loss_fn(model(input, ...), target)`.

    `metrics` are functions of (output, target), in a list or a dict. `schedule` steps every epoch, or every
    step if it is a `OneCycleLR` or `CyclicLR`, unless `schedule_every` says otherwise. With `patience`,
    training ends once `monitor`, by default the validation loss, has not improved for that many epochs,
    and the model gets its best weights back. `checkpoint` names a file to keep the run in, and to resume
    from if it exists. Resuming needs the same data and batch size. `compile` runs the model, the loss and
    the backward pass through `mg.compile`. With `accumulate`, a step takes that many batches, and has the
    gradient that they would give as one.

    An interrupt lets the step finish, and returns the history so far, whose `status` is "interrupted".
    """
    evaluator = Evaluator("fit", model, loss_fn, metrics)
    if not isinstance(compile, bool):
        raise TypeError(f"fit: compile must be True or False, got {describe(compile)}")
    epochs = as_count("fit", "epochs", epochs)
    if isinstance(accumulate, bool):
        raise TypeError(f"fit: accumulate is the number of batches in a step, got {accumulate}")
    accumulate = as_count("fit", "accumulate", accumulate, 1)
    _check_optimizer(model, optimizer)
    evaluator.check_batches("loader", loader, epochs)
    if validation is not None:
        evaluator.check_batches("validation", validation, epochs)
    if max_grad_norm is not None and not max_grad_norm > 0:
        raise ValueError(f"fit: max_grad_norm must be above 0, got {max_grad_norm}")
    if not isinstance(scaler, GradScaler | None):
        raise TypeError(f"fit: scaler must be an amp.GradScaler, got {describe(scaler)}")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"fit: checkpoint must be the name of a file, got {describe(checkpoint)}")
    if (monitor or mode) and patience is None and not isinstance(schedule, ReduceLROnPlateau):
        raise ValueError("fit: monitor and mode need patience, or a ReduceLROnPlateau schedule")
    validated = [] if validation is None else [f"val_{name}" for name in evaluator.names]
    monitor = monitor or ("val_loss" if validated else "loss")
    if monitor not in evaluator.names + validated:
        raise ValueError(f"fit: monitor must be one of {evaluator.names + validated}, got {monitor!r}")
    sign = _sign(monitor, mode, schedule)
    goal = (
        "no patience" if patience is None else f"patience for a {'lower' if sign > 0 else 'higher'} {monitor}"
    )
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}
    world, every = ProcessGroup(model), _schedule_unit(schedule, schedule_every, optimizer)
    call = {"loss_fn": description(loss_fn), "schedule_every": every, "accumulate": str(accumulate)}
    loop = Loop(
        evaluator=evaluator,
        optimizer=optimizer,
        loader=loader,
        epochs=epochs,
        accumulate=accumulate,
        accumulation=Accumulation(optimizer),
        validation=validation,
        schedule=schedule,
        schedule_every=every,
        patience=None if patience is None else as_count("fit", "patience", patience, 1),
        monitor=monitor,
        sign=sign,
        max_grad_norm=max_grad_norm,
        scaler=scaler or GradScaler(enabled=False),
        checkpoint=checkpoint,
        run=Run(parts, ResumableLoader(loader, validation), evaluator.names, validated, goal, world, call),
        display=Display(progress, plot, silent=world.rank > 0),
    )
    if compile:
        loop.compile(import_module("minigrad._compiler").compile)
    # Grad mode and autocast are context variables, so wherever the loop is broken off, the caller's are safe.
    return contextvars.copy_context().run(loop)


def _check_optimizer(model: Module, optimizer: Optimizer) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"fit: optimizer must be an optim.Optimizer, got {describe(optimizer)}")
    if set(model.parameters()).isdisjoint(optimizer._parameters()):
        raise ValueError(
            "fit: the optimizer has none of this model's parameters; after making a model, make its optimizer"
        )


def _schedule_unit(schedule: LRScheduler | None, every: str | None, optimizer: Optimizer) -> str:
    if schedule is None:
        if every is not None:
            raise ValueError("fit: schedule_every needs a schedule")
        return "epoch"
    if not isinstance(schedule, LRScheduler):
        raise TypeError(f"fit: schedule must be an optim.lr_scheduler.LRScheduler, got {describe(schedule)}")
    if schedule.optimizer is not optimizer:
        raise ValueError("fit: the schedule belongs to another optimizer; make it again for this one")
    units = ["epoch"] if isinstance(schedule, ReduceLROnPlateau) else ["step", "epoch"]
    if every is not None and every not in units:
        raise ValueError(f"fit: schedule_every must be in {units} for this schedule, got {every!r}")
    return every or ("step" if isinstance(schedule, OneCycleLR | CyclicLR) else "epoch")


def _sign(monitor: str, mode: str | None, schedule: LRScheduler | None) -> int:
    plateau = schedule.mode if isinstance(schedule, ReduceLROnPlateau) else None
    mode = mode or ("min" if monitor.endswith("loss") else "max" if monitor.endswith("accuracy") else plateau)
    if mode not in ("min", "max"):
        raise ValueError(f"fit: mode must be 'min' or 'max', whichever is better for {monitor}, got {mode!r}")
    if plateau not in (None, mode):
        raise ValueError(f"fit: monitoring {monitor} needs a ReduceLROnPlateau with mode={mode!r}")
    return 1 if mode == "min" else -1
