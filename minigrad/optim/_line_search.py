"""A step length that meets the strong Wolfe conditions, by bracketing and cubic interpolation.

The method is that of Nocedal and Wright's Numerical Optimization, section 3.5, with PyTorch's constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from minigrad._base.dtypes import Array

DECREASE, CURVATURE, NARROWEST = 1e-4, 0.9, 1e-9


class Point(NamedTuple):
    length: float
    loss: float
    slope: float
    grad: Array


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where the cubic through both points and their slopes is least, from `low` to `high`."""
    a, b = sorted((a, b), key=lambda point: point.length)
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.sqrt(bend * bend - a.slope * b.slope)
        best = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, length: float, scale: float, tries: int
) -> Point:
    """The best point of `length` and up to `tries` more. `scale` is the direction's largest element."""

    def too_high(point: Point) -> bool:  # which a NaN is too
        return not point.loss <= start.loss + DECREASE * point.length * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -CURVATURE * start.slope

    last, point, used = start, evaluate(length), 0
    while used < tries:
        if too_high(point) or (used > 1 and point.loss >= last.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.length + 0.01 * (point.length - last.length)
        last, point = point, evaluate(_cubic_minimum(last, point, nearest, 10 * point.length))
        used += 1
    else:
        last = start

    best, other = (point, last) if point.loss < last.loss else (last, point)
    crowded = False
    for _ in range(used, tries):
        low, high = sorted((best.length, other.length))
        if (high - low) * scale < NARROWEST:
            break
        length, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        # A second guess in a row beside an end would hardly shrink the bracket.
        near = min(high - length, length - low) < margin
        if moved := near and (crowded or not low < length < high):
            length = high - margin if high - length < length - low else low + margin
        crowded, point = near and not moved, evaluate(length)
        if too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.length - best.length) >= 0 else other
    return best
