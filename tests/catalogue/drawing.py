"""Small arguments for the catalogue's tests, chosen by Hypothesis."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis import strategies as st

from minigrad._base.dtypes import Array, Shape
from minigrad.testing import strategies
from minigrad.testing._sampling import LAYOUTS, uniform
from tests.catalogue.samples.draw import Draw

# Every row meets every scenario, as far as its op allows, instead of leaving the awkward ones to chance.
SCENARIOS = ("plain", "0-d", "empty", "strided", "mixed", "complex")

_DTYPES = {
    "f": (np.float32, np.float64),
    "c": (np.complex128, np.complex64),
    "i": (np.int64, np.int8, np.uint8, np.int32),
    "b": (np.bool_,),
}


class HypothesisDraw(Draw):
    def __init__(self, data: st.DataObject, scenario: str, seed: int) -> None:
        self.data, self.scenario = data, scenario
        self.rng = np.random.default_rng([seed, SCENARIOS.index(scenario)])
        self.arrays_made = 0

    def choice(self, *options: Any) -> Any:
        return options[self.data.draw(st.integers(0, len(options) - 1))]

    def size(self, least: int = 0, most: int = 4, large: int = 1000) -> int:
        if self.scenario == "empty" and self.flag():
            return least
        return int(self.data.draw(strategies._sizes(min(max(least, 1), most), most)))

    def shape(self, min_dims: int = 0, max_dims: int = 3, min_side: int = 0) -> Shape:
        fewest = min_dims if self.scenario == "0-d" else min(max(min_dims, 1), max_dims)
        most = min_dims if self.scenario == "0-d" else max_dims
        shape = list(self.data.draw(strategies.shapes(fewest, most, max(min_side, 1), max(min_side, 4))))
        if self.scenario == "empty" and shape:
            shape[self.integer(0, len(shape) - 1)] = min_side
        return tuple(shape)

    def broadcastable(self, count: int, shape: Shape | None = None) -> tuple[Shape, ...]:
        whole = self.shape() if shape is None else shape
        shapes = list(self.data.draw(strategies.broadcastable_shapes(count, whole)))
        if shape is None:
            shapes[self.integer(0, count - 1)] = whole
        return tuple(shapes)

    def axis(self, ndim: int, *, multiple: bool = False, allow_none: bool = False) -> Any:
        return self.data.draw(strategies.axes(ndim, multiple=multiple, allow_none=allow_none))

    def index(self, shape: Shape) -> Any:
        return self.data.draw(strategies.indices(shape))

    def array(
        self, shape: Shape | None = None, kinds: str = "fcib", low: float = -2, high: float = 2
    ) -> Array:
        self.arrays_made += 1
        dtype: Any = np.float64 if kinds[0] == "f" else _DTYPES[kinds[0]][0]
        if self.scenario == "mixed":
            options = [option for kind in kinds for option in _DTYPES[kind]]
            dtype = options[(self.integer(0, len(options) - 1) + self.arrays_made - 1) % len(options)]
        elif self.scenario == "complex" and "c" in kinds and (self.arrays_made == 1 or not self.flag()):
            dtype = np.complex128
        return uniform(self.rng, self.shape() if shape is None else shape, dtype, low, high)

    def layout(self) -> str:
        return str(self.choice(*LAYOUTS[1:])) if self.scenario == "strided" else "contiguous"
