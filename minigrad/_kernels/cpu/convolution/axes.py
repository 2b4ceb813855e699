"""Which inputs and taps each output of a pass meets, one spatial axis at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from minigrad._base.dtypes import Shape


class Axis(NamedTuple):
    """Output `i` is the sum over `t` of input `origin + i * stride + t * dilation` times tap `t`."""

    inputs: int
    outputs: int
    taps: int
    origin: int
    stride: int
    dilation: int
    # These outputs and taps may be only some of those in their arrays.
    first_output: int = 0
    output_step: int = 1
    first_tap: int = 0
    tap_step: int = 1

    def span(self, outputs: int) -> int:
        """How many inputs lie under so many outputs."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def margins(self) -> Shape:
        """The zeros that it reads before and after the inputs."""
        return max(0, -self.origin), max(0, self.origin + self.span(self.outputs) - self.inputs)

    def trimmed(self) -> Axis:
        """Without the taps that meet only padding, as most do on a tiny image. One always stays."""
        first = -((self.origin + (self.outputs - 1) * self.stride) // self.dilation)
        first = min(max(0, first), self.taps - 1)
        stop = min(self.taps, (self.inputs - 1 - self.origin) // self.dilation + 1)
        origin, first_tap = self.origin + first * self.dilation, self.first_tap + first * self.tap_step
        return self._replace(taps=max(stop - first, 1), origin=origin, first_tap=first_tap)


Window: TypeAlias = tuple[Axis, ...]
UNIT = Axis(1, 1, 1, 0, 1, 1)


def in_three_axes(each: tuple[Any, ...], filler: Any) -> tuple[Any, ...]:
    return (filler,) * (3 - len(each)) + each


def forward(size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Window:
    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    return tuple([Axis(n, (n + 2 * p - (k - 1) * d - 1) // s + 1, k, -p, s, d) for n, k, s, p, d in axes])


def without_idle_taps(window: Window) -> Window | None:
    """The trimmed window, if that saves enough to repay checking that the dropped products are all zero."""
    trimmed = tuple([axis.trimmed() for axis in window])
    saves = 3 * math.prod(axis.taps for axis in trimmed) < 2 * math.prod(axis.taps for axis in window)
    return trimmed if saves else None


def _phases(axis: Axis) -> list[Axis]:
    """Inputs a stride apart meet the same taps, so their gradient is a plain convolution."""
    common = math.gcd(axis.stride, axis.dilation)
    period, dilation, phases = axis.stride // common, axis.dilation // common, []
    for tap in range(min(period, axis.taps)):
        last = range(tap, axis.taps, period)[-1]
        ahead, first = divmod(axis.origin + last * axis.dilation, axis.stride)
        if first < axis.inputs:
            sizes = axis.outputs, len(range(first, axis.inputs, axis.stride)), (last - tap) // period + 1
            phases.append(Axis(*sizes, -ahead, 1, dilation, first, axis.stride, last, -period).trimmed())
    return phases


def backward(window: Window) -> list[Window]:
    """The windows that give the gradient of a window's inputs. Those that no tap reaches are in none."""
    return list(itertools.product(*map(_phases, window)))


def column(window: Window, field: str, steps: Sequence[int] | None = None) -> Shape:
    """One field of each axis, times its step if those are given."""
    return tuple(
        [getattr(x, field) * step for x, step in zip(window, steps or [1] * len(window), strict=True)]
    )
