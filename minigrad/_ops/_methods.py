"""Tensor's operators and ndarray methods, each a call to the function of the same name.

Importing this attaches them to the class.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._base.pytorch_names import METHODS, MissingMethod, advice, explain_keywords
from minigrad._core.deferral import Deferring
from minigrad._core.tensor import Tensor
from minigrad._core.watching import watchers
from minigrad._ops import (
    _assignment,
    _complex,
    _conversion,
    _indexing,
    _interchange,
    _pandas,
    _protocols,
    _shuffling,
    _stypes,
)


def _defers(other: Any) -> bool:
    """Whether `other` is no array, or has asked NumPy to leave operators to it."""
    return other is None or isinstance(other, str | bytes) or getattr(other, "__array_ufunc__", 0) is None


def _with_other(name: str, left: Any, right: Any, other: Any) -> Any:
    """An operator whose `other` side is not a tensor."""
    if type(other) not in (int, float):
        if _defers(other):
            return NotImplemented
        if type(other) is np.ndarray and other.ndim == 0:  # as NumPy does from the left, and fit for a GPU
            left, right = (x[()] if x is other else x for x in (left, right))
        if _pandas.is_pandas(other):
            return _pandas.with_labels(getattr(_ops, name), left, right)
        # SciPy's and CuPy's sparse matrices multiply as matrices, and sparse arrays element by element.
        if name == "multiply" and hasattr(other, "tocsr") and type(other).__name__.endswith("_matrix"):
            return _ops.matmul(left, right)
    return getattr(_ops, name).plain_call(left, right)


def _operator(name: str) -> Callable[[Any, Any], Tensor]:
    ufunc = getattr(_ops, name)

    def otherwise(self: Any, other: Any) -> Any:
        return (
            ufunc.apply(self, other) if isinstance(other, Tensor) else _with_other(name, self, other, other)
        )

    return ufunc.as_function(otherwise)  # type: ignore[no-any-return]


def _operators(name: str) -> tuple[Callable[[Any, Any], Tensor], ...]:
    """An operator in its plain, reflected and in-place forms."""

    def reflected(self: Any, other: Any) -> Any:
        return _with_other(name, other, self, other)

    def in_place(self: Any, other: Any) -> Any:
        if _defers(other) or (self._storage.scalar and not self.shape and self._view is None):
            return NotImplemented  # Python then uses the plain form
        if self.stype != "dense":
            return _stypes.replace_contents(self, getattr(_ops, name)(self, other))
        return getattr(_ops, name)(self, other, out=self)

    return _operator(name), reflected, in_place


def _method(name: str) -> Callable[..., Tensor]:
    function = getattr(_ops, name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(self, *args, **kwargs)
        except TypeError as error:
            explain_keywords(error, function, kwargs)
            raise

    method.__name__, method.__doc__ = name, f"`mg.{name}` of this tensor."
    return method


def _one_or_many(values: tuple[Any, ...]) -> Any:
    """`x.reshape(2, 3)` and `x.reshape((2, 3))` mean the same."""
    return values[0] if len(values) == 1 else values


class Flat:
    """What `Tensor.flat` returns."""

    def __init__(self, base: Tensor) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.base.ravel())

    def __getitem__(self, key: Any) -> Tensor:
        return self.base.ravel()[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        _ops.put(self.base, _ops.arange(self.base.size, device=self.base.device)[key], values)


_power = _operator("power")


class _Methods:
    # What the core needs of the ops.
    _copy_of, _stack = staticmethod(_ops.tensor), staticmethod(_ops.stack)
    _zeros_like = staticmethod(_ops.zeros_like)
    _replace_contents = _stypes.replace_contents

    __hash__ = object.__hash__  # tensors are dictionary keys by identity, although == compares elements
    __array_priority__ = 100.0

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __rpow__, __ipow__ = _operators("power")[1:]
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("invert")

    def __pow__(self: Any, other: Any) -> Tensor:
        # ndarray takes these shortcuts, and they show in the dtype of booleans and at -inf.
        if type(other) is int and other == 2:
            return _ops.square(self)
        if type(other) is float and other == 0.5 and self.dtype.kind in "fc":
            return _ops.sqrt(self)
        return _power(self, other)

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return round(self.detach().item()) if ndigits is None else _ops.round(self, ndigits)

    def __matmul__(self, other: Any) -> Tensor:
        return NotImplemented if _defers(other) else _ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return NotImplemented if _defers(other) else _ops.matmul(other, self)

    def __imatmul__(self, other: Any) -> Tensor:
        return NotImplemented if _defers(other) else _ops.matmul(self, other, out=self)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _defers(other) else _ops.divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _defers(other) else _ops.divmod(other, self)

    def __getitem__(self: Any, key: Any) -> Tensor:
        x: Any = self
        if (found := watchers.get()) and isinstance(found[0], Deferring) and x._node is not None:
            return found[0].on_function(_indexing.getitem, (x, key), {})  # type: ignore[no-any-return]
        return view if (view := _indexing.quick_view(x, key)) is not None else _indexing.getitem(x, key)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if type(key) is int:
            value = _shuffling.row_to_assign(self, key, value, sys._getframe(1))
        _assignment.assign(self, key, value)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return int(self.shape[0])

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iteration over a 0-d tensor")
        return (self[i] for i in range(self.shape[0]))

    def __dir__(self) -> list[str]:
        return [name for name in object.__dir__(self) if name not in METHODS]

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _protocols.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _protocols.call_function(self, function, types, args, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ValueError(f"minigrad follows the Array API standard up to 2024.12, not {api_version!r}")
        return sys.modules["minigrad"]

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        self._note_read("another library's array")
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        return _interchange.to_dlpack(self, copy, options)

    def __dlpack_device__(self: Any) -> Any:
        return getattr(self._array, "values", self._array).__dlpack_device__()

    all, any = _method("all"), _method("any")
    argmax, argmin = _method("argmax"), _method("argmin")
    conj = conjugate = _method("conjugate")
    cumsum, cumprod = _method("cumsum"), _method("cumprod")
    max, min = _method("max"), _method("min")
    mean, std, var = _method("mean"), _method("std"), _method("var")
    sum, prod = _method("sum"), _method("prod")
    argsort, argpartition = _method("argsort"), _method("argpartition")
    nonzero, searchsorted = _method("nonzero"), _method("searchsorted")
    choose, take, put = _method("choose"), _method("take"), _method("put")
    clip, round, repeat = _method("clip"), _method("round"), _method("repeat")
    diagonal, dot, trace = _method("diagonal"), _method("dot"), _method("trace")
    ravel, squeeze, swapaxes = _method("ravel"), _method("squeeze"), _method("swapaxes")

    @property
    def T(self: Any) -> Tensor:
        return _ops.transpose(self)

    @property
    def mT(self: Any) -> Tensor:
        return _ops.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        return _ops.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        _complex.set_part(self, "real", value)

    @property
    def imag(self: Any) -> Tensor:
        return _ops.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        _complex.set_part(self, "imag", value)

    @property
    def flat(self: Any) -> Flat:
        """The elements in row-major order, to iterate over, read or assign."""
        return Flat(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        self.flat[:] = values

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
        """The slices along `axis` where `condition` holds."""
        return _ops.compress(condition, self, axis, out)

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort in place. `mg.sort` returns a sorted copy."""
        self[...] = _ops.sort(self.copy(), operator.index(axis), *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partition in place. `mg.partition` returns a copy."""
        self[...] = _ops.partition(self.copy(), kth, operator.index(axis), *args, **kwargs)

    def view(self: Any, dtype: DTypeLike = None, *sizes: int) -> Tensor:
        """The same memory, read as `dtype`. As in NumPy, and unlike PyTorch, this does not reshape."""
        if sizes or isinstance(dtype, int | tuple | list):
            raise TypeError(f"view: takes a dtype, not a shape. {advice('x.reshape(...)')}")
        return _conversion.reinterpret(self, dtype)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in another shape, as a view where the layout allows."""
        if not shape:
            raise TypeError("reshape: give the new shape, such as x.reshape(2, -1)")
        return _ops.reshape(self, _one_or_many(shape), order, copy=copy)

    def transpose(self: Any, *axes: Any) -> Tensor:
        """A view with the axes permuted, or reversed if none are given."""
        return _ops.transpose(self, _one_or_many(axes) if axes else None)

    def flatten(self: Any, order: str = "C") -> Tensor:
        """One dimension, as a view where the layout allows. (`ndarray.flatten` always copies.)"""
        if not isinstance(order, str):
            raise TypeError(
                f"flatten: takes NumPy's order, not an axis, got {order!r}; "
                "to keep the batch axis use nn.Flatten() or x.reshape(len(x), -1)"
            )
        return _ops.ravel(self, order)

    def astype(
        self: Any, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True
    ) -> Tensor:
        """The values in another dtype."""
        _conversion.check_cast("astype", self.dtype, dtype, casting)
        result = _ops.astype(self, dtype, copy=copy)
        return result if order == "K" else _ops.asarray(result, order=order)

    def copy(self: Any, order: str = "C") -> Tensor:
        """The values in new memory, still on the tape."""
        return _ops.copy(self, order)

    def fill(self: Any, value: Any) -> None:
        """Set every element to `value`."""
        self[...] = _ops.reshape(value, ()) if np.ndim(value) else value

    def to(
        self: Any,
        target: DeviceLike | DTypeLike = None,
        /,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        non_blocking: bool = False,
    ) -> Tensor:
        """On another device, in another dtype, or both. Returns this tensor if nothing changes.

        Whatever `non_blocking` says, an upload never makes the host wait and a download always does.
        """
        device, dtype = _conversion.device_and_dtype(target, device, dtype)
        return _ops.asarray(self, dtype, device=device)

    def tostype(self: Any, stype: str) -> Tensor:
        """The same values stored as "dense", "csr" or "row_sparse". Gradients flow to every element."""
        return _stypes.tostype(self, stype)

    def to_device(self, device: DeviceLike, /, *, stream: Any = None) -> Tensor:
        """`to(device)`, under the Array API's name."""
        if stream is not None:
            raise ValueError("to_device: takes no stream; work follows CuPy's current one")
        return self.to(device=device)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, index: int | None = None) -> Tensor:
        return self.to("cuda" if index is None else f"cuda:{index}")


for _name, _member in vars(_Methods).items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
        setattr(Tensor, _name, _member)
for _name in METHODS:
    setattr(Tensor, _name, MissingMethod(_name))
