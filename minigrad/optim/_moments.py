"""What the references of the updates share.

Each takes lists of parameters, gradients, float32 masters (None unless the parameters are 16-bit) and state.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.casting import widen
from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import COMPLEXES, Array, DType

Arrays: TypeAlias = list[Array]
_JOINED = 32768  # elements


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


def each_real_part(*lists: Any, maximize: bool) -> Iterator[Arrays]:
    """For elementwise updates. Small parameters come joined into one, since a call costs more than a copy."""
    params = lists[0]
    joining = len(params) > 2 and type(params[0]) is np.ndarray and sum([x.size for x in params]) < _JOINED
    joining = joining and len({id(x if x.base is None else x.base) for x in params}) == len(params)
    joined = [each and [np.concatenate(each, axis=None)] for each in lists] if joining else lists
    for arrays in each_parameter(*joined, maximize=maximize):
        yield from real_parts(*arrays)
    for position, each in enumerate(lists if joining else ()):
        start = 0
        for x in each if each and position != 1 else ():  # the gradients have not changed
            x[...] = joined[position][0][start : (start := start + x.size)].reshape(x.shape)


@functools.cache
def _largest_squarable(dtype: DType) -> Any:
    return np.ldexp(dtype.type(1), np.finfo(dtype).maxexp // 2 - 1)


def squarable(grad: Array) -> Array:
    """`grad`, with finite values held to where their squares are finite too.

    An infinite square would stay in the state and stop its weight for good. These optimizers divide a
    gradient by its own size, so holding it back leaves the step as it should be.
    """
    limit = _largest_squarable(grad.dtype)
    if not is_gpu_array(grad) and np.vdot(grad, grad) <= limit * limit:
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
