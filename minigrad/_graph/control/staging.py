"""Applying traced bodies to tensors, as one op each."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from minigrad._core.tensor import Tensor
from minigrad._graph.control.body import Body
from minigrad._graph.control.draws import draws_in, hoisted, seeded
from minigrad._graph.control.ops import Cond, Scan, While, interned
from minigrad._graph.control.tracing import Traced, trace


def stage_scan(
    step: Traced,
    init: Sequence[Tensor],
    xs: Sequence[Tensor],
    length: int,
    reverse: bool = False,
    count: Tensor | None = None,
) -> list[Tensor]:
    """The last carry and then `ys`. `step` goes from `(*carry, *x)` to `(*carry, *y)`."""
    if draws_in(step) and (parts := hoisted(step, length)):
        noise = scan_as_is(parts[0], [], [], length, reverse, count)
        step, xs = parts[1], [*xs, *noise]
    elif draws_in(step):
        seed, (pure,) = seeded(step)
        step = trace(lambda seed, *rest: [seed + 1, *pure(seed, *rest)], pure.inputs)
        return scan_as_is(step, [seed, *init], xs, length, reverse, count)[1:]
    return scan_as_is(step, init, xs, length, reverse, count)


def scan_as_is(
    step: Traced,
    init: Sequence[Tensor],
    xs: Sequence[Tensor],
    length: int,
    reverse: bool,
    count: Tensor | None,
) -> list[Tensor]:
    """`stage_scan` that leaves any draws where they are, for the scan that makes them."""
    (body,), constants = _closed(step)
    op = interned(Scan, body, len(constants), len(init), length, reverse, count is not None)
    return op.bind(*constants, *init, *xs, *([] if count is None else [count]))


def stage_cond(
    predicate: Tensor, if_true: Traced, if_false: Traced, operands: Sequence[Tensor]
) -> list[Tensor]:
    if draws_in(if_true) or draws_in(if_false):
        seed, (if_true, if_false) = seeded(if_true, if_false)
        operands = [seed, *operands]
    bodies, constants = _closed(if_true, if_false)
    return interned(Cond, *bodies).bind(predicate, *constants, *operands)


def stage_while(test: Traced, step: Traced, init: Sequence[Tensor]) -> list[Tensor]:
    if draws_in(test) or draws_in(step):
        seed, (test, pure) = seeded(test, step)
        step = trace(lambda seed, *carry: [seed + 1, *pure(seed, *carry)], pure.inputs)
        return stage_while(test, step, [seed, *init])[1:]
    bodies, constants = _closed(test, step)
    return interned(While, *bodies, len(constants), False).bind(*constants, *init)


def _closed(*parts: Traced) -> tuple[list[Body], list[Tensor]]:
    """A body for each of `parts`, whose first inputs are the tensors that any of them captured."""
    bodies = []
    for part in parts:
        constants = [x if other is part else copy.copy(x) for other in parts for x in other.captured]
        bodies.append(Body([*constants, *part.inputs], part.steps, part.outputs))
    return bodies, [tensor for part in parts for tensor in part.captured.values()]
