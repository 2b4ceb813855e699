"""The products that cuBLASLt takes."""

from __future__ import annotations

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS, HALVES, Array
from minigrad._kernels import switches


def _operands(first: Array, *others: Array | None) -> str | None:
    if not switches.current().cublaslt:
        return "cuBLASLt is turned off"
    if any(x is not None and x.dtype != first.dtype for x in others):
        return "the dtypes differ"
    return "an operand is empty" if any(x is not None and not x.size for x in (first, *others)) else None


def _product(x1: Array, x2: Array) -> str | None:
    stacks = zip(x1.shape[-3::-1], x2.shape[-3::-1], strict=False)
    fits = x1.ndim and x2.ndim and x1.shape[-1] == x2.shape[-2:][0]
    if not fits or any(m != n and m != 1 != n for m, n in stacks):
        return "the shapes do not match"
    return _operands(x1, x2)


def _linear(x: Array, weight: Array, bias: Array | None = None) -> str | None:
    if x.ndim != 2 or weight.ndim != 2:
        return "only for matrices"
    if bias is not None and bias.shape != weight.shape[:1]:
        return "the bias is not one row"
    return _operands(x, weight, bias)


dispatch.gpu_switches.append(switches.current)
for _name, _dtypes, _refuses in (
    ("product", FLOATS, _product),
    ("linear", FLOATS, _linear),
    ("linear_input_grad", FLOATS, _linear),
    ("linear_weight_grad", FLOATS, _linear),
    ("linear_gelu", HALVES, _linear),  # its tanh is too rough for float32
):
    _target = f"minigrad._kernels.cublaslt.products:{_name}"
    dispatch.register(_name, "cuda", _target, dtypes=_dtypes, refuses=_refuses)
