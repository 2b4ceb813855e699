"""Einstein summation, as diagonals, sums and products of two operands at a time."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DType, DTypeLike, Shape, accumulator, as_dtype
from minigrad._base.summation import SINGLES, STRETCH, add_up, double, is_long
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import as_tensors
from minigrad._core.plans import per_signature
from minigrad._core.tensor import Tensor
from minigrad._ops._assignment import deliver
from minigrad._ops._conversion import asarray, check_cast
from minigrad._ops._matmul import product
from minigrad._ops._matrices import last_diagonal
from minigrad._ops._shape import moveaxis
from minigrad._ops._subscripts import Equation, choose_order, parse, split_arguments

__all__ = ["einsum"]

# With fewer multiplications than this in each matrix product, calling BLAS costs more than it saves.
_WORTH_BLAS = 16


def common_dtype(*arrays: Array) -> DType:
    """The dtype of a product. Unlike `np.result_type`, this can mix the two 16-bit floats."""
    dtypes = (x.dtype for x in arrays)
    return functools.reduce(
        lambda a, b: a if a == b else np.multiply.resolve_dtypes((a, b, None))[-1], dtypes
    )


def _arrange(x: Array, term: str, order: str) -> Array:
    return x.transpose([term.index(letter) for letter in order])


@op(amp="low", name="einsum")
def _contract(a: Array, b: Array, *, left: str, right: str, output: str) -> Array:
    """`left,right->output`, where each letter is in two or three of them. So are those of its gradients."""
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    groups = (
        "".join(c for c in output if c in left and c in right),
        "".join(c for c in left if c not in right),
        "".join(c for c in left if c not in output),
        "".join(c for c in right if c not in left),
    )
    batch, rows, inner, columns = groups
    count, m, k, n = (math.prod(sizes[c] for c in group) for group in groups)
    # A vector times a matrix is only worth it if the matrix need not be copied into shape first.
    suits_blas = min(m, k, n) > 1 or (k > 1 and count == 1 and max(a.ndim, b.ndim) <= 2)
    if not is_gpu_array(a) and not (suits_blas and m * k * n >= _WORTH_BLAS and a.dtype in DIFFERENTIABLE):
        dtype = common_dtype(a, b)
        adding = double(accumulator(dtype)) if k > STRETCH and accumulator(dtype) in SINGLES else None
        return cast(np.einsum(f"{left},{right}->{output}", widen(a), widen(b), dtype=adding), dtype)
    stack = () if count == 1 else (count,)
    a = _arrange(a, left, batch + rows + inner).reshape((*stack, m, k))
    b = _arrange(b, right, batch + inner + columns).reshape((*stack, k, n))
    result, term = a * b if k == 1 else product(a, b), batch + rows + columns
    return _arrange(result.reshape([sizes[c] for c in term]), term, output)


@_contract.gradient("a")
def _(g: Array, b: Array, left: str, right: str, output: str) -> Array:
    return _contract(g, b, left=output, right=right, output=left)


@_contract.gradient("b")
def _(g: Array, a: Array, left: str, right: str, output: str) -> Array:
    return _contract(a, g, left=left, right=output, output=right)


_contract.linear("a", "b")


@op(amp="full", name="einsum_single")
def _sum_out(a: Array, *, term: str, kept: str) -> Array:
    axes = tuple(i for i, c in enumerate(term) if c not in kept)
    if is_gpu_array(a) or is_long(a, axes):  # einsum keeps running totals
        return cast(add_up(widen(a), axes), a.dtype)
    return np.einsum(f"{term}->{kept}", a)


@_sum_out.gradient("a")
def _(g: Array, a_shape: Shape, term: str, kept: str) -> Array:
    return np.broadcast_to(g[tuple(slice(None) if c in kept else None for c in term)], a_shape)


_sum_out.linear("a")


def _distinct(x: Tensor, term: str, sizes: dict[str, int]) -> tuple[Tensor, str]:
    """A view of `x` without the axes that broadcast, and with one axis for each letter."""
    full = [i for i, letter in enumerate(term) if x.shape[i] == sizes[letter]]
    if len(full) < x.ndim:
        x, term = x.reshape([x.shape[i] for i in full]), "".join(term[i] for i in full)
    while letter := next((c for c in term if term.count(c) > 1), None):
        x = moveaxis(x, (term.index(letter), term.rindex(letter)), (-2, -1))
        x = last_diagonal.apply(x, offset=0, writeable=True)
        before, _, rest = term.partition(letter)
        between, _, after = rest.rpartition(letter)
        term = before + between + after + letter
    return x, term


def _evaluate(operands: list[Tensor], equation: Equation, optimize: Any) -> Tensor:
    pending = [_distinct(x, term, equation.sizes) for x, term in zip(operands, equation.terms, strict=True)]
    output = equation.output
    if len(pending) > 2:  # partial products may not fit in 16 bits
        pending = [(widen(x), term) for x, term in pending]
    for i, (x, term) in enumerate(pending):
        elsewhere = output + "".join(other for j, (_, other) in enumerate(pending) if j != i)
        if (kept := "".join(c for c in term if c in elsewhere)) != term:
            pending[i] = _sum_out.apply(widen(x), term=term, kept=kept), kept
    for step in choose_order(equation, optimize):
        group = [pending.pop(i) for i in sorted(step, reverse=True)]
        x, term = group.pop()
        while group:
            y, right = group.pop()
            later = output + "".join(other for _, other in pending + group)
            kept = "".join(c for c in dict.fromkeys(term + right) if c in later)
            kept = kept if pending or group else output
            x, term = _contract.apply(x, y, left=term, right=right, output=kept), kept
        pending.append((x, term))
    ((x, term),) = pending
    return x if term == output and len(operands) > 1 else x.transpose([term.index(c) for c in output])


@per_signature
@amp_class("low")
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: DTypeLike = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Tensor:
    """Products of the operands, summed over the letters that the output lacks: `einsum("ij,jk->ik", a, b)`.

    Products always go through BLAS in a cheap order. `optimize` can name the search, or give the order.
    """
    subscripts, values = split_arguments(operands)
    tensors = as_tensors("einsum", *values)
    equation = parse(subscripts, tuple(x.shape for x in tensors))
    if dtype is None:
        dtype = common_dtype(*tensors, *([out] if hasattr(out, "dtype") else []))
    for i, x in enumerate(tensors):
        if x.dtype != dtype:
            check_cast("einsum", x.dtype, dtype, casting)
            tensors[i] = x.astype(dtype)
    result = cast(_evaluate(tensors, equation, optimize), as_dtype(dtype))
    return deliver("einsum", result if order == "K" else asarray(result, order=order), out, casting)
