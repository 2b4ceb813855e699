"""The op behind local response norm.

Each window is measured in units of its largest member, so that no square overflows.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array
from minigrad._core.op import op
from minigrad._core.rules import constant


def _pad_channels(x: Array, before: int, after: int) -> Array:
    return np.pad(x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])


def _windows(x: Array, size: int, alpha: float, k: float) -> tuple[list[Array], Array, Array]:
    """Each window's members and its `k + alpha * mean square`, both in its own unit; and that unit."""
    padded = _pad_channels(x * math.sqrt(abs(alpha) / size), size // 2, (size - 1) // 2)
    members = [padded[:, start : start + x.shape[1]] for start in range(size)]
    sizes = [abs(constant(member)) for member in members]
    unit = functools.reduce(np.maximum, sizes, np.ones_like(sizes[0]))
    members = [member / unit for member in members]
    return members, k / unit / unit + math.copysign(1, alpha) * sum(m * m for m in members), unit


@op(amp="full", name="local_response_norm")
@overridable
def local_response(x: Array, *, size: int, alpha: float, beta: float, k: float) -> Array:
    wide = widen(x)
    _, base, unit = _windows(wide, size, alpha, k)
    return cast(wide / unit * base**-beta * unit ** (1 - 2 * beta), x.dtype)


@overridable
def _local_response_backward(g: Array, x: Array, *, size: int, alpha: float, beta: float, k: float) -> Array:
    members, base, unit = _windows(widen(x), size, alpha, k)
    direct = widen(g) * base**-beta * unit ** (-2 * beta)
    # Each output also pulls on every member of its window, through the divisor.
    pull = direct * members[size // 2] / base * (-2 * beta * math.copysign(1, alpha))
    pulls: Array = sum(_pad_channels(pull * member, i, size - 1 - i) for i, member in enumerate(members))
    return cast(direct + pulls[:, size // 2 : size // 2 + x.shape[1]], x.dtype)


@local_response.gradient("x")
def _(g: Array, x: Array, options: dict[str, Any]) -> Array:
    return _local_response_backward(g, x, **options)
