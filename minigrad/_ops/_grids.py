"""Evenly spaced values, differentiable in their endpoints, and grids of coordinates."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import Device, DeviceLike, as_device, is_gpu_array, namespace
from minigrad._base.dtypes import Array, DType, DTypeLike, accumulator, as_dtype
from minigrad._core.checks import Check
from minigrad._core.op import op
from minigrad._core.operands import as_operands, as_tensor, as_tensors, common_device
from minigrad._core.tensor import ArrayLike, Tensor, metadata
from minigrad._ops._arithmetic import power
from minigrad._ops._complex import sign
from minigrad._ops._conversion import array, asarray
from minigrad._ops._creation import arange, create
from minigrad._ops._exponential import log10
from minigrad._ops._promotion import promoted
from minigrad._ops._rounding import floor
from minigrad._ops._shape import as_shape, broadcast_arrays, moveaxis

__all__ = ["geomspace", "indices", "linspace", "logspace", "meshgrid"]


def _steps(num: int, ndim: int, like: Array) -> Array:
    """0, 1, ... along the first of `ndim` axes, in the precision of `like`."""
    return namespace(like).arange(num, dtype=like.real.dtype).reshape((num,) + (1,) * (ndim - 1))


@op(amp="full")
def _linspace(start: Array, stop: Array, *, num: int, intervals: int) -> Array:
    with np.errstate(over="ignore"):
        fits = np.isfinite(stop - start)
    if not is_gpu_array(start) and fits.all():
        return np.linspace(start, stop, num, endpoint=intervals < num)
    # The distance may overflow although no value does. Half of it cannot.
    scale = (2 - fits).astype(start.real.dtype)
    step = (stop / scale - start / scale) / intervals
    values = (_steps(num, fits.ndim + 1, start) * step + start / scale) * scale
    if intervals < num:
        values[-1] = stop
    return values


@_linspace.gradient("start")
def _(g: Array, num: int, intervals: int) -> Array:
    return g * ((intervals - _steps(num, g.ndim, metadata(g))) / intervals)


@_linspace.gradient("stop")
def _(g: Array, num: int, intervals: int) -> Array:
    return g * (_steps(num, g.ndim, metadata(g)) / intervals)


def _spaced(caller: str, start: Tensor, stop: Tensor, num: int, endpoint: bool) -> Tensor:
    """Evenly spaced values along a new first axis."""
    if (num := operator.index(num)) < 0:
        raise ValueError(f"{caller}: the number of values cannot be negative, got {num}")
    return _linspace.apply(start, stop, num=num, intervals=max(num - bool(endpoint), 1))


def _result_device(caller: str, device: DeviceLike, *operands: ArrayLike) -> Device:
    return common_device(caller, operands) if device is None else as_device(device)


def _promoted(caller: str, *operands: ArrayLike) -> DType:
    """The float or complex dtype that `operands` have in common. Python's numbers are weak."""
    return promoted(*(as_operands(caller, x)[0] for x in operands), 1.0)


def _endpoints(start: ArrayLike, stop: ArrayLike, dtype: DType, device: Device) -> tuple[Tensor, Tensor]:
    return asarray(start, accumulator(dtype), device=device), asarray(stop, accumulator(dtype), device=device)


def _finished(values: Tensor, axis: int, dtype: DTypeLike, requires_grad: bool) -> Tensor:
    return asarray(values if axis == 0 else moveaxis(values, 0, axis), dtype, requires_grad=requires_grad)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing."""
    natural, home = _promoted("linspace", start, stop), _result_device("linspace", device, start, stop)
    first, last = _endpoints(start, stop, natural, home)
    values = _spaced("linspace", first, last, num, endpoint)
    dtype = natural if dtype is None else as_dtype(dtype)
    values = _finished(floor(values) if dtype.kind in "iu" else values, axis, dtype, requires_grad)
    if not retstep:
        return values
    if (intervals := operator.index(num) - bool(endpoint)) < 1:
        return values, asarray(np.nan, device=home)
    return values, ((last / 2 - first / 2) / (intervals / 2)).astype(natural, copy=False)


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of `linspace(start, stop)`."""
    home = _result_device("logspace", device, start, stop, base)
    if type(base) not in (int, float, complex) and (base := asarray(base, device=home)).ndim:
        # Like NumPy's, these endpoints are then arrays and no longer weak.
        start, stop = (array(x, copy=None, ndmin=base.ndim) for x in (start, stop))
    natural = _promoted("logspace", start, stop)
    exponents = _spaced("logspace", *_endpoints(start, stop, natural, home), num, endpoint)
    if dtype is None:
        dtype = promoted(natural, base)
    return _finished(power(base, exponents), axis, dtype, requires_grad)


@Check
def _check_geometric_end(x: Array) -> None:
    if not x.all():
        raise ValueError("geomspace: a geometric sequence cannot start or stop at zero")


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` values from `start` to `stop`, each the same multiple of the one before."""
    home = _result_device("geomspace", device, start, stop)
    ends = [_check_geometric_end(as_tensor(x, "geomspace")) for x in (start, stop)]
    natural = _promoted("geomspace", *ends, np.zeros((), dtype))
    first, last = _endpoints(ends[0], ends[1], natural, home)
    # Turned so that the start is positive, which no nearby result depends on.
    turn = sign(first.detach())
    values = power(10.0, _spaced("geomspace", log10(first / turn), log10(last / turn), num, endpoint))
    if values.requires_grad:  # the rule of `power` reads its result
        values = values.copy()
    values *= turn
    values[:1] = first
    if endpoint and len(values) > 1:
        values[-1] = last
    return _finished(values, axis, natural if dtype is None else dtype, requires_grad)


def _on_axis(x: Tensor, axis: int, ndim: int) -> Tensor:
    return x.reshape([x.size if i == axis else 1 for i in range(ndim)])


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    """Each coordinate at every point of a grid. Under "xy" the first varies across, and under "ij" down."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [_on_axis(x, axis, len(xi)) for x, axis in zip(as_tensors("meshgrid", *xi), axes, strict=True)]
    return tuple(x.copy() if copy else x for x in (lines if sparse else broadcast_arrays(*lines)))


def indices(
    dimensions: Sequence[int],
    dtype: DTypeLike = int,
    sparse: bool = False,
    *,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Any:
    """The index along each axis of every point of a grid: stacked, or if `sparse` ready to broadcast."""
    shape = as_shape(dimensions)
    if not sparse:
        return create("indices", lambda xp: xp.indices(shape, dtype), device, requires_grad)
    lines = [_on_axis(arange(n, dtype=dtype, device=device), i, len(shape)) for i, n in enumerate(shape)]
    return tuple(asarray(x, requires_grad=requires_grad) for x in lines)
