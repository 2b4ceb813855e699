"""`Scan`, `While` and `Cond` as real loops and branches. `call(body, inputs)` lowers a body."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import Trusted, get, updated
from minigrad._compiler.native.loops import branch, for_loop, while_loop
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.pairs import staged_form
from minigrad._graph.control.body import Body
from minigrad._graph.control.ops import Cond, Scan, While

Call = Callable[[Body, Sequence[Staged]], list[Staged]]


@lowers(Scan)
def _scan(op: Scan, call: Call, *inputs: Staged) -> list[Staged]:
    (constants, init, xs, count), like, carries = op.split(inputs), inputs[0], op.carries

    def step(i: Trusted, state: list[Staged]) -> list[Staged]:
        inputs = [*constants, *state[:carries], *(get(x, i) for x in xs)]
        given, rows = dict(zip(op.body.inputs, inputs, strict=True)), op.body.outputs[carries:]
        # A carry that is stacked is stored first, so that the next one can take its memory.
        stacks = [
            updated(s, [([i], given[y])]) if y in given else s
            for s, y in zip(state[carries:], rows, strict=True)
        ]
        found = call(op.body, inputs)
        for k, y in enumerate(rows):
            stacks[k] = stacks[k] if y in given else updated(stacks[k], [([i], found[carries + k])])
        return [*found[:carries], *stacks]

    ys = [like.full(shape, 0, dtype) for shape, dtype in map(staged_form, op.results[carries:])]
    if count is None:
        count, ys = op.length, [y.empty(y.shape) for y in ys]
    else:
        (count <= op.length).require()
    return for_loop(like, count, step, [*init, *ys], op.reverse)


@lowers(While)
def _while(op: While, call: Call, *inputs: Staged) -> list[Staged]:
    constants, init = inputs[: op.constants], inputs[op.constants :]
    return while_loop(
        lambda carry: call(op.test, [*constants, *carry])[0],
        lambda carry: call(op.body, [*constants, *carry]),
        init,
    )


@lowers(Cond)
def _cond(op: Cond, call: Call, flag: Staged, *operands: Staged) -> list[Staged]:
    return branch(flag, lambda: call(op.if_true, operands), lambda: call(op.if_false, operands))
