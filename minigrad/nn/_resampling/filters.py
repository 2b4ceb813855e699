"""Interpolation filters: the weight of a sample, by its distance from the point that is wanted."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array


def triangle(distance: Array) -> Array:
    return np.maximum(1 - distance, 0)


def cubic_near(distance: Array, slope: float = -0.75) -> Array:
    """Keys' cubic for distances up to 1, where it crosses zero with `slope`."""
    return (distance - 1) * ((slope + 2) * distance * distance - distance - 1)


def cubic_far(distance: Array, slope: float = -0.75) -> Array:
    """Keys' cubic for distances from 1 to 2."""
    return slope * (distance - 1) * (distance - 2) ** 2


def cubic(distance: Array, slope: float = -0.75) -> Array:
    return np.where(distance < 1, cubic_near(distance, slope), cubic_far(np.minimum(distance, 2), slope))


def lanczos(distance: Array) -> Array:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)
