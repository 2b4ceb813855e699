"""PyTorch's rules for the dtype of a result, on native tensors.

The highest category wins, of bool, integer, float and complex. Within it, tensors with axes outrank 0-d
tensors, which outrank Python's numbers.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, FLOAT32, FLOAT64, FLOATS, HALVES, DType
from minigrad.torch._dtypes import BOOL, INT64, complex_of, default_float, real_of

_BOOLEAN, _INTEGER, _FLOAT, _COMPLEX = range(4)


@functools.cache
def category(dtype: DType) -> int:
    return _COMPLEX if dtype in COMPLEXES else _FLOAT if dtype in FLOATS else int(dtype != BOOL)


@functools.cache
def promote_types(first: DType, second: DType) -> DType:
    low, high = sorted((first, second), key=category)
    if low == high or (category(low) < category(high) and category(low) < _FLOAT):
        return high
    if category(high) == _COMPLEX:
        return complex_of(promote_types(real_of(low), real_of(high)))
    if category(high) == _FLOAT:
        return FLOAT64 if FLOAT64 in (low, high) else FLOAT32
    if category(result := np.promote_types(low, high)) != _INTEGER:
        raise RuntimeError(f"promote_types: no integer dtype holds both {low} and {high}; convert one")
    return result


def _outranking(high: DType | None, low: DType | None) -> Any:
    if high is None or low is None:
        return low if high is None else high
    if category(high) >= category(low):
        return high
    return complex_of(high) if category(high) == _FLOAT else low


def scalar_dtype(value: Any) -> DType:
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, int):
        return INT64
    if isinstance(value, float):
        return default_float()
    if isinstance(value, complex):
        return complex_of(default_float())
    raise TypeError(
        f"expected a Tensor or a number, got {type(value).__name__}; convert it with torch.tensor"
    )


def result_type(*operands: Any) -> DType:
    ranks: list[Any] = [None, None, None]
    for x in operands:
        rank, dtype = (int(not x.ndim), x.dtype) if isinstance(x, mg.Tensor) else (2, scalar_dtype(x))
        ranks[rank] = dtype if ranks[rank] is None else promote_types(ranks[rank], dtype)
    return _outranking(ranks[0], _outranking(ranks[1], ranks[2]))  # type: ignore[no-any-return]


def inexact(dtype: DType) -> DType:
    return dtype if dtype in DIFFERENTIABLE else default_float()


def cast(x: Any, dtype: Any) -> Any:
    """A tensor in `dtype`, or a number as NumPy's scalar of it. Integers wrap around, and None stays."""
    if dtype is None or x is None:
        return x
    if not isinstance(x, mg.Tensor):
        if not isinstance(x, np.generic):
            scalar_dtype(x)  # which refuses what is no number
        return np.array(x).astype(dtype)[()]
    if x.dtype == dtype:
        return x
    if x.dtype in COMPLEXES and dtype not in COMPLEXES and dtype != BOOL:
        return x.real.astype(dtype)
    return x.astype(dtype)


def fitted(caller: str, value: Any, dtype: DType) -> Any:
    """`cast`, for a value to fill with. A finite number must not become infinite."""
    result = cast(value, dtype)
    if type(value) in (int, float) and dtype in FLOATS and math.isinf(result) and math.isfinite(value):
        raise RuntimeError(f"{caller}: {value} overflows {dtype}; use torch.finfo(x.dtype).min or .max")
    return result


def floating(x: Any) -> Any:
    """`x`, with integers and booleans in the default dtype."""
    return x if x.dtype in DIFFERENTIABLE else x.astype(default_float())


def widened(x: Any) -> Any:
    """`x`, with 16-bit floats as float32, in which PyTorch computes."""
    return x.astype(FLOAT32) if x.dtype in HALVES else x


def together(*operands: Any) -> list[Any]:
    """`operands`, with 0-d CPU tensors moved to the GPU of the others."""
    gpu = next((x.device for x in operands if isinstance(x, mg.Tensor) and x.device is not CPU), None)
    if gpu is None:
        return list(operands)
    return [x.to(gpu) if isinstance(x, mg.Tensor) and not x.ndim and x.device is CPU else x for x in operands]


def promote(*operands: Any, to_float: bool = False) -> list[Any]:
    """`operands` in their common dtype, on one device."""
    dtype = result_type(*operands)
    return [cast(x, inexact(dtype) if to_float else dtype) for x in together(*operands)]


def promote_all(tensors: Any) -> list[Any]:
    """`tensors` in their common dtype, where 0-d ones count like any other, as in `cat`."""
    for x in tensors:
        if not isinstance(x, mg.Tensor):
            raise TypeError(f"expected a sequence of Tensors, got a {type(x).__name__} in it")
    if not tensors:
        raise ValueError("expected at least one Tensor, got an empty sequence")
    dtype = functools.reduce(promote_types, {x.dtype for x in tensors})
    return [cast(x, dtype) for x in tensors]
