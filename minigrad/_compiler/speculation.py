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
from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._base.warn_once import warn_once
from minigrad._compiler import executable
from minigrad._core.rules import usually_all
from minigrad._core.tensor import wrap
from minigrad._graph import Step, Value
from minigrad._graph.graph import needed
from minigrad._ops._conversion import _copy
from minigrad._ops._reductions import _truth


def build(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> Any:
    """`executable.build`, for steps that may include `usually_all`."""
    steps = needed(steps, outputs, {*inputs, *constants})
    hopeful = any(step.function is usually_all for step in steps)
    return (Speculative if hopeful else _build)(inputs, steps, outputs, constants)


def _build(*graph: Any) -> executable.Executable:
    """A fault in a back end costs speed, and not the program's result."""
    try:
        return executable.build(*graph)
    except Exception as error:
        if (settings := dispatch.current()).check or settings.any_size:
            raise
        warn_once(f"mg.compile is running some steps one by one, after {error!r}", RuntimeWarning)
        return executable.Executable(*graph)


class Speculative:
    def __init__(
        self, inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Any
    ) -> None:
        plain = [_copying(step, step.args[0]) if step.function is usually_all else step for step in steps]
        self.build_plain = functools.partial(_build, inputs, plain, outputs, constants)
        steps, masks, held = _assuming(steps)
        self.executable: executable.Executable = _build(
            inputs, steps, [*outputs, held], {**constants, **masks}
        )
        self.plain: executable.Executable | None = None

    def __call__(self, arrays: list[Array]) -> list[Array]:
        if self.plain is None:
            results = self.executable(arrays.copy())
            if results.pop():
                arrays.clear()
                return results
            del results
            self.plain = self.build_plain()
        return self.plain(arrays)

    @property
    def saves(self) -> float:
        return (self.plain or self.executable).saves

    def describe(self) -> list[str]:
        return (self.plain or self.executable).describe()


def _assuming(steps: Sequence[Step]) -> tuple[list[Step], dict[Value, Array], Value]:
    """The steps with constants for the masks, those constants, and the value that says if they were right."""
    found, masks = [], {}
    held = flag = Value(wrap(np.ones((), bool)))

    def emit(cause: Step, function: Any, *args: Any, **options: Any) -> Value:
        found.append(Step(function, args, options, False, frozenset(), place=cause.place))
        return flag.like(found[-1])

    for step in steps:
        if step.function is not usually_all:
            found.append(step)
            continue
        (mask,) = step.args
        every = emit(step, _truth, mask, axis=tuple(range(len(mask.shape))), keepdims=False, every=True)
        held = every if held is flag else emit(step, _ops.bitwise_and, held, every)
        masks[full := copy.copy(mask)] = np.broadcast_to(True, mask.shape)
        found.append(_copying(step, full))
    return found, masks, held


def _copying(step: Step, source: Value) -> Step:
    return dataclasses.replace(step, function=_copy, args=(source,), options={"order": "K"})
