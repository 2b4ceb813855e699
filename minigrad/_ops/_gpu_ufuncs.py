"""Ufuncs on GPU arrays. NumPy chooses the dtypes or refuses them, and CuPy only computes.

Left to itself, CuPy 13 promotes as NumPy 1 did, and every version lacks some loops and gets others wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import cupy, is_gpu_array
from minigrad._base.dtypes import Array, DType, DTypeLike, as_dtype
from minigrad._base.interrupts import import_module
from minigrad._ops._gpu_formulas import replacement

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_WEAK = (int, float, complex)


class _Loop(NamedTuple):
    inputs: tuple[DType, ...]
    result: DType
    replacement: Callable[..., Array] | None


@functools.lru_cache(4096)
def _loop(ufunc: Any, kinds: tuple[Any, ...], out: DType | None, dtype: DTypeLike, casting: str) -> _Loop:
    wanted = {} if dtype is None else {"signature": (*[None] * ufunc.nin, as_dtype(dtype))}
    kinds = tuple(kind if kind in _WEAK else np.dtype(kind) for kind in kinds)
    *inputs, result = ufunc.resolve_dtypes((*kinds, out), casting=casting, **wanted)
    return _Loop(tuple(inputs), result, replacement(ufunc, inputs[0]))


def call(
    ufunc: Any, *operands: Any, out: Array = None, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Array:
    """NumPy's or SciPy's `ufunc` of GPU arrays and numbers."""
    # The scalar types of dtypes, since `float` equals the dtype float64 and would share its key.
    kinds: Any = tuple([type(x) if type(x) in _WEAK or type(x) is bool else x.dtype.type for x in operands])
    loop = _loop(ufunc, kinds, None if out is None else out.dtype, dtype, casting)
    try:
        given = _converted(operands, loop, exactly=loop.replacement is not None or dtype is not None)
    except OverflowError:
        if ufunc not in _COMPARISONS:
            raise
        result = _beyond_range(ufunc, operands)
    else:
        if loop.replacement is not None:
            result = loop.replacement(*given)
        elif out is not None and out.dtype == loop.result:
            return _cupys(ufunc)(*given, out=out, casting="unsafe")
        else:
            result = _cupys(ufunc)(*given)
    if result.dtype != loop.result:
        result = result.astype(loop.result)
    if out is None:
        return result
    cupy().copyto(out, result, "unsafe")
    return out


def _cupys(ufunc: Any) -> Any:
    name = ufunc.__name__
    return getattr(cupy(), name, None) or getattr(import_module("cupyx.scipy.special"), name)


def _converted(operands: tuple[Any, ...], loop: _Loop, exactly: bool) -> list[Array]:
    """The operands in the loop's dtypes. Once one array has its own, CuPy converts the rest as it reads."""
    given, others = list(operands), []
    settled = False
    for position, dtype in enumerate(loop.inputs):
        if not is_gpu_array(x := given[position]):
            given[position] = dtype.type(x)
        elif x.dtype == dtype:
            settled = True
        else:
            others.append(position)
    for position in others if exactly or not settled or loop.inputs[0].kind == "b" else ():
        given[position] = given[position].astype(loop.inputs[position])
    return given


def _beyond_range(comparison: Any, operands: tuple[Any, ...]) -> Array:
    """An integer that an array's dtype cannot hold compares alike with all of its elements."""
    array = next(filter(is_gpu_array, operands))
    return cupy().full(array.shape, comparison(*(x.dtype.type(0) if x is array else x for x in operands)))
