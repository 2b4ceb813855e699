"""PyTorch's collectives. Every rank makes the same call. They write in place, and are not recorded."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.arguments import as_count
from minigrad._base.devices import activate, device_of, move
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array, DType, accumulator
from minigrad._core.modes import GradMode
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.tensor import Tensor, describe
from minigrad.distributed._job import group


class ReduceOp(enum.Enum):
    """How the ranks' values are combined. The lower-case strings serve too."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"


# Done on gathered values, since neither MPI nor NCCL promises NumPy's answers for NaN and complex numbers.
_FOLDS: dict[ReduceOp, Any] = {ReduceOp.PRODUCT: np.prod, ReduceOp.MIN: np.min, ReduceOp.MAX: np.max}


def barrier() -> None:
    """Wait until every rank is here."""
    group().agree_on("barrier()")


def all_reduce(tensor: Tensor, op: ReduceOp | str = ReduceOp.SUM) -> None:
    """Replace `tensor` by its sum, or other `op`, over the ranks. 16-bit floats are combined in float32."""
    write("all_reduce", tensor, _reduced("all_reduce", _array("all_reduce", tensor), op))


def reduce(tensor: Tensor, dst: int, op: ReduceOp | str = ReduceOp.SUM) -> None:
    """`all_reduce`, changing only rank `dst`'s tensor."""
    dst = _as_rank("reduce", "dst", dst)
    result = _reduced("reduce", _array("reduce", tensor), op, f", dst={dst}")
    if group().rank == dst:
        write("reduce", tensor, result)


def reduce_scatter(output: Tensor, input_list: Sequence[Tensor], op: ReduceOp | str = ReduceOp.SUM) -> None:
    """Give each rank's `output` the sum of the tensors at that rank's place in every `input_list`."""
    result = _reduced("reduce_scatter", _stacked("reduce_scatter", "input_list", input_list, output), op)
    write("reduce_scatter", output, result[group().rank, ...])


def broadcast(tensor: Tensor, src: int) -> None:
    """Replace `tensor` by rank `src`'s."""
    src = _as_rank("broadcast", "src", src)
    result = _received("broadcast", _array("broadcast", tensor), src)
    if group().rank != src:
        write("broadcast", tensor, result)


def scatter(tensor: Tensor, scatter_list: Sequence[Tensor] | None = None, src: int = 0) -> None:
    """Replace `tensor` by the one at this rank's place in `scatter_list`, which only rank `src` gives."""
    src = _as_rank("scatter", "src", src)
    if not _is_root("scatter", "scatter_list", scatter_list, src):
        scatter_list = [tensor] * group().size
    result = _received("scatter", _stacked("scatter", "scatter_list", scatter_list, tensor), src)
    write("scatter", tensor, result[group().rank, ...])


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor) -> None:
    """Fill `tensor_list`, which has a tensor like `tensor` for each rank, with every rank's `tensor`."""
    _check_list("all_gather", "tensor_list", tensor_list, tensor)
    rows = _gathered("all_gather", tensor._array)
    for position, target in enumerate(tensor_list):
        write("all_gather", target, rows[position, ...])


def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Fill `output_tensor` with every rank's `input_tensor`, stacked or joined along the first axis."""
    caller = "all_gather_into_tensor"
    output, own, size = _array(caller, output_tensor), _array(caller, input_tensor), group().size
    shapes = [(size, *own.shape), *([(size * own.shape[0], *own.shape[1:])] if own.ndim else [])]
    if output.shape not in shapes or output.dtype != own.dtype:
        raise ValueError(
            f"{caller}: for {describe(own)} on {size} ranks the output must be {own.dtype} with shape "
            f"{' or '.join(map(str, shapes))}, got {describe(output)}"
        )
    write(caller, output_tensor, _gathered(caller, own).reshape(output.shape))


def gather(tensor: Tensor, gather_list: Sequence[Tensor] | None = None, dst: int = 0) -> None:
    """`all_gather` into `gather_list`, which only rank `dst` gives."""
    dst = _as_rank("gather", "dst", dst)
    if _is_root("gather", "gather_list", gather_list, dst):
        _check_list("gather", "gather_list", gather_list, tensor)
    rows = _gathered("gather", _array("gather", tensor), f", dst={dst}")
    for position, target in enumerate(gather_list or ()):
        write("gather", target, rows[position, ...])


def all_gather_object(object_list: list[Any], obj: Any) -> None:
    """Fill `object_list`, which has a place for each rank, with every rank's `obj`. It is sent pickled."""
    _check_length("all_gather_object", "object_list", object_list)
    group().agree_on("all_gather_object()")
    object_list[:] = group().gather_objects(obj)


