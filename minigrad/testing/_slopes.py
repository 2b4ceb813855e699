"""The one-sided slope of a function of one variable at 0, with an error estimate.

No single step suits every function, so quotients are taken over a ladder of steps and extrapolated
(Richardson). Disagreement between neighbouring steps measures rounding noise at the small end and truncation
at the large end, and the step with the least error wins.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array

RATIO = 2.6  # not a power of two, whose steps would all round alike and hide the noise
_SAFETY = 4.0


class Slope(NamedTuple):
    value: float
    error: float

    def admits(self, claimed: float, tolerance: float) -> bool:
        return abs(claimed - self.value) <= self.error + tolerance


class Side(NamedTuple):
    """`slopes` has the best estimate first, or is empty. `singularity` is "jump", "infinite slope" or ""."""

    slopes: list[Slope]
    singularity: str = ""


def ladder(smallest: float, largest: float) -> Array:
    """Steps in ascending order."""
    count = int(np.log(largest / smallest) / np.log(RATIO))
    return largest / RATIO ** np.arange(count, -1, -1)


def _singularity(steps: Array, changes: Array, rounding: Array) -> str:
    """Whether the quotients grow steadily as the step shrinks."""
    if len(changes) < 6 or (abs(changes[:6]) <= 100 * rounding[:6]).any():
        return ""
    quotients = changes[:6] / steps[:6]
    growth = quotients[:-1] / quotients[1:]
    if growth.min() < 1.01 or growth.max() > 1.05 * growth.min():
        return ""
    return "jump" if growth.min() > 0.99 * RATIO else "infinite slope"


def _extrapolate(steps: Array, changes: Array, rounding: Array) -> list[Slope]:
    values = changes / steps
    for order in (1, 2, 3):
        values = values[:-1] + (values[:-1] - values[1:]) / (RATIO**order - 1)
    if len(values) < 4:
        return []
    gaps = abs(np.diff(values))
    values, steps, rounding = values[1:], steps[: len(gaps) + 1], rounding[1 : len(gaps) + 1]
    # Noise that any smaller step met is still there, even if this step's neighbour agrees by luck.
    noise = np.maximum.accumulate(gaps * steps[:-1])
    errors = _SAFETY * (np.maximum(gaps, (noise + rounding) / steps[1:]))
    errors[:-1] = np.maximum(errors[:-1], gaps[1:])
    errors[:2] = np.inf  # too few smaller steps to know the noise
    errors[~np.isfinite(errors)] = np.inf
    best = int(errors.argmin())
    if errors[best] == np.inf:
        return []
    found = [best]
    for k in range(2, len(errors)):
        between = errors[min(k, best) : max(k, best)]
        if errors[k] > errors[k - 2 : k + 3].min() or between.max(initial=0) <= 10 * errors[k]:
            continue
        # Another minimum counts too. Larger steps may stride over fine detail, such as a fast wave, and
        # smaller ones may see no change in a term that is coarsely rounded.
        resolved = errors[k] < 0.02 * max(abs(values[k]), abs(values[k] - values[best]))
        if resolved if k < best else noise[k] < 1e-4 * abs(changes[: k + 8]).max():
            found.append(k)
    return [Slope(float(values[k]), float(errors[k])) for k in found]


def one_sided(steps: Array, changes: Array, rounding: Array) -> Side:
    """The slope from `changes`, which are f(step) - f(0), or NaN outside the domain.

    `rounding` is the least error that each change can have.
    """
    count = int(np.append(np.isfinite(changes), False).argmin())
    steps, changes, rounding = steps[:count], changes[:count], rounding[:count]
    singularity = _singularity(steps, changes, rounding)
    if singularity == "infinite slope":
        return Side([], singularity)
    if singularity:  # the slope beyond the jump
        rounding = rounding + np.finfo(float).eps * abs(changes)
        return Side(_extrapolate(np.diff(steps), np.diff(changes), rounding[1:]), singularity)
    return Side(_extrapolate(steps, changes, rounding))
