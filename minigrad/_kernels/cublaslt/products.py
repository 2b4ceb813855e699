"""Matrix products and linear layers. 16-bit operands add up in float32, with cuBLASLt or without it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.caches import BoundedCache
from minigrad._base.casting import cast, widen
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, Array, DType, Shape
from minigrad._base.warn_once import warn_once
from minigrad._kernels import switches
from minigrad._kernels.capturing import capture
from minigrad._kernels.cublaslt import library, self_test
from minigrad._kernels.cublaslt.plans import Options, Plan, Unsupported, as_stack

# For each signature: its plan, a function that makes the operands fit one, or None to leave it to CuPy.
_plans: BoundedCache[Plan | Callable[..., tuple[Array, Array]] | None] = BoundedCache()


def multiply(
    a: Array, b: Array, dtype: DType, scale: float = 1.0, bias: Array = None, gelu: bool = False
) -> Array:
    """`scale * a @ b + bias` as `dtype`, for matrices or stacks of one float dtype. 16 bits may give float32.

    A `bias` is one row of `dtype`. With `gelu`, the tanh form of that follows.
    """
    settings = switches.current()
    if settings.cublaslt:
        if bias is not None and not bias._c_contiguous:
            bias = bias.copy()
        first, second, third = a.data.ptr, b.data.ptr, 0 if bias is None else bias.data.ptr
        bits = first | second | third | 256
        options = dtype, scale, third != 0, gelu, settings.allow_tf32 and a.dtype == FLOAT32, bits & -bits
        key = a.data.device_id, a.dtype, a.shape, a.strides, b.shape, b.strides, options
        try:
            plan = _plans[key]
        except KeyError:
            plan = _plans.add(key, _plan(a, b, Options(*options)))
        if type(plan) is Plan:
            try:
                return plan(first, second, third)
            except RuntimeError as error:
                if capture.get():  # it may be only the capture that has failed
                    raise
                _plans[key] = None
                _warn(a.dtype, error)
        elif plan is not None:
            return multiply(*plan(a, b), dtype, scale, bias, gelu)  # type: ignore[call-arg]
    return _by_cupy(a, b, dtype, scale, bias, gelu)


def _by_cupy(a: Array, b: Array, dtype: DType, scale: float, bias: Array, gelu: bool) -> Array:
    """CuPy's own 16-bit product may round partial sums, and rejects stacks of bfloat16."""
    a, b = widen(a), widen(b)
    if scale != 1:
        a, b = (a * scale, b) if a.size <= b.size else (a, b * scale)
    y = a @ b
    if bias is not None:
        y += widen(bias)
    return cast(dispatch.references["gelu_tanh"](y) if gelu else y, dtype)


def _plan(a: Array, b: Array, options: Options) -> Any:
    if not (a.size and b.size and _trusted(a.device.id, a.dtype, options.tf32, options.gelu)):
        return None
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = as_stack(a, batch), as_stack(b, batch)
    if left is None or right is None:
        return lambda a, b: (a if left else _dense(a, batch), b if right else _dense(b, batch))
    try:
        return Plan(library.find(), a, batch, left, right, options)
    except RuntimeError as error:
        return _warn(a.dtype, error)


def _dense(x: Array, batch: Shape) -> Array:
    single = x.size == x.shape[-2] * x.shape[-1]
    return (x if single else cupy().broadcast_to(x, batch + x.shape[-2:])).copy("C")


@functools.cache
def _trusted(device: int, dtype: DType, tf32: bool, gelu: bool) -> bool:
    """Raw addresses leave no room for a mistake, so each kind of product passes a self-test first."""
    if isinstance(found := library.find(), str):
        _warn(dtype, found)
        return False

    def run(a: Array, b: Array, result: DType, scale: float, bias: Array = None, gelu: bool = False) -> Array:
        first, second, third = a.data.ptr, b.data.ptr, 0 if bias is None else bias.data.ptr
        bits, batch = first | second | third | 256, a.shape[:-2]
        stacks: Any = as_stack(a, batch), as_stack(b, batch)
        options = Options(result, scale, bias is not None, gelu, tf32, bits & -bits)
        with contextlib.suppress(Unsupported):
            return Plan(found, a, batch, stacks[0], stacks[1], options)(first, second, third)
        return None

    try:
        self_test.verify(run, dtype, tf32, gelu)
    except RuntimeError as error:
        _warn(dtype, error)
        return False
    return True


def _warn(dtype: DType, reason: object) -> None:
    message = (
        f"minigrad is multiplying some {dtype} matrices without cuBLASLt: {reason}. Results are right, but "
        "may come more slowly. To do without cuBLASLt and this warning, call "
        'mg.backends.cuda.preferred_blas_library("cublas").'
    )
    warn_once(message, RuntimeWarning, subject=f"cuBLASLt: {dtype}")


def product(x1: Array, x2: Array) -> Array:
    if x2.ndim == 1:
        return product(x1, x2[:, None])[..., 0]
    if x1.ndim == 1:
        return product(x1[None], x2)[..., 0, :]
    if x1.ndim > 2 == x2.ndim and x1.flags.c_contiguous:  # one tall product is faster than many small ones
        return multiply(x1.reshape(-1, len(x2)), x2, x1.dtype).reshape(*x1.shape[:-1], x2.shape[1])
    return multiply(x1, x2, x1.dtype)


def linear(x: Array, weight: Array, bias: Array) -> Array:
    return multiply(x, weight.T, x.dtype, 1.0, bias)


def linear_gelu(x: Array, weight: Array, bias: Array) -> Array:
    return multiply(x, weight.T, x.dtype, 1.0, bias, True)


def linear_input_grad(g: Array, weight: Array) -> Array:
    return multiply(g, weight, g.dtype)


def linear_weight_grad(g: Array, x: Array) -> Array:
    return multiply(g.T, x, g.dtype)
