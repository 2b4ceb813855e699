"""Copies, and changes of dtype, device or memory layout."""

from __future__ import annotations

from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._base.dtypes import COMPLEXES, FLOATS
from minigrad.torch import _promotion
from minigrad.torch._devices import memory_format as MemoryFormat
from minigrad.torch._devices import native_device
from minigrad.torch._dtypes import BY_NAME
from minigrad.torch._functions.table import Native, define, define_all
from minigrad.torch._promotion import cast, category, fitted

_CONTIGUOUS, _PRESERVE = MemoryFormat.contiguous_format, MemoryFormat.preserve_format
_RANKS = {MemoryFormat.channels_last: 4, MemoryFormat.channels_last_3d: 5}


def _strides(x: Native) -> Any:
    """Under `compile`, asking a tensor for its strides would run the ops that are waiting."""
    return (x._form if hasattr(x, "_form") else x).strides


@define("Tensor.is_contiguous")
def is_contiguous(input: Native, memory_format: MemoryFormat = _CONTIGUOUS) -> bool:
    axes = list(zip(input.shape, _strides(input), strict=True))
    if memory_format in _RANKS:
        if len(axes) != _RANKS[memory_format]:
            return False
        axes.append(axes.pop(1))
    step = input.dtype.itemsize
    for size, stride in reversed(axes):
        if size != 1 and stride != step:
            return not input.size
        step *= size
    return True


@define("Tensor.contiguous")
def in_format(input: Native, memory_format: MemoryFormat = _CONTIGUOUS) -> Native:
    stands_for_view = not hasattr(input, "_form") and input._storage.locked
    if memory_format is _PRESERVE or (is_contiguous(input, memory_format) and not stands_for_view):
        return input
    return clone(input, memory_format=memory_format)


@define("clone")
def clone(input: Native, *, memory_format: MemoryFormat | None = None) -> Native:
    if input.stype != "dense":
        return input.copy()
    if memory_format not in _RANKS:
        return input.copy("C" if memory_format is _CONTIGUOUS or 0 in _strides(input) else "K")
    if input.ndim != _RANKS[memory_format]:
        raise ValueError(f"{memory_format} needs {_RANKS[memory_format]} dimensions, got {input.ndim}")
    return mg.moveaxis(mg.moveaxis(input, 1, -1).copy(), -1, 1)


@define("Tensor.to")
def to(
    input: Native,
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Native:
    flags = [each for each in args if isinstance(each, bool)]
    for target in args:
        if isinstance(target, mg.Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, np.dtype):
            dtype = target
        elif target is not None and not isinstance(target, bool):
            device = target
    if dtype is not None and not isinstance(dtype, np.dtype):
        raise TypeError(f"to: dtype must be a torch.dtype, such as torch.float32, got {dtype!r}")
    result = cast(input, dtype)
    if device is not None and (where := native_device(device)) != result.device:
        result = result.to(where)
    result = in_format(result, memory_format or _PRESERVE)
    return clone(input) if result is input and (copy or any(flags[1:])) else result


def _caster(dtype: Any) -> Any:
    return lambda input, memory_format=_PRESERVE: in_format(cast(input, dtype), memory_format)


for _name in ("bool", "short", "int", "long", "half", "bfloat16", "float", "double", "cfloat", "cdouble"):
    define(f"Tensor.{_name}")(_caster(BY_NAME[_name]._native))


def _fill(input: Native, value: Any) -> Native:
    if getattr(value, "ndim", 0):
        raise ValueError(
            f"fill_: the value must be a number or 0-d, got shape {list(value.shape)}; use copy_"
        )
    return to(value, input) if isinstance(value, mg.Tensor) else fitted("fill_", value, input.dtype)


define_all({
    "Tensor.byte": _caster(np.dtype(np.uint8)),
    "Tensor.char": _caster(np.dtype(np.int8)),
    "Tensor.type_as": lambda input, other: to(input, other),
    "Tensor.cpu": lambda input, memory_format=None: to(input, CPU, memory_format=memory_format),
    "Tensor.cuda": lambda input, device=None, non_blocking=False, memory_format=None: to(
        input, "cuda" if device is None else device, memory_format=memory_format
    ),
    "Tensor.pin_memory": lambda input: input.copy(),  # uploads go through pinned buffers of their own
    "Tensor.is_pinned": lambda input: False,
    "Tensor.is_shared Tensor.is_inference": lambda input: False,
    "get_device": lambda input: -1 if input.device is CPU else input.device.index,
    "Tensor.retain_grad": lambda input: input.retain_grad(),
    "copy_": lambda input, src, non_blocking=False: (
        to(src, input) if isinstance(src, mg.Tensor) else _fill(input, src)
    ),
    "fill_ torch.fill_": _fill,
    "zero_ torch.zero_": lambda input: _fill(input, 0),
    "torch.fill": lambda input, value: mg.where(True, _fill(input, value), input),
    "is_floating_point": lambda input: input.dtype in FLOATS,
    "is_complex": lambda input: input.dtype in COMPLEXES,
    "is_signed": lambda input: input.dtype.kind not in "bu",
    "is_nonzero": lambda input: bool(input),
    "torch.result_type": lambda tensor, other: _promotion.result_type(tensor, other),
    "torch.promote_types": lambda type1, type2: _promotion.promote_types(type1, type2),
    "torch.can_cast": lambda from_, to: category(from_) <= category(to),
})  # fmt: skip
