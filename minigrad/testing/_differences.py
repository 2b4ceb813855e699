"""A claimed gradient against finite differences.

A claim that matches one central difference closely is right, which costs two calls. Only the rest get the
ladder of steps, and a claim is wrong only once kinks, jumps and rounding are ruled out as the cause.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.testing._point import GradcheckError, Point
from minigrad.testing._slopes import Side, Slope, ladder, one_sided

_EPSILON = float(np.finfo(np.float64).eps)
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)


class Tolerances(NamedTuple):
    eps: float | None = None
    atol: float | None = None
    rtol: float = 1e-5


def lower_median(values: Array) -> float:
    """A typical magnitude, which zeros and a few huge values do not move."""
    sizes = np.sort(abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


class _Line:
    """The results over a ladder of steps, either way along `direction`, whose largest element is 1."""

    def __init__(self, point: Point, direction: Array, scale: float) -> None:
        self.point = point
        self.position = float(abs(point.x[direction != 0]).max())
        # Zero has no scale of its own, and any step from it is exact.
        self.steps = ladder(max((1e-13 if self.position else 1e-16) * scale, 1e-300), 0.5 * max(scale, 1))
        values = np.array(
            [[point.value_at(point.x + h * d) for h in self.steps] for d in (-direction, direction)]
        )
        changes = np.where(point.finite, values - point.y, 0)
        self.moves = ((changes != 0) & np.isfinite(changes)).any((0, 1)) | ~np.isfinite(changes[:, 0]).all(0)
        self.changes = changes[..., self.moves]
        sizes, steps = np.where(point.finite, abs(point.y), 0), np.nan_to_num(abs(changes), posinf=0)
        least, most = np.where(steps > 0, steps, np.inf).min((0, 1)), steps.max((0, 1))
        # Results that all fit in float32 may have been computed in it, unless they are whole numbers.
        single = ((values == values.astype(np.float32)) | np.isnan(values)).all((0, 1))
        single &= (steps % 1 != 0).any((0, 1)) | (most == 0) | (sizes > 2**24)
        self.resolution = np.where(single, _SINGLE_EPSILON, _EPSILON) * sizes
        # A result that stays put and then moves by very little is rounded to that, as `log(1 + tiny)` is.
        rounded = (changes[:, 0] == 0).all(0) & (least < np.clip(1e-4 * most, 1e-14, 1e-4))
        self.resolution = np.where(rounded, np.maximum(least, self.resolution), self.resolution)

    def _side(self, changes: Array, weights: Array) -> Side:
        # The input is rounded too, by up to an ulp of its own.
        rounding = _EPSILON * abs(changes) * (1 + self.position / self.steps)
        return one_sided(self.steps, changes, rounding + abs(weights) @ self.resolution[self.moves])

    def sides(self, cotangent: Array) -> list[Side]:
        weights = cotangent[self.moves]
        return [self._side(sign * self.changes[i] @ weights, weights) for i, sign in enumerate((-1, 1))]

    def kinks(self, cotangent: Array) -> float:
        """The sum of the gaps between each result's two slopes, since each may take either."""
        weights = cotangent[self.moves]
        slopes = self._side(abs(self.changes.sum(0)) @ abs(weights), weights).slopes
        return slopes[0].value if slopes else 0.0

    def is_smoothed_jump(self) -> bool:
        """Whether a change is complete within a hair of 0, as that of `x / max(abs(x), eps)` is."""
        plateau = self.changes[:, (self.steps > 1e-6) & (self.steps < 1e-4)]
        first, last = plateau[:, 0], plateau[:, -1]
        return bool(((abs(last - first) < 0.02 * abs(first)) & (abs(first) > 1e-6)).any())

    def hidden(self, cotangent: Array) -> float:
        """The largest slope that the results which never moved could have lost to rounding."""
        return float(
            abs(cotangent) @ np.where(self.moves, 0, self.resolution + _EPSILON) * 8 / self.steps[-1]
        )


class _Verdict(NamedTuple):
    """`kind` is "right", "wrong", or why neither can be said. The slopes span `low` to `high`."""

    kind: str
    low: float = np.nan
    high: float = np.nan
    error: float = np.nan

    @property
    def is_kink(self) -> bool:
        return self.high - self.low > 2 * self.error + 1e-6 * abs(self.high)

    def __str__(self) -> str:
        if self.is_kink:
            return f"anything from {self.low:.9g} to {self.high:.9g}, the slopes on either side of a kink"
        return f"{(self.low + self.high) / 2:.9g} (± {self.error:.1g})"


