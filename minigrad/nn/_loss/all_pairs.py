"""The distance between every pair of rows."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_real, check_choice
from minigrad._core.autocast import amp_class
from minigrad._core.rules import known_all
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.autograd._checkpoint import checkpoint
from minigrad.linalg import vector_norm
from minigrad.nn._arguments import widened

_IF_NECESSARY, _ALWAYS, _NEVER = _MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
# The most differences to hold at once.
_BLOCK = 1 << 20


def _by_differences(a: Tensor, b: Tensor, p: float) -> Tensor:
    gaps = a[..., None, :] - b[..., None, :, :]
    return vector_norm(gaps, axis=-1, ord=p) if a.shape[-1] else gaps.sum(-1)


def _squares(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances as `|a|² + |b|² - 2ab` in float64, and the `|a|² + |b|²` that scales their error."""
    a, b = a.astype(np.float64, copy=False), b.astype(np.float64, copy=False)
    lengths = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :]
    return lengths - (2 * a) @ b.mT, lengths.detach()


def _root(squares: Tensor, skipped: Tensor) -> Tensor:
    return _ops.asarray(_ops.where(skipped, 0, _ops.sqrt(_ops.where(skipped, 1, squares))))


def _by_product(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances with the digits of float32. What is within rounding of 0 is 0."""
    squares, lengths = _squares(a, b)
    return _root(squares, squares.detach() - lengths * (2.0**-51 * math.sqrt(a.shape[-1])) <= 0)


def _by_product_and_differences(a: Tensor, b: Tensor) -> Tensor | None:
    """For float64, which has no digits to spare, near pairs are done again. None if they may be too many."""
    with np.errstate(all="ignore"):
        squares, lengths = _squares(a, b)
        near = ~(squares > lengths * 1e-4 + 1e-280)  # also where the squares have left the range
    few = near.sum() * a.shape[-1] <= near.size + a.size + b.size + _BLOCK
    if near._storage.level is not None or not known_all(few, wait=True):  # vmap needs fixed shapes
        return None
    *batch, rows, columns = pairs = near.nonzero()
    a, b = (_ops.broadcast_to(x, near.shape[:-2] + x.shape[-2:]) for x in (a, b))
    distances = _root(squares, near)
    distances[pairs] = vector_norm(a[*batch, rows] - b[*batch, columns], axis=-1)
    return distances


def _distances(caller: str, a: Tensor, b: Tensor, p: float, mode: str) -> Tensor:
    if not (p := as_real(caller, "p", p)) >= 0:
        raise RuntimeError(f"{caller}: p must be at least 0, got {p}")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise RuntimeError(f"{caller}: the leading axes of {a.shape} and {b.shape} must broadcast") from None
    count, per_row = a.shape[-2], math.prod(batch + b.shape[-2:])
    large = count * per_row > _BLOCK
    if p == 2 and (mode == _ALWAYS or (mode == _IF_NECESSARY and large and a.dtype == np.float32)):
        return _by_product(a, b)
    if not large:
        return _by_differences(a, b, p)
    if p == 2 and mode != _NEVER and (distances := _by_product_and_differences(a, b)) is not None:
        return distances
    rows, block = max(_BLOCK // per_row, 1), partial(_by_differences, p=p)
    return _ops.concatenate(
        [checkpoint(block, a[..., i : i + rows, :], b) for i in range(0, count, rows)], -2
    )


@amp_class("full")
def cdist(
    x1: ArrayLike, x2: ArrayLike, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The `p`-norm of each row of (..., N, D) minus each row of (..., M, D), as (..., N, M).

    Equal rows have distance 0 and gradient 0. Memory grows with N * M, in backward too. Large Euclidean
    distances come from a matrix product in float64, which `compute_mode` can force or forbid.
    """
    check_choice("cdist", "compute_mode", compute_mode, _MODES)
    (a, b), dtype = widened("cdist", x1, x2)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"cdist: expected shapes (..., N, D) and (..., M, D), got {a.shape} and {b.shape}")
    return _distances("cdist", a, b, p, compute_mode).astype(dtype, copy=False)


@amp_class("full")
def pdist(input: ArrayLike, p: float = 2.0) -> Tensor:
    """The distances between the rows of (N, D): the part of `cdist` above the diagonal, row by row."""
    (x,), dtype = widened("pdist", input)
    if x.ndim != 2:
        raise RuntimeError(f"pdist: expected input of shape (N, D), got {x.shape}")
    above = _ops.triu_indices(len(x), 1)
    return _distances("pdist", x, x, p, _IF_NECESSARY)[tuple(i.to(x.device) for i in above)].astype(
        dtype, copy=False
    )
