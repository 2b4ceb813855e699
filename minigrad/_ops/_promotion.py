"""Result dtypes, for ops that compute in one dtype and answer in another."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from minigrad._base.dtypes import DIFFERENTIABLE, FLOAT64, DType, accumulator, bfloat16, is_bfloat16
from minigrad._core.tensor import Tensor


def promoted(*operands: Any) -> DType:
    """The dtype of the operands' sum. Python's numbers are weak, and None is skipped."""
    kinds = [getattr(x, "dtype", x) for x in operands if x is not None]
    if not any(map(is_bfloat16, kinds)):
        return np.result_type(*kinds)
    # bfloat16 promotes with anything, but only one partner at a time.
    return functools.reduce(np.result_type, kinds, bfloat16())


def inexact(dtype: DType) -> DType:
    """`dtype`, or float64 for integers and booleans."""
    return dtype if dtype in DIFFERENTIABLE else FLOAT64


def working(x: Tensor, dtype: DType) -> Tensor:
    """`x` in the dtype in which to work out a result of `dtype`."""
    return x.astype(accumulator(dtype), copy=False)
