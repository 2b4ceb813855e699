"""The gradients of loops and branches, as loops and branches over the backward passes of their bodies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from minigrad import _ops
from minigrad._base.dtypes import accumulator
from minigrad._core.accumulate import Selected, Sum
from minigrad._core.backward import Pass
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor, raw, wrap_result
from minigrad._graph.control.body import cut, is_differentiable, row_of, union
from minigrad._graph.control.calls import EagerCall
from minigrad._graph.control.ops import Cond, Control, Scan, While
from minigrad._graph.control.staging import stage_cond, stage_scan, stage_while
from minigrad._graph.control.tracing import trace

# Tensors by their positions among an op's inputs, or among its outputs. One that is missing is zero,
# and a gradient may be `Selected`.
Sparse: TypeAlias = dict[int, Any]
# The carries that the gradient of a `while_loop` holds at once are about twice this many bytes.
_CHECKPOINT_BYTES = 2**24


@functools.singledispatch
def pull_back(op: Control, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    """The gradients of the inputs in the mask `tracked`, from the outputs' gradients `g`."""
    raise NotImplementedError


def _pull_masked(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    g: Sparse,
    wanted: Sequence[int],
    again: bool = True,
) -> list[tuple[Tensor, Tensor | None]]:
    """One backward pass, with each gradient's mask. It is recorded, to be differentiated `again`."""
    own = [x.copy() if i in wanted else x for i, x in enumerate(inputs)]  # for nodes that nothing else uses
    outputs = function(*own)
    seeds = [(node, _parts(v)) for i, v in g.items() if (node := outputs[i]._current_node())]
    targets: list[Any] = [own[i]._node for i in wanted]
    ends = set(filter(None, targets))
    walk = Pass([(node, None) for node, _ in seeds], ends, retain_graph=True, create_graph=again)
    with GradMode(again):
        for node, (values, mask) in seeds:
            walk._deposit(node, values if walk.on_tensors else raw(values), mask)
        walk.run([node for node in walk.order if node not in ends])
        found: list[tuple[Tensor, Tensor | None]] = []
        for i, total in zip(wanted, map(walk.pending.get, targets), strict=True):
            if total is None:
                found.append((_ops.zeros_like(own[i]), _ops.zeros_like(own[i], bool)))
            else:
                values, mask = total.finish() if type(total) is Sum else (total, None)
                found.append((values if walk.on_tensors else wrap_result(values), mask))
    return found


def _pull(*args: Any) -> list[Tensor]:
    return [values.copy() for values, _ in _pull_masked(*args)]


def _parts(g: Any) -> tuple[Tensor, Tensor | None]:
    return tuple(g) if type(g) is Selected else (g, None)


def _reached(op: Control, g: Sparse) -> list[int]:
    """The inputs that the outputs in `g` have derivatives for."""
    masks = op.dependence(True)
    return [
        i for i, x in enumerate(op.operands) if is_differentiable(x) and any(masks[j] >> i & 1 for j in g)
    ]


def _loop_state(
    op: Scan | While, inputs: list[Tensor], g: Sparse, tracked: int
) -> tuple[list[int], list[int], list[Tensor]]:
    """The constants and carries whose gradients the backward loop carries, and what those start from."""
    reached, masks, first = _reached(op, g), op.dependence(True), op.constants
    constants = [i for i in reached if i < first and tracked >> i & 1]
    carries = [i for i in reached if first <= i < first + op.carries and masks[i - first] & tracked]
    totals = [_ops.zeros_like(inputs[i], accumulator(inputs[i].dtype)) for i in constants]
    last = [g[i - first] if i - first in g else _ops.zeros_like(inputs[i]) for i in carries]
    return constants, carries, totals + last


def _advanced(state: Sequence[Tensor], found: Sequence[Tensor], constants: int) -> list[Tensor]:
    """The constants' gradients add up, and the others are replaced."""
    return [state[i] + x if i < constants else x for i, x in enumerate(found)]


