"""Kernels for activations, dropout, embedding and unfolding."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, Array, Shape
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty, one_dtype

# Below this NumPy is about as quick, and LLVM need not load.
_SMALLEST = 16384
# The same where the reference makes several calls to NumPy.
_SEVERAL_CALLS = 2048


def _with_gradients(names: str) -> list[str]:
    return [name + suffix for name in names.split() for suffix in ("", "_backward")]


_PIECEWISE = _with_gradients("leaky_relu hardtanh hardsigmoid hardswish threshold")
_PIECEWISE += ["hardshrink", "softshrink", "shrink_backward"]
_SMOOTH = _with_gradients("sigmoid gelu gelu_tanh silu logsigmoid softplus mish softsign tanhshrink")
_SMOOTH += ["tanh_backward"]
_EXPONENTIAL_UNITS = _with_gradients("elu celu selu")


def _mixed(first: Array, *others: Array, **_: Any) -> str | None:
    alike = all(type(x) is type(first) and (x.dtype, x.shape) == (first.dtype, first.shape) for x in others)
    return empty(first) if alike else "the arrays differ in dtype or shape"


def _growing(*arrays: Array, width: float, **_: Any) -> str | None:
    return _mixed(*arrays) if width > 0 else "alpha is negative"


def _spreads(x: Any, like: Array) -> bool:
    """Whether `x` broadcasts to the shape of `like`."""
    return x.ndim <= like.ndim and all(
        n in (1, m) for n, m in zip(x.shape[::-1], like.shape[::-1], strict=False)
    )


def _slopes(*arrays: Array) -> str | None:
    *values, slope = arrays
    fits = slope.dtype == values[0].dtype and _spreads(slope, values[0])
    return _mixed(*values) if fits else "the slopes have another dtype, or a larger shape"


def _mask(x: Array, mask: Array, **_: Any) -> str | None:
    fits = type(mask) is type(x) and mask.dtype == bool and _spreads(mask, x)
    return empty(x) if fits else "the mask is not a boolean array that broadcasts to the values"


def _ids(values: Array, ids: Array, *, rows: int = 1, **_: Any) -> str | None:
    if ids.dtype != np.int64:
        return "the ids are not int64"
    return empty(values, ids) if rows else "the table is empty"


def _axes(x: Array, *, out_size: Shape, **_: Any) -> str | None:
    return "more than 3 spatial axes" if len(out_size) > 3 else None


def _register(device: str, module: str, names: list[str], refuses: Any, min_size: int = _SMALLEST) -> None:
    dtypes, min_size = (WIDE, min_size) if device == "cpu" else (FLOATS, 0)
    for name in names:
        target = f"minigrad._kernels.{'cpu.pointwise' if device == 'cpu' else device}.{module}:{name}"
        dispatch.register(name, device, target, dtypes=dtypes, min_size=min_size, refuses=refuses)


_register("cpu", "relu", ["relu"], empty)
_register("cpu", "relu", ["relu_backward"], empty)
_register("cpu", "piecewise", [*_PIECEWISE, "prelu_slope_terms"], _mixed, _SEVERAL_CALLS)
_register("cpu", "piecewise", _with_gradients("prelu"), _slopes)
_register("cpu", "smooth", _SMOOTH, _mixed, _SEVERAL_CALLS)
_register("cpu", "smooth", _EXPONENTIAL_UNITS, _growing, _SEVERAL_CALLS)
_register("cpu", "glu", _with_gradients("glu"), one_dtype)
_register("cpu", "dropout", ["masked_scale", "masked_affine"], _mask)
dispatch.register(
    "draw_kept", "cpu", "minigrad._kernels.cpu.pointwise.dropout:draw_kept", dtypes=FLOATS, min_size=_SMALLEST
)

_register("cuda", "activations", _with_gradients("relu") + _PIECEWISE + _SMOOTH + _EXPONENTIAL_UNITS, _mixed)
_register("cuda", "dropout", ["draw_kept"], None)
_register("cuda", "random", ["draw_uniform", "draw_normal"], None)
_register("cuda", "dropout", ["masked_scale"], _mask)
_register("cuda", "embedding", _with_gradients("embedding"), _ids)
dispatch.register(
    "flagged_ids", "cuda", "minigrad._kernels.cuda.embedding:flagged_ids", dtypes=[np.dtype(np.int64)]
)
_register("cuda", "unfolding", ["unfold", "fold"], _axes)
