"""The choices that a sampler makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf import _draw
from minigrad.opperf._draw import Call


class Draw(_draw.Draw):
    """Takes the first option and about a million elements. `HypothesisDraw` explores small cases."""

    def choice(self, *options: Any) -> Any:
        return options[0]

    def flag(self) -> bool:
        return bool(self.choice(False, True))

    def integer(self, low: int, high: int) -> int:
        return int(self.choice(*range(low, high + 1)))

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
        return super().array(self.shape() if shape is None else shape, kinds, low, high)

    def operands(self, count: int, kinds: str = "fcib", low: float = -2, high: float = 2) -> list[Any]:
        """Arrays that broadcast together. Sometimes one of several is a Python or NumPy scalar."""
        operands = [self.array(shape, kinds, low, high) for shape in self.broadcastable(count)]
        form = self.choice(None, None, None, "python", "numpy") if count > 1 else None
        if form is not None:
            scalar = self.array((), kinds, low, high)[()]
            operands[self.integer(0, count - 1)] = scalar.item() if form == "python" else scalar
        return operands


class SmallDraw(Draw, _draw.SmallDraw):
    """The first options at tiny sizes."""

    def shape(self, min_dims: int = 0, max_dims: int = 3, min_side: int = 0) -> Shape:
        return (4,) * len(super().shape(min_dims, max_dims))


Case: TypeAlias = Callable[[Draw], Call]
