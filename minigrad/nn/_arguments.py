"""Checking and promoting the tensors that layers are given."""

from __future__ import annotations

import functools

import numpy as np

from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT64, FLOATS, DType, accumulator
from minigrad._core.autocast import will_cast
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.plans import forgo_plan
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._promotion_warning import warn_of_float64


def as_float(caller: str, value: ArrayLike) -> Tensor:
    x = as_tensor(value, caller)
    if x.dtype not in FLOATS:
        raise TypeError(f"{caller}: the input must hold floats, got {describe(x)}; use x.astype(mg.float32)")
    return x


def as_batch(caller: str, x: Tensor, rank: int) -> Tensor:
    """`x` as (batch, channels, *spatial), with a batch of one if it came without."""
    if x.ndim not in (rank + 1, rank + 2):
        axes = ", ".join("DHW"[-rank:])
        raise RuntimeError(f"{caller}: expected input of shape (N, C, {axes}) or (C, {axes}), got {x.shape}")
    return x if x.ndim == rank + 2 else x[None]


def widened(caller: str, *values: ArrayLike) -> tuple[list[Tensor], DType]:
    """`values` on one device in the dtype to compute in, and the result's dtype.

    Only floats promote, so that integer targets and Python's numbers leave a float32 loss in float32.
    """
    tensors = as_tensors(caller, *values)
    floats = [(x.dtype, value) for x, value in zip(tensors, values, strict=True) if x.dtype in FLOATS]
    if not floats or any(x.dtype in COMPLEXES for x in tensors):
        raise TypeError(
            f"{caller}: the input must hold floats, got {' and '.join(map(describe, tensors))}; "
            "use x.astype(mg.float32)"
        )
    dtypes = [dtype for dtype, value in floats if type(value) is not float] or [floats[0][0]]
    dtype = functools.reduce(lambda a, b: np.add.resolve_dtypes((a, b, None))[-1], dtypes)
    return [x.astype(accumulator(dtype), copy=False) for x in tensors], dtype


def affine_operands(
    caller: str, input: ArrayLike, weight: ArrayLike, bias: ArrayLike
) -> tuple[Tensor, Tensor, Tensor | None]:
    """An input and a layer's parameters, on one device and promoted to one dtype, unless autocast will."""
    tensors = as_tensors(caller, input, weight, *(() if bias is None else (bias,)))
    x, w = tensors[:2]
    if will_cast(*tensors):
        return x, w, None if bias is None else tensors[2]
    dtype = x.dtype
    for tensor in tensors[1:]:
        if tensor.dtype != dtype:
            dtype = np.add.resolve_dtypes((dtype, tensor.dtype, None))[-1]
    if dtype not in DIFFERENTIABLE:
        raise TypeError(f"{caller}: needs float input or weights, got {describe(x)} and {describe(w)}")
    if dtype == FLOAT64 != w.dtype:
        forgo_plan()
        warn_of_float64(caller, x, w, None if bias is None else tensors[2])
    x, w, *rest = (tensor if tensor.dtype == dtype else tensor.astype(dtype) for tensor in tensors)
    return x, w, rest[0] if rest else None
