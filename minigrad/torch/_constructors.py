"""Tensors of existing data, and the typed classes such as `FloatTensor`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU, is_array
from minigrad._base.dtypes import DType
from minigrad.torch import _dtypes
from minigrad.torch._devices import native_device, set_default_device
from minigrad.torch._functions.conversion import to
from minigrad.torch._functions.sparse import from_coordinates
from minigrad.torch._promotion import cast, promote_types, scalar_dtype
from minigrad.torch._tensor import Size, Tensor, wrap
from minigrad.torch._wrapping import quietly, unwrap

_NUMBERS = {bool: False, int: 0, float: 0.0, complex: 0j}


def _plain(data: Any, found: set[DType]) -> Any:
    """Nested sequences as NumPy reads them. The dtype that each item asks for goes into `found`."""
    if isinstance(data, Tensor):
        found.add(data.native.dtype)
        return data.item() if data.native.size == 1 else data.native.numpy()
    if isinstance(data, np.ndarray | np.generic):
        found.add(data.dtype)
        return data
    if isinstance(data, int | float | complex):
        found.add(scalar_dtype(data))
        return data
    if isinstance(data, str | bytes | dict | set) or not hasattr(data, "__len__"):
        raise TypeError(
            f"tensor: expected numbers, or sequences or arrays of them, got {type(data).__name__}"
        )
    if (kinds := set(map(type, data))) <= _NUMBERS.keys():
        found.update(scalar_dtype(_NUMBERS[kind]) for kind in kinds)
        return data if isinstance(data, list | tuple) else list(data)
    return [_plain(item, found) for item in data]


def _convert(data: Any, dtype: Any, device: Any, copy: bool) -> mg.Tensor:
    dtype = unwrap(dtype)
    if isinstance(data, Tensor | mg.Tensor):
        return to(unwrap(data), device=device, dtype=dtype, copy=copy)  # type: ignore[no-any-return]
    if not is_array(data):
        found: set[DType] = set()
        values, copy = _plain(data, found), False
        if dtype is None:
            dtype = functools.reduce(promote_types, found) if found else _dtypes.default_float()
        data = np.array(values)
        if data.dtype == object:
            raise OverflowError("tensor: an integer does not fit in 64 bits")
        x = mg.tensor(data.astype(dtype))
    else:
        x = mg.asarray(data)
    if x.dtype not in _dtypes.BY_NATIVE:
        raise TypeError(f"tensor: PyTorch has no dtype for {x.dtype}")
    where = x.device if device is None and x.device is not CPU else native_device(device)
    return to(x, device=where, dtype=dtype, copy=copy)  # type: ignore[no-any-return]


def tensor(
    data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Tensor:
    """A copy of `data`, with no history. Python's floats become the default dtype."""
    with mg.no_grad():
        return wrap(quietly(_convert, data, dtype, device, True)).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where it can. It takes an `mg.Tensor` too."""
    native = quietly(_convert, data, dtype, device, False)
    return data if isinstance(data, Tensor) and native is data.native else wrap(native)


def asarray(
    obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None, requires_grad: Any = None
) -> Tensor:
    """`as_tensor`, which `copy` can make copy always or never."""
    result = wrap(quietly(_convert, obj, dtype, device, True)) if copy else as_tensor(obj, dtype, device)
    if copy is False and result.data_ptr() != as_tensor(obj).data_ptr():
        raise ValueError("asarray: copy=False, but this input, dtype or device needs a copy")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


def from_numpy(ndarray: Any, /) -> Tensor:
    """A tensor that shares the memory of an array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected an ndarray, got {type(ndarray).__name__}; use torch.as_tensor")
    return as_tensor(ndarray, device="cpu")


def frombuffer(
    buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the memory of `buffer`."""
    return from_numpy(np.frombuffer(buffer, unwrap(dtype), count, offset)).requires_grad_(requires_grad)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's array."""
    return wrap(mg.from_dlpack(ext_tensor))


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A sparse matrix with `values` at the rows and columns in `indices`. Repeated entries are added."""
    stored = as_tensor(values, dtype, device)
    places = as_tensor(indices, int, stored.device)
    result = wrap(quietly(from_coordinates, places.native, stored.native, size))
    return result.requires_grad_() if requires_grad else result


def legacy(args: tuple[Any, ...], dtype: DType, device: Any) -> mg.Tensor:
    """What `Tensor(...)` and `x.new(...)` make: integers are sizes, and anything else is data."""
    if all(isinstance(each, int | np.integer) for each in args) or type(args[0]) is Size:
        shape = args[0] if args and type(args[0]) is Size else args or 0
        return mg.zeros(shape, dtype, device=native_device(device))
    if len(args) > 1 or isinstance(args[0], float):
        raise TypeError(f"Tensor: takes sizes, or one sequence of values, got {args}; use torch.tensor")
    if isinstance(args[0], Tensor):
        return to(args[0].native, device=device)[...]  # type: ignore[no-any-return]
    return cast(quietly(_convert, args[0], dtype, device, False), dtype)  # type: ignore[no-any-return]


class TensorType(type):
    """A class such as `FloatTensor`. It makes plain tensors, and owns those of its dtype and device."""

    dtype: _dtypes.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        made = legacy(args, cls.dtype._native, device or ("cuda" if cls.is_cuda else "cpu"))
        return wrap(cast(made, cls.dtype._native))

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.is_cuda) == (cls.dtype, cls.is_cuda)


def _tensor_types(home: str) -> dict[str, TensorType]:
    names = {f"{dtype._legacy_name}Tensor": dtype for dtype in _dtypes.BY_NATIVE.values()}
    fields = {"is_cuda": home == "torch.cuda", "__module__": f"minigrad.{home}"}
    return {
        name: TensorType(name, (), {"dtype": dtype, **fields})
        for name, dtype in names.items()
        if not name.startswith(("UInt", "Complex"))
    }


TENSOR_TYPES = {home: _tensor_types(home) for home in ("torch", "torch.cuda")}


def tensor_type(named: Any) -> Any:
    """The class that a name such as "torch.FloatTensor" means. `Tensor` is that of the default dtype."""
    if named is Tensor:
        named = f"torch.{_dtypes.get_default_dtype()._legacy_name}Tensor"
    home, _, name = named.rpartition(".") if isinstance(named, str) else ("", "", "")
    if not isinstance(found := TENSOR_TYPES.get(home, {}).get(name, named), TensorType):
        raise TypeError(f"expected a dtype or a type such as torch.FloatTensor, got {named!r}")
    return found


def set_default_tensor_type(t: Any, /) -> None:
    """`set_default_dtype` and `set_default_device` in one, as older programs call them."""
    _dtypes.set_default_dtype((found := tensor_type(t)).dtype)
    set_default_device("cuda" if found.is_cuda else None)
