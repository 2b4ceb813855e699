"""Dropping the steps that a program does not need. Every rewrite keeps each bit of each result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import FLOATS, Array
from minigrad._core.accumulate import _mask, _scatter_add, _scatter_mask
from minigrad._core.rules import Opaque
from minigrad._graph.graph import Step, Value, frozen, needed
from minigrad._ops._conversion import _astype, _copy
from minigrad._ops._indexing import _getitem, _where
from minigrad._ops._reductions import _truth
from minigrad._ops._shape import _broadcast_to, _reshape, _transpose

# A folded constant stays in memory, so it may outgrow its operands only up to this many bytes.
LARGEST_CONSTANT, LARGEST_MASK = 1 << 16, 1 << 22


def identity(op: Any) -> Hashable:
    """A key that is equal for ops that compute the same. A traced rule makes a new op in every call."""
    return (op.function, frozen((op.args, op.places))) if type(op) is Opaque else op


def _sources(step: Step) -> list[Value]:
    """The operands whose memory a result may share. A rule may hand on the gradient that it gets first."""
    op: Any = step.function
    return step.operands[:1] if op.view or type(op) is Opaque else []


def _visible(steps: Sequence[Step], outputs: Sequence[Value]) -> set[Value]:
    """The values whose memory the caller gets, and may write to."""
    found = set(outputs)
    for step in reversed(steps):
        if not found.isdisjoint(step.results):
            found.update(_sources(step))
    return found


def _compact(array: Array) -> Array:
    """`array` without the repeats that broadcasting made."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _uniform(array: Array) -> Array | None:
    """The element that `array` holds everywhere, if there is one."""
    few = _compact(array)
    if few.size == 1 or (few.size and few.dtype == bool and (few.all() or not few.any())):
        return few[(*[0] * few.ndim, ...)].copy()
    return None


class _Simplifier:
    def __init__(
        self, steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
    ) -> None:
        self.constants = dict(constants)
        self.uniform: dict[Value, Any] = {}
        self.names: dict[Value, Value] = {}
        self.makers: dict[Value, Step] = {}
        self.known: dict[Hashable, Step] = {}
        self.steps: list[Step] = []
        self.visible = _visible(steps, outputs)

    def add(self, step: Step) -> None:
        if any(x in self.names for x in step.operands):
            args = tuple([self.names.get(x, x) if type(x) is Value else x for x in step.args])
            step = dataclasses.replace(step, args=args)
        hidden = self.visible.isdisjoint(step.results)
        if hidden and step.pure and self._fold(step):
            return
        if (same := self._unchanged(step)) is not None and (hidden or self._hand_over(same)):
            self.names[step.results[0]] = same
            return
        if step.pure:
            key = identity(step.function), frozen((step.args, step.options))
            if (first := self.known.setdefault(key, step)) is not step and hidden:
                self.names.update(zip(step.results, first.results, strict=True))
                return
        self.steps.append(step)
        self.makers.update(dict.fromkeys(step.results, step))

    def _hand_over(self, x: Value) -> bool:
        """Make `x` an output's memory, if it is fresh and no other output has it."""
        maker = self.makers.get(x)
        if maker is None or x in self.visible or _sources(maker) or len(maker.results) > 1:
            return False
        self.visible.add(x)
        return True

    def _fold(self, step: Step) -> bool:
        op: Any = step.function
        operands = step.operands
        plain = op.pattern in ("elementwise", "moves", "rows") or op in (_scatter_add, _scatter_mask, _truth)
        if not (plain and operands and len(step.results) == 1 and all(x in self.constants for x in operands)):
            return False
        (result,) = step.results
        if any(x.device.type != "cpu" or x.weak for x in (result, *operands)):
            return False
        each = op.pattern == "elementwise" or op in (_where, _astype)
        arrays = {x: _compact(self.constants[x]) if each else self.constants[x] for x in operands}
        with np.errstate(all="ignore"):
            found = op.forward(*[arrays[x] if type(x) is Value else x for x in step.args], **step.options)
        found = np.asarray(found) if (one := _uniform(np.asarray(found))) is None else one
        most = LARGEST_MASK if found.dtype == bool else LARGEST_CONSTANT
        if _compact(found).nbytes > max(most, *(_compact(x).nbytes for x in arrays.values())):
            return False
        self.constants[result] = (
            found if found.shape == result.shape else np.broadcast_to(found, result.shape)
        )
        return found.dtype == result.dtype or self.constants.pop(result) is None

    def _is(self, x: Any, number: float) -> bool:
        """Whether `x` is known to be `number` everywhere, with its sign."""
        if type(x) is Value:
            if x not in self.uniform:
                known = x in self.constants and x.device.type == "cpu" and not x.weak
                one = _uniform(self.constants[x]) if known else None
                self.uniform[x] = None if one is None else one[()]
            x = self.uniform[x]
        real = isinstance(x, int | float | np.bool_ | np.integer | np.floating)
        return real and x == number and not np.signbit(x)

    def _unchanged(self, step: Step) -> Value | None:
        """A value that already is what `step` would make, and is laid out alike."""
        if (rule := _NEUTRAL.get(step.function)) is None or type(
            x := rule(self, step, *step.args)
        ) is not Value:
            return None
        result = step.results[0]
        if x.weak or (x.shape, x.dtype) != (result.shape, result.dtype):
            return None
        return (
            x
            if all(a == b or n == 1 for a, b, n in zip(x.strides, result.strides, x.shape, strict=False))
            else None
        )

    def _undone(self, step: Step, x: Value) -> Any:
        """What `x` was before the same op was applied to it."""
        maker = self.makers.get(x)
        return maker.args[0] if maker and maker.function is step.function and not maker.options else None


