"""Plain NumPy calls that are worth a trip through the dispatch table once their arrays are large.

Their kernels give NumPy's own bits, layout and warnings. Callers test for `LARGE` first, so small ops pay
for nothing more.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, DType, Shape

LARGE = 1 << 17


@overridable
def _large_ufunc(like: Array, *, ufunc: Any, operands: tuple[Any, ...]) -> Array:
    return ufunc(*operands)


def call_large(ufunc: Any, *operands: Any) -> Array:
    """`ufunc(*operands)`, for anything that it takes."""
    arrays = [x for x in operands if type(x) not in (int, float)]
    if not arrays or any(type(x) is not np.ndarray for x in arrays):
        return ufunc(*operands)
    return _large_ufunc(max(arrays, key=np.size), ufunc=ufunc, operands=operands)


@overridable
def zeros(like: Array, *, shape: Shape, dtype: DType) -> Array:
    """Zeros on the device of `like`."""
    return namespace(like).zeros(shape, dtype)


@overridable
def selected(values: Array, mask: Array) -> Array:
    """`values` where `mask` holds, and zero elsewhere."""
    return np.where(mask, values, values.dtype.type(0))