def broadcast_object_list(object_list: list[Any], src: int = 0) -> None:
    """Replace the contents of `object_list` by rank `src`'s. They are sent pickled."""
    src = _as_rank("broadcast_object_list", "src", src)
    if not isinstance(object_list, list):
        raise TypeError(f"broadcast_object_list: expected a list, got {describe(object_list)}")
    group().agree_on(f"broadcast_object_list(src={src})")
    received = group().gather_objects(object_list if group().rank == src else None)[src]
    if group().rank != src:
        object_list[:] = received


# Between arrays of any layout and dtype, and the vectors that a group carries


def write(caller: str, tensor: Tensor, values: Array) -> None:
    with GradMode(False), activate(tensor.device):
        begin_write(caller, tensor)
        tensor._array[...] = move(values, tensor.device)
        end_write(tensor)


def as_bytes(array: Array) -> Array:
    """A copy, in logical order."""
    with activate(device_of(array)):
        return array.copy(order="C").reshape(-1).view(np.uint8)


def summed_as(dtype: DType) -> DType:
    """Neither engine adds up every narrow dtype, and sums of 16-bit floats would overflow early."""
    return np.dtype(np.int32) if dtype.kind in "biu" and dtype.itemsize < 4 else accumulator(dtype)


def as_reals(values: Array) -> Array:
    return values.view(np.finfo(values.dtype).dtype) if values.dtype in COMPLEXES else values


def _agree_on(caller: str, array: Array, details: str) -> None:
    group().agree_on(f"{caller}({describe(array)} on {device_of(array).type}{details})")


def _gathered(caller: str, array: Array, details: str = "") -> Array:
    _agree_on(caller, array, details)
    rows = group().gather(as_bytes(array)).reshape(-1).view(array.dtype)
    return rows.reshape(group().size, *array.shape)


def _received(caller: str, array: Array, src: int) -> Array:
    _agree_on(caller, array, f", src={src}")
    group().broadcast(data := as_bytes(array), src)
    return data.view(array.dtype).reshape(array.shape)


def _reduced(caller: str, array: Array, op: ReduceOp | str, details: str = "") -> Array:
    try:
        op = ReduceOp(op)
    except ValueError:
        names = ", ".join(repr(known.value) for known in ReduceOp)
        raise ValueError(f"{caller}: op must be a ReduceOp or one of {names}, got {op!r}") from None
    if op is ReduceOp.AVG and array.dtype not in DIFFERENTIABLE:
        raise TypeError(f"{caller}: {describe(array)} cannot hold an average; convert it to floats, or sum")
    details, wide = f"{details}, op={op.value}", summed_as(array.dtype)
    with activate(device_of(array)), np.errstate(all="ignore"):
        if op in _FOLDS:
            rows = _gathered(caller, array, details).astype(wide, copy=False)
            values = _FOLDS[op](rows.reshape(group().size, array.size), axis=0)
        else:
            _agree_on(caller, array, details)
            values = array.astype(wide, order="C").reshape(-1)
            group().start_sum(reals := as_reals(values)).wait()
            if op is ReduceOp.AVG:
                reals /= group().size
        return values.astype(array.dtype, copy=False).reshape(array.shape)


# Arguments


def _array(caller: str, tensor: Any) -> Array:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{caller}: expected a Tensor, got {type(tensor).__name__}; wrap an array with mg.asarray(x)"
        )
    if tensor.stype != "dense":
        raise TypeError(f'{caller}: expected a dense tensor, got a {tensor.stype} one; use tostype("dense")')
    return tensor._array


def _as_rank(caller: str, name: str, value: Any) -> int:
    if (number := as_count(caller, name, value)) >= group().size:
        raise ValueError(f"{caller}: {name} must be a rank, below {group().size}, got {value!r}")
    return number


def _is_root(caller: str, name: str, listed: Any, root: int) -> bool:
    if group().rank != root and listed:
        raise ValueError(f"{caller}: only rank {root} gives a {name}; pass None on rank {group().rank}")
    return group().rank == root


def _check_length(caller: str, name: str, listed: Any) -> None:
    if not isinstance(listed, list | tuple):
        raise TypeError(f"{caller}: {name} must be a list, got {describe(listed)}")
    if len(listed) != group().size:
        raise ValueError(
            f"{caller}: {name} needs an entry for each of {group().size} ranks, got {len(listed)}"
        )


def _check_list(caller: str, name: str, tensors: Any, like: Tensor) -> None:
    _check_length(caller, name, tensors)
    expected = describe(_array(caller, like))
    for position, tensor in enumerate(tensors):
        if (found := describe(_array(caller, tensor))) != expected:
            raise ValueError(f"{caller}: {name}[{position}] must be {expected}, got {found}")


def _stacked(caller: str, name: str, tensors: Any, like: Tensor) -> Array:
    _check_list(caller, name, tensors, like)
    with activate(like.device):
        return np.stack([move(tensor._array, like.device) for tensor in tensors])
