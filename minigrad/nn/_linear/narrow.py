"""A linear layer whose weight has fewer bits than its input, and is never widened as a whole on the CPU."""

from __future__ import annotations

import operator
from typing import Any

from minigrad._base.casting import cast, widen
from minigrad._base.devices import Device
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, DType, Shape, accumulator
from minigrad._core.op import op
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._matmul import as_rows, product
from minigrad.nn._arguments import affine_operands

READ_ONLY = (
    "the weight of a quantized layer is read-only. Change it before nn.utils.quantize, or train an adapter."
)


def _scaled(y: Array, scale: Array) -> Array:
    return y if scale is None else y * widen(scale)


@op(amp="low", uncast=("weight", "scale"))
@overridable
def narrow_linear(x: Array, weight: Array, scale: Array, bias: Array) -> Array:
    """`x @ weight.T * scale + bias`, in the dtype of `x`. Either of the last two may be None."""
    y = _scaled(product(widen(x), cast(weight, accumulator(x.dtype)).T), scale)
    return cast(y if bias is None else y + widen(bias), x.dtype)


@narrow_linear.gradient("x")
@overridable
def _narrow_linear_input_grad(g: Array, weight: Array, scale: Array) -> Array:
    return cast(product(_scaled(widen(g), scale), cast(weight, accumulator(g.dtype))), g.dtype)


narrow_linear.gradient("weight")(lambda g, x, scale: product(_scaled(widen(g), scale).T, widen(x)))
narrow_linear.gradient("scale")(lambda g, x, weight: widen(g) * narrow_linear(widen(x), weight, None, None))
narrow_linear.gradient("bias")(lambda g: g)
narrow_linear.linear("x", "weight", "scale")


def over_rows(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if x.ndim == 2:
        return narrow_linear.apply(x, weight, scale, bias)
    return narrow_linear.apply(as_rows(x), weight, scale, bias).reshape(*x.shape[:-1], len(weight))


@per_signature
def quantized_linear(input: ArrayLike, codes: Tensor, scale: Tensor, bias: ArrayLike = None) -> Tensor:
    """`linear` with the weight `codes * scale[:, None]`."""
    x, scale, b = affine_operands("linear", input, scale, bias)
    if x.shape[-1:] != codes.shape[1:]:
        raise features_error(x, codes)
    if b is not None and b.shape != codes.shape[:1]:
        return over_rows(x, codes, scale, None) + b
    return over_rows(x, codes, scale, b)


def features_error(x: Tensor, weight: Tensor) -> RuntimeError:
    return RuntimeError(
        f"linear: expected input with {weight.shape[-1]} features on its last axis, for weight "
        f"{weight.shape}, got shape {x.shape}. Flatten the input, or change in_features."
    )


class QuantizedWeight:
    """What a quantized layer has as its `weight`, for code that reads it, such as a tied output layer.

    `linear(x, weight)`, `x @ weight.T` and `embedding` use the int8 values. Anything else gets floats.
    """

    __slots__ = ("codes", "scale", "transposed")
    __array_ufunc__ = None  # so that other operands defer to the operators below
    grad, ndim = None, 2

    def __init__(self, codes: Tensor, scale: Tensor, transposed: bool = False) -> None:
        self.codes, self.scale, self.transposed = codes, scale, transposed

    @property
    def shape(self) -> Shape:
        return self.codes.shape[::-1] if self.transposed else self.codes.shape

    @property
    def dtype(self) -> DType:
        return self.scale.dtype

    @property
    def device(self) -> Device:
        return self.scale.device

    @property
    def T(self) -> QuantizedWeight:
        return QuantizedWeight(self.codes, self.scale, not self.transposed)

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted:
            raise RuntimeError(READ_ONLY)

    def requires_grad_(self, requires_grad: bool = True) -> QuantizedWeight:
        self.requires_grad = requires_grad
        return self

    def dequantize(self) -> Tensor:
        """A new tensor of the values that the layer uses."""
        values = dequantized(self.codes, self.scale[:, None])
        return values.T if self.transposed else values

    def _as_tensor(self) -> Tensor:
        values = self.dequantize()
        values._storage.locked = READ_ONLY  # a write to it would be lost
        return values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__slots__ or not hasattr(Tensor, name):
            raise AttributeError(f"a quantized weight has no {name!r}")
        return getattr(self._as_tensor(), name)

    def __getitem__(self, key: Any) -> Tensor:
        return self._as_tensor()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise RuntimeError(READ_ONLY)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self._as_tensor())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._as_tensor().__array__(dtype, copy=copy)

    def __rmatmul__(self, x: Any) -> Tensor:
        return quantized_linear(x, self.codes, self.scale) if self.transposed else x @ self.dequantize()

    def __repr__(self) -> str:
        return f"QuantizedWeight(shape={self.shape}, dtype={self.dtype})"


def dequantized(codes: Tensor, scale: Tensor) -> Tensor:
    return (codes.astype(accumulator(scale.dtype)) * widen(scale)).astype(scale.dtype, copy=False)  # type: ignore[no-any-return]


def _forward_operators() -> None:
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "pow",
        "matmul",
        "neg",
        "abs",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ):
        apply = getattr(operator, name)
        setattr(QuantizedWeight, f"__{name}__", lambda self, *x, apply=apply: apply(self.dequantize(), *x))
        if hasattr(Tensor, f"__r{name}__") and name != "matmul":
            setattr(QuantizedWeight, f"__r{name}__", lambda self, x, apply=apply: apply(x, self.dequantize()))


_forward_operators()
