"""What the elementwise activations have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable, resolve
from minigrad._base.dtypes import FLOATS, Array
from minigrad._core.op import Op
from minigrad._core.plans import run_prepared
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._graph.batching.call import batching, elementwise
from minigrad._ops._assignment import deliver
from minigrad.nn._arguments import as_float

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _reference(formula: Callable[..., Array]) -> Callable[..., Array]:
    """`formula` as a reference that kernels may override, computed in at least float32."""

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    @functools.wraps(formula)
    def reference(*arrays: Array, **options: Any) -> Array:
        return cast(formula(*map(widen, arrays), **options), arrays[0].dtype)

    return overridable(reference)


def prepare_activation(activation: Op, x: Array) -> Callable[[Array], Array] | None:
    return resolve(activation.forward, x) if x is not None and x.ndim and x.dtype in FLOATS else None


class Activation(Op):
    """An elementwise op made from a formula `f(x, **options)`."""

    def __init__(self, formula: Callable[..., Array]) -> None:
        super().__init__(_reference(formula), amp="unchanged", pattern="elementwise")

    def backward(self, formula: Callable[..., Array]) -> None:
        """Register the gradient, a formula `f(g, x, **options)`."""
        reference = _reference(formula)
        batching(reference)(elementwise)
        self.gradient("x")(lambda g, x, options: reference(g, x, **options))

    def run(self, input: ArrayLike, inplace: bool = False, **options: float) -> Tensor:
        if not options and (y := run_prepared(prepare_activation, input, option=self)) is not None:
            return deliver(self.name, y, input, fresh=True) if inplace else y
        x = as_float(self.name, input)
        # Python's floats, unlike NumPy's, leave the dtype alone.
        y = self.apply(x, **{name: float(value) for name, value in options.items()})
        return deliver(self.name, y, x if inplace else None, fresh=True)