def _scaled(s: _Simplifier, step: Step, a: Any, b: Any) -> Any:
    if step.options or step.results[0].dtype.kind == "c":  # 1 * inf has a NaN in it
        return None
    if step.function is _ops.subtract:
        return a if s._is(b, 0) else None
    return a if s._is(b, 1) else b if step.function is _ops.multiply and s._is(a, 1) else None


def _whole(_: _Simplifier, step: Step, x: Value) -> Any:
    items = step.options["key"].items
    return (
        x if all(item is ... or (type(item) is slice and item.step in (None, 1)) for item in items) else None
    )


def _reshaped(s: _Simplifier, step: Step, x: Value) -> Any:
    while x.shape != step.results[0].shape and (maker := s.makers.get(x)) and maker.function is _reshape:
        x = maker.args[0]
    return x


def _unspread(s: _Simplifier, step: Step, x: Value) -> Any:
    """`any` or `all` of copies is what was copied."""
    maker = s.makers.get(x)
    return (
        maker.args[0]
        if maker and maker.function is _broadcast_to and step.options["keepdims"] and 0 not in x.shape
        else None
    )


# Each gives the value that a step leaves unchanged, provided that the result has its shape and dtype.
_NEUTRAL: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_copy, _astype, _broadcast_to), lambda s, step, x: x),
    **dict.fromkeys((_ops.positive, _ops.conjugate), lambda s, step, x: x if x.dtype in FLOATS else None),
    **dict.fromkeys((_ops.multiply, _ops.divide, _ops.subtract), _scaled),
    **dict.fromkeys((_ops.negative, _ops.invert), _Simplifier._undone),
    _reshape: _reshaped,
    _getitem: _whole,
    _truth: _unspread,
    _transpose: lambda s, step, x: x if tuple(step.options["axes"]) == tuple(range(len(x.shape))) else None,
    _mask: lambda s, step, values, mask: values if s._is(mask, 1) else None,
    _where: lambda s, step, mask, a, b: a if s._is(mask, 1) else b if s._is(mask, 0) else None,
}  # fmt: skip


def simplify(
    inputs: Sequence[Value], steps: Sequence[Step], outputs: Sequence[Value], constants: Mapping[Value, Array]
) -> tuple[list[Step], list[Value], dict[Value, Array]]:
    """New steps, outputs and constants, without what is dead, repeated, constant or changes nothing."""
    steps = needed(steps, outputs, {*inputs, *constants})
    simplifier = _Simplifier(steps, outputs, constants)
    last_readers, read = {x: step for step in steps for x in step.operands}, set(outputs)
    for step in steps:
        count = len(simplifier.steps)
        simplifier.add(step)
        read.update(x for kept in simplifier.steps[count:] for x in kept.operands)
        read.update(simplifier.names[x] for x in step.results if x in simplifier.names)
        for x in step.operands:  # a chain of large constants is not all held at once
            if last_readers[x] is step and x not in read:
                simplifier.constants.pop(x, None)
    outputs = [simplifier.names.get(x, x) for x in outputs]
    steps = needed(simplifier.steps, outputs, {*inputs, *simplifier.constants})
    read = {*outputs, *(x for step in steps for x in step.operands)}
    return steps, outputs, {x: array for x, array in simplifier.constants.items() if x in read}
