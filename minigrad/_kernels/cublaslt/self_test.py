"""Comparing cuBLASLt with NumPy on small inputs, before any result depends on it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType

# A product of arrays on the GPU, or None if cuBLASLt has no algorithm for it, and what it should be.
Case = tuple[Array, Array]


def _whole_numbers(dtype: DType, *shape: int) -> tuple[Array, Array]:
    """On the GPU, and on the host in float64. They are small enough for every sum to be exact."""
    values = np.random.default_rng(shape).integers(-3, 4, shape).astype(float)
    return cupy().asarray(values.astype(dtype)), values


def _layouts(multiply: Callable[..., Array], dtype: DType) -> Iterator[Case]:
    on_gpu, on_host = _whole_numbers(dtype, 3, 16, 24)
    lefts: Any = (lambda x: x[:, :4, :8]), (lambda x: x[:, 1:9, 1:5].swapaxes(1, 2))
    rights: Any = (lambda x: x[:, 8:, :16]), (lambda x: x[0, :6, 3:11].T)
    results = itertools.cycle([dtype, FLOAT32, FLOAT32] if dtype in HALVES else [dtype])
    for (left, right), result in zip(itertools.product(lefts, rights), results, strict=False):
        yield multiply(left(on_gpu), right(on_gpu), result, 0.5), left(on_host) @ right(on_host) / 2
    layer = multiply(on_gpu[0, :8], on_gpu[1].T, dtype, 1.0, on_gpu[2, 0, :16])
    yield layer, on_host[0, :8] @ on_host[1].T + on_host[2, 0, :16]


def _precision(multiply: Callable[..., Array], dtype: DType, tf32: bool) -> Iterator[Case]:
    # A partial sum in 16 bits would lose the ones beside the two large terms.
    terms = np.zeros((8, 4096))
    terms[:, [0, 1, -2, -1]] = 2048, 1, 1, -2048
    if dtype not in HALVES and not tf32:
        terms[:, -2] += 2**-11  # which TF32 would round away
    a, b = (cupy().asarray(x.astype(dtype)) for x in (terms, np.ones((4096, 8))))
    yield multiply(a, b, dtype, 1.0), terms @ np.ones((4096, 8))


def _gelu(multiply: Callable[..., Array], dtype: DType) -> Iterator[Case]:
    on_gpu, on_host = _whole_numbers(dtype, 3, 16, 24)
    for bias, added in (None, 0), (on_gpu[2, 0, :16], on_host[2, 0, :16]):
        x = on_host[0] @ on_host[1].T / 16 + added
        expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        yield multiply(on_gpu[0], on_gpu[1].T, dtype, 1 / 16, bias, True), expected


def verify(multiply: Callable[..., Array], dtype: DType, tf32: bool, gelu: bool) -> None:
    """Raise unless `multiply` is right. It reads without `to_host`, which would consume a pending fault."""
    cases = (
        _gelu(multiply, dtype) if gelu else (*_layouts(multiply, dtype), *_precision(multiply, dtype, tf32))
    )
    supported = [case for case in cases if case[0] is not None]
    if not supported:
        raise RuntimeError("it supports none of the products in a self-test")
    for got, expected in supported:
        error = np.abs(got.get().astype(float) - expected).max()
        if not error <= (2**-7 * np.abs(expected).max() if gelu else 0):
            raise RuntimeError(f"it was off by {error:.2g} in a self-test")
