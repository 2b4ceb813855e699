"""Loops and branches over staged arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import Trusted
from minigrad._kernels.cpu.llvm.code import BOOL, INDEX

Body = Callable[[list[Staged]], Sequence[Staged]]


def while_loop(test: Callable[[list[Staged]], Staged], body: Body, first: Sequence[Staged]) -> list[Staged]:
    builder, wrap = first[0].builder, first[0].wrap
    starts = [builder.stored(x.node) for x in first]
    with builder.inside(repeats=True) as block:
        carries = [builder.new("carry", (), x.shape, x.dtype) for x in first]
        builder.new("exit", (builder.stored(test(list(map(wrap, carries))).astype(BOOL).node),), (), BOOL)
        for carry, start, x in zip(carries, starts, body(list(map(wrap, carries))), strict=True):
            following = builder.stored(x.node)
            if following is not carry and following.kind == "carry":  # which may be overwritten first
                following = builder.new("map", (following,), following.shape, x.dtype, "copy")
            carry.args = start, following
    loop = builder.new("loop", (), (), BOOL, block)
    return [wrap(builder.new("result", (loop, x), x.shape, x.dtype)) for x in carries]


def for_loop(
    like: Staged,
    count: int | Staged,
    body: Callable[[Trusted, list[Staged]], Sequence[Staged]],
    first: Sequence[Staged],
    reverse: bool = False,
) -> list[Staged]:
    """`carries = body(i, carries)` for each `i` below `count`."""

    def step(state: list[Staged]) -> list[Staged]:
        carries = body(Trusted(state[0]), state[1:])
        return [state[0] + (-1 if reverse else 1), *carries]

    start = like.lift(count - 1 if reverse else 0, INDEX)
    return while_loop(lambda state: state[0] >= 0 if reverse else state[0] < count, step, [start, *first])[1:]


def branch(flag: Staged, *sides: Callable[[], Sequence[Staged]]) -> list[Staged]:
    """The results of the first side if `flag` is true, and else those of the second."""
    builder, blocks, results = flag.builder, [], []
    condition = builder.stored(flag.astype(BOOL).node)
    for side in sides:
        with builder.inside(repeats=False) as block:
            found = side()
            results.append([builder.stored(x.node) for x in found])
        blocks.append(block)
    node = builder.new("branch", (condition,), (), BOOL, blocks)
    return [
        flag.wrap(builder.new("result", (node, *each), x.shape, x.dtype))
        for x, *each in zip(found, *results, strict=True)
    ]
