"""The fully connected layer, and the layers that only reshape."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from numpy import ascontiguousarray, ndarray

from minigrad._base.arguments import as_axis, as_count
from minigrad._base.devices import CPU, DeviceLike
from minigrad._base.dispatch import current, overridable, resolve, specialized
from minigrad._base.dtypes import FLOAT32, FLOATS, HALVES, Array, DTypeLike
from minigrad._base.summation import LONGEST, SMALLEST_MATRIX, THREADED_PRODUCT, add_up_as, filled
from minigrad._core.autocast import will_cast
from minigrad._core.op import Function, op
from minigrad._core.operands import as_tensor, device_if_ready
from minigrad._core.plans import per_signature, run_prepared
from minigrad._core.sparse_fallback import sparse_aware
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._matmul import as_rows, product
from minigrad.nn._activation.smooth import _gelu_tanh
from minigrad.nn._arguments import affine_operands
from minigrad.nn._linear.narrow import (
    QuantizedWeight,
    features_error,
    narrow_linear,
    over_rows,
    quantized_linear,
)
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import new_parameter, reset_affine


@op(amp="low", pattern="product")
@overridable
def _linear(x: Array, weight: Array, bias: Array) -> Array:
    y = product(x, weight.T)
    if bias is not None:
        y += bias
    return y


@overridable
def linear_gelu(x: Array, weight: Array, bias: Array) -> Array:
    """A layer and the tanh form of GELU, which `mg.compile` joins on a GPU if nothing reads between them."""
    return _gelu_tanh.forward(_linear.forward(x, weight, bias))


@overridable
def _linear_input_grad(g: Array, weight: Array) -> Array:
    return product(g, weight)


@overridable
def _linear_weight_grad(g: Array, x: Array) -> Array:
    return product(g.T, x)


@overridable
def channel_sum(g: Array) -> Array:
    """The sum over every axis but the channels', which is the gradient of a bias."""
    if type(g) is ndarray and g.ndim == 2 and g.size < 8192 and len(g) <= LONGEST and g.dtype is FLOAT32:
        return filled(len(g), 1, FLOAT32).dot(g)  # BLAS keeps to one thread for this few
    return add_up_as(g, (0, *range(2, g.ndim)), g.dtype)


_linear.gradient("x")(_linear_input_grad)
_linear.gradient("weight")(_linear_weight_grad)
_linear.gradient("bias")(channel_sum)
_linear.linear("x", "weight")
_linear.tangent("bias")(lambda t, lead: t[..., None, :])


def _is_narrow(x: Any, weight: Any, bias: Any) -> bool:
    """Whether this is a large 16-bit layer with float32 input on the CPU, which reads it as it is."""
    if not all(isinstance(each, Tensor) for each in (x, weight, x if bias is None else bias)):
        return False
    if x.dtype != FLOAT32 or weight.dtype not in HALVES or weight.size < SMALLEST_MATRIX:
        return False
    fits = bias is None or (bias.dtype == weight.dtype and bias.shape == weight.shape[:1])
    plain = device_if_ready((x, weight, bias), (type(None),)) == CPU and not will_cast(x, weight)
    return fits and plain and x.shape[-1:] == weight.shape[1:] != ()


