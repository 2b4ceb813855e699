"""Small matrix operations that gradient rules share. They take raw arrays or Tensors.

Factorisations are not holomorphic, so their rules conjugate the incoming gradients, follow the usual
formulas with adjoints, and conjugate the result.
"""

from __future__ import annotations

import numpy as np

from minigrad._base.devices import namespace
from minigrad._base.dtypes import Array
from minigrad._core.accumulate import Selected, select
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.rules import constant
from minigrad._core.tensor import metadata


def transposed(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def adjoint(x: Array) -> Array:
    return conjugate(transposed(x))


def skew(x: Array) -> Array:
    return x - adjoint(x)


def diagonal_mask(x: Array) -> Array:
    """A raw boolean identity, as large as the last axis of `x`."""
    return namespace(metadata(x)).eye(x.shape[-1], dtype=bool)


def embed(values: Array) -> Array:
    """Diagonal matrices with `values` on their diagonals."""
    return np.where(diagonal_mask(values), values[..., None, :], values.dtype.type(0))


def largest(x: Array, axis: int | tuple[int, ...]) -> Array:
    """The largest magnitudes along `axis`, which is kept, as constants. They are 0 for an empty `x`."""
    size = abs(constant(x))
    return size.max(axis=axis, keepdims=True) if size.size else size.sum(axis=axis, keepdims=True)


def epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def spoil(x: Array, undefined: Array) -> Array:
    """`x` with NaN where it is `undefined`. As a factor, the NaN reaches higher derivatives too."""
    return x * np.where(undefined, np.nan, 1).astype(metadata(x).real.dtype)


def lower_half(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return np.where(diagonal_mask(x), x / 2, np.tril(x))


def onto_triangle(grad: Array, lower: bool = True) -> Selected:
    """The gradient of a Hermitian matrix, given to the one triangle that it was read from."""
    read = namespace(metadata(grad)).tri(grad.shape[-1], dtype=bool)
    both = grad + adjoint(grad)
    return select(read if lower else read.T, np.where(diagonal_mask(grad), both / 2, both))


@op(amp="unchanged")
def hermitian_from_lower(a: Array) -> Array:
    """The Hermitian matrices that have the lower triangle of `a`."""
    below = np.tril(a, -1)
    return np.where(diagonal_mask(a), a.real, below + adjoint(below))


@hermitian_from_lower.gradient("a")
def _(g: Array) -> Selected:
    return onto_triangle(g)
