"""Indices that are linear in the counters of loops, and boxes of elements on which they stay so.

Shapes are known, so a kernel never asks which piece of a concatenation an element is in. Where the answer
would differ within a box, `Split` is raised, and each part of the box gets loops of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from minigrad._base.dtypes import Shape


class Counter(NamedTuple):
    """It counts from 0 to `size - 1`, and each count moves `step` places along `axis`."""

    axis: int
    step: int
    size: int


class Linear(NamedTuple):
    """A constant plus multiples of counters."""

    constant: int
    terms: tuple[tuple[Counter, int], ...] = ()

    def shifted(self, amount: int) -> Linear:
        return Linear(self.constant + amount, self.terms)

    def times(self, factor: int) -> Linear:
        return dot([self], [factor])

    def slope(self, counter: Counter) -> int:
        return next((factor for own, factor in self.terms if own == counter), 0)

    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        reaches = [factor * (counter.size - 1) for counter, factor in self.terms]
        return self.constant + sum(min(n, 0) for n in reaches), self.constant + sum(
            max(n, 0) for n in reaches
        )

    def below(self, limit: int) -> bool:
        low, high = self.bounds()
        if high < limit or low >= limit:
            return high < limit
        counter, factor = max(self.terms, key=lambda term: abs(term[1]))
        if factor < 0:
            return not self.times(-1).below(1 - limit)
        # Up to the first count it is always below, and from the second never.
        counts = counter.size - 1 - (high - limit) // factor, -((low - limit) // factor), 1
        raise Split(counter, next(count for count in counts if 0 < count < counter.size))

    def divided(self, divisor: int) -> tuple[Linear, Linear]:
        """The quotient and the remainder."""
        rest = Linear(self.constant, tuple([term for term in self.terms if term[1] % divisor]))
        low, high = rest.bounds()
        if (whole := low // divisor) != high // divisor:
            counter, factor = max(rest.terms, key=lambda term: abs(term[1]))
            if counter.size > (period := divisor // math.gcd(divisor, factor)):
                if counter.size % period:
                    raise Split(counter, counter.size // period * period)
                raise Split(counter, period, nested=True)
            rest.below((whole + 1) * divisor)
        multiples = [(counter, factor // divisor) for counter, factor in self.terms if not factor % divisor]
        return Linear(whole, tuple(multiples)), rest.shifted(-whole * divisor)


Index: TypeAlias = tuple[Linear, ...]
ZERO = Linear(0)


def dot(index: Iterable[Linear], factors: Iterable[int]) -> Linear:
    constant, slopes = 0, dict[Counter, int]()
    for linear, factor in zip(index, factors, strict=True):
        constant += linear.constant * factor
        for counter, own in linear.terms:
            slopes[counter] = slopes.get(counter, 0) + own * factor
    return Linear(constant, tuple(sorted([term for term in slopes.items() if term[1]])))


def dense_steps(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides, in elements, of an array with its axes in `order`. Those of other axes are 0."""
    steps, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        steps[axis], step = step, step * shape[axis]
    return tuple(steps)


class Split(Exception):
    """Cut a counter's range `at` a count, or if `nested`, make two loops, the inner one of that size."""

    def __init__(self, counter: Counter, at: int, nested: bool = False) -> None:
        self.counter, self.at, self.nested = counter, at, nested


class Box(NamedTuple):
    """The elements that some counters reach from a corner."""

    corner: Shape
    counters: tuple[Counter, ...]

    @staticmethod
    def whole(shape: Shape) -> Box:
        return Box((0,) * len(shape), tuple([Counter(axis, 1, n) for axis, n in enumerate(shape) if n > 1]))

    @property
    def element(self) -> Index:
        return tuple([
            Linear(start, tuple([(own, own.step) for own in self.counters if own.axis == axis]))
            for axis, start in enumerate(self.corner)
        ])  # fmt: skip

    def parts(self, split: Split) -> list[Box]:
        (axis, step, size), at = split.counter, split.at

        def part(shift: int, *counts: tuple[int, int]) -> Box:
            corner = tuple([start + shift * (i == axis) for i, start in enumerate(self.corner)])
            others = [counter for counter in self.counters if counter != split.counter]
            return Box(
                corner, tuple(sorted(others + [Counter(axis, *pair) for pair in counts if pair[1] > 1]))
            )

        if split.nested:
            return [part(0, (step, at), (step * at, size // at))]
        return [part(0, (step, at)), part(at * step, (step, size - at))]