def _judge(line: _Line, cotangent: Array, claimed: float, tolerance: float) -> _Verdict:
    sides = line.sides(cotangent)
    singularity = max(side.singularity for side in sides)
    if not (best := [side.slopes[0] for side in sides if side.slopes]):
        right = singularity == "infinite slope" and np.isinf(claimed)
        return _Verdict("right" if right else singularity or "point outside the domain")
    values = [slope.value for slope in best]
    verdict = _Verdict("wrong", min(values), max(values), max(slope.error for slope in best))
    low, high = min(s.value - s.error for s in best), max(s.value + s.error for s in best)
    if len(best) == 2 and not singularity and not verdict.is_kink:  # smooth, so the better side decides
        sharpest = min(best, key=lambda slope: slope.error)
        low, high = (
            max(low, sharpest.value - 8 * sharpest.error),
            min(high, sharpest.value + 8 * sharpest.error),
        )
    admitted = [Slope((low + high) / 2, (high - low) / 2), *(s for side in sides for s in side.slopes[1:])]
    if verdict.is_kink and not singularity:
        admitted.append(Slope(sum(values) / 2, line.kinks(cotangent) / 2 + verdict.error))
    if any(slope.admits(claimed, tolerance) for slope in admitted):
        vague = min(s.error for s in best) > max(
            0.1 * max(map(abs, values)), 1e-6 / line.steps[-1], tolerance
        )
        return verdict._replace(kind="slope that is lost in rounding" if vague else "right")
    if singularity == "infinite slope" and np.isinf(claimed):
        return verdict._replace(kind="right")
    if max(map(abs, values)) > 1e290:
        return verdict._replace(kind="slope that overflows")
    return verdict._replace(kind=singularity or "wrong")


