"""Compiling for the usual case, in which a backward pass's masks select everything.

An eager pass looks at a mask and drops it. A traced one has to carry it through every layer behind, unless it
is compiled on the assumption that it could be dropped. The steps are pure, so if that turns out wrong they
are compiled as they stand and run again.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import Array
from minigrad._compiler import executable
from minigrad._core.accumulate import _mask
from minigrad._core.rules import usually_all
from minigrad._core.tensor import wrap
from minigrad._graph import Step, Value
from minigrad._graph.graph import needed
from minigrad._ops._conversion import _copy
from minigrad._ops._reductions import _truth
from minigrad._ops._shape import _broadcast_to


def build(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> Any:
    """`executable.build`, for steps that may include `usually_all`."""
    steps = needed(steps, outputs, {*inputs, *constants})
    hopeful = any(step.function is usually_all for step in steps)
    return (Speculative if hopeful else executable.build)(inputs, steps, outputs, constants)


class Speculative:
    def __init__(
        self, inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Any
    ) -> None:
        plain = [_copying(step, step.args[0]) if step.function is usually_all else step for step in steps]
        self.build_plain = functools.partial(executable.build, inputs, plain, outputs, constants)
        folder = _Folder()
        for step in steps:
            folder.add(step)
        known = {**constants, folder.true: np.ones((), bool)}
        self.executable = executable.build(inputs, folder.steps, [*outputs, folder.held], known)
        self.plain: Any = None

    def __call__(self, arrays: list[Array]) -> list[Array]:
        if self.plain is None:
            results = self.executable(arrays.copy())
            if results.pop():
                arrays.clear()
                return results
            del results
            self.plain = self.build_plain()
        return self.plain(arrays)  # type: ignore[no-any-return]

    @property
    def saves(self) -> float:
        return (self.plain or self.executable).saves

    def describe(self) -> list[str]:
        return (self.plain or self.executable).describe()


def _copying(step: Step, source: Value) -> Step:
    return dataclasses.replace(step, function=_copy, args=(source,), options={"order": "K"})


class _Folder:
    """Rewrites steps for masks that are true throughout. `held` is whether they were."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.held = self.true = Value(wrap(np.ones((), bool)))
        self.full: set[Value] = set()

    def _emit(self, like: Value, cause: Step, function: Any, *args: Any, **options: Any) -> Value:
        result = copy.copy(like)
        self.steps.append(Step(function, args, options, False, frozenset(), (result,), place=cause.place))
        return result

    def _spread(self, step: Step, source: Value) -> None:
        """Make `source`, broadcast, the result of `step`."""
        result = step.results[0]
        if source.shape != result.shape:
            source = self._emit(result, step, _broadcast_to, source, shape=result.shape)
        self.steps.append(_copying(step, source))

    def add(self, step: Step) -> None:
        op: Any = step.function
        full = [type(x) is Value and x in self.full for x in step.args]
        if op is usually_all and not full[0]:
            axes = tuple(range(len(step.args[0].shape)))
            held = self._emit(self.true, step, _truth, step.args[0], axis=axes, keepdims=False, every=True)
            first = self.held is self.true
            self.held = held if first else self._emit(self.true, step, _ops.bitwise_and, self.held, held)
        elif not any(full):
            return self.steps.append(step)
        elif op is _mask and full[1] and type(step.args[0]) is Value:
            return self._spread(step, step.args[0])
        elif step.results[0].dtype != bool:
            return self.steps.append(step)
        elif op is _ops.bitwise_and and not all(full) and len(step.operands) == 2:
            return self._spread(step, step.args[full.index(False)])
        elif not (op is _ops.bitwise_or or (all(full) and _keeps_true(op, step))):
            return self.steps.append(step)
        self.full.add(step.results[0])
        return self._spread(step, self.true)


def _keeps_true(op: Any, step: Step) -> bool:
    return op.view or op in (usually_all, _copy, _ops.bitwise_and) or (op is _truth and 0 not in step.args[0].shape)
