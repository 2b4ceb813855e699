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


class Joined(list[Array]):
    """Arrays that are the consecutive parts of `whole`, which an elementwise update can take instead."""

    def __init__(self, arrays: Arrays) -> None:
        self.whole, start = np.concatenate(arrays, axis=None), 0
        super().__init__(self.whole[start : (start := start + x.size)].reshape(x.shape) for x in arrays)


def worth_joining(arrays: Arrays) -> bool:
    """Whether a NumPy call for each of `arrays` costs more than copying them into one."""
    return len(arrays) > 2 and type(arrays[0]) is np.ndarray and sum([x.size for x in arrays]) < _JOINED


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
        yield [weights, -grad if maximize else grad, *[each and each[i] for each in state]]
        if masters is not None:
            stored[...] = weights.astype(stored.dtype)


def real_parts(*arrays: Array) -> list[Arrays]:
    """The arrays, or views of their real and then their imaginary parts: a complex weight is two weights."""
    if arrays[0].dtype not in COMPLEXES:
        return [list(arrays)]
    return [[None if x is None else getattr(x, part) for x in arrays] for part in ("real", "imag")]


def each_real_part(*lists: Any, maximize: bool) -> Iterator[Arrays]:
    """For elementwise updates. Small parameters come joined into one."""
    params = lists[0]
    if not worth_joining(params) or len({id(x if x.base is None else x.base) for x in params}) < len(params):
        for arrays in each_parameter(*lists, maximize=maximize):
            yield from real_parts(*arrays)
        return
    wholes = [each and [each.whole if type(each) is Joined else np.concatenate(each, None)] for each in lists]
    for arrays in each_parameter(*wholes, maximize=maximize):
        yield from real_parts(*arrays)
    for each, joined in zip(lists, wholes, strict=True):
        start = 0
        for x in each if each and type(each) is not Joined and each is not lists[1] else ():  # not gradients
            x[...] = joined[0][start : (start := start + x.size)].reshape(x.shape)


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