@specialized
def _untracked_linear(x: Array, weight: Array, scale: Array, bias: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    y = (
        _linear.forward(rows, weight, bias)
        if scale is None and weight.dtype is x.dtype
        else narrow_linear.forward(rows, weight, scale, bias)
    )
    return y.reshape(*x.shape[:-1], len(weight))


def _prepare(_: None, x: Array, w: Array, s: Array, b: Array) -> Callable[..., Array] | None:
    """A plain layer on the CPU under `no_grad` needs no op and no views."""
    if x is None or w is None:
        return None
    dtype, stored = x.dtype, (w if s is None else s).dtype
    narrow = dtype is FLOAT32 and s is None and stored in HALVES and w.size >= SMALLEST_MATRIX
    if (
        not (dtype is stored or narrow) or dtype not in FLOATS or not (x.size and w.size)
        or w.ndim != 2 or x.shape[-1:] != w.shape[1:] or not x.flags.c_contiguous
        or not (b is None or (b.dtype is stored and b.shape == w.shape[:1]))
        or not (s is None or s.shape == w.shape[:1])
    ):  # fmt: skip
        return None
    if w.size >= SMALLEST_MATRIX:
        return resolve(_untracked_linear, x, w, s, b)
    small = s is None and x.ndim == 2 and x.shape[1] > 1 and dtype not in HALVES and x.size < SMALLEST_MATRIX
    if small and len(x) * w.size < THREADED_PRODUCT and not current().any_size and current().log is None:
        return _dot
    return inspect.unwrap(_untracked_linear)  # type: ignore[no-any-return]


def _dot(x: Array, weight: Array, _: None, bias: Array) -> Array:
    """What `_linear` comes to for small matrices."""
    y = x.dot(weight.T)
    if bias is not None:
        y += bias
    return y


@op(amp="unchanged")
def planned_linear(x: Array, weight: Array, scale: Array, bias: Array) -> Array:
    """What `mg.compile` runs for a few rows on the CPU, where choosing a kernel each time would be slow."""
    return _untracked_linear(ascontiguousarray(x), weight, scale, bias)


def scaled_linear(input: ArrayLike, codes: Tensor, scale: Tensor, bias: ArrayLike) -> Tensor:
    y = run_prepared(_prepare, input, codes, scale, bias)
    return quantized_linear(input, codes, scale, bias) if y is None else y


def _inferring(function: Function) -> Function:
    @functools.wraps(function)
    def call(input: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Any:
        y = run_prepared(_prepare, input, weight, None, bias)
        return function(input, weight, bias) if y is None else y

    return cast(Function, call)


@_inferring
@per_signature
@sparse_aware
def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Tensor:
    """`input @ weight.T + bias`, for input of shape (..., in_features)."""
    if isinstance(weight, QuantizedWeight) and not weight.transposed:
        return scaled_linear(input, weight.codes, weight.scale, bias)
    if _is_narrow(input, weight, bias):
        return over_rows(input, weight, None, bias)
    x, w, b = affine_operands("linear", input, weight, bias)
    if w.ndim not in (1, 2):
        raise RuntimeError(f"linear: weight must have shape (out_features, in_features), got {w.shape}")
    if x.shape[-1:] != w.shape[-1:]:
        raise features_error(x, w)
    if b is not None and b.shape not in (w.shape[:-1], (), (1,)):
        raise RuntimeError(
            f"linear: expected bias of shape {w.shape[:-1]}, for weight {w.shape}, got {b.shape}"
        )
    if w.ndim == 1 or (b is not None and b.shape != w.shape[:1]):
        return x @ w.T if b is None else x @ w.T + b
    if x.ndim == 2:
        return _linear.apply(x, w, b)
    return _linear.apply(as_rows(x), w, b).reshape(*x.shape[:-1], w.shape[0])


class Linear(Module):
    """`linear` with a learned weight of shape (out_features, in_features) and a bias."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.in_features = as_count("Linear", "in_features", in_features)
        self.out_features = as_count("Linear", "out_features", out_features)
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.bias = new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def forward(self, input: ArrayLike) -> Tensor:
        return linear(input, self.weight, self.bias)


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input, "Flatten")
        first = as_axis("Flatten", "start_dim", self.start_dim, max(x.ndim, 1))
        last = as_axis("Flatten", "end_dim", self.end_dim, max(x.ndim, 1))
        if first > last:
            raise RuntimeError(
                f"Flatten: start_dim {self.start_dim} is after end_dim {self.end_dim} in {x.shape}"
            )
        return x.reshape(*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :])


class Unflatten(Module):
    """Splits one axis into several, of which one may have size -1 for what is left."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        if not isinstance(unflattened_size, Sequence) or not unflattened_size:
            raise TypeError(f"Unflatten: unflattened_size must be a tuple of sizes, got {unflattened_size!r}")
        self.dim = dim
        self.unflattened_size = tuple(as_count("Unflatten", "a size", n, -1) for n in unflattened_size)

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input, "Unflatten")
        axis, sizes = as_axis("Unflatten", "dim", self.dim, x.ndim), list(self.unflattened_size)
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = x.shape[axis] // -math.prod(sizes)
        if -1 in sizes or math.prod(sizes) != x.shape[axis]:
            raise RuntimeError(
                f"Unflatten: sizes {self.unflattened_size} must multiply to dim {self.dim} of {x.shape}"
            )
        return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input
