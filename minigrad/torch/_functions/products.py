"""Matrix products and their relatives."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._core.autocast import current as autocast_state
from minigrad.torch._dtypes import INT64
from minigrad.torch._functions.pointwise import plus, scaled, times
from minigrad.torch._functions.table import Native, axis_of, define, define_all
from minigrad.torch._promotion import cast, promote_all


@define("matmul linalg.matmul")
def matmul(input: Native, other: Native) -> Native:
    if not isinstance(other, mg.Tensor) or not isinstance(input, mg.Tensor):
        raise TypeError(f"matmul: needs two Tensors, got {type(input).__name__} and {type(other).__name__}")
    if input.dtype != other.dtype and autocast_state() is None:
        raise RuntimeError(f"matmul: the dtypes must match, got {input.dtype} and {other.dtype}; convert one")
    return input @ other


def _ranked(caller: str, first: Native, second: Native, *ranks: int) -> Native:
    if (first.ndim, second.ndim) != ranks or (ranks[0] == 3 and len(first) != len(second)):
        raise ValueError(
            f"{caller}: needs tensors of {ranks[0]} and {ranks[1]} dimensions, and does not broadcast; "
            f"got {list(first.shape)} and {list(second.shape)}. Use matmul."
        )
    return matmul(first, second)


def _outer(input: Native, vec2: Native) -> Native:
    if (input.ndim, vec2.ndim) != (1, 1):
        raise ValueError(f"outer: needs two vectors, got {list(input.shape)} and {list(vec2.shape)}")
    return times(input[:, None], vec2)


def _added(input: Native, product: Native, beta: Any, alpha: Any) -> Native:
    """`beta * input + alpha * product`. With a `beta` of 0, not even a NaN in `input` counts."""
    if np.broadcast_shapes(input.shape, product.shape) != product.shape:
        raise ValueError(f"the input {list(input.shape)} must expand to the product's {list(product.shape)}")
    if product.dtype not in DIFFERENTIABLE:
        beta, alpha = (cast(factor, product.dtype).item() for factor in (beta, alpha))
    if autocast_state() is not None:
        input = cast(input, product.dtype)
    start = mg.where(False, input, cast(0, input.dtype)) if beta == 0 else scaled(input, beta)
    return plus(start, scaled(product, alpha))


def _promoting(function: Callable[..., Native]) -> Callable[..., Native]:
    return lambda input, other: function(*promote_all([input, other]))


def _sums_within_an_operand(inputs: str, output: str | None) -> bool:
    kept = {".", *(label for label in inputs if inputs.count(label) == 1)} if output is None else set(output)
    terms = inputs.split(",")
    return any(sum(label in term for term in terms) == 1 for label in set(inputs) - kept - {","})


@define("torch.einsum")
def einsum(equation: Any, *operands: Any) -> Native:
    if not isinstance(equation, str):  # each operand is followed by the numbers of its axes
        given = (equation, *operands)
        labels = string.ascii_uppercase + string.ascii_lowercase
        spell = [
            "".join("..." if i is ... else labels[i] for i in x) for x in given if not hasattr(x, "shape")
        ]
        operands = tuple(x for x in given if hasattr(x, "shape"))
        equation = "->".join([",".join(spell[: len(operands)]), *spell[len(operands) :]])
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    tensors = operands if autocast_state() is not None else promote_all(operands)
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if tensors[0].dtype not in DIFFERENTIABLE and _sums_within_an_operand(inputs, output if arrow else None):
        tensors = [cast(x, INT64) for x in tensors]  # as in `sum`
    if arrow and "..." in inputs and "..." not in output:  # NumPy will not sum over those axes
        result = mg.einsum(f"{inputs}->...{output}", *tensors, optimize=len(tensors) > 2)
        return result.sum(tuple(range(result.ndim - len(output))), result.dtype)
    return mg.einsum(inputs + arrow + output, *tensors, optimize=len(tensors) > 2)


@define("torch.tensordot")
def tensordot(a: Native, b: Native, dims: Any = 2) -> Native:
    if isinstance(dims, mg.Tensor):
        dims = dims.item() if dims.size == 1 else dims.tolist()
    if not isinstance(dims, int):  # an axis of size 1 is broadcast
        for i, j in zip(*dims, strict=True):
            if a.shape[i] != b.shape[j] and 1 in (a.shape[i], b.shape[j]):
                a, b = a.sum(i, a.dtype, keepdims=True), b.sum(j, b.dtype, keepdims=True)
    a, b = promote_all([a, b])
    return mg.tensordot(a, b, dims)


@define("linalg.cross")
def linalg_cross(input: Native, other: Native, *, dim: int = -1) -> Native:
    return mg.linalg.cross(*promote_all([input, other]), axis=axis_of(dim, input.ndim))


@define("cross")
def cross(input: Native, other: Native, dim: int | None = None) -> Native:
    if dim is None and 3 not in input.shape:
        raise ValueError(f"cross: needs a dimension of size 3, got {list(input.shape)}")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


@define("trace")
def trace(input: Native) -> Native:
    if input.ndim != 2:
        raise ValueError(f"trace: needs a matrix, got shape {list(input.shape)}")
    return input.trace(dtype=None if input.dtype in DIFFERENTIABLE else INT64)


define_all({
    "mm": lambda input, mat2: _ranked("mm", input, mat2, 2, 2),
    "bmm": lambda input, mat2: _ranked("bmm", input, mat2, 3, 3),
    "mv": lambda input, vec: _ranked("mv", input, vec, 2, 1),
    "dot": lambda input, tensor: _ranked("dot", input, tensor, 1, 1),
    "vdot": lambda input, other: _ranked("vdot", input.conj(), other, 1, 1),
    "outer ger": _outer,
    "inner": _promoting(mg.inner),
    "kron": _promoting(mg.kron),
    "addmm addmm_": lambda input, mat1, mat2, *, beta=1, alpha=1: _added(
        input, _ranked("addmm", mat1, mat2, 2, 2), beta, alpha
    ),
    "addmv addmv_": lambda input, mat, vec, *, beta=1, alpha=1: _added(
        input, _ranked("addmv", mat, vec, 2, 1), beta, alpha
    ),
    "addr addr_": lambda input, vec1, vec2, *, beta=1, alpha=1: _added(
        input, _outer(vec1, vec2), beta, alpha
    ),
    "baddbmm baddbmm_": lambda input, batch1, batch2, *, beta=1, alpha=1: _added(
        input, _ranked("baddbmm", batch1, batch2, 3, 3), beta, alpha
    ),
    "addbmm addbmm_": lambda input, batch1, batch2, *, beta=1, alpha=1: _added(
        input, (each := _ranked("addbmm", batch1, batch2, 3, 3)).sum(0, each.dtype), beta, alpha
    ),
    "linalg.vecdot": lambda x, y, *, dim=-1: times(x.conj(), y).sum(dim),
    "torch.chain_matmul": lambda *matrices: functools.reduce(matmul, matrices),
    "linalg.multi_dot": lambda tensors: mg.linalg.multi_dot(tensors),
})  # fmt: skip
