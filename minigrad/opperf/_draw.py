"""The arguments of one call to an op, and the choices that a sampler makes to draw them."""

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
    """The choices that a sampler makes.

    This base class takes the first option and about a million elements, which gives the op's benchmark.
    The tests use a subclass that explores small cases.
    """

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def choice(self, *options: Any) -> Any:
        return options[0]

    def flag(self) -> bool:
        return bool(self.choice(False, True))

    def integer(self, low: int, high: int) -> int:
        return int(self.choice(*range(low, high + 1)))

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        """The length of an axis: between `least` and `most` in tests, and `large` in benchmarks."""
        return large

    def shape(self, min_dims: int = 0, max_dims: int = 3, min_side: int = 0) -> Shape:
        rank = min(max(2, min_dims), max_dims)
        return (round(1e6 ** (1 / max(rank, 1))),) * rank

    def broadcastable(self, count: int, shape: Shape | None = None) -> tuple[Shape, ...]:
        """Shapes that broadcast with each other, and to `shape`."""
        return (self.shape() if shape is None else shape,) * count

    def axis(self, ndim: int, *, multiple: bool = False, allow_none: bool = False) -> Any:
        return -1

    def index(self, shape: Shape) -> Any:
        return self.rng.integers(0, shape[0], shape[0])

    def array(
        self, shape: Shape | None = None, kinds: str = "fcib", low: float = -2, high: float = 2
    ) -> Array:
        """Values between the bounds, in a dtype of one of `kinds`: float, complex, integer or boolean."""
        dtype = {"f": np.float64, "c": np.complex128, "i": np.int64, "b": bool}[kinds[0]]
        values = self.rng.uniform(low, high, self.shape() if shape is None else shape)
        return np.asarray(values > (low + high) / 2 if dtype is bool else values).astype(dtype)

    def operands(self, count: int, kinds: str = "fcib", low: float = -2, high: float = 2) -> list[Any]:
        """Arrays that broadcast together. Sometimes one of several is a Python or NumPy scalar."""
        operands = [self.array(shape, kinds, low, high) for shape in self.broadcastable(count)]
        form = self.choice(None, None, None, "python", "numpy") if count > 1 else None
        if form is not None:
            scalar = self.array((), kinds, low, high)[()]
            operands[self.integer(0, count - 1)] = scalar.item() if form == "python" else scalar
        return operands


class SmallDraw(Draw):
    """The benchmark's choices at the tests' sizes, where only the cost of a call is left."""

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        return max(least, min(most, large))

    def shape(self, min_dims: int = 0, max_dims: int = 3, min_side: int = 0) -> Shape:
        return (4,) * len(super().shape(min_dims, max_dims))


Case: TypeAlias = Callable[[Draw], Call]
