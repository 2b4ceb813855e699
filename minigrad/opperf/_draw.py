"""The arguments of one call to an op, and the random values that they are drawn from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._base.trees import map_tree


@dataclass(frozen=True)
class Fixed:
    """A float array that is passed as a tensor but gets no gradient."""

    values: Array


class Call:
    """Arguments for an op. The NumPy arrays among them, at any depth, become tensors on the device."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __repr__(self) -> str:
        return f"Call({', '.join([*map(repr, self.args), *(f'{k}={v!r}' for k, v in self.kwargs.items())])})"

    def map(self, convert: Callable[[Any], Any]) -> Call:
        """This call with `convert` applied to each array and each `Fixed`."""

        def visit(value: Any) -> Any:
            return convert(value) if isinstance(value, np.ndarray | Fixed) else value

        return Call(*map_tree(visit, self.args), **map_tree(visit, self.kwargs))

    def __call__(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)


class Draw:
    """The sizes and values of a benchmark's arrays, which are the same in every run."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        """The length of an axis: `large`, or in a small draw between `least` and `most`."""
        return large

    def array(self, shape: Shape, kinds: str = "fcib", low: float = -2, high: float = 2) -> Array:
        """Values between the bounds, in a dtype of one of `kinds`: float, complex, integer or boolean."""
        dtype = {"f": np.float64, "c": np.complex128, "i": np.int64, "b": bool}[kinds[0]]
        values = self.rng.uniform(low, high, shape)
        return np.asarray(values > (low + high) / 2 if dtype is bool else values).astype(dtype)


class SmallDraw(Draw):
    """Tiny sizes, at which only the cost of a call is left."""

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        return max(least, min(most, large))


Case: TypeAlias = Callable[[Draw], Call]
