"""Gradients against finite differences.

The results are weighted by a random cotangent and summed. All ones would hide any error that cancels in a
sum, as softmax's do.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad import _ops, autograd
from minigrad._base.devices import is_array, to_host
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array, Shape, as_dtype
from minigrad._base.trees import leaves, rebuild
from minigrad._core.modes import GradMode
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, describe


class GradcheckError(AssertionError):
    """A gradient disagrees with finite differences."""


def _double(x: Tensor) -> type:
    return np.complex128 if x.dtype in COMPLEXES else np.float64


def _noise(rng: Any, shape: Shape, dtype: Any) -> Array:
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if as_dtype(dtype) in COMPLEXES else values)


def _prepare(
    caller: str, function: Callable[..., Any], inputs: Any
) -> tuple[Callable[..., Any], list[Any], dict[int, str]]:
    """The function over flat arguments, those with new double-precision leaves, and the leaves' names."""
    given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    names = _parameter_names(function)
    labels = [f"input {i} ({names[i]})" if i < len(names) else f"input {i}" for i in range(len(given))]
    labels = [
        f"{label}, item {n}" if isinstance(x, list | tuple | dict) else label
        for label, x in zip(labels, given, strict=True)
        for n in range(len(leaves(x)))
    ]
    arguments = leaves(given)
    checked = [i for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad]
    if not checked:
        arguments = [_ops.asarray(x) if is_array(x) else x for x in arguments]
        checked = [i for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.dtype in DIFFERENTIABLE]
    if not checked:
        raise ValueError(f"{caller}: no input is a float or complex tensor, so there is nothing to check")
    for i in checked:
        arguments[i] = arguments[i].detach().astype(_double(arguments[i]), copy=False).requires_grad_()
    return lambda *flat: function(*rebuild(given, flat)), arguments, {i: labels[i] for i in checked}


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    owner = getattr(function, "__self__", None)
    is_function = isinstance(owner, type) and issubclass(owner, autograd.Function)
    try:
        parameters = inspect.signature(owner.forward if is_function else function).parameters  # type: ignore[union-attr]
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][is_function:]


def _results(caller: str, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Tensor]:
    with GradMode(True):
        returned = function(*arguments)
    if not (tensors := list(tensors_in(returned))):
        raise TypeError(f"{caller}: the function must return a tensor, or several, got {describe(returned)}")
    if not (results := [y for y in tensors if y.dtype in DIFFERENTIABLE]):
        raise ValueError(f"{caller}: no result is a float or complex tensor, so there is nothing to check")
    return results


