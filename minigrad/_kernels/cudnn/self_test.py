"""Comparing cuDNN with a reference, on a small input."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from minigrad._base import comparing, dispatch
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, Array, DType, Shape
from minigrad._kernels.cudnn import layout
from minigrad._kernels.cudnn.library import Failure, Library
from minigrad._kernels.strides import memory_order

# Relative to the largest value in a result. That of float32 is tight enough to notice TF32.
_TOLERANCE = {"float64": 1e-10, "float32": 5e-5, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 3e-2}


class SelfTest:
    """Runs a family's kernels on the current GPU, and their references on the CPU.

    It has its own random numbers, and reads results without `to_host`, which would consume a pending fault.
    """

    def __init__(self, library: Library, family: ModuleType, kind: Any) -> None:
        self.library, self.family, self.kind = library, family, kind
        self.random = np.random.default_rng(0)
        self.results: list[Array] = []  # cuDNN's own, from the last comparison

    def sample(self, shape: Shape, dtype: DType, scale: float = 1.0, channels_last: bool = False) -> Array:
        x = layout.empty(np.empty(0, dtype), shape, channels_last)
        x[...] = self.random.normal(0, scale, shape)
        return x

    def compare(self, name: str, *arrays: Array, **options: Any) -> Any:
        """The reference's result, if cuDNN's is the same."""
        with dispatch.settings(kernels=False, log=None), np.errstate(all="ignore"):
            expected = dispatch.references[name](*arrays, **options)
        got = getattr(self.family, name)(self.library, self.kind, *map(_upload, arrays), **options)
        got, wanted = (got, expected) if isinstance(got, tuple) else ((got,), (expected,))
        self.results = [None if x is None else x.get() for x in got]
        for fast, plain in zip(self.results, wanted, strict=True):
            if not comparing.is_left_out(fast, plain):
                self._require_close(name, fast, plain)
        return expected

    def _require_close(self, name: str, got: Array, expected: Array) -> None:
        dtype = self.kind.dtype
        tolerance = _TOLERANCE["tf32" if dtype == FLOAT32 and self.kind.tf32 else dtype.name]
        error, size = abs(got.astype(float) - expected.astype(float)).max(), abs(expected.astype(float)).max()
        if not error <= tolerance * size:
            raise Failure(
                f"its {dtype} {name} was off by {error:.2g} in a self-test with values up to {size:.2g}"
            )


def _upload(x: Array) -> Array:
    if x is None:
        return None
    order = memory_order(x)
    return cupy().asarray(np.ascontiguousarray(x.transpose(order))).transpose(np.argsort(order).tolist())
