"""The three passes of a linear layer, whose weights may be narrower than its input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import prepares
from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cpu.products.blocked import blocked
from minigrad._kernels.cpu.products.product import (
    FEW_ROWS,
    instruction_for,
    matmul,
    multiply,
    plan_blocks,
    plan_dots,
    prepare_matmul,
    suits_dots,
)
from minigrad._kernels.cpu.runtime import memory, threads


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias), x.dtype)


def linear_input_grad(g: Array, weight: Array) -> Array:
    return cast(matmul(g, weight), g.dtype)


def linear_weight_grad(g: Array, x: Array) -> Array:
    return cast(matmul(g.T, x), g.dtype)


@prepares(linear)
def _(x: Array, weight: Array, bias: Array | None) -> Callable[..., Array] | None:
    run = prepare_matmul(x, weight.T, bias)
    return run and (lambda x, weight, bias: run(x, weight.T, bias))


@prepares(linear_weight_grad)
def _(g: Array, x: Array) -> Callable[..., Array] | None:
    run = prepare_matmul(g.T, x)
    return run and (lambda g, x: run(g.T, x))


prepares(linear_input_grad)(prepare_matmul)


def untracked_linear(x: Array, weight: Array, *vectors: Array | None) -> Callable[..., Array] | None:
    """The call for dense rows of this signature, with every choice made. Inference repeats it very often."""
    rows, dtype, wide = x.reshape(-1, x.shape[-1]), x.dtype, accumulator(x.dtype)
    if not all(each is None or each.flags.c_contiguous for each in (weight, *vectors)):
        return None
    shape, absent = (*x.shape[:-1], len(weight)), np.empty(0, wide)
    out = memory.empty((len(rows), len(weight)), wide)
    # Only the packed product gains from a result that starts on a cache line.
    empty: Any = np.empty if (few := suits_dots(len(rows), weight.T)) else memory.empty
    launch = _dots_launcher(out, x, weight, absent) if few else _blocks_launcher(out, rows, weight, absent)
    if launch is None:
        return None

    def run(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
        scale = absent if scale is None else scale if scale.dtype is wide else widen(scale)
        bias = absent if bias is None else bias if bias.dtype is wide else widen(bias)
        launch(y := empty(shape, wide), x, weight, scale, bias)
        return y if wide is dtype else cast(y, dtype)

    return run


def _dots_launcher(out: Array, x: Array, weight: Array, absent: Array) -> Callable[..., None]:
    rows = x.reshape(len(out), -1)
    loop, taken, work = plan_dots(rows, weight, instruction_for(rows, weight))
    launch = loop.launcher(out, cast(rows, taken), weight, absent, absent, **work)
    if x.ndim == 2 and x.dtype == taken:
        return launch
    result, matrix = out.shape, rows.shape
    return lambda y, x, *others: launch(y.reshape(result), cast(x.reshape(matrix), taken), *others)


def _blocks_launcher(out: Array, rows: Array, weight: Array, absent: Array) -> Callable[..., None] | None:
    workers = threads.get_num_threads()
    plan = plan_blocks(out, rows, weight.T, workers)
    if len(rows) <= FEW_ROWS or min(weight.shape) == 1 or plan.slabs > 1 or rows.dtype != out.dtype:
        return None
    result, matrix = (1, 1, 1, *out.shape), (1, 1, *rows.shape)

    def arguments(y: Array, x: Array, weight: Array, *vectors: Array) -> tuple[Any, ...]:
        x, weight = x.reshape(matrix), weight[None, None]
        operands = (weight, x.mT) if plan.transposed else (x, weight.mT)
        return y.reshape(result), *operands, *vectors, plan.table, 0, 0

    launch = blocked(None).launcher(
        *arguments(out, rows, weight, absent, absent), count=plan.items, cost=plan.cost
    )

    def run(y: Array, x: Array, weight: Array, scale: Array, bias: Array) -> None:
        if threads.recent_num_threads() == workers:
            launch(*arguments(y, x, weight, scale, bias))
        else:
            multiply(y.reshape(result[3:]), x.reshape(matrix[2:]), weight.T, bias, scale)

    return run


def narrow_linear(x: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
    return cast(matmul(x, weight.T, bias, scale), x.dtype)


def narrow_linear_input_grad(g: Array, weight: Array, scale: Array | None) -> Array:
    return cast(matmul(g if scale is None else widen(g) * widen(scale), weight), g.dtype)