@pull_back.register
def _(op: Scan, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    fixed, _, xs, count = op.split(inputs)
    recorded, places = op.with_history
    stacks = outputs if recorded is op else op.recorded(*inputs)
    masks = {i: mask for i, x in g.items() if (mask := _parts(x)[1]) is not None}
    g = {i: _parts(x)[0] for i, x in g.items()}
    constants, carries, state = _loop_state(op, inputs, g, tracked)
    rows = [i for i in _reached(op, g) if i >= op.constants + op.carries and tracked >> i & 1]
    ys, wanted = [i for i in g if i >= op.carries], constants + carries + rows
    if not wanted:
        return {}
    places_out = [i - op.constants for i in carries]
    masked_ys = [i for i in ys if i in masks]
    scanned = [*(stacks[i] for i in places), *xs, *(g[i] for i in ys), *(masks[i] for i in masked_ys)]
    # The carries whose masks go round with them, so that a step that nothing uses adds exactly zero.
    masked = [i for i in places_out if i in masks or i not in g]
    masked_rows = rows if masks else []
    more: list[int] = []

    def backward(*args: Tensor) -> list[Tensor]:
        sizes = len(fixed), len(masked), len(state), op.carries + len(xs), len(ys)
        given, flags, carried, row, row_g, row_flags = cut(args, *sizes)
        seeds: dict[int, Any] = dict(zip(places_out + ys, carried[len(constants) :] + row_g, strict=True))
        seeds |= {
            i: Selected(seeds[i], x) for i, x in zip(masked + masked_ys, flags + row_flags, strict=True)
        }
        found = dict(zip(wanted, _pull_masked(op.body, given + row, seeds, wanted), strict=True))
        more[:] = [i for i in places_out if i not in masked and found[i + op.constants][1] is not None]
        return [
            *(_flags(*found[i + op.constants]) for i in masked),
            *_advanced(carried, [values for values, _ in found.values()], len(constants)),
            *(_flags(*found[i]) for i in masked_rows),
        ]

    while True:
        like = [inputs[i + op.constants] for i in masked]
        first = [
            masks[i] if i in masks else (_ops.ones_like if i in g else _ops.zeros_like)(x, bool)
            for i, x in zip(masked, like, strict=True)
        ]
        step = trace(backward, [*first, *state, *map(row_of, scanned)], fixed)
        if not more:
            break
        masked += more
    results = stage_scan(step, first + state, scanned, op.length, not op.reverse, count)
    flags, gradients, row_flags = cut(results, len(masked), len(wanted))
    selected = dict(zip([i + op.constants for i in masked] + masked_rows, flags + row_flags, strict=True))
    return {
        i: Selected(x, selected[i]) if i in selected else x for i, x in zip(wanted, gradients, strict=True)
    }


def _flags(values: Tensor, mask: Tensor | None) -> Tensor:
    return _ops.ones_like(values, bool) if mask is None else mask


@pull_back.register
def _(op: Cond, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    predicate, *operands = inputs
    wanted = [i - 1 for i in _reached(op, g) if tracked >> i & 1]

    def backward(body: Any, *args: Tensor) -> list[Tensor]:
        given, seeds = cut(args, len(operands))
        return _pull(body, given, dict(zip(g, seeds, strict=True)), wanted)

    if not wanted:
        return {}
    if_true, if_false = (
        trace(functools.partial(backward, body), [*operands, *g.values()]) for body in op.bodies
    )
    found = stage_cond(predicate, if_true, if_false, [*operands, *g.values()])
    # An operand that the branch taken does not use gets exactly zero, even through an infinite slope.
    in_true, in_false = (union(body.dependence(True)[j] for j in g) for body in op.bodies)
    for place, i in enumerate(wanted):
        if not (in_true & in_false) >> i & 1:
            found[place] = _zero_unless(predicate if in_true >> i & 1 else ~predicate, found[place])
    return {i + 1: x for i, x in zip(wanted, found, strict=True)}


def _zero_unless(used: Tensor, grad: Tensor) -> Any:
    return Selected(grad, _ops.broadcast_to(used.to(grad.device), grad.shape))


@pull_back.register
def _(op: EagerCall, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    wanted, count, reached = [i for i in _reached(op, g) if tracked >> i & 1], len(inputs), list(g)

    def backward(*args: Tensor) -> list[Tensor]:
        given, seeds = cut(args, count)
        for i in wanted:  # unless a rule around this one has put it on the tape
            given[i] = given[i] if given[i].requires_grad else given[i].detach().requires_grad_()
        again = any(x.requires_grad for x in args)
        return _pull(op.function, given, dict(zip(reached, seeds, strict=True)), wanted, again)

    found = op.derived(backward, [*inputs, *g.values()], [op.operands[i] for i in wanted])
    return dict(zip(wanted, found, strict=True))


@pull_back.register
def _(op: While, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    """The trip count is data, and shapes are not. So the loop runs again, from checkpoints.

    The trips are taken in blocks of `size * size`, last block first. A block is a scan of scans, whose
    gradient keeps `size` carries for each of the two. Only a longer loop has several blocks, and it gets to
    the start of each by running from the beginning.
    """
    trips = (outputs if op.counting else op.recorded(*inputs))[-1]
    constants, carries, state = _loop_state(op, inputs, g, tracked)
    if not state:
        return {}
    nbytes = sum(math.prod(x.shape) * x.dtype.itemsize for x in op.results)
    nbytes *= math.prod(level.size for level in {x._storage.level for x in inputs} if level is not None)
    size = min(max(_CHECKPOINT_BYTES // max(nbytes, 1), 32), 256)

    def chunk(*args: Tensor) -> list[Tensor]:
        fixed, (left,), carry = cut(args, op.constants, 1)
        carry = stage_scan(trace(op.body, carry, fixed), carry, [], size, count=_ops.minimum(left, size))
        return [left - size, *carry]

    def block(total: Tensor, *args: Tensor) -> list[Tensor]:
        fixed, carry = cut(args, op.constants)
        step = trace(chunk, [total, *carry], fixed)
        return stage_scan(step, [total, *carry], [], size, count=(total + size - 1) // size, skip=1)

    def backward(*args: Tensor) -> list[Tensor]:
        fixed, init, (end,), carried = cut(args, op.constants, op.carries, 1)
        start = (end - 1) // size**2 * size**2
        seeds = {i - op.constants: x for i, x in zip(carries, carried[len(constants) :], strict=True)}
        carry = _repeated(op, start, fixed, init)
        found = _pull(functools.partial(block, end - start), fixed + carry, seeds, constants + carries)
        return [start, *_advanced(carried, found, len(constants))]

    init = [trips, *state]
    found = stage_while(trace(_remains, init), trace(backward, init, inputs), init, skip=1)
    found[: len(constants)] = [_zero_unless(trips > 0, x) for x in found[: len(constants)]]
    return dict(zip(constants + carries, found, strict=True))


def _remains(left: Tensor, *carry: Tensor) -> list[Tensor]:
    return [left > 0]


def _repeated(op: While, trips: Tensor, fixed: list[Tensor], carry: list[Tensor]) -> list[Tensor]:
    """The carry after `trips` runs of the body."""

    def step(*args: Tensor) -> list[Tensor]:
        fixed, (left,), carry = cut(args, op.constants, 1)
        return [left - 1, *op.body(*fixed, *carry)]

    init = [trips, *carry]
    return stage_while(trace(_remains, init), trace(step, init, fixed), init, skip=1)
