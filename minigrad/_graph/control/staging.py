"""Applying traced bodies to tensors, as one op each. A loop gives its results after the first `skip`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence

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
    skip: int = 0,
) -> list[Tensor]:
    """The last carry and then `ys`. `step` goes from `(*carry, *x)` to `(*carry, *y)`."""

    def applied(step: Traced, init: Sequence[Tensor], xs: Sequence[Tensor], skip: int) -> list[Tensor]:
        (body,), constants = _closed(step)
        op = interned(Scan, body, len(constants), len(init), length, reverse, count is not None)
        return op.invoke(*constants, *init, *xs, *([] if count is None else [count]), skip=skip)

    if not draws_in(step):
        return applied(step, init, xs, skip)
    if parts := hoisted(step, length):
        return applied(parts[1], init, [*xs, *applied(parts[0], [], [], 0)], skip)
    seed, (pure,) = seeded(step)
    return applied(_with_next_seed(pure), [seed, *init], xs, skip + 1)


def stage_cond(
    predicate: Tensor, if_true: Traced, if_false: Traced, operands: Sequence[Tensor]
) -> list[Tensor]:
    if draws_in(if_true) or draws_in(if_false):
        seed, (if_true, if_false) = seeded(if_true, if_false)
        operands = [seed, *operands]
    bodies, constants = _closed(if_true, if_false)
    return interned(Cond, *bodies).invoke(predicate, *constants, *operands)


def stage_while(test: Traced, step: Traced, init: Sequence[Tensor], skip: int = 0) -> list[Tensor]:
    if draws_in(test) or draws_in(step):
        seed, (test, pure) = seeded(test, step)
        step, init, skip = _with_next_seed(pure), [seed, *init], skip + 1
    bodies, constants = _closed(test, step)
    return interned(While, *bodies, len(constants), False).invoke(*constants, *init, skip=skip)


def around_unchanged(
    stage: Callable[[list[int]], list[Tensor]], sources: Sequence[Tensor | None]
) -> list[Tensor]:
    """A copy of each of `sources`, and where there is none, what `stage` gives for those positions.

    What only passes through an op does not depend on its predicate, and so need not become batched with it.
    """
    found = iter(stage([i for i, x in enumerate(sources) if x is None]))
    return [next(found) if x is None else x.copy() for x in sources]


def _with_next_seed(step: Traced) -> Traced:
    """A step whose first input is a seed, with that seed as its first carry."""
    return trace(lambda seed, *rest: [seed + 1, *step(seed, *rest)], step.inputs)


def _closed(*parts: Traced) -> tuple[list[Body], list[Tensor]]:
    """A body for each of `parts`, whose first inputs are the tensors that any of them captured."""
    bodies = []
    for part in parts:
        constants = [x if other is part else copy.copy(x) for other in parts for x in other.captured]
        bodies.append(Body([*constants, *part.inputs], part.steps, part.outputs))
    return bodies, [tensor for part in parts for tensor in part.captured.values()]
