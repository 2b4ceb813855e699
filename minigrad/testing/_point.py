"""A function at one point, seen as a map between real vectors.

All checked inputs are laid end to end in `x`, and all results in `y`. A complex number takes two places,
which makes PyTorch's conjugate convention the plain real gradient.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigrad import _ops, autograd
from minigrad._base.devices import is_array, to_host
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array
from minigrad._base.trees import leaves, rebuild
from minigrad._core.modes import GradMode
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, describe, wrap

# How functions refuse a value. NumPy's `LinAlgError` is a `ValueError`.
DOMAIN_ERRORS = (ValueError, ArithmeticError)


class GradcheckError(AssertionError):
    """A check failed. The message says where, and what was expected."""


class InconclusiveError(GradcheckError):
    """Finite differences cannot judge the gradient at these inputs, so it is neither right nor wrong."""


def double(x: Tensor) -> type:
    return np.complex128 if x.dtype in COMPLEXES else np.float64


def flatten(tensors: Iterable[Tensor]) -> Array:
    parts = [np.ascontiguousarray(to_host(x._array), double(x)).reshape(-1).view(np.float64) for x in tensors]
    return np.concatenate(parts)


def _width(x: Tensor) -> int:
    return x.size * (2 if x.dtype in COMPLEXES else 1)


def unflatten(vector: Array, like: Sequence[Tensor], requires_grad: bool = False) -> list[Tensor]:
    """New contiguous tensors with the shapes, dtypes and devices of `like`."""
    tensors, start = [], 0
    for x in like:
        part = vector[start : (start := start + _width(x))]
        tensor = wrap(part.view(double(x)).reshape(x.shape).astype(x.dtype))
        tensors.append((tensor if x.device == "cpu" else tensor.to(x.device)).requires_grad_(requires_grad))
    return tensors


def locate(place: int, tensors: Sequence[Tensor]) -> tuple[int, str]:
    """Which tensor a place in their flat vector belongs to, and which element it is, in words."""
    for position, x in enumerate(tensors):
        if place < _width(x):
            element, part = divmod(place, 2) if x.dtype in COMPLEXES else (place, 2)
            index = [int(i) for i in np.unravel_index(element, x.shape)]
            return position, f"element {index}" + (", real part", ", imaginary part", "")[part]
        place -= _width(x)
    raise IndexError(place)


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    owner = getattr(function, "__self__", None)
    is_function = isinstance(owner, type) and issubclass(owner, autograd.Function)
    try:
        parameters = inspect.signature(owner.forward if is_function else function).parameters  # type: ignore[union-attr]
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][is_function:]


def bind(
    caller: str, function: Callable[..., Any], inputs: Any
) -> tuple[Callable[..., Any], list[Tensor], list[str]]:
    """The function of only the tensors to check, those tensors, and their names."""
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    names = _parameter_names(function)
    labels = [f"input {i} ({names[i]})" if i < len(names) else f"input {i}" for i in range(len(given))]
    labels = [
        label if item is x else f"{label}, item {n}"
        for label, x in zip(labels, given, strict=True)
        for n, item in enumerate(leaves(x))
    ]
    arguments = leaves(given)
    checked = [i for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad]
    if not checked:
        arguments = [_ops.asarray(x) if is_array(x) else x for x in arguments]
        checked = [i for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.dtype in DIFFERENTIABLE]
    if not checked:
        raise ValueError(f"{caller}: no input is a float or complex tensor, so there is nothing to check")

    def bound(*tensors: Tensor) -> Any:
        replaced = dict(zip(checked, tensors, strict=True))
        return function(*rebuild(given, (replaced.get(i, x) for i, x in enumerate(arguments))))

    return bound, [arguments[i] for i in checked], [labels[i] for i in checked]


def pull_back(
    results: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    pairs = [(y, v) for y, v in zip(results, cotangents, strict=True) if y.requires_grad]
    found: Sequence[Any] = [None] * len(inputs)
    if pairs:
        outputs, seeds = zip(*pairs, strict=True)
        found = autograd.grad(outputs, inputs, seeds, create_graph, retain_graph=True, allow_unused=True)
    return [_ops.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


class Point:
    """`function` at `inputs`, which keep their dtypes and memory layouts.

    Results are weighted by a random cotangent and summed. All ones would hide any error that cancels in a
    sum, as softmax's do.
    """

    def __init__(
        self, caller: str, function: Callable[..., Any], inputs: Sequence[Tensor], names: list[str], seed: int
    ) -> None:
        self.caller, self.function, self.names, self.seed = caller, function, names, seed
        self.inputs = [x.detach().requires_grad_() for x in inputs]
        self.rng = np.random.default_rng(seed)
        self.x = flatten(self.inputs)
        self.results = self.call(self.inputs)
        self.y = flatten(self.results)
        self.finite = np.isfinite(self.y)
        self.cotangent = np.where(self.finite, self.rng.standard_normal(self.y.size), 0)

    def call(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with GradMode(True):
            returned = self.function(*inputs)
        if not (tensors := list(tensors_in(returned))):
            raise TypeError(
                f"{self.caller}: the function must return a tensor, or several, got {describe(returned)}"
            )
        if not (results := [y for y in tensors if y.dtype in DIFFERENTIABLE]):
            raise ValueError(
                f"{self.caller}: no result is a float or complex tensor, so there is nothing to check"
            )
        return results

    def in_double(self) -> Point:
        """This point in double precision, which finite differences need."""
        point = self
        if any(x.dtype != double(x) for x in self.inputs):
            inputs = [x.detach().astype(double(x), copy=False) for x in self.inputs]
            point = Point(self.caller, self.function, inputs, self.names, self.seed)
        return point

    def value_at(self, x: Array) -> Array:
        """The results at another point, or NaN if the function refuses it."""
        try:
            y = flatten(self.call(unflatten(x, self.inputs, True)))
        except (*DOMAIN_ERRORS, RuntimeError, AssertionError):
            return np.full_like(self.y, np.nan)
        return y if y.shape == self.y.shape else np.full_like(self.y, np.nan)

    @functools.cached_property
    def backward(self) -> Array:
        """The gradient under the point's own cotangent."""
        return self.gradient(self.cotangent)

    def gradient(self, cotangent: Array) -> Array:
        return flatten(pull_back(self.results, unflatten(cotangent, self.results), self.inputs, False))

    def gradients_around(self, radius: Array, count: int) -> Array:
        """What backward gives at `count` random points within `radius`: a row each, NaN where refused."""
        rows = np.full((count, self.x.size), np.nan)
        for row in rows:
            inputs = unflatten(self.x + radius * self.rng.uniform(-1, 1, self.x.size), self.inputs, True)
            try:
                results = self.call(inputs)
                if [y.shape for y in results] == [y.shape for y in self.results]:
                    row[:] = flatten(pull_back(results, unflatten(self.cotangent, results), inputs, False))
            except (*DOMAIN_ERRORS, RuntimeError):
                continue
        return rows

    def input_name(self, place: int) -> str:
        position, element = locate(place, self.inputs)
        return f"{self.names[position]}, {element} (value {self.x[place]:.6g})"

    def result_name(self, place: int) -> str:
        position, element = locate(place, self.results)
        return f"result {position}, {element}"
