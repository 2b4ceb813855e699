"""`Scan`, `Cond` and `While`: pure ops that hold closed graphs. Their results are fresh memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.devices import CPU, activate, cupy
from minigrad._base.dtypes import Array
from minigrad._core.op import Op
from minigrad._graph.control.body import Body, selected, union
from minigrad._graph.graph import Value

# Runs a body on raw arrays, as `Program` does.
Runner: TypeAlias = Callable[[list[Array]], list[Array]]


class Control(Op):
    """An op with `bodies`. `operands` and `results` give the forms of its inputs and outputs."""

    def __init__(
        self, name: str, bodies: Sequence[Body], operands: list[Value], results: list[Value]
    ) -> None:
        inputs, outputs = [f"x{i}" for i in range(len(operands))], [f"y{i}" for i in range(len(results))]
        # `sparse` hands the operands over unchecked: a counter or a seed may be on the host, beside a GPU's.
        super().__init__(
            self._forward, amp="unchanged", name=name, inputs=inputs, outputs=tuple(outputs), sparse=True
        )
        self.bodies, self.operands, self.results = tuple(bodies), operands, results
        self.device = next((x.device for x in (*operands, *results) if x.device != CPU), CPU)

    def _forward(self, *arrays: Array) -> tuple[Array, ...]:
        return self.run([body.program for body in self.bodies], arrays)

    def run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> tuple[Array, ...]:
        """`forward`, with `runners` for the bodies. A back end may pass its own executables."""
        # A body may hold gradient rules, whose discarded slopes may be infinite.
        with activate(self.device), np.errstate(all="ignore"):
            results, taken = [], set(map(id, arrays))
            for x in self._run(runners, arrays):
                results.append(x.copy() if id(x) in taken or x.base is not None else x)
                taken.add(id(x))
            return tuple(results)

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        raise NotImplementedError

    def dependence(self, differentiable: bool) -> list[int]:
        """As `Body.dependence`, from the op's inputs to its outputs."""
        raise NotImplementedError


class Scan(Control):
    """`(*constants, *init, *xs) -> (*carry, *ys)`, with a body `(*constants, *carry, *x) -> (*carry, *y)`.

    A `counted` scan has one more input, last: an integer up to `length`. It visits only that many leading
    rows, in either direction, and leaves the other rows of `ys` zero.
    """

    def __init__(
        self, body: Body, constants: int, carries: int, length: int, reverse: bool, counted: bool = False
    ) -> None:
        self.body, self.constants, self.carries = body, constants, carries
        self.length, self.reverse, self.counted = length, reverse, counted
        whole = constants + carries
        operands = [*body.inputs[:whole], *(_stacked(x, length) for x in body.inputs[whole:])]
        results = [*body.outputs[:carries], *(_stacked(y, length) for y in body.outputs[carries:])]
        super().__init__("scan", [body], operands + [Value.number(0)] * counted, results)

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any], Any]:
        """The constants, the first carry, `xs`, and the count or None."""
        items, whole = list(inputs), self.constants + self.carries
        count = items.pop() if self.counted else None
        return items[: self.constants], items[self.constants : whole], items[whole:], count

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        (body,), (constants, carry, xs, count), carries = runners, self.split(arrays), self.carries
        ys = [(np if y.device == CPU else cupy()).zeros(y.shape, y.dtype) for y in self.results[carries:]]
        rows = range(self.length if count is None else int(count))
        for i in reversed(rows) if self.reverse else rows:
            found = body([*constants, *carry, *[x[i, ...] for x in xs]])
            carry = found[:carries]
            for stack, y in zip(ys, found[carries:], strict=True):
                stack[i] = y
        return [*carry, *ys]

    def dependence(self, differentiable: bool) -> list[int]:
        count = 1 << len(self.body.inputs) if self.counted and not differentiable else 0
        masks = _over_iterations(self.body.dependence(differentiable), self.constants, self.carries)
        return [mask | count for mask in masks]


class Cond(Control):
    """`(predicate, *operands) -> results`. Both bodies take all the operands, and only one of them runs."""

    def __init__(self, if_true: Body, if_false: Body) -> None:
        self.if_true, self.if_false = if_true, if_false
        super().__init__("cond", [if_true, if_false], [Value.number(True), *if_true.inputs], if_true.outputs)

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        return runners[0 if arrays[0] else 1](list(arrays[1:]))

    def dependence(self, differentiable: bool) -> list[int]:
        pairs = zip(*(body.dependence(differentiable) for body in self.bodies), strict=True)
        return [(a | b) << 1 | (not differentiable) for a, b in pairs]


class While(Control):
    """`(*constants, *init) -> carry`. Both bodies take `(*constants, *carry)`, and `test` gives a boolean."""

    def __init__(self, test: Body, body: Body, constants: int) -> None:
        self.test, self.body, self.constants, self.carries = test, body, constants, len(body.outputs)
        super().__init__("while_loop", [test, body], body.inputs, body.outputs)

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        (test, body), constants, carry = runners, arrays[: self.constants], arrays[self.constants :]
        while test([*constants, *carry])[0]:
            carry = body([*constants, *carry])
        return carry

    def dependence(self, differentiable: bool) -> list[int]:
        masks = [*self.body.dependence(differentiable), *self.test.dependence(differentiable)]
        *carries, test = _over_iterations(masks, self.constants, self.carries)
        return [mask | test for mask in carries]


def _stacked(row: Value, length: int) -> Value:
    value = copy.copy(row)
    value.shape, value.strides, value.scalar = (length, *row.shape), (), False
    return value


def _over_iterations(masks: list[int], constants: int, carries: int) -> list[int]:
    """What a loop's outputs depend on after any number of iterations, given what they do in one."""
    masks = [mask | (i < carries) << constants + i for i, mask in enumerate(masks)]
    while masks != (wider := [mask | union(selected(masks[:carries], mask >> constants)) for mask in masks]):
        masks = wider
    return masks
