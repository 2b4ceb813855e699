"""Tensor's constructor, operators and methods. Importing this attaches them to the class."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import FLOAT32, FLOAT64
from minigrad.torch import _constructors, _dtypes
from minigrad.torch._backward import backward
from minigrad.torch._functions import indexing, pointwise, products, shapes
from minigrad.torch._functions.table import MEMBERS, integers
from minigrad.torch._missing import unsupported
from minigrad.torch._printing import show
from minigrad.torch._tensor import Tensor, wrap
from minigrad.torch._wrapping import lift, quietly, unwrap, writable, write

_METHODS = MEMBERS["Tensor"]


def _operand(other: Any) -> Any:
    """What is not a Tensor as a native operand, or None if the operator is not ours to do."""
    if isinstance(other, np.generic):
        return other.item()
    if isinstance(other, np.ndarray):
        return mg.asarray(other)
    return other if isinstance(other, int | float | complex) else None


def _update(name: str, function: Callable[..., Any], quick: Any) -> Callable[[Any, Any], Any]:
    def update(x: Any, y: Any) -> Any:
        alike = type(y) in (int, float) or (isinstance(y, mg.Tensor) and y.dtype == x.dtype and y.ndim)
        if quick and alike and x.ndim and x.dtype in (FLOAT32, FLOAT64):
            quick(writable(x), y)  # with no temporary
        else:
            write(name, x, function(x, y))
        return x

    return update


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if (y := other.native if isinstance(other, Tensor) else _operand(other)) is None:
            return NotImplemented
        result = quietly(function, y, self.native) if reflected else quietly(function, self.native, y)
        return self if result is self.native else wrap(result)

    return method


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": pointwise.plus, "sub": pointwise.minus, "mul": pointwise.times, "truediv": pointwise.true_divide,
    "floordiv": pointwise.floor_divide, "mod": pointwise.remainder, "pow": pointwise.power,
    "matmul": products.matmul, "lshift": pointwise.BITWISE["left_shift"],
    "rshift": pointwise.BITWISE["right_shift"],
    **{name: pointwise.BITWISE[name] for name in ("and", "or", "xor")},
}  # fmt: skip
for _name, _function in _ARITHMETIC.items():
    setattr(Tensor, f"__{_name}__", _operator(_function))
    setattr(Tensor, f"__r{_name}__", _operator(_function, reflected=True))
    _quick = _name in ("add", "sub", "mul", "truediv") and getattr(operator, f"i{_name}")
    if _name != "matmul":
        setattr(Tensor, f"__i{_name}__", _operator(_update(f"{_name}_", _function, _quick)))
for _name, _function in pointwise.COMPARISONS.items():
    setattr(Tensor, f"__{_name[:2]}__", _operator(_function))


def _rearranging(name: str) -> Callable[..., Tensor]:
    """The in-place form of a view: the tensor becomes that view of itself."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        view = _METHODS[name](self, *args, **kwargs)
        if not (self.is_leaf and self.requires_grad):
            self.native = view.native
        elif mg.is_grad_enabled():
            raise RuntimeError(f"{name}_: cannot change a leaf that requires gradients; use {name}")
        else:
            self.data = view
        return self

    return method


class _Methods:
    def __new__(cls, *args: Any, device: Any = None) -> Any:
        self: Any = object.__new__(cls)
        self.native = _constructors.legacy(args, _dtypes.default_float(), device)
        return self

    def new(self: Any, *args: Any, device: Any = None) -> Tensor:
        return wrap(_constructors.legacy(args, self.native.dtype, device or self.device))

    def new_tensor(self: Any, data: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Tensor:
        device = self.device if device is None else device
        return _constructors.tensor(data, dtype=dtype or self.dtype, device=device, **options)

    def type(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
        if dtype is None:
            return f"torch.{'cuda.' * self.is_cuda}{self.dtype._legacy_name}Tensor"
        if isinstance(dtype, _dtypes.dtype):
            return self.to(dtype)
        wanted = _constructors.tensor_type(dtype)
        stays = wanted.is_cuda == self.is_cuda
        return self.to(self.device if stays else "cuda" if wanted.is_cuda else "cpu", wanted.dtype)

    def __getitem__(self: Any, index: Any) -> Tensor:
        return wrap(quietly(indexing.getitem, self.native, unwrap(index)))

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        value = mg.asarray(value) if isinstance(value, np.ndarray) else unwrap(value)
        quietly(indexing.setitem, self.native, unwrap(index), value)

    def __contains__(self: Any, element: Any) -> bool:
        return bool(self.eq(element).any())

    def __reversed__(self: Any) -> Tensor:
        return self.flip(0)  # type: ignore[no-any-return]

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        backward(self, gradient, retain_graph, create_graph, inputs)

    def resize_(self: Any, *sizes: Any, memory_format: Any = None) -> Any:
        shape, old = integers(unwrap(sizes)), self.native
        if shape != old.shape:
            if self.requires_grad:
                raise RuntimeError("resize_: cannot resize a tensor that requires gradients; use reshape")
            if not self.is_contiguous() or (math.prod(shape) > old.size and old._root().size > old.size):
                raise unsupported("resize_", "reaching other elements of a view's memory", "clone() it first")
            flat, missing = old.ravel(), math.prod(shape) - old.size
            self.native = (mg.pad(flat, (0, missing)) if missing > 0 else flat[: math.prod(shape)]).reshape(
                shape
            )
        return self

    def resize_as_(self: Any, the_template: Tensor) -> Any:
        return self.resize_(the_template.shape)

    def set_(self: Any, source: Tensor) -> Any:
        self.data = source
        return self

    def apply_(self: Any, callable: Callable[[Any], Any]) -> Any:
        return self.copy_(self.new_tensor(list(map(callable, self.flatten().tolist()))).view_as(self))

    def as_subclass(self: Any, cls: Any) -> Any:
        alias = object.__new__(cls)
        alias.native = self.native[...]
        return alias

    __repr__ = show
    __neg__, __pos__, __abs__ = _METHODS["neg"], _METHODS["positive"], _METHODS["abs"]
    __invert__ = _METHODS["bitwise_not"]
    squeeze_, unsqueeze_, t_ = _rearranging("squeeze"), _rearranging("unsqueeze"), _rearranging("t")
    transpose_ = swapaxes_ = swapdims_ = _rearranging("transpose")
    T = property(lambda self: wrap(self.native.T))
    mT = property(lambda self: self.transpose(-2, -1))
    mH = property(lift(shapes.adjoint))
    H = property(lambda self: self.t().conj())
    real = property(MEMBERS["torch"]["real"], lambda self, value: self.real.copy_(value))
    imag = property(MEMBERS["torch"]["imag"], lambda self, value: self.imag.copy_(value))
    itemsize = property(lambda self: self.native.itemsize)
    nbytes = property(lambda self: self.native.nbytes)


for _name, _member in (_METHODS | vars(_Methods)).items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__"):
        setattr(Tensor, _name, _member)
