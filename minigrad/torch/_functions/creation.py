"""New tensors of a given shape: constants, ranges and identity matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import Device
from minigrad._base.dtypes import DIFFERENTIABLE, DType, Shape
from minigrad.torch._devices import layout as Layout
from minigrad.torch._devices import memory_format as MemoryFormat
from minigrad.torch._devices import native_device
from minigrad.torch._dtypes import INT64, default_float
from minigrad.torch._functions.conversion import in_format
from minigrad.torch._functions.table import Native, define, define_all, integers, number
from minigrad.torch._missing import unsupported
from minigrad.torch._promotion import cast, fitted, inexact, result_type, scalar_dtype

Maker = Callable[[Shape, DType, Device], Native]


def create(
    make: Maker,
    shape: Shape,
    usual_dtype: DType | None = None,
    like: Native = None,
    /,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    layout: Any = None,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Native:
    """Call `make` with what the keywords of PyTorch's factories say, or else with what `like` has."""
    if layout not in (None, Layout.strided):
        raise unsupported("layout", str(layout), "use sparse_coo_tensor or to_sparse")
    if dtype is not None and not isinstance(dtype, np.dtype):
        raise TypeError(f"dtype must be a torch.dtype, such as torch.float32, got {dtype!r}")
    if dtype is None:
        dtype = like.dtype if like is not None else default_float() if usual_dtype is None else usual_dtype
    where = like.device if like is not None and device is None else native_device(device)
    result = in_format(make(shape, dtype, where), memory_format or MemoryFormat.preserve_format)
    if requires_grad and dtype not in DIFFERENTIABLE:
        raise RuntimeError(f"only floating-point and complex tensors can require gradients, got {dtype}")
    return result.requires_grad_() if requires_grad else result


create.__qualname__ = "minigrad.torch's factory"


def constant(values: Any, usual_dtype: DType | None = None, /, **options: Any) -> Native:
    """A tensor of `values`, a fresh NumPy array."""
    return create(
        lambda _, dtype, where: mg.tensor(values.astype(dtype), device=where), (), usual_dtype, **options
    )


def _filled(value: Any) -> Maker:
    return lambda shape, dtype, where: mg.full(
        shape, fitted("full", number(value), dtype), dtype, device=where
    )


def _factories(name: str, make: Maker) -> None:
    define_all({
        f"torch.{name}": lambda *sizes, size=None, **options: create(make, integers(sizes, size), **options),
        f"torch.{name}_like": lambda input, **options: create(make, input.shape, None, input, **options),
        f"Tensor.new_{name}": lambda input, *sizes, size=None, **options: create(
            make, integers(sizes, size), None, input, **options
        ),
    })  # fmt: skip


def zeros(shape: Shape, dtype: DType, where: Device) -> Native:
    return mg.zeros(shape, dtype, device=where)


_factories("zeros", zeros)
_factories("empty", zeros)  # as cheap as leftover memory, and repeatable
_factories("ones", lambda shape, dtype, where: mg.ones(shape, dtype, device=where))


@define("torch.arange")
def arange(start: Any = None, end: Any = None, step: Any = 1, **options: Any) -> Native:
    start, end, step = map(number, (0, start, step) if end is None else (start or 0, end, step))
    if options.get("dtype") is not None and options["dtype"] == INT64:
        start, end, step = int(start), int(end), int(step)
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise ValueError(f"arange: cannot go from {start} to {end} in steps of {step}")
    whole = all(isinstance(each, int) for each in (start, end, step))
    count = len(range(start, end, step)) if whole else math.ceil((end - start) / step)

    def make(_: Shape, dtype: DType, where: Device) -> Native:
        if whole:
            return cast(mg.arange(start, end, step, device=where), dtype)
        if dtype not in DIFFERENTIABLE:  # PyTorch truncates the bounds first
            return cast(mg.arange(count, device=where) * int(step) + int(start), dtype)
        return cast(mg.arange(count, device=where) * float(step) + start, dtype)

    return create(make, (), INT64 if whole else None, **options)


def _spaced(start: Any, end: Any, steps: int, base: float | None, options: Any) -> Native:
    start, end, dtype = number(start), number(end), options.get("dtype")
    if dtype is not None and dtype not in DIFFERENTIABLE:
        start, end = int(start), int(end)
    values = np.linspace(start, end, number(steps))
    return constant(values if base is None else base**values, inexact(result_type(start, end)), **options)


def _triangle_indices(function: Any) -> Callable[..., Native]:
    return lambda row, col, offset=0, **options: constant(
        np.stack(function(row, offset, col)), INT64, **options
    )


define_all({
    "torch.full": lambda size, fill_value, **options: create(
        _filled(fill_value), integers((size,)), scalar_dtype(number(fill_value)), **options
    ),
    "torch.full_like": lambda input, fill_value, **options: create(
        _filled(fill_value), input.shape, None, input, **options
    ),
    "Tensor.new_full": lambda input, size, fill_value, **options: create(
        _filled(fill_value), integers((size,)), None, input, **options
    ),
    "torch.range": lambda start, end, step=1, **options: constant(
        start + step * np.arange(math.floor((end - start) / step) + 1), **options
    ),
    "torch.scalar_tensor": lambda s, **options: create(_filled(s), (), **options),
    "torch.eye": lambda n, m=None, **options: create(
        lambda _, dtype, where: mg.eye(n, m, dtype=dtype, device=where), (), **options
    ),
    "torch.linspace": lambda start, end, steps, **options: _spaced(start, end, steps, None, options),
    "torch.logspace": lambda start, end, steps, base=10.0, **options: _spaced(
        start, end, steps, base, options
    ),
    "torch.tril_indices": _triangle_indices(np.tril_indices),
    "torch.triu_indices": _triangle_indices(np.triu_indices),
})  # fmt: skip
