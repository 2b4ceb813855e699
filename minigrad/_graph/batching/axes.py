"""Ops that take a batch as they are, or with their axes counted one further."""

from __future__ import annotations

from typing import Any

from minigrad import _ops
from minigrad._base.casting import _astype as _fast_astype
from minigrad._core.accumulate import _mask
from minigrad._core.autocast import _lower, _lower_images
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call, batching, elementwise, moved, reshaped
from minigrad._graph.batching.folding import folding
from minigrad._ops import (
    _calculus,
    _closeness,
    _conversion,
    _cumulative,
    _exponential,
    _extrema,
    _fourier,
    _gathering,
    _grids,
    _indexing,
    _interpolation,
    _joining,
    _logsumexp,
    _matrices,
    _moments,
    _nan,
    _padding,
    _positions,
    _quantiles,
    _reductions,
    _repeating,
    _sets,
    _shape,
    _sorting,
    _stacking,
    _statistics,
    _trigonometry,
)  # fmt: skip


def shifted(axis: Any) -> Any:
    """An example's axis or axes, in its batch."""
    if isinstance(axis, tuple):
        return tuple(map(shifted, axis))
    return axis + 1 if axis >= 0 else axis


def shift_axes(call: Call, *inputs: Any, **options: Any) -> Any:
    """The rule of an op that works along `axis` or `axes`, on inputs with equally many axes."""
    for name in ("axis", "axes"):
        if name in options:
            options[name] = shifted(options[name])
    if len(inputs) > 1:
        inputs = tuple(map(call.full, range(len(inputs))))
    return call.apply(*inputs, **options)


batching(
    _conversion._astype, _conversion._copy, _conversion._transfer, _lower, _lower_images, _fast_astype,
    _closeness._isclose,
    _gathering._choose, _exponential._sigmoid_backward, _trigonometry._tanh_backward,
    _positions._unravel_index, _positions._ravel_multi_index,
)(elementwise)  # fmt: skip
batching(
    _reductions._sum, _reductions._prod, _reductions._truth, _extrema._max, _extrema._min, _moments._mean,
    _moments._spread, _nan._extreme, _positions._count_nonzero, _statistics._scale, _cumulative._cumsum,
    _cumulative._cumprod, _cumulative._recurrence, _fourier._transform, _fourier._shift,
    _joining._concatenate,
    _joining._stack, _repeating._repeat, _repeating._roll, _stacking._delete, _matrices.last_diagonal,
    _sorting._sort, _sorting._argsort, _sorting._partition, _sorting._argpartition, _sorting._topk,
)(shift_axes)  # fmt: skip


@batching(_indexing._where, _mask)
def _(call: Call, *inputs: Any) -> Any:
    rank = call.examples[0].ndim
    return call.apply(*[call.aligned(i, rank) for i in range(len(inputs))])


@batching(_extrema._argmax, _extrema._argmin)
def _(call: Call, a: Tensor, *, axis: int | None, keepdims: bool) -> Any:
    if axis is None or a.ndim == 1:
        return call.apply(reshaped(a, call.size, -1), axis=1, keepdims=False)
    return call.apply(a, axis=shifted(axis), keepdims=keepdims)


@_logsumexp._logsumexp.batching
def _(call: Call, a: Tensor, b: Any, *, axis: Any, keepdims: bool) -> Any:
    weights = call.full(1) if call.shape(1) == call.shape(0) else call.aligned(1, len(call.shape(0)))
    return call.apply(call.full(0), weights, axis=shifted(axis), keepdims=keepdims)


@_sorting._lexsort.batching
def _(call: Call, *keys: Tensor, axis: int) -> Any:
    return (
        shift_axes(call, *keys, axis=axis)
        if call.shape(0)
        else _ops.zeros_like(keys[0], int, shape=call.size)
    )


@_shape._reshape.batching
def _(call: Call, a: Tensor, *, shape: Any) -> Any:
    return call.apply(a, shape=(call.size, *call.examples[0].shape))


@_shape._transpose.batching
def _(call: Call, a: Tensor, *, axes: Any) -> Any:
    return call.apply(a, axes=(0, *shifted(axes)))


@_shape._broadcast_to.batching
def _(call: Call, array: Tensor, *, shape: Any) -> Any:
    return call.apply(call.aligned(0, len(shape)), shape=(call.size, *shape))


@_repeating._tile.batching
def _(call: Call, a: Tensor, *, reps: Any) -> Any:
    rank = call.examples[0].ndim
    return call.apply(call.aligned(0, rank), reps=(1,) * (rank + 1 - len(reps)) + tuple(reps))


@_matrices._triangle.batching
def _(call: Call, m: Tensor, **options: Any) -> Any:
    if m.ndim == 2:  # NumPy repeats a vector into a square
        m = _ops.broadcast_to(m[:, None], (call.size, *call.examples[0].shape))
    return call.apply(m, **options)


@_matrices._diag.batching
def _(call: Call, v: Tensor, *, k: int) -> Any:
    matrices = _ops.zeros_like(v, shape=(call.size, *call.examples[0].shape))
    _matrices.last_diagonal.apply(matrices, offset=k, writeable=True)[...] = v
    return matrices


@_grids._linspace.batching
def _(call: Call, start: Tensor, stop: Tensor, **options: Any) -> Any:
    ends = _ops.broadcast_arrays(*(call.aligned(i, call.examples[0].ndim - 1) for i in range(2)))
    return moved(call.apply(*ends, **options)[0], 1, 0)


@_padding._frame.batching
def _(call: Call, array: Tensor, constants: Tensor, *, widths: Any, **options: Any) -> Any:
    if call.mapped[1]:
        return NotImplemented
    constants = _ops.concatenate([_ops.zeros_like(constants, shape=(1, 2)), constants])
    return call.apply(array, constants, widths=((0, 0), *widths), **options)


@batching(_padding._extend, _padding._frame_backward, _padding._extend_backward)
def _(call: Call, array: Tensor, *, widths: Any, **options: Any) -> Any:
    if "shape" in options:
        options["shape"] = (call.size, *options["shape"])
    return call.apply(array, widths=((0, 0), *widths), **options)


@_calculus._unwrap.batching
def _(call: Call, p: Tensor, discont: Any, period: Any, *, axis: int) -> Any:
    return call.apply(p, discont, period, axis=shifted(axis)) if call.only(0) else NotImplemented


@batching(_sorting._digitize, _sets._isin, _interpolation.interval_of)
def _(call: Call, x: Tensor, table: Tensor, **options: Any) -> Any:
    if options.get("assume_unique"):  # the examples may repeat one another's values
        options["assume_unique"] = False
    return call.apply(x, table, **options) if call.only(0) else NotImplemented


@_sorting._searchsorted.batching
def _(call: Call, a: Tensor, v: Tensor, *, side: Any) -> Any:
    return call.apply(a, v, side=side) if call.only(1) else NotImplemented


batching(_matrices._vander)(folding([0]))
batching(_quantiles._at_ranks)(folding([0, 0]))
