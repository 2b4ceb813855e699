"""Parts of a plan that only queue work on one GPU, joined so that one CUDA graph can hold them all.

A replay skips their Python, so a segment does the bookkeeping of their writes itself. An optimizer's Python
does run: ahead of the launch, to work out its rates, while its kernel waits to run as the graph's last.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from minigrad._base import dispatch
from minigrad._base.devices import activate, is_gpu_array
from minigrad._base.dtypes import Array
from minigrad._base.interrupts import setting
from minigrad._compiler.cuda.capturable import launches, obstacle
from minigrad._compiler.cuda.replayed import LAUNCH_COST, Replayed
from minigrad._compiler.partition import DETACH, is_view
from minigrad._core.mutation import begin_update, end_write
from minigrad._core.tensor import Tensor, wrap
from minigrad._graph import Step, Value
from minigrad.optim import Optimizer
from minigrad.random._draws import draw_seed

Tensors = dict[Value, Tensor]


def _steps(part: Any) -> list[Step]:
    """Those of a `Block` or a `Single`. A `Taped` has to leave a node in each call, and gives none."""
    return (
        [part.step] if hasattr(part, "step") else [*part.steps, *part.views] if hasattr(part, "views") else []
    )


def _made(part: Any) -> list[Value]:
    return [*part.results, *(step.results[0] for step in getattr(part, "views", ()))]


def _shares(step: Step) -> bool:
    return is_view(step) or step.function is DETACH


def _device(part: Any) -> int | None:
    """The GPU on which `part` queues work, if that is all it does."""
    steps = _steps(part)
    if hasattr(part, "step"):
        step = part.step
        writes = not step.results and (step.writes or step.name == "begin_write")
        if step.recording or hasattr(step.function, "stateful") or not (step.pure or writes or _shares(step)):
            return None
    devices = (x.device.index for step in steps for x in (*step.results, *step.operands))
    return next(devices, None) if steps and obstacle(steps) is None else None


def _is_update(parts: Sequence[Any]) -> bool:
    """Whether `parts` put gradients in `.grad`, and then take a step of one of our own optimizers."""
    steps = [step for part in parts for step in _steps(part) if hasattr(step.function, "stateful")]
    if [step.name for step in steps] != ["accumulate", "step"] or steps[0].args[1] or len(steps[1].args) != 1:
        return False
    optimizer = steps[1].args[0]
    return isinstance(optimizer, Optimizer) and type(optimizer).__module__.startswith("minigrad.")


class Segment:
    """`parts` give the values in `needed` or in the `update`'s operands, and then that follows."""

    def __init__(self, parts: list[Any], update: list[Any], needed: Collection[Value]) -> None:
        self.parts, self.update, self.members = parts, update, parts + update
        steps = [step for part in parts for step in _steps(part)]
        made = dict.fromkeys(x for part in parts for x in _made(part))
        self.inputs = list(dict.fromkeys(x for part in parts for x in part.operands if x not in made))
        later = {*needed, *(x for part in update for x in part.operands)}
        self.outputs = [x for x in made if x in later]
        written = {x for step in steps for x in step.writes}
        self.written = [i for i, x in enumerate(self.inputs) if x.root in written]
        self.operands = [*self.inputs, *(x for part in update for x in part.operands if x not in made)]
        self.results = [*self.outputs, *(x for part in update for x in part.results)]
        self.device = next(x.device for x in (*made, *self.inputs) if x.device.index is not None)
        last_uses = {x: i for i, part in enumerate(parts) for x in (*part.operands, *_made(part))}
        self.drops = [list[Value]() for _ in parts]
        for x in last_uses.keys() - later - {*self.inputs}:
            self.drops[last_uses[x]].append(x)
        self.replayed = Replayed(_Parts(self), launches(steps) + len(update), self.written)

    @property
    def saves(self) -> float:
        saved = sum(part.saves for part in self.members)
        return float(saved + LAUNCH_COST * len(self.parts) * self.replayed.is_active())

    def __call__(self, tensors: Tensors) -> None:
        written = [tensors[self.inputs[i]] for i in self.written]
        if not self.replayed.is_active() or any(x._storage.linked_copies for x in written):
            _run(self.parts, self.drops, tensors)
            _run(self.update, [[], []], tensors)
            return

        def receive(results: list[Array]) -> None:
            for x, array in zip(self.outputs, results, strict=True):
                tensors[x] = tensor = wrap(array)
                tensor._storage.scalar = x.scalar

        def update(results: list[Array], postponed: list[dispatch.Postponed]) -> None:
            receive(results)
            with setting(dispatch.postponed, postponed):
                _run(self.update, [[], []], tensors)

        for x in written:
            begin_update("mg.compile", x)
        early = bool(self.update) and self._may_update_early(tensors, written)
        try:
            with activate(self.device):
                results = self.replayed([tensors[x]._array for x in self.inputs], update if early else None)
        finally:
            for x in written:
                end_write(x)
        if not early:
            receive(results)
            _run(self.update, [[], []], tensors)

    def _may_update_early(self, tensors: Tensors, written: list[Tensor]) -> bool:
        """Whether the update's Python is sure to read no values: it adds to no earlier gradient."""
        accumulate, step = (part.step for part in self.update)
        changed = {x._storage for x in written}
        return all(
            x._grad is None
            and is_gpu_array(x._array)
            and not x._storage.linked_copies
            and x._storage not in changed
            for x in (*(tensors[leaf] for leaf, _ in accumulate.args[0]), *step.args[0]._parameters())
        )


class _Parts:
    """A segment's parts as a function of arrays. It does not hold the segment, which would make a cycle."""

    def __init__(self, segment: Segment) -> None:
        self.parts, self.drops = segment.parts, segment.drops
        self.inputs, self.outputs = segment.inputs, segment.outputs

    def __call__(self, arrays: list[Array]) -> list[Array]:
        tensors = dict(zip(self.inputs, map(wrap, arrays), strict=True))
        arrays.clear()
        _run(self.parts, self.drops, tensors)
        return [tensors[x]._array for x in self.outputs]


def _run(parts: Sequence[Any], drops: Sequence[list[Value]], tensors: Tensors) -> None:
    for part, dropped in zip(parts, drops, strict=False):
        part(tensors)
        for x in dropped:
            del tensors[x]


def join(parts: Sequence[Any], kept: Collection[Value]) -> list[Any]:
    """`parts`, with segments in place of runs of them. The values in `kept` are needed at the end."""
    found: list[Any] = []
    position = 0
    while position < len(parts):
        device, seeds, run = _device(parts[position]), [], [parts[position]]
        position += 1
        while device is not None and position < len(parts):
            part = parts[position]
            if hasattr(part, "step") and part.step.function is draw_seed:
                seeds.append(part)
            elif _device(part) == device:
                run.append(part)
            else:
                break
            position += 1
        found += seeds
        if device is None:
            found += run
            continue
        # Only a tensor can say what it is a view of, so a view that is needed later is taken again outside.
        needed, views = {*kept, *(x for part in parts[position:] for x in part.operands)}, list[Any]()
        for part in reversed(run):
            if hasattr(part, "step") and _shares(part.step) and not needed.isdisjoint(part.results):
                needed = needed.difference(part.results).union(part.operands)
                views.insert(0, part)
        update = list(parts[position : position + 2])
        update = update if not views and _is_update(update) else []
        if len(run) - len(views) > 1 or update:
            found += [Segment(run, update, needed), *views]
            position += len(update)
        else:
            found += run
    return found
