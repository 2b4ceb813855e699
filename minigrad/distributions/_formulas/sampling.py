"""Draws of a given `shape`, with the dtype and device of their parameters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad import _ops, random
from minigrad._base.dtypes import FLOAT64, Array, Shape


def uniform(like: Array, *, shape: Shape) -> Array:
    """Draws between 0 and 1, and never either. A 0 stands for its step of the grid, so it moves up by half."""
    drawn = random.random(shape, like.dtype, device=like.device)
    return _ops.maximum(drawn, float(np.finfo(like.dtype).eps) / 4)


def by_inversion(*parameters: Array, quantile: Callable[..., Array], shape: Shape) -> Array:
    return quantile(uniform(parameters[0], shape=shape), *parameters)


def standard_normal(like: Array, *, shape: Shape) -> Array:
    return random.standard_normal(shape, like.dtype, device=like.device)


def categorical(probs: Array, *, shape: Shape) -> Array:
    totals = probs.detach().astype(FLOAT64).cumsum(-1)
    points = random.random(shape, device=probs.device) * totals[..., -1]
    if totals.ndim == 1:
        return _ops.searchsorted(totals[:-1], points, side="right")
    return (totals[..., :-1] <= points[..., None]).sum(-1)
