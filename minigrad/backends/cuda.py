"""How matrix products and compiled functions run on a GPU. The switches hold for the whole process."""

from __future__ import annotations

import typing as _typing

import numpy as _np

from minigrad._kernels import switches as _switches

__all__ = ["graphs", "matmul", "preferred_blas_library"]


def _change(label: str, name: str, value: _typing.Any) -> None:
    if not isinstance(value, bool | _np.bool_):
        raise TypeError(f"backends.cuda.{label} must be True or False, got {value!r}")
    _switches.change(**{name: bool(value)})


class _Matmul:
    """Switches for matrix products."""

    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        """Let tensor cores round float32 operands to 10 bits of mantissa. It starts off."""
        return _switches.current().allow_tf32

    @allow_tf32.setter
    def allow_tf32(self, value: bool) -> None:
        _change("matmul.allow_tf32", "allow_tf32", value)


class _Graphs:
    """Switches for CUDA graphs."""

    __slots__ = ()

    @property
    def enabled(self) -> bool:
        """Let `mg.compile` capture its work on a GPU, and replay it with one launch. It starts on."""
        return _switches.current().graphs

    @enabled.setter
    def enabled(self, value: bool) -> None:
        _change("graphs.enabled", "graphs", value)


matmul, graphs = _Matmul(), _Graphs()


def preferred_blas_library(backend: str | None = None) -> str:
    """Choose what multiplies matrices, and return the choice: "cublaslt", the default, or "cublas".

    With "cublas" the products are CuPy's. 16-bit operands are then widened to float32, `allow_tf32` has no
    effect, and no CUDA graph can hold a product.
    """
    if backend not in (None, "default", "cublaslt", "cublas"):
        raise RuntimeError(f'preferred_blas_library: backend must be "cublaslt" or "cublas", got {backend!r}')
    if backend is not None:
        _switches.change(cublaslt=backend != "cublas")
    return "cublaslt" if _switches.current().cublaslt else "cublas"
