"""Checking matrices, and handing them to LAPACK or cuSOLVER with NumPy's behaviour on both."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from minigrad._base.casting import cast, widen
from minigrad._base.devices import is_gpu_array, to_host
from minigrad._base.dtypes import DIFFERENTIABLE, FLOAT32, FLOAT64, HALVES, Array
from minigrad._base.trees import map_tree
from minigrad._core.autocast import Function, amp_class
from minigrad._core.op import Op
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._ops._conversion import beside

_SINGULAR = "lstsq and pinv take matrices that have no inverse"
_ADVICE = {
    "inv": _SINGULAR,
    "solve": _SINGULAR,
    "cholesky": "if rounding is the cause, add a small multiple of the identity",
}
_NEVER_FAIL = ("det", "slogdet", "qr")
# CuPy has these only in recent versions, and only for some dtypes.
_HOST_ONLY = ("eig", "eigvals")


def inexact(x: Tensor) -> Tensor:
    """`x` in a dtype that LAPACK has: float64 for integers and float32 for 16-bit floats."""
    result: Tensor = widen(x) if x.dtype in DIFFERENTIABLE else cast(x, FLOAT64)
    return result


def factorisation(function: Function) -> Function:
    """For what LAPACK computes in float32: 16-bit operands get 16-bit results, except under autocast."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        operands = [x for x in (*args, *kwargs.values()) if getattr(x, "ndim", 0)]
        if not operands or (dtype := operands[0].dtype) not in HALVES:
            return result
        if any(x.dtype != dtype for x in operands):
            return result
        return map_tree(lambda y: cast(y, dtype) if getattr(y, "dtype", bool) == FLOAT32 else y, result)

    return amp_class("full")(call)  # type: ignore[return-value]


def require_matrices(caller: str, x: Tensor, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        kind = "square matrix" if square else "matrix"
        raise LinAlgError(f"{caller}: needs a {kind}, or a stack of them in the last two axes, got {x.shape}")


def as_matrices(caller: str, a: ArrayLike, square: bool = False) -> Tensor:
    x = as_tensor(a, caller)
    require_matrices(caller, x, square)
    return inexact(x)


def lapack(name: str, *arrays: Array, **options: Any) -> Any:
    """`np.linalg.<name>` of raw arrays, with a plain tuple for several results.

    cuSOLVER does not raise. A result that shows signs of failure is computed again on the host, which
    either raises or confirms it. Looking for those signs waits for the GPU.
    """
    function, a = getattr(np.linalg, name), arrays[0]
    try:
        if is_gpu_array(a) and name not in _HOST_ONLY and all(x.size for x in arrays):
            result = function(*arrays, **options)
            if name in _NEVER_FAIL or _succeeded(name, result):
                return tuple(result) if isinstance(result, tuple) else result
        result = function(*map(to_host, arrays), **options)
    except LinAlgError as error:
        advice = _ADVICE.get(name, "look for NaN or infinite elements")
        raise LinAlgError(f"{name}: {error} (got {describe(a)}); {advice}") from None
    if isinstance(result, tuple):
        return tuple(beside(np.asarray(part), a) for part in result)
    return beside(np.asarray(result), a)


def _succeeded(name: str, result: Any) -> bool:
    if name == "cholesky" and not (result.diagonal(0, -2, -1).real > 0).all():
        return False
    return all(np.isfinite(part).all() for part in (result if isinstance(result, tuple) else [result]))


def _run(*arrays: Array, routine: str, **options: Any) -> Any:
    return lapack(routine, *arrays, **options)


# For when no gradient is wanted, and so nothing but the routine's own results need be computed.
untracked = Op(_run, amp="full", name="linalg", inputs=("a", "b"), checks=True)
