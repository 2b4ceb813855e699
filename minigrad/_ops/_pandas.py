"""Arithmetic between pandas objects and tracked tensors, as in `df.y - p * df.x`.

A Series cannot hold a gradient, so the result is a tensor. It keeps the labels, because pandas would have
matched rows by them, and reduces as pandas does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad._core.operands import is_tracked
from minigrad._core.tensor import Tensor
from minigrad._ops import _nan

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


def is_pandas(x: object) -> bool:
    return type(x).__module__.startswith("pandas") and hasattr(x, "axes")


def has_labels(x: object) -> bool:
    return type(x) is not Tensor and (type(x) is Labelled or is_pandas(x))


def with_labels(compute: Callable[..., Any], *operands: Any) -> Any:
    """`compute(*operands)`, an elementwise op that pairs elements by position. Their labels must agree."""
    if not is_tracked(operands):
        return compute(*operands)
    axes: list[Any] = []
    for own in (x.axes for x in operands if has_labels(x)):
        if not all(a.equals(b) for a, b in zip(reversed(axes), reversed(own), strict=False)):
            raise TypeError(
                "pandas would align these operands by their labels, which differ, and a tensor cannot. Call "
                "a.align(b) first, or pair the values by position with .to_numpy() on the pandas objects."
            )
        axes = max(axes, own, key=len)
    result = compute(*operands)
    if type(result) is not Tensor or not result.requires_grad or result.shape != tuple(map(len, axes)):
        return result
    labelled = object.__new__(Labelled)
    labelled._array, labelled._node, labelled._storage = result._array, result._node, result._storage
    labelled._view, labelled._grad, labelled.axes = None, None, axes
    return labelled


class Labelled(Tensor):
    """A tensor that stands for a Series or a DataFrame."""

    axes: list[Any]


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: with_labels(getattr(Tensor, name), *operands)


def _reduction(name: str, **defaults: Any) -> Callable[..., Any]:
    """pandas reduces down the rows, skips NaN, and divides a spread by n - 1."""
    skipping = getattr(_nan, f"nan{name}")
    return lambda x, axis=0, **options: skipping(x, axis, **defaults | options)


for _name in ("neg", "abs", *_OPERATORS, *(f"r{name}" for name in _OPERATORS)):
    setattr(Labelled, f"__{_name}__", _operator(f"__{_name}__"))
for _name in ("sum", "prod", "mean", "min", "max", "var", "std"):
    setattr(Labelled, _name, _reduction(_name, **({"ddof": 1} if _name in ("var", "std") else {})))