def _pull_back(
    results: Sequence[Tensor], cotangents: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[Tensor]:
    pairs = [(y, v) for y, v in zip(results, cotangents, strict=True) if y.requires_grad]
    found: Sequence[Any] = [None] * len(inputs)
    if pairs:
        outputs, seeds = zip(*pairs, strict=True)
        found = autograd.grad(outputs, inputs, seeds, create_graph, retain_graph=True, allow_unused=True)
    return [_ops.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]


class _Check:
    def __init__(
        self, caller: str, function: Callable[..., Any], arguments: list[Any], eps: float, seed: int
    ) -> None:
        self.caller, self.function, self.arguments, self.eps = caller, function, arguments, eps
        self.rng = np.random.default_rng(seed)
        self.results = _results(caller, function, arguments)
        for y in self.results:
            if y.requires_grad and y.dtype != _double(y):
                raise TypeError(
                    f"{caller}: a result is {y.dtype} although the inputs are double precision, and finite "
                    "differences would be noise. Let the function keep its inputs' dtype."
                )
        self.cotangents = [_noise(self.rng, y.shape, y.dtype) for y in self.results]

    def slope(self, position: int, direction: Array) -> float:
        """The central difference of the weighted results, as one input moves along `direction`."""
        x, sides = self.arguments[position], []
        for step in (self.eps, -self.eps):
            moved = _ops.tensor(to_host(x._array) + step * direction, device=x.device, requires_grad=True)
            arguments = [*self.arguments[:position], moved, *self.arguments[position + 1 :]]
            sides.append([to_host(y._array) for y in _results(self.caller, self.function, arguments)])
        with np.errstate(invalid="ignore"):
            changes = [np.where(up == down, 0, up - down) for up, down in zip(*sides, strict=True)]
        total = sum(np.vdot(v, change).real for v, change in zip(self.cotangents, changes, strict=True))
        return float(total) / (2 * self.eps)

    def elements(self, position: int) -> Iterator[tuple[Shape, complex]]:
        """The numerical gradient of one input, an element at a time."""
        x = self.arguments[position]
        values = to_host(x._array)
        for index in np.ndindex(x.shape):
            direction, size = np.zeros(x.shape, x.dtype), max(1.0, abs(values[index]))
            direction[index] = size
            slope: complex = self.slope(position, direction)
            if x.dtype in COMPLEXES:
                slope += 1j * self.slope(position, 1j * direction)
            yield index, slope / size

    def run(self, names: dict[int, str], atol: float, rtol: float, fast: bool) -> None:
        inputs = [self.arguments[position] for position in names]
        seeds = [_ops.tensor(v, device=y.device) for v, y in zip(self.cotangents, self.results, strict=True)]
        for position, gradient in zip(names, _pull_back(self.results, seeds, inputs, False), strict=True):
            computed = to_host(gradient._array)
            if fast:
                direction = _noise(self.rng, computed.shape, computed.dtype)
                expected = self.slope(position, direction) if computed.size else 0.0
                if abs(np.vdot(computed, direction).real - expected) <= atol + rtol * abs(expected):
                    continue
            for index, numerical in self.elements(position):
                if not abs(computed[index] - numerical) <= atol + rtol * abs(numerical):
                    value = to_host(self.arguments[position]._array)[index]
                    raise GradcheckError(
                        f"{self.caller}: {names[position]}, element {list(index)} (value {value:.6g}): "
                        f"backward gives {computed[index]:.9g} but finite differences give {numerical:.9g} "
                        f"(atol={atol}, rtol={rtol}, under a random cotangent). If the function has a kink "
                        "or a pole there, check it at another point."
                    )


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-5,
    fast: bool = False,
    seed: int = 0,
) -> bool:
    """Check the gradient of `function(*inputs)` against central differences, in double precision.

    The inputs that require gradients are checked, or every float array if none does. Returns True or raises
    `GradcheckError`. `fast` tries one random direction for each input, and goes element by element only to
    name the one that is wrong.
    """
    function, arguments, names = _prepare("gradcheck", function, inputs)
    _Check("gradcheck", function, arguments, eps, seed).run(names, atol, rtol, fast)
    return True


def gradgradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-5,
    fast: bool = False,
    seed: int = 0,
) -> bool:
    """`gradcheck` of the gradient, as a function of the inputs and of the cotangent.

    It also checks that `create_graph` does not change the gradient's value.
    """
    function, arguments, names = _prepare("gradgradcheck", function, inputs)
    first, count, checked = (
        _Check("gradgradcheck", function, arguments, eps, seed + 1),
        len(arguments),
        list(names),
    )
    pairs = zip(first.cotangents, first.results, strict=True)
    seeds = [_ops.tensor(v, device=y.device, requires_grad=True) for v, y in pairs]

    def gradient(*values: Any) -> list[Tensor]:
        results = _results("gradgradcheck", function, values[:count])
        return _pull_back(results, values[count:], [values[i] for i in checked], create_graph=True)

    names |= {count + i: f"the cotangent of result {i}" for i in range(len(seeds))}
    second = _Check("gradgradcheck", gradient, [*arguments, *seeds], eps, seed)
    plain = _pull_back(first.results, seeds, [arguments[i] for i in checked], create_graph=False)
    for position, with_graph, without in zip(checked, second.results, plain, strict=True):
        got, expected = to_host(with_graph._array), to_host(without._array)
        for index in map(tuple, np.argwhere(~np.isclose(got, expected, rtol, atol, equal_nan=True))):
            raise GradcheckError(
                f"gradgradcheck: {names[position]}, element {list(map(int, index))}: backward gives "
                f"{got[index]:.9g} under create_graph but {expected[index]:.9g} without"
            )
    second.run(names, atol, rtol, fast)
    return True
