"""Turning writes into steps that make new values."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import namespace
from minigrad._base.dtypes import FLOATS, Array
from minigrad._base.trees import map_tree
from minigrad._core.accumulate import Key
from minigrad._core.mutation import begin_write
from minigrad._core.op import Op, op
from minigrad._core.tensor import Tensor
from minigrad._graph.graph import Graph, Step, Value, values_in
from minigrad._ops._assignment import assign
from minigrad._ops._conversion import _astype
from minigrad._ops._shape import _broadcast_to
from minigrad._ops._ufunc import Ufunc

_CHECK, _ASSIGN, _OVERWRITE = (
    inspect.unwrap(begin_write),
    inspect.unwrap(assign),
    inspect.unwrap(Ufunc._overwrite),
)
# The calls that make up a write, and which of their arguments is the destination.
_TARGET = {_CHECK: 1, _ASSIGN: 0, _OVERWRITE: 1}
_IN_PLACE = (_ops.add, _ops.subtract, _ops.multiply, _ops.divide)


@op(amp="unchanged", name="assign")
def assigned(target: Array, source: Array, *indices: Array, key: Key) -> Array:
    """A copy of `target`, with `source` at `key`."""
    new = target.copy()
    new[key.filled(iter(indices)).items] = source
    return new


@op(amp="unchanged")
def positions(x: Array) -> Array:
    return namespace(x).arange(x.size).reshape(x.shape)


@op(amp="unchanged")
def assigned_flat(target: Array, places: Array, source: Array) -> Array:
    """A copy of `target`, with `source` at the flat indices `places`."""
    new = target.copy()
    new.reshape(-1)[places] = source
    return new


def remove_writes(graph: Graph, *, everywhere: bool = False) -> None:
    """Turn `y += v` into `y = y + v`, where `y` is a temporary and that changes nothing that can be seen.

    With `everywhere`, writes to parts, through views and to inputs go too, at the price of a copy each. The
    results then keep their values, but not the trace's tape nor what they share with the inputs.
    """
    rewriter = _Rewriter(graph, everywhere)
    for step in graph.steps:
        rewriter.add(step)
    graph.result = map_tree(rewriter.current, graph.result)
    graph.steps = rewriter.steps


class _Rewriter:
    def __init__(self, graph: Graph, everywhere: bool) -> None:
        self.graph, self.everywhere = graph, everywhere
        self.steps: list[Step] = []
        self.names: dict[Value, Value] = {}  # what a value of the trace has become
        self.sources: dict[Value, Value] = {}  # for a view, the value of the trace that it was taken of
        self.origins: dict[Value, Value] = {}  # the reverse of `names`
        self.last_use = {x: step for step in graph.steps for x in step.operands}
        self.outputs = set(graph.outputs)
        self.seen: set[Value] = set()  # has a view, or has really been written to
        self.savers: dict[Value, set[Step]] = {}
        self.checks: dict[Value, list[Step]] = {}  # held back until it is known whether their write stays

    def current(self, x: Any) -> Any:
        """What stands for `x` at this point. A view is taken again if its source has changed."""
        if type(x) is not Value:
            return x
        value = self.names.get(x, x)
        if x in self.sources and (source := self.current(self.sources[x])) is not _made(value).operands[0]:
            value = self.names[x] = self._again(value, source)
        return value

    def _emit(self, like: Value, cause: Step, function: Any, *args: Any, **options: Any) -> Value:
        self.steps.append(Step(function, args, options, cause.recording, frozenset(), place=cause.place))
        return like.like(self.steps[-1])

    def _again(self, view: Value, source: Value) -> Value:
        step = _made(view)
        self.steps.append(dataclasses.replace(step, args=(source, *step.args[1:])))
        new = view.like(self.steps[-1])
        new.base, new.dtype = source.root, source.dtype
        return new

    def add(self, step: Step) -> None:
        where = _TARGET.get(step.function)
        traced: Any = (
            step.args[where or 0] if step.args else None
        )  # a write's destination, or a view's source
        if self.names:
            step.rename(self.current)
        if self.everywhere:
            if step.function is _CHECK or (where is not None and self._replace_anywhere(step, traced)):
                return
            if step.results and step.results[0].shares:
                self.sources[step.results[0]] = traced
        elif where is not None and self._replace_in_temporary(step, step.args[where]):
            return
        self.seen.update(step.writes, (x.base for x in step.results if x.base))
        for value in step.saved.values():
            self.savers.setdefault(value, set()).add(step)
        self.steps.append(step)

    def _is_temporary(self, x: Any) -> bool:
        return type(x) is Value and x.step is not None and x.step.pure and not x.base and x not in self.seen

    def _replace_in_temporary(self, step: Step, target: Value) -> bool:
        if self._is_temporary(target) and target.shape:
            if step.function is _CHECK:
                self.checks.setdefault(target, []).append(step)
                return True
            if (new := self._whole_replacement(step, target)) is not None:
                self.checks.pop(target, None)
                self.origins[new] = self.origins.get(target, target)
                self.names[self.origins[new]] = new
                return True
        self.steps += self.checks.pop(target, [])
        return False

    def _whole_replacement(self, step: Step, target: Value) -> Value | None:
        """A value that can take over from `target`, with the same tape and layout as after the write."""
        if step.function is _OVERWRITE:
            ufunc, _, (first, *others), options = step.args
            same = all(type(x) in (int, float) or getattr(x, "dtype", None) is target.dtype for x in others)
            simple = ufunc in _IN_PLACE and first is target and target.dtype in FLOATS and not options
            if not (same and simple) or _made(target).tracked or target in self.savers:
                return None
            return self._emit(target, step, ufunc, first, *others)
        _, index, new = step.args
        if index is not ... or not self._is_temporary(new) or self.last_use.get(new) is not step:
            return None
        if (new.shape, new.dtype, new.strides) != (target.shape, target.dtype, target.strides):
            return None
        if new in self.outputs or new in self.origins or new in self.savers:
            return None
        if self.savers.get(target, set()) - {new.step}:
            return None
        return new if new in step.tracked or not (_made(target).tracked or new.step.tracked) else None

    def _replace_anywhere(self, step: Step, traced: Value) -> bool:
        target = self.current(traced)
        index: Any = ...
        if step.function is _OVERWRITE:
            ufunc, _, operands, options = step.args
            source = self._emit(target, step, ufunc, *operands, **options)
            given = (np.empty(0, x.dtype) if type(x) is Value else x for x in operands)
            source.base, source.dtype = None, ufunc.forward(*given, **options).dtype
            source.shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
        else:
            _, index, source = step.args
        items = index if type(index) is tuple else (index,)
        if not self.last_use.keys().isdisjoint(step.results) or values_in(
            [x for x in (*items, source) if type(x) is not Value]
        ):
            return False  # a traced gradient reads its indices, or it has tensors in lists
        if type(source) is not Value:
            constant = _ops.tensor(source, target.dtype, device=target.device)
            self.graph.constants[source := Value(constant)] = constant
        whole = index is ... and len(source.shape) <= len(target.shape)  # which does not read the old values
        if whole or source.dtype != target.dtype:
            source = self._emit(source, step, _astype, source, dtype=target.dtype)
            source.base, source.dtype = None, target.dtype
        if whole:
            new = self._emit(target, step, _broadcast_to, source, shape=target.shape)
        else:
            key = Key(tuple(Tensor if type(x) is Value else x for x in items), repeats=True)
            new = self._emit(target, step, assigned, target, source, *values_in(items), key=key)
        views = []
        while traced in self.sources:
            views.append(traced)
            traced = self.sources[traced]
        if views:
            old = self.current(traced)
            places = self._emit(old, step, positions, old)
            places.base, places.dtype = None, np.dtype(np.int64)
            for view in reversed(views):
                places = self._again(view, places) if isinstance(_made(view).function, Op) else places
            new = self._emit(old, step, assigned_flat, old, places, new)
        new.base, self.names[traced] = None, new
        return True


def _made(value: Value) -> Step:
    assert value.step is not None
    return value.step
