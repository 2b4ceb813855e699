"""Writing a benchmark's case as the call that it is, with stand-ins for what depends on the draw."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._base.trees import map_tree
from minigrad.opperf._draw import Call, Case, Draw, Fixed


@dataclass(frozen=True)
class Drawn:
    make: Callable[[Draw], Any]


def case(*args: Any, **kwargs: Any) -> Case:
    def draw(d: Draw) -> Call:
        given, named = map_tree(lambda x: x.make(d) if isinstance(x, Drawn) else x, (args, kwargs))
        return Call(*given, **named)

    return draw


def sized(d: Draw, *shape: int, most: int = 8) -> Shape:
    """`shape`, or for a small draw at most `most` along each axis. Equal sizes stay equal."""
    return tuple(d.size(1, most, large=n) for n in shape)


def size(n: int, most: int = 8) -> Drawn:
    return Drawn(lambda d: sized(d, n, most=most)[0])


def floats(*shape: int, low: float = -2, high: float = 2) -> Drawn:
    return Drawn(lambda d: d.array(sized(d, *shape), "f", low, high))


def data(*shape: int, low: float = -2, high: float = 2) -> Drawn:
    """Floats that get no gradient."""
    return Drawn(lambda d: Fixed(floats(*shape, low=low, high=high).make(d)))


def initial(d: Draw, *shape: int) -> Array:
    """Weights as a layer starts with them, which do not saturate what follows."""
    bound = float(np.prod(shape[1:] or shape)) ** -0.5
    return d.array(shape, "f", -bound, bound)


def weights(*shape: int) -> Drawn:
    return Drawn(lambda d: initial(d, *sized(d, *shape)))


def labels(classes: int, *shape: int) -> Drawn:
    return Drawn(lambda d: d.rng.integers(0, sized(d, classes)[0], sized(d, *shape)))


def signs(*shape: int) -> Drawn:
    return Drawn(lambda d: Fixed(d.rng.choice([-1.0, 1.0], sized(d, *shape))))
