"""Kernels for the norms and softmax."""

from __future__ import annotations

from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32, FLOATS, Array, Shape
from minigrad._kernels import groups
from minigrad._kernels.cpu.runtime.refusals import WIDE, empty

# Below this many elements, NumPy is too quick to repay loading LLVM.
_SMALLEST, _SMALLEST_FROZEN = 4096, 2048


def _unknown(x: Array, axes: Shape, affine: Shape) -> str | None:
    if x.size == 0:
        return "the input is empty"
    return None if groups.find(x.shape, x.strides, axes, affine) else "not the axes of a known norm"


def _forward(x: Array, weight: Array | None, bias: Array | None, *, axes: Shape, **_: Any) -> str | None:
    return _unknown(x, axes, groups.affine_shape(weight, bias))


def _backward(g: Array, x: Array, *others: Array, axes: Shape, affine: Shape, **_: Any) -> str | None:
    return _unknown(x, axes, affine)


def _inference(x: Array, mean: Array, *others: Array, **_: Any) -> str | None:
    return _unknown(x, (0, *range(2, x.ndim)), mean.shape)


def _softmax(x: Array, *others: Array, axis: int) -> str | None:
    return "its float32 totals would drift over so long a row" if x.shape[axis] > 2**19 else empty(x, *others)


def _blend(means: list[Array], variances: list[Array], moments: Array, share: Array, **_: Any) -> str | None:
    (mean,), (var,) = means, variances
    if not (mean.flags.c_contiguous and var.flags.c_contiguous) or mean is var:
        return "the running statistics are not two dense arrays"
    if mean.dtype != var.dtype or mean.dtype.itemsize // 8 != moments.dtype.itemsize // 8:
        return "the running statistics have another precision"
    return None if share is None or share.size == 1 else "each channel has its own momentum"


for _module, _name, _refuses in (
    ("norms", "standardize", _forward),
    ("norms", "standardize_backward", _backward),
    ("softmax", "softmax", _softmax),
    ("softmax", "softmax_backward", _softmax),
    ("softmax", "log_softmax", _softmax),
    ("softmax", "log_softmax_backward", _softmax),
):
    # Merely widening 16-bit logarithms is not enough, so that kernel takes them itself.
    _on_cpu = FLOATS if _name == "log_softmax_backward" else WIDE
    for _device, _dtypes, _min_size in (("cpu", _on_cpu, _SMALLEST), ("cuda", FLOATS, 0)):
        _package = "cpu.normalization" if _device == "cpu" else _device
        _target = f"minigrad._kernels.{_package}.{_module}:{_name}"
        dispatch.register(_name, _device, _target, dtypes=_dtypes, min_size=_min_size, refuses=_refuses)

for _device, _module, _dtypes, _min_size in (
    ("cpu", "cpu.normalization.frozen", WIDE, _SMALLEST_FROZEN),
    ("cuda", "cuda.norms", FLOATS, 0),
):
    _target = f"minigrad._kernels.{_module}:standardize_by"
    dispatch.register(
        "standardize_by", _device, _target, dtypes=_dtypes, min_size=_min_size, refuses=_inference
    )

_target = "minigrad._kernels.cpu.normalization.frozen:activated_norm"
dispatch.register(
    "activated_norm", "cpu", _target, dtypes=[FLOAT32], min_size=_SMALLEST_FROZEN, refuses=empty
)
dispatch.register(
    "blend_statistics", "cuda", "minigrad._kernels.cuda.norms:blend_statistics", dtypes=WIDE, refuses=_blend
)
