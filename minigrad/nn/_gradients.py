"""Passes over many gradients at once, for clipping and loss scaling."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import activate, device_of, namespace
from minigrad._base.dispatch import multi_tensor
from minigrad._base.dtypes import FLOAT64, Array, accumulator
from minigrad._base.sparse_formats import SparseArray
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.tensor import Tensor, wrap_result
from minigrad.linalg import vector_norm


def alike(grads: Iterable[Tensor]) -> list[list[Tensor]]:
    """The gradients in groups of one device and dtype."""
    groups: dict[tuple[Any, ...], list[Tensor]] = {}
    for grad in grads:
        groups.setdefault((device_of(grad._array).index, grad._array.dtype), []).append(grad)
    return list(groups.values())


def stored_values(grad: Tensor) -> Array:
    return grad._array.values if isinstance(grad._array, SparseArray) else grad._array


@contextmanager
def rewriting(caller: str, grads: list[Tensor]) -> Iterator[list[Array]]:
    """The stored values of one group of `alike`, to change in place, with their device current."""
    with activate(grads[0].device):
        for grad in grads:
            if isinstance(grad._array, SparseArray):  # whose buffers other tensors may share
                grad._array = grad._array.with_values(grad._array.values.copy())
            else:
                begin_write(caller, grad)
        yield [stored_values(grad) for grad in grads]
        for grad in grads:
            end_write(grad)


def _norm(array: Array, order: float) -> Array:
    """In float64, which holds any narrower gradient's norm."""
    wide = np.promote_types(accumulator(array.dtype), FLOAT64)
    return vector_norm(wrap_result(cast(widen(array), wide)), ord=order)._array


@multi_tensor
def grad_norm(grads: list[Array], *, order: float) -> Array:
    """The norm of the arrays' norms, as a 0-d array of at least float64."""
    norms = [_norm(grad, order) for grad in grads if grad.size]
    if not norms:
        return namespace(grads[0]).zeros((), FLOAT64)
    return vector_norm(wrap_result(np.stack(norms)), ord=order)._array


@multi_tensor
def rescale_grads(grads: list[Array], widened: list[Array] | None, factor: Array) -> Array:
    """Multiply by a 0-d float64 array, in place or into float32 `widened`.

    Returns a vector of one int32, which is 1 if any product is not finite.
    """
    overflowed = namespace(factor).zeros(1, np.int32)
    with np.errstate(all="ignore"):
        for grad, result in zip(grads, widened or grads, strict=True):
            product = (widen(grad) * factor).astype(accumulator(grad.dtype))
            result[...] = product.astype(result.dtype, copy=False)
            overflowed |= (~np.isfinite(product).all()).astype(np.int32)
    return overflowed
