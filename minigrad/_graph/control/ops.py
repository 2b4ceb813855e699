"""`Scan`, `Cond` and `While`: pure ops that hold closed graphs. Their results are fresh memory."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from minigrad._base.devices import CPU, activate, cupy
from minigrad._base.dtypes import Array
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor
from minigrad._graph.batching import is_batched
from minigrad._graph.control.body import Body, mask_of, selected, union
from minigrad._graph.graph import Step, Value
from minigrad._ops import add, zeros

# Runs a body on raw arrays, as `Program` does.
Runner: TypeAlias = Callable[[list[Array]], list[Array]]
Kind = TypeVar("Kind", bound="Control")


class Control(Op):
    """An op with `bodies`. `operands` and `results` give the forms of its inputs and outputs."""

    # Set by `rules`, which builds on these classes.
    attach_rules: ClassVar[Callable[[Control], None]]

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
        steps = [step for body in bodies for step in body.steps]
        self.draws = any(step.draws for step in steps)
        self.checks = any(step.function.checks for step in steps)  # type: ignore[union-attr]
        self.attach_rules()

    def invoke(self, *inputs: Tensor, skip: int = 0) -> list[Tensor]:
        """The results after the first `skip`. On the tape, the op also keeps what its gradient will need."""
        # Where an input is waiting, so does the op, and it is invoked again when it runs.
        batched = mask_of(not x._waiting and is_batched(x) for x in inputs)
        positions = range(len(self.results))
        wanted = mask_of(i >= skip for i in positions)
        shared = wanted & mask_of(not mask & batched for mask in self.dependence(False)) if batched else 0
        if not shared or self.draws:
            return self._bound(inputs)[skip:]
        # `vmap` takes every result of an op to differ between examples, so those that do not get their own.
        found: dict[int, Tensor] = {}
        for group in filter(None, (wanted & ~shared, shared)):
            op, given, kept = self.for_results(group)
            found.update(zip(selected(positions, kept), op._bound(selected(inputs, given)), strict=True))
        return [found[i] for i in positions[skip:]]

    def _bound(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not self.results:
            return []
        if recording.get() and (tracked := mask_of(x.requires_grad for x in inputs)):
            # As in the plain loop, a result is on the tape only if it depends on something that is.
            pairs = zip(self.recorded(*inputs), self.dependence(True), strict=False)
            return [y.detach() if y.requires_grad and not mask & tracked else y for y, mask in pairs]
        return list(self.apply_many(*inputs))

    def recorded(self, *inputs: Tensor) -> list[Tensor]:
        """The results, followed by any that only the gradient needs."""
        return list(self.apply_many(*inputs))

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        # `vmap` runs an op on one example before its batch. The batching rule fills that in, to spare a loop.
        return super().execute(
            inputs, arrays, options, self.zeros if any(map(is_batched, inputs)) else forward
        )

    def zeros(self, *arrays: Array) -> tuple[Array, ...]:
        """Stand-ins for the results."""
        return tuple(map(zeros_for, self.results))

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

    def for_results(self, wanted: int) -> tuple[Control, int, int]:
        """The least op that gives the `wanted` outputs, and which of these inputs and outputs it has."""
        inputs = union(selected(self.dependence(False), wanted))
        if (inputs.bit_count(), wanted.bit_count()) == (len(self.operands), len(self.results)):
            return self, inputs, wanted
        op, outputs = self._restricted(inputs, wanted)
        return op, inputs, outputs

    def _restricted(self, inputs: int, outputs: int) -> tuple[Control, int]:
        """The op from only these `inputs` to at least these `outputs`, and the outputs that it has."""
        raise NotImplementedError


class Scan(Control):
    """`(*constants, *init, *xs) -> (*carry, *ys)`, with a body `(*constants, *carry, *x) -> (*carry, *y)`.

    A `counted` scan has one more input, last: an integer up to `length`. It visits only that many leading
    rows, in either direction, and leaves the other rows of `ys` zero.
    """

    takes_masks = True

    def __init__(
        self, body: Body, constants: int, carries: int, length: int, reverse: bool, counted: bool = False
    ) -> None:
        self.body, self.constants, self.carries = body, constants, carries
        self.length, self.reverse, self.counted = length, reverse, counted
        whole = constants + carries
        operands = [*body.inputs[:whole], *(stacked_form(x, length) for x in body.inputs[whole:])]
        results = [*body.outputs[:carries], *(stacked_form(y, length) for y in body.outputs[carries:])]
        super().__init__("scan", [body], operands + [Value.number(0)] * counted, results)

    def split(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any], Any]:
        """The constants, the first carry, `xs`, and the count or None."""
        items, whole = list(inputs), self.constants + self.carries
        count = items.pop() if self.counted else None
        return items[: self.constants], items[self.constants : whole], items[whole:], count

    def _run(self, runners: Sequence[Runner], arrays: Sequence[Array]) -> Sequence[Array]:
        (body,), (constants, carry, xs, count), carries = runners, self.split(arrays), self.carries
        ys = list(map(zeros_for, self.results[carries:]))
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

    def _restricted(self, inputs: int, outputs: int) -> tuple[Control, int]:
        carries = inputs >> self.constants & (1 << self.carries) - 1
        body = _part(self.body, inputs, outputs | carries)
        counts = (inputs & (1 << self.constants) - 1).bit_count(), carries.bit_count()
        return interned(Scan, body, *counts, self.length, self.reverse, self.counted), outputs | carries

    @functools.cached_property
    def with_history(self) -> tuple[Scan, list[int]]:
        """The scan that also stacks the carry that each iteration got, and where those are in its results."""
        body, carry = self.body, self.split(self.body.inputs + [None] * self.counted)[1]
        outputs = body.outputs + [x for x in carry if x not in body.outputs[self.carries :]]
        outputs *= 2 if len(outputs) == 1 else 1  # only an op with several results is sent their masks
        layout = self.constants, self.carries, self.length, self.reverse, self.counted
        op = (
            self
            if outputs == body.outputs
            else interned(Scan, Body(body.inputs, body.steps, outputs), *layout)
        )
        return op, [outputs.index(x, self.carries) for x in carry]

    def recorded(self, *inputs: Tensor) -> list[Tensor]:
        return list(self.with_history[0].apply_many(*inputs))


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

    def _restricted(self, inputs: int, outputs: int) -> tuple[Control, int]:
        return interned(Cond, *(_part(body, inputs >> 1, outputs) for body in self.bodies)), outputs


class While(Control):
    """`(*constants, *init) -> carry`. Both bodies take `(*constants, *carry)`, and `test` gives a boolean.

    In a `counting` loop the last carry is the number of trips.
    """

    def __init__(self, test: Body, body: Body, constants: int, counting: bool = False) -> None:
        self.test, self.body, self.constants, self.carries = test, body, constants, len(body.outputs)
        self.counting = counting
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

    def _restricted(self, inputs: int, outputs: int) -> tuple[Control, int]:
        carries, constants = inputs >> self.constants, (inputs & (1 << self.constants) - 1).bit_count()
        bodies = _part(self.test, inputs, 1), _part(self.body, inputs, carries)
        return interned(
            While, *bodies, constants, self.counting and carries >> self.carries - 1 == 1
        ), carries

    def recorded(self, *inputs: Tensor) -> list[Tensor]:
        if self.counting:
            return list(self.apply_many(*inputs))
        zero = zeros((), np.int64)
        test, body, trips = self.test, self.body, Value(zero)
        trip = Step(add, (trips, 1), {}, True, frozenset())
        body = Body([*body.inputs, trips], [*body.steps, trip], [*body.outputs, trips.like(trip)])
        test = Body([*test.inputs, trips], test.steps, test.outputs)
        return list(interned(While, test, body, self.constants, True).apply_many(*inputs, zero))


@functools.lru_cache(128)
def _interned(kind: Any, *args: Any) -> Control:
    op: Control = kind(*args)
    return op


def interned(kind: type[Kind], *args: Any) -> Kind:
    """`kind(*args)`, or an earlier op with equal bodies, so that whatever was built for it is used again."""
    return _interned(kind, *args)  # type: ignore[arg-type, return-value]


def pruned(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    """`needed`, which also drops from loops and branches the inputs and results that nothing uses."""
    used, live = set(outputs), []
    for step in reversed(steps):
        op, wanted = step.function, mask_of(x in used for x in step.results)
        if step.pure and not wanted:
            continue
        if step.pure and isinstance(op, Control):
            op, inputs, kept = op.for_results(wanted)
            args, results = selected(step.args, inputs), selected(step.results, kept)
            step = dataclasses.replace(step, function=op, args=tuple(args), results=tuple(results))
        used.update(step.operands)
        live.append(step)
    return live[::-1]


def _part(body: Body, inputs: int, outputs: int) -> Body:
    kept = selected(body.outputs, outputs)
    return Body(selected(body.inputs, inputs), pruned(body.steps, kept), kept)


def zeros_for(form: Any) -> Array:
    """A raw array with the shape, dtype and device of `form`."""
    with activate(form.device):
        return (np if form.device == CPU else cupy()).zeros(form.shape, form.dtype)


def stacked_form(row: Value, length: int) -> Value:
    value = copy.copy(row)
    value.shape, value.strides, value.scalar = (length, *row.shape), (), False
    return value


def _over_iterations(masks: list[int], constants: int, carries: int) -> list[int]:
    """What a loop's outputs depend on after any number of iterations, given what they do in one."""
    masks = [mask | (i < carries) << constants + i for i, mask in enumerate(masks)]
    while masks != (wider := [mask | union(selected(masks[:carries], mask >> constants)) for mask in masks]):
        masks = wider
    return masks
