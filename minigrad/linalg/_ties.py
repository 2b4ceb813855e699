"""Gradients of decompositions whose vectors are not unique.

Vectors turn into each other at a rate of 1 / gap, where the gap is between their eigenvalues or singular
values. Where it is zero, there are three cases:

- The loss reads those values, or the space that their vectors span, but not both. Turning changes nothing,
  and the term is 0.
- The loss changes as the vectors turn, or with the phase of a complex one. It has no derivative: NaN.
- The loss reads both, as `v * f(w) @ v.T` does. The term is 0 / 0, and its limit cannot be recovered from
  the incoming gradients: NaN again, where dropping it would be silently wrong.

A zero gradient does not show that something went unread, as f(w) = 0 proves. So each decomposition has two
more results, markers that `watch` gives a gradient wherever a value or a vector was selected.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._core.backward import conjugate
from minigrad._core.modes import recording
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.rules import constant, known_all
from minigrad._core.tensor import Tensor, metadata
from minigrad.linalg._algebra import adjoint, epsilon, largest, skew, spoil, transposed

MARKERS = ("value_marker", "vector_marker")


@op(amp="unchanged", pattern="elementwise")
def _watch(x: Array, marker: Array) -> Array:
    return x.copy()


@_watch.gradient("x")
def _(g: Array) -> Array:
    return g


@_watch.gradient("marker")
def _(g: Array, x_shape: Shape) -> Array:
    # Because this rule reads something, the engine zeroes its result at the elements not selected.
    return np.ones_like(g.real)


def watch(x: Array, marker: Array) -> Array:
    return _watch(x, marker) if isinstance(x, Tensor) and recording.get() else x


def pairs(flags: Array) -> Array:
    """Whether either of each two is flagged."""
    return flags[..., :, None] | flags[..., None, :]


def differences(values: Array) -> Array:
    return values[..., None, :] - values[..., :, None]


def share_among_equals(g: Array, values: Array) -> Array:
    """Equal values share their gradients, so that the arbitrary basis of their space does not show."""
    equal = differences(constant(values)) == 0
    count = np.maximum(equal.sum(axis=-1), 1).astype(metadata(g).real.dtype)
    return np.where(equal, g[..., None, :], g.dtype.type(0)).sum(axis=-1) / count


def noise_in(*gradients: Array) -> Array:
    """For each matrix, the size below which a product with these gradients counts as zero."""
    return sum(largest(g, (-2, -1)) for g in gradients) * math.sqrt(epsilon(gradients[0]))


def _either(sizes: Array, gaps: Array) -> Array:
    """For each gap, the larger size of its two values. A single row of gaps is from each value to zero."""
    row = sizes[..., None, :]
    return row if gaps.shape[-2] == 1 else np.maximum(row, sizes[..., :, None])


class Ties(NamedTuple):
    """Each array but `noise` has an entry for each value."""

    resolution: Array  # smaller gaps are the factorisation's own rounding error
    blur: Array  # smaller gaps may come from rounding the matrix's elements
    noise: Array
    own_noise: Array  # that of the value's own vectors
    values_read: Array
    vectors_read: Array

    @classmethod
    def of(
        cls, values: Array, vectors: Sequence[Array], g_markers: tuple[Array, ...], *g_vectors: Array
    ) -> Ties:
        count, sizes, eps = values.shape[-1], abs(constant(values)), epsilon(values)
        # A large value disturbs a small one only as far as their vectors use the same coordinates.
        spreads = [abs(constant(v)[..., :count]) for v in vectors]
        overlap = math.prod((transposed(v) @ v) ** (1 / len(spreads)) for v in spreads)
        reach, block = (largest(sizes[..., None, :] * share, -1)[..., 0] for share in (overlap, overlap > 0))
        # LAPACK is called in double precision.
        resolution = np.maximum(4 * eps * sizes, 16 * count * math.ulp(1.0) * block)
        noise = noise_in(*g_vectors)
        columns = sum(largest(constant(g)[..., :count], -2) for g in g_vectors)
        own_noise = math.sqrt(eps) * np.maximum(columns, 4 * noise)[..., 0, :]
        read = (
            np.zeros_like(values, bool) if g is None else constant(g)[..., :count] != 0 for g in g_markers
        )
        return cls(resolution, 4 * eps * reach, noise, own_noise, *read)

    def both_read(self) -> Array:
        """For each two, whether the loss reads one of their values and one of their vectors."""
        return pairs(self.values_read) & pairs(self.vectors_read)

    def divide(self, turning: Array, gaps: Array, unknowable: Array) -> Array:
        """`turning / gaps`. At a tie that is 0, or NaN if `turning` is not zero or the limit `unknowable`.

        A gap within the blur is a tie only if `turning` is rounding error too.
        """
        gap, rate = abs(constant(gaps)), abs(constant(turning))
        blurred = (gap <= _either(self.blur, gap)) & (rate <= _either(self.own_noise, gap))
        tied = (gap <= _either(self.resolution, gap)) | blurred
        undefined = tied & (unknowable | (rate > self.noise))
        return spoil(turning, undefined) * ~tied / np.where(tied, gaps.dtype.type(1), gaps)


def fold_complement(q: Array, g: Array, count: int) -> tuple[Array, Array]:
    """The first `count` columns of a unitary `q`, and their gradient with that of the rest folded in.

    The rest only have to stay orthogonal to them. A loss that depends on which basis they are gets NaN.
    """
    if q.shape[-1] == count:
        return q, g
    first, rest, g_rest = q[..., :count], q[..., count:], g[..., count:]
    folded = g[..., :count] - rest @ (adjoint(g_rest) @ first)
    if not is_tracked(g_rest) and known_all(
        g_rest == 0, wait=True
    ):  # spares a product of two full-size matrices
        return first, folded
    turning = skew(adjoint(constant(rest)) @ constant(g_rest))
    return first, spoil(folded, largest(turning, (-2, -1)) > noise_in(g))


def incoming(g: Array, result: Array) -> Array:
    """The gradient of one result as the usual formulas expect it: conjugated, and zeros if there was none."""
    return np.zeros_like(result) if g is None else conjugate(g)
