"""The same elements in another arrangement. Results are views wherever PyTorch's are."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import COMPLEXES, FLOAT32, FLOAT64, Shape
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.storage import extent
from minigrad.torch._dtypes import complex_of, real_of
from minigrad.torch._functions.table import Native, along, axis_of, define, define_all, integers
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Size


@define("reshape")
def reshape(input: Native, *sizes: Any, shape: Any = None) -> Native:
    if min(wanted := integers(sizes, shape), default=0) < -1:
        raise ValueError(f"reshape: a size must be -1 or more, got {list(wanted)}")
    return input.reshape(wanted)


@define("Tensor.view")
def view(input: Native, *sizes: Any, size: Any = None, dtype: Any = None) -> Native:
    if len(sizes) == 1 and isinstance(sizes[0], np.dtype):
        dtype = sizes[0]
    return reshape(input, *sizes, shape=size) if dtype is None else input.view(dtype)


@define("flatten")
def flatten(input: Native, start_dim: int = 0, end_dim: int = -1) -> Native:
    shape, first, last = input.shape, axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim)
    if first > last:
        raise ValueError(f"flatten: start_dim cannot come after end_dim, got {start_dim} and {end_dim}")
    if shape and first == last:
        return input
    return input.reshape((*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@define("unflatten")
def unflatten(input: Native, dim: int, sizes: Any) -> Native:
    shape, axis, sizes = input.shape, axis_of(dim, input.ndim), integers((sizes,))
    if sizes.count(-1) == 1 and (others := -math.prod(sizes)):
        sizes = tuple(shape[axis] // others if size == -1 else size for size in sizes)
    if not sizes or math.prod(sizes) != shape[axis]:
        raise ValueError(
            f"unflatten: sizes {list(sizes)} do not multiply to {shape[axis]}, that of dim {dim}"
        )
    return input.reshape((*shape[:axis], *sizes, *shape[axis + 1 :]))


@define("squeeze")
def squeeze(input: Native, *dims: Any, dim: Any = None) -> Native:
    named = dims or dim is not None
    axes = [axis_of(each, input.ndim) for each in integers(dims, dim)] if named else range(input.ndim)
    return input.squeeze(tuple(axis for axis in axes if input.ndim and input.shape[axis] == 1))


@define("unsqueeze")
def unsqueeze(input: Native, dim: int) -> Native:
    shape, axis = input.shape, axis_of(dim, input.ndim + 1)
    return input.reshape((*shape[:axis], 1, *shape[axis:]))


@define("transpose")
def transpose(input: Native, dim0: int, dim1: int) -> Native:
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    return input.swapaxes(first, second) if input.ndim else input[...]


@define("t")
def t(input: Native) -> Native:
    if input.ndim > 2:
        raise ValueError(f"t: expects at most 2 dimensions, got {input.ndim}; use transpose(-2, -1)")
    return input.T


@define("adjoint")
def adjoint(input: Native) -> Native:
    flipped = input.mT if input.ndim else input
    return flipped.conj() if input.dtype in COMPLEXES else flipped


@define("Tensor.expand broadcast_to")
def expand(input: Native, *sizes: Any, size: Any = None) -> Native:
    wanted, shape = integers(sizes, size), input.shape
    if (new := len(wanted) - len(shape)) < 0 or -1 in wanted[:new]:
        raise ValueError(f"expand: cannot take {list(shape)} to {list(wanted)}; new sizes go in front")
    wanted = tuple(shape[axis - new] if each == -1 else each for axis, each in enumerate(wanted))
    if wanted == (1,) * new + shape:
        return input.reshape(wanted)  # nothing repeats, so it may be written to
    return mg.broadcast_to(input, wanted)


def broadcast(*tensors: Native) -> tuple[Native, ...]:
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(x if x.shape == shape else expand(x, shape) for x in tensors)


@define("Tensor.repeat")
def repeat(input: Native, *sizes: Any, repeats: Any = None) -> Native:
    if len(counts := integers(sizes, repeats)) < input.ndim:
        raise ValueError(f"repeat: needs a count for each of {input.ndim} dimensions, got {list(counts)}")
    return mg.tile(input, counts)


@define("repeat_interleave")
def repeat_interleave(
    input: Native, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Native:
    if repeats is None:
        input, repeats = mg.arange(len(input), dtype=input.dtype, device=input.device), input
    x, axis = (input.ravel(), 0) if dim is None else (input, axis_of(dim, input.ndim))
    result = mg.repeat(x, repeats, axis)
    if output_size not in (None, result.shape[axis]):
        raise ValueError(f"repeat_interleave: output_size is {output_size}, not {result.shape[axis]}")
    return result


@define("narrow")
def narrow(input: Native, dim: int, start: Any, length: int) -> Native:
    size, start = input.shape[axis := axis_of(dim, input.ndim)], operator.index(start)
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise ValueError(f"narrow: start {start} and length {length} do not fit a dimension of size {size}")
    return along(input, axis, slice(start, start + length))


@define("diagonal")
def diagonal(input: Native, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Native:
    return _diagonal.apply(input, offset=offset, axes=(axis_of(dim1, input.ndim), axis_of(dim2, input.ndim)))


@op(amp="unchanged", name="writable_diagonal", pattern="moves", view=True)
def _diagonal(a: Any, *, offset: int, axes: Shape) -> Any:
    """NumPy's diagonal is read-only, and programs write to PyTorch's."""
    result = a.diagonal(offset, *axes)
    if isinstance(result, np.ndarray) and a.flags.writeable:
        result.flags.writeable = True
    return result


@_diagonal.gradient("a")
def _(g: Any, a_shape: Shape, offset: int, axes: Shape) -> Any:
    rest = [size for axis, size in enumerate(a_shape) if axis not in axes]
    total = np.zeros_like(g, shape=(*rest, *(a_shape[axis] for axis in axes)))
    steps = np.arange(g.shape[-1])
    total[..., steps + max(-offset, 0), steps + max(offset, 0)] = g
    return np.moveaxis(total, (-2, -1), axes)


@define("Tensor.unfold")
def unfold(input: Native, dimension: int, size: int, step: int) -> Native:
    axis = axis_of(dimension, input.ndim)
    if step <= 0:
        raise ValueError(f"unfold: step must be positive, got {step}")
    if not input.ndim:
        return input.reshape(1)[:size]
    if not 0 <= size <= input.shape[axis]:
        raise ValueError(f"unfold: a window of {size} does not fit a dimension of size {input.shape[axis]}")
    places = np.arange(0, input.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return _unwritable("unfold", mg.moveaxis(along(input, axis, places), axis + 1, -1))


@define("roll")
def roll(input: Native, shifts: Any, dims: Any = None) -> Native:
    if dims is None or (not isinstance(dims, int) and not len(dims)):
        return mg.roll(input, shifts)
    if len(shifts := integers((shifts,))) != len(dims := integers((dims,))):
        raise ValueError(f"roll: needs one shift for each dim, got {list(shifts)} and {list(dims)}")
    return mg.roll(input, shifts, dims)


@define("flip")
def flip(input: Native, *axes: Any, dims: Any = None) -> Native:
    listed = tuple(axis_of(each, input.ndim) for each in integers(axes, dims))
    return (mg.flip(input, listed) if input.ndim else input).copy()


@define("movedim moveaxis")
def movedim(input: Native, source: Any, destination: Any) -> Native:
    return mg.moveaxis(input, source, destination) if input.ndim else input[...]


@define("Tensor.sum_to_size")
def sum_to_size(input: Native, *sizes: Any, size: Any = None) -> Native:
    wanted = integers(sizes, size)
    if np.broadcast_shapes(wanted, input.shape) != input.shape:
        raise ValueError(f"sum_to_size: {list(wanted)} does not expand to {list(input.shape)}")
    padded = (1,) * (input.ndim - len(wanted)) + wanted
    axes = tuple(
        axis
        for axis, each in enumerate(padded)
        if each != input.shape[axis] or axis < input.ndim - len(wanted)
    )
    return (
        input.sum(axes, np.int64 if input.dtype.kind in "biu" else None).reshape(wanted)
        if axes or not wanted
        else input
    )


@define("torch.view_as_real")
def view_as_real(input: Native) -> Native:
    if input.dtype not in COMPLEXES:
        raise ValueError(f"view_as_real: needs a complex tensor, got {input.dtype}")
    if is_tracked(input) or input._storage.level:
        return _unwritable("view_as_real", mg.stack((input.real, input.imag), -1))
    return input[..., None].view(real_of(input.dtype))


@define("torch.view_as_complex")
def view_as_complex(input: Native) -> Native:
    if input.dtype not in (FLOAT32, FLOAT64) or input.shape[-1:] != (2,):
        raise ValueError(f"view_as_complex: needs floats in pairs, got {input.dtype}{list(input.shape)}")
    if is_tracked(input) or input._storage.level or input.strides[-1] != input.itemsize:
        return _unwritable("view_as_complex", input[..., 0] + input[..., 1] * 1j)
    return input.view(complex_of(input.dtype))[..., 0]


def _unwritable(caller: str, copy: Native) -> Native:
    """A copy that stands for a view. A write would not reach its source, so it is refused."""
    copy._storage.locked = f"here {caller} gave a copy and not a view; write to its clone(), or to its source"
    return copy


def strides(input: Native) -> Shape:
    return tuple(step // input.itemsize for step in input.strides)


@define("as_strided")
def as_strided(input: Native, size: Any, stride: Any, storage_offset: int | None = None) -> Native:
    root = input._root()
    if not root._array.flags.c_contiguous or (storage_offset is not None and root._array.base is not None):
        raise unsupported("as_strided", "memory that is not row-major", "call it on a clone()")
    if storage_offset is None:
        storage_offset = offset_of(input)
    positions = np.full((1,) * len(size), storage_offset)
    for grid, step in zip(np.indices(size, sparse=True), stride, strict=True):
        positions = positions + grid * step
    if min(stride, default=0) < 0 or positions.max(initial=-1) >= root.size:
        raise ValueError(f"as_strided: sizes {size} and strides {stride} leave {root.size} elements")
    return _unwritable("as_strided", root.ravel()[positions.ravel()].reshape(tuple(size)))


@define("Tensor.storage_offset")
def offset_of(input: Native) -> int:
    return (data_ptr(input) - data_ptr(input._root())) // input.itemsize  # type: ignore[no-any-return]


@define("Tensor.data_ptr")
def data_ptr(input: Native) -> int:
    return extent(input._array)[1]


def _at_least(rank: int) -> Any:
    def call(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], mg.Tensor):
            return getattr(mg, f"atleast_{rank}d")(tensors[0])
        return tuple(map(call, tensors[0] if len(tensors) == 1 else tensors))

    return call


define_all({
    "Tensor.view_as": lambda input, other: input.reshape(other.shape),
    "Tensor.reshape_as": lambda input, other: input.reshape(other.shape),
    "Tensor.expand_as": lambda input, other: expand(input, other.shape),
    "ravel": lambda input: input.ravel(),
    "swapaxes": lambda input, axis0, axis1: transpose(input, axis0, axis1),
    "swapdims": lambda input, dim0, dim1: transpose(input, dim0, dim1),
    "permute": lambda input, *order, dims=None: mg.transpose(input, integers(order, dims)),
    "tile": lambda input, *counts, dims=None: mg.tile(input, integers(counts, dims)),
    "select": lambda input, dim, index: along(input, axis_of(dim, input.ndim), operator.index(index)),
    "narrow_copy": lambda input, dim, start, length: narrow(input, dim, start, length).copy(),
    "linalg.diagonal": lambda A, *, offset=0, dim1=-2, dim2=-1: diagonal(A, offset, dim1, dim2),
    "fliplr": lambda input: mg.fliplr(input).copy(),
    "flipud": lambda input: mg.flipud(input).copy(),
    "rot90": lambda input, k=1, dims=(0, 1): mg.rot90(input, k, tuple(dims)).copy(),
    "torch.broadcast_tensors": lambda *tensors: broadcast(*tensors),
    "torch.broadcast_shapes": lambda *shapes: Size(np.broadcast_shapes(*shapes)),
    "torch.atleast_1d": _at_least(1),
    "torch.atleast_2d": _at_least(2),
    "torch.atleast_3d": _at_least(3),
    "numel Tensor.nelement": lambda input: input.size,
    "Tensor.ndimension": lambda input: input.ndim,
    "Tensor.element_size": lambda input: input.itemsize,
    "Tensor.stride": lambda input, dim=None: strides(input)[slice(None) if dim is None else dim],
    "is_same_size": lambda input, other: input.shape == other.shape,
})  # fmt: skip
