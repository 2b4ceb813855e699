"""The gradients of loops and branches, as loops and branches over the backward passes of their bodies."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from minigrad import _ops
from minigrad._base.dtypes import accumulator
from minigrad._core.accumulate import Selected
from minigrad._core.backward import Pass, conjugate
from minigrad._core.tensor import Tensor
from minigrad._graph.control.body import cut, is_differentiable, row_of, union
from minigrad._graph.control.calls import EagerCall
from minigrad._graph.control.ops import Cond, Control, Scan, While
from minigrad._graph.control.staging import stage_cond, stage_scan, stage_while
from minigrad._graph.control.tracing import trace

# Tensors by their positions among an op's inputs, or among its outputs. One that is missing is zero,
# and a gradient may be `Selected`.
Sparse: TypeAlias = dict[int, Tensor]
# The carries that the gradient of a `while_loop` holds at once are about twice this many bytes.
_CHECKPOINT_BYTES = 2**24


@functools.singledispatch
def pull_back(op: Control, inputs: list[Tensor], outputs: list[Any], g: Sparse, tracked: int) -> Sparse:
    """The gradients of the inputs in the mask `tracked`, from the outputs' gradients `g`."""
    raise NotImplementedError


def _pull(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    g: Sparse,
    wanted: Sequence[int],
    again: bool = True,
) -> list[Tensor]:
    """One backward pass. In a trace it is recorded, so that its steps can be differentiated `again`."""
    own = [x.copy() if i in wanted else x for i, x in enumerate(inputs)]  # for nodes that nothing else uses
    outputs = function(*own)
    seeds = [(node, conjugate(v)) for i, v in g.items() if (node := outputs[i]._current_node())]
    targets: list[Any] = [own[i]._node for i in wanted]
    walk = Pass(seeds, list(filter(None, targets)), retain_graph=True, create_graph=again)
    walk.run(walk.order)
    found = map(walk.results.get, targets)
    return [
        _ops.zeros_like(own[i]) if x is None else conjugate(x) for i, x in zip(wanted, found, strict=True)
    ]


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
    constants, carries, state = _loop_state(op, inputs, g, tracked)
    rows = [i for i in _reached(op, g) if i >= op.constants + op.carries and tracked >> i & 1]
    ys, wanted = [i for i in g if i >= op.carries], constants + carries + rows
    if not wanted:
        return {}
    scanned = [*(stacks[i] for i in places), *xs, *(g[i] for i in ys)]

    def backward(*args: Tensor) -> list[Tensor]:
        given, carried, row, row_g = cut(args, len(fixed), len(state), op.carries + len(xs))
        seeds = dict(
            zip([i - op.constants for i in carries] + ys, carried[len(constants) :] + row_g, strict=True)
        )
        return _advanced(carried, _pull(op.body, given + row, seeds, wanted), len(constants))

    step = trace(backward, [*state, *map(row_of, scanned)], fixed)
    return dict(zip(wanted, stage_scan(step, state, scanned, op.length, not op.reverse, count), strict=True))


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