class Comparison:
    """Holds backward's gradient at `point` to finite differences, or else the Jacobian `columns` from jvp.

    `run` raises if it is wrong. Afterwards `confirmed` counts the elements that are right, and `undecided`
    has the reason for each of the others.
    """

    def __init__(self, point: Point, tolerances: Tolerances, columns: Array | None = None) -> None:
        self.point, self.tolerances = point, tolerances
        self.source = "backward" if columns is None else "jvp"
        self.claim: Callable[[Array], Array] = point.gradient if columns is None else columns.dot
        self.claimed = point.backward if columns is None else self.claim(point.cotangent)
        self.confirmed = 0
        self.undecided: dict[int, str] = {}
        self.nearby: dict[float, Array] = {}
        sizes = abs(point.x)
        self.scales = np.where(np.isfinite(sizes) & (sizes > 0), sizes, min(lower_median(sizes) or 1, 1))

    def _tolerance(self, claimed: Array) -> float:
        finite = claimed[np.isfinite(claimed)]
        atol, size = self.tolerances.atol, float(np.hypot.reduce(finite, initial=0))
        # An error in one element of many is diluted in their sum.
        return (atol or 0) + self.tolerances.rtol * size / (1 if claimed.size == 1 else 10)

    def _direction(self, places: Array) -> Array:
        direction = np.zeros_like(self.point.x)
        random = self.point.rng.uniform(0.5, 1, places.size) * self.point.rng.choice((-1, 1), places.size)
        direction[places] = self.scales[places] * random if places.size > 1 else 1
        return direction / abs(direction).max()

    def _along(self, direction: Array) -> tuple[float, float, float]:
        """The claimed slope along `direction`, its tolerance, and the scale of the inputs that move."""
        moved = direction != 0
        terms = self.claimed[moved] * direction[moved]
        return float(terms.sum()), self._tolerance(terms), float(self.scales[moved].max())

    def _matches_a_central_difference(self, direction: Array) -> bool:
        point, (claimed, tolerance, scale) = self.point, self._along(direction)
        if not np.isfinite(claimed):
            return False
        # Small steps would confirm a claim of 0 for any function that is coarsely rounded.
        steps = (
            [3e-6 * scale, 1e-4 * max(scale, 1), 1e-8 * scale]
            if abs(claimed) > tolerance
            else [1e-3 * max(scale, 1)]
        )
        for step in steps if self.tolerances.eps is None else [self.tolerances.eps * max(scale, 1)]:
            up, down = (point.value_at(point.x + h * direction) for h in (step, -step))
            changes = [(up - down) / 2]
            if np.count_nonzero(direction) == 1:  # at a kink, either side's slope will do
                changes += [up - point.y, point.y - down]
            slopes = np.where(point.finite, changes, 0) @ point.cotangent / step
            if (abs(slopes - claimed) <= tolerance).any():
                return True
        return False

    def _groups(self, places: Array) -> Iterator[Array]:
        """Elements of like size and like gradient, so that none drowns another."""
        keys = []
        for sizes in (self.scales[places], abs(self.claimed[places]) * self.scales[places]):
            top = sizes[np.isfinite(sizes)].max(initial=1e-300)
            keys.append(np.nan_to_num(np.floor(np.log10(top / sizes) / 3), nan=-1, posinf=-2, neginf=-1))
        key = keys[0] * 1000 + keys[1]
        return (places[key == value] for value in np.unique(key))

    def run(self, fast: bool) -> Comparison:
        # A result that is not finite spreads NaN to whichever inputs it came from.
        outside = ~np.isfinite(self.point.x) | (~np.isfinite(self.claimed) & ~self.point.finite.all())
        outside |= self.point.finite.size > 0 and not self.point.finite.any()
        self.undecided = dict.fromkeys(np.flatnonzero(outside).tolist(), "point outside the domain")
        places = np.flatnonzero(~outside)
        for group in self._groups(places) if fast else places[:, None]:
            self._check(group)
        self._check_ties(places)
        return self

    def _check(self, places: Array) -> None:
        """Halve a group that disagrees, down to the element to blame."""
        direction = self._direction(places)
        if self._matches_a_central_difference(direction):
            self.confirmed += places.size
        elif places.size == 1:
            self._check_element(int(places[0]), direction)
        elif places.size > 4 and self._is_smooth_and_right(direction):
            self.confirmed += places.size
        else:
            self._check(places[: places.size // 2])
            self._check(places[places.size // 2 :])

    def _is_smooth_and_right(self, direction: Array) -> bool:
        claimed, tolerance, scale = self._along(direction)
        if not np.isfinite(claimed):
            return False
        verdict = _judge(_Line(self.point, direction, scale), self.point.cotangent, claimed, tolerance)
        precise = verdict.error <= max(100 * tolerance, 1e-12 / scale * (abs(claimed) < 1e-12 / scale))
        return verdict.kind == "right" and not verdict.is_kink and precise

    def _verdict(self, direction: Array) -> tuple[_Verdict, _Line]:
        point, (claimed, tolerance, scale) = self.point, self._along(direction)
        line = _Line(point, direction, scale)
        verdict = _judge(line, point.cotangent, claimed, tolerance)
        if verdict.kind == "wrong" and claimed == 0 and line.position == 0 and line.is_smoothed_jump():
            return verdict._replace(kind="jump"), line
        hidden = line.hidden(point.cotangent)
        if verdict.kind == "wrong" and verdict.low - hidden <= claimed <= verdict.high + hidden:
            # Results too large to show a change may explain it. Ask again without them.
            if not line.moves.any():
                return verdict._replace(
                    kind="right" if hidden < 1e-5 else "slope that is lost in rounding"
                ), line
            cotangent = np.where(line.moves, point.cotangent, 0)
            moved = direction != 0
            again = _judge(line, cotangent, self.claim(cotangent)[moved] @ direction[moved], tolerance)
            verdict = verdict._replace(kind=again.kind)
        return verdict, line

    def _check_element(self, place: int, direction: Array) -> None:
        verdict, line = self._verdict(direction)
        if verdict.kind == "right":
            self.confirmed += 1
        elif verdict.kind != "wrong":
            self.undecided[place] = verdict.kind
        elif self._is_rounded_to_float32(place, verdict):
            self.undecided[place] = "slope that is lost in rounding"
        elif not self._varies_as_much_nearby(direction, line, verdict):
            raise GradcheckError(
                f"{self.point.caller}: {self.point.input_name(place)}: {self.source} gives "
                f"{self.claimed[place]:.9g} but finite differences give {verdict}, under a random cotangent. "
                + self._explain(place, line, verdict)
            )

    def _is_rounded_to_float32(self, place: int, verdict: _Verdict) -> bool:
        """Whether the function jumps between float32's neighbours, which far from 0 are too far apart."""
        x = self.point.x.copy()
        if not (abs(x[place]) > 100 and np.isfinite(self.claimed[place])):
            return False
        nearest = np.float32(x[place])
        spacing, sides = float(np.spacing(nearest)), []
        for offset in (0.4999, 0.5001):
            x[place] = float(nearest) + offset * spacing
            sides.append(self.point.cotangent @ np.where(self.point.finite, self.point.value_at(x), 0))
        jump = abs((sides[1] - sides[0]) / spacing)
        return bool(
            jump > 0.01 * max(abs(verdict.low), abs(verdict.high), abs(self.claimed[place] - verdict.low))
        )

    def _gradients_within(self, radius: float) -> Array:
        if radius not in self.nearby:
            self.nearby[radius] = self.point.gradients_around(radius * self.scales, 24)
            if not np.allclose(self.claim(self.point.cotangent), self.claimed, 1e-9, 0, equal_nan=True):
                self.nearby[radius][:] = np.nan  # a rule that is random has no excuse
        return self.nearby[radius]

    def _varies_as_much_nearby(self, direction: Array, line: _Line, verdict: _Verdict) -> bool:
        """Whether the gradient takes both the claimed and the measured value within a hair of the point.

        So it does where its formula cancels, where kinks meet, as for the median of three equal values, and
        where the function oscillates faster than any step can follow.
        """
        moved, (claimed, _, scale) = direction != 0, self._along(direction)
        too_steep = abs(claimed) * 1e-9 * scale > abs(np.nan_to_num(line.changes)).max(initial=0) > 0
        nearby = self._gradients_within(1e-9 if too_steep else 1e-12)[:, moved] @ direction[moved]
        if not (nearby := nearby[np.isfinite(nearby)]).size:
            return False
        low, high = nearby.min(), nearby.max()
        if not np.isfinite(claimed):  # a pole that no single element's steps run into
            return bool(high - low > 1e5 * max(abs(verdict.low), abs(verdict.high), 1 / scale))
        margin = (high - low) * (1e-6 if verdict.is_kink else 1)
        measured = np.clip(claimed, verdict.low, verdict.high)
        return bool(low - margin <= min(claimed, measured) and max(claimed, measured) <= high + margin)

    def _check_ties(self, places: Array) -> None:
        """Move equal elements together. Alone, each of `max`'s tied elements could claim the whole slope."""
        x = self.point.x
        values, counts = np.unique(x[places], return_counts=True)
        for value in values[counts > 1][:4]:
            tied = places[x[places] == value]
            direction = np.zeros_like(x)
            direction[tied] = 1
            if self.undecided.keys() & set(tied.tolist()) or self._matches_a_central_difference(direction):
                continue
            verdict, line = self._verdict(direction)
            if (
                verdict.kind == "wrong"
                and not verdict.is_kink
                # At the edge of the domain the slopes need not add up, as for `x**y` at (0, 0).
                and all(side.slopes for side in line.sides(self.point.cotangent))
                and not self._varies_as_much_nearby(direction, line, verdict)
            ):
                raise GradcheckError(
                    f"{self.point.caller}: {self.point.input_name(tied[0])} is tied with "
                    f"{self.point.input_name(tied[1])}. As all {tied.size} equal elements move together, "
                    f"{self.source} gives {self.claimed[tied].sum():.9g} but finite differences give "
                    f"{verdict}, under a random cotangent. Tied elements must share one gradient."
                )

    def _explain(self, place: int, line: _Line, verdict: _Verdict) -> str:
        """One entry of the Jacobian that is wrong, which is easier to check by hand than a weighted sum."""
        point = self.point
        if not np.isfinite(self.claimed[place]):
            return "The slope is finite, so look for 0 / 0 or an overflow in the rule."
        for result in np.argsort(~line.moves, kind="stable")[:16]:
            cotangent = np.zeros_like(point.y)
            cotangent[result] = 1
            entry = self.claim(cotangent)[place : place + 1]
            found = _judge(line, cotangent, entry[0], self._tolerance(entry) + line.hidden(cotangent))
            if found.kind == "wrong":
                return f"The derivative of {point.result_name(result)} is {found}, and not {entry[0]:.9g}."
        return "It is right for a cotangent with a single 1, so look at how the rule uses the cotangent."
