"""The tangents of loops and branches: the same ops over bodies that carry tangents beside their values."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minigrad import _ops
from minigrad._core.tensor import Tensor
from minigrad._graph.control.body import Body, cut, is_differentiable, mask_of, row_of
from minigrad._graph.control.calls import EagerCall, Flat
from minigrad._graph.control.gradients import Sparse
from minigrad._graph.control.ops import Cond, Control, Scan, While
from minigrad._graph.control.staging import stage_cond, stage_scan, stage_while
from minigrad._graph.control.tracing import Traced, trace
from minigrad.autograd._forward import jvp


@functools.singledispatch
def push_forward(op: Control, inputs: list[Tensor], t: Sparse) -> Sparse:
    """The outputs' tangents, from the inputs' tangents `t`."""
    raise NotImplementedError


def _push(body: Flat, inputs: Sequence[Tensor], t: Sparse) -> tuple[list[Tensor], list[Tensor]]:
    def partial(*moving: Tensor) -> Sequence[Tensor]:
        given = dict(zip(t, moving, strict=True))
        return body(*(given.get(i, x) for i, x in enumerate(inputs)))

    return jvp(partial, tuple([inputs[i] for i in t]), tuple(t.values()))  # type: ignore[no-any-return]


def _moving(op: Control, t: Sparse) -> list[int]:
    """The outputs that have tangents."""
    given = mask_of(i in t for i in range(len(op.operands)))
    return [
        i for i, mask in enumerate(op.dependence(True)) if mask & given and is_differentiable(op.results[i])
    ]


def _loop(op: Scan | While, inputs: list[Tensor], t: Sparse) -> tuple[Traced, list[Tensor], list[Tensor]]:
    """The step, the first carry and the `xs` of a loop that gives the carry and then the moving tangents."""
    first, last, moving = op.constants, op.constants + op.carries, _moving(op, t)
    fixed, init, xs = cut(inputs[: len(op.body.inputs)], first, op.carries)
    constants, rows = [i for i in t if i < first], [i for i in t if i >= last]
    carries = [first + i for i in moving if i < op.carries]
    fixed += [t[i] for i in constants]
    init += [t[i] if i in t else _ops.zeros_like(inputs[i]) for i in carries]
    scanned = xs + [t[i] for i in rows]

    def step(*args: Tensor) -> list[Tensor]:
        groups = cut(args, first, len(constants), op.carries, len(carries), len(xs))
        values, tangents = ([x for group in groups[start::2] for x in group] for start in (0, 1))
        outputs, changes = _push(
            op.body, values, dict(zip(constants + carries + rows, tangents, strict=True))
        )
        return outputs[: op.carries] + [changes[i] for i in moving]

    return trace(step, [*init, *map(row_of, scanned)], fixed), init, scanned


@push_forward.register
def _(op: Scan, inputs: list[Tensor], t: Sparse) -> Sparse:
    if not (moving := _moving(op, t)):
        return {}
    found = stage_scan(*_loop(op, inputs, t), op.length, op.reverse, op.split(inputs)[3], op.carries)
    return dict(zip(moving, found, strict=True))


@push_forward.register
def _(op: While, inputs: list[Tensor], t: Sparse) -> Sparse:
    if not (moving := _moving(op, t)):
        return {}
    step, init, _ = _loop(op, inputs, t)
    test = trace(lambda *args: op.test(*args[: len(inputs)]), init, inputs[: op.constants])
    return dict(zip(moving, stage_while(test, step, init, op.carries), strict=True))


@push_forward.register
def _(op: EagerCall, inputs: list[Tensor], t: Sparse) -> Sparse:
    moving, count, given = _moving(op, t), len(inputs), list(t)

    def forward(*args: Tensor) -> list[Tensor]:
        changes = _push(op.function, args[:count], dict(zip(given, args[count:], strict=True)))[1]
        return [changes[i] for i in moving]

    found = op.derived(forward, [*inputs, *t.values()], [op.results[i] for i in moving])
    return dict(zip(moving, found, strict=True))


@push_forward.register
def _(op: Cond, inputs: list[Tensor], t: Sparse) -> Sparse:
    if not (moving := _moving(op, t)):
        return {}
    predicate, *operands = [*inputs, *t.values()]

    def branch(body: Body, *args: Tensor) -> list[Tensor]:
        values, tangents = cut(args, len(body.inputs))
        changes = _push(body, values, {i - 1: x for i, x in zip(t, tangents, strict=True)})[1]
        return [changes[i] for i in moving]

    if_true, if_false = (trace(functools.partial(branch, body), operands) for body in op.bodies)
    return dict(zip(moving, stage_cond(predicate, if_true, if_false, operands), strict=True))
