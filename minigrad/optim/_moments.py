"""What the references of the updates share.

Each takes lists of parameters, gradients, float32 masters (None unless the parameters are 16-bit) and state.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from minigrad._base.casting import widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import COMPLEXES, Array

Arrays: TypeAlias = list[Array]


def each_parameter(
    params: Arrays, grads: Arrays, masters: Arrays | None, *state: Arrays | None, maximize: bool = False
) -> Iterator[Arrays]:
    """The weights to change, the gradient and the state of each parameter. Masters are then rounded back."""
    for i, stored in enumerate(params):
        weights, grad = stored if masters is None else masters[i], widen(grads[i])
        if masters is not None:
            # A weight that is not its master rounded has been overwritten, and the master must follow it.
            current = widen(stored)
            weights[...] = np.where(widen(weights.astype(stored.dtype)) == current, weights, current)
        yield [weights, -grad if maximize else grad, *(None if each is None else each[i] for each in state)]
        if masters is not None:
            stored[...] = weights.astype(stored.dtype)


def real_parts(*arrays: Array) -> list[Arrays]:
    """The arrays, or views of their real and then their imaginary parts: a complex weight is two weights."""
    if arrays[0].dtype not in COMPLEXES:
        return [list(arrays)]
    return [[None if x is None else getattr(x, part) for x in arrays] for part in ("real", "imag")]


def each_real_part(*lists: Arrays | None, maximize: bool) -> Iterator[Arrays]:
    for arrays in each_parameter(*lists, maximize=maximize):  # type: ignore[arg-type]
        yield from real_parts(*arrays)


def squarable(grad: Array) -> Array:
    """`grad`, with finite values held to where their squares are finite too.

    An infinite square would stay in the state and stop its weight for good. These optimizers divide a
    gradient by its own size, so holding it back leaves the step as it should be.
    """
    one = grad.dtype.type(1)
    limit = np.ldexp(one, np.finfo(grad.dtype).maxexp // 2 - 1)
    if not is_gpu_array(grad) and -limit <= grad.min(initial=0) and grad.max(initial=0) <= limit:
        return grad
    return np.where(np.isinf(grad), grad, np.clip(grad, -limit, limit))


def blend(average: Array, values: Array, keep: float) -> None:
    """Move a running `average` towards `values`, in place."""
    average *= keep
    average += (1 - keep) * values


def blend_squares(average: Array, values: Array, keep: float) -> None:
    """Move a running `average` towards the squares of `values`, in place."""
    average *= keep
    average += (1 - keep) * values * values
