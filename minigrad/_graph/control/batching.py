"""Loops and branches under `vmap`, where each example takes its own branch and its own number of trips.

An example that is not to run a body gets the inputs of one that is, and its results are dropped. So a body
only ever sees values that a loop would give it, and raises no error and makes no NaN of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import _ops
from minigrad._core.tensor import Tensor
from minigrad._graph.batching import vmap
from minigrad._graph.batching.call import Call, moved, repeated, stacked
from minigrad._graph.control.body import cut, mask_of, row_of, union
from minigrad._graph.control.calls import EagerCall
from minigrad._graph.control.ops import Cond, Control, Scan, While, stacked_form
from minigrad._graph.control.staging import stage_cond, stage_scan, stage_while
from minigrad._graph.control.tracing import stop_gradient, trace

Function: TypeAlias = Callable[..., list[Tensor]]


@functools.singledispatch
def batch(op: Control, call: Call, *inputs: Tensor) -> list[Tensor]:
    raise NotImplementedError


def _mapped(body: Function, inputs: Sequence[bool], outputs: Sequence[bool], size: int) -> Function:
    """`body` for a batch, on the inputs and outputs that are flagged."""
    in_axes, out_axes = ([0 if flag else None for flag in flags] for flags in (inputs, outputs))
    return vmap(body, in_axes, out_axes, axis_size=size)


def _where(active: Tensor, x: Tensor, otherwise: Any) -> Tensor:
    active = active.to(x.device).reshape(-1, *(1,) * (x.ndim - 1))
    return _ops.where(active, x, otherwise)  # type: ignore[no-any-return]


def _borrowed(active: Tensor, inputs: Sequence[Tensor], mapped: Sequence[object]) -> list[Tensor]:
    """`inputs`, where the examples that are not `active` have those of one that is, and get no gradient."""
    some = _ops.argmax(active)
    return [
        _where(active, x, stop_gradient.apply(x[some.to(x.device)])) if flag else x
        for x, flag in zip(inputs, mapped, strict=True)
    ]


def _only(
    active: Tensor, body: Function, inputs: Sequence[Tensor], mapped: Sequence[bool], otherwise: Sequence[Any]
) -> list[Tensor]:
    """`body` of borrowed `inputs`, with `otherwise` for the examples that are not `active`. None is zeros."""
    results = _mapped(body, mapped, [True] * len(otherwise), len(active))(*inputs)
    pairs = zip(results, otherwise, strict=True)
    return [_where(active, x, x.dtype.type(0) if y is None else y) for x, y in pairs]


def _differing(op: Control, call: Call) -> list[bool]:
    """Which outputs differ between examples. For a loop's carries, that is so from the start."""
    return [op.draws or bool(mask & mask_of(call.mapped)) for mask in op.dependence(False)]


def _for_each(results: Sequence[Tensor], differing: Sequence[bool], size: int) -> list[Tensor]:
    return [x if flag else repeated(x, size).copy() for x, flag in zip(results, differing, strict=True)]


def _first_carry(op: Scan | While, call: Call, differing: list[bool]) -> list[Tensor]:
    places = enumerate(range(op.constants, op.constants + op.carries))
    return [call.full(i) if differing[j] else call.inputs[i] for j, i in places]


@batch.register
def _(op: Scan, call: Call, *inputs: Tensor) -> list[Tensor]:
    (fixed, _, xs, count), (of_fixed, _, of_xs, of_count) = op.split(inputs), op.split(call.mapped)
    differing = _differing(op, call)
    mapped = of_fixed + differing[: op.carries] + of_xs
    init = _first_carry(op, call, differing)
    xs = [moved(x, 0, 1) if flag else x for x, flag in zip(xs, of_xs, strict=True)]
    step = _mapped(op.body, mapped, differing, call.size)
    if of_count:

        def step(counts: Tensor, *args: Tensor) -> list[Tensor]:
            carry, ys = args[op.constants :][: op.carries], [None] * (len(differing) - op.carries)
            active = args[-1] < counts
            return _only(active, op.body, _borrowed(active, args[:-1], mapped), mapped, [*carry, *ys])

        fixed, xs, count = [count, *fixed], [*xs, _ops.arange(op.length, device=count.device)], count.max()
    found = stage_scan(trace(step, [*init, *map(row_of, xs)], fixed), init, xs, op.length, op.reverse, count)
    found = [moved(x, 0, 1) if differing[i] and i >= op.carries else x for i, x in enumerate(found)]
    return _for_each(found, differing, call.size)


@batch.register
def _(op: Cond, call: Call, predicate: Tensor, *operands: Tensor) -> list[Tensor]:
    differing, mapped = _differing(op, call), call.mapped[1:]
    if not call.mapped[0]:
        if_true, if_false = (
            trace(_mapped(body, mapped, differing, call.size), operands) for body in op.bodies
        )
        return _for_each(stage_cond(predicate, if_true, if_false, operands), differing, call.size)

    def branch(body: Function, active: Tensor, *args: Tensor) -> list[Tensor]:
        given, earlier = cut(args, len(operands))
        return _only(active, body, given, mapped, earlier)

    results = [_ops.zeros((call.size, *x.shape), x.dtype, device=x.device) for x in op.results]
    for body, active in zip(op.bodies, (predicate, ~predicate), strict=True):
        # Borrowing outside the op tells the tape which examples' operands were used.
        used = union(body.dependence(False))
        given = _borrowed(active, operands, [flag and used >> i & 1 for i, flag in enumerate(mapped)])
        run = trace(functools.partial(branch, body), results, [active, *given])
        results = stage_cond(active.any(), run, trace(lambda *earlier: earlier, results), results)
    return results


@batch.register
def _(op: EagerCall, call: Call, *inputs: Tensor) -> list[Tensor]:
    mapped, size = call.mapped, call.size

    def each(*args: Tensor) -> list[Tensor]:
        rows = ([x[i, ...] if flag else x for x, flag in zip(args, mapped, strict=True)] for i in range(size))
        return stacked([op.function(*row) for row in rows])

    return op.derived(each, inputs, [stacked_form(x, size) for x in op.results])


@batch.register
def _(op: While, call: Call, *inputs: Tensor) -> list[Tensor]:
    differing, fixed = _differing(op, call), list(inputs[: op.constants])
    mapped, init = [*call.mapped[: op.constants], *differing], _first_carry(op, call, differing)
    if not op.test.dependence(False)[0] & mask_of(mapped):
        test = trace(_mapped(op.test, mapped, [False], call.size), init, fixed)
        step = trace(_mapped(op.body, mapped, differing, call.size), init, fixed)
        return _for_each(stage_while(test, step, init), differing, call.size)

    # Which examples go on is carried too, so that the test runs once for each carry, as in a loop.
    def advance(*args: Tensor) -> list[Tensor]:
        *given, active = args
        return _only(
            active, _then_test(op), _borrowed(active, given, mapped), mapped, [*given[op.constants :], None]
        )

    with np.errstate(all="ignore"):  # as inside the op
        init += _mapped(op.test, mapped, [True], call.size)(*fixed, *init)
    fixed = _borrowed(init[-1], fixed, call.mapped[: op.constants])  # for the tape, as in a branch
    return stage_while(trace(lambda *args: [args[-1].any()], init), trace(advance, init, fixed), init)[:-1]


def _then_test(op: While) -> Function:
    """One trip, and whether another follows."""

    def trip(*inputs: Tensor) -> list[Tensor]:
        carry = op.body(*inputs)
        return carry + op.test(*inputs[: op.constants], *carry)

    return trip
