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
from minigrad._graph.control.tracing import Traced, stop_gradient, trace
from minigrad.autograd._forward import jvp

_STEEP = (_ops.sqrt, _ops.cbrt, _ops.arcsin, _ops.arccos, _ops.arccosh)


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
    """The step, the first carry and the `xs` of a loop that also carries tangents, and maybe its trips."""
    first, last, moving = op.constants, op.constants + op.carries, _moving(op, t)
    fixed, init, xs = cut(inputs[: len(op.body.inputs)], first, op.carries)
    constants, rows = [i for i in t if i < first], [i for i in t if i >= last]
    carries = [first + i for i in moving if i < op.carries]
    fixed += [t[i] for i in constants]
    init += [t[i] if i in t else _ops.zeros_like(inputs[i]) for i in carries]
    scanned = xs + [t[i] for i in rows]

    # Where a slope may be infinite, a tangent that is still zero has to be kept from meeting it.
    waits = _waits(op, t) if _has_steep_op(op.body) else {}
    trips = [_ops.zeros((), "int64", device=op.device)] * bool(waits)
    init += trips

    def step(*args: Tensor) -> list[Tensor]:
        *groups, trip, x, of_x = cut(
            args, first, len(constants), op.carries, len(carries), len(trips), len(xs)
        )
        tangents = dict(zip(constants + carries + rows, groups[1] + groups[3] + of_x, strict=True))

        def body(*inputs: Tensor) -> list[Tensor]:
            held = {i: _moves_if(trip[0] >= wait, inputs[i]) for i, wait in waits.items()}
            return op.body(*(held.get(i, x) for i, x in enumerate(inputs)))

        outputs, changes = _push(body, groups[0] + groups[2] + x, tangents)
        of_carry, of_y = cut([changes[i] for i in moving], len(carries))
        return outputs[: op.carries] + of_carry + [n + 1 for n in trip] + of_y

    return trace(step, [*init, *map(row_of, scanned)], fixed), init, scanned


def _has_steep_op(body: Body) -> bool:
    """Whether any step can have an infinite slope at a finite value."""
    return any(
        step.function in _STEEP
        or (step.function is _ops.power and not (type(n := step.args[1]) in (int, float) and n >= 1))
        or (isinstance(step.function, Control) and any(map(_has_steep_op, step.function.bodies)))
        for step in body.steps
    )


def _waits(op: Scan | While, t: Sparse) -> dict[int, int]:
    """For each carry that starts without a tangent, the number of trips before it gets one."""
    masks, reached = op.body.dependence(True)[: op.carries], set(t)
    waits: dict[int, int] = {}
    for trips in range(1, op.carries + 1):
        new = [i for i, mask in enumerate(masks, op.constants) if any(mask >> j & 1 for j in reached)]
        waits |= dict.fromkeys(sorted(set(new) - reached), trips)
        reached.update(new)
    return waits


def _moves_if(flag: Tensor, x: Tensor) -> Tensor:
    return _ops.where(flag.to(x.device), x, stop_gradient.apply(x))  # type: ignore[no-any-return]


@push_forward.register
def _(op: Scan, inputs: list[Tensor], t: Sparse) -> Sparse:
    if not (moving := _moving(op, t)):
        return {}
    step, init, xs = _loop(op, inputs, t)
    found = stage_scan(step, init, xs, op.length, op.reverse, op.split(inputs)[3], op.carries)
    del found[sum(i < op.carries for i in moving) : len(init) - op.carries]  # any count of trips
    return dict(zip(moving, found, strict=True))


@push_forward.register
def _(op: While, inputs: list[Tensor], t: Sparse) -> Sparse:
    if not (moving := _moving(op, t)):
        return {}
    step, init, _ = _loop(op, inputs, t)
    test = trace(lambda *args: op.test(*args[: len(inputs)]), init, inputs[: op.constants])
    return dict(zip(moving, stage_while(test, step, init, op.carries), strict=False))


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
    predicate, *operands = inputs + list(t.values())

    def branch(body: Body, *args: Tensor) -> list[Tensor]:
        values, tangents = cut(args, len(body.inputs))
        changes = _push(body, values, {i - 1: x for i, x in zip(t, tangents, strict=True)})[1]
        return [changes[i] for i in moving]

    if_true, if_false = (trace(functools.partial(branch, body), operands) for body in op.bodies)
    return dict(zip(moving, stage_cond(predicate, if_true, if_false, operands), strict=True))
