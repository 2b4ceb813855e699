"""Random values of the kinds at which gradient rules go wrong."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from minigrad import _ops
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import COMPLEXES, Array, DTypeLike, Shape, as_dtype
from minigrad._core.tensor import Tensor

LAYOUTS = ("contiguous", "transposed", "strided", "reversed")
KINDS = ("ordinary", "tails", "zeros", "round", "ties", "huge", "tiny", "float32", "broadcast")
# The magnitudes that each kind mixes in, as ranges. `exp` overflows at 89 in float32, and at 710 in float64.
_MAGNITUDES = {
    "tails": ((3, 6), (3, 6), (6, 20), (20, 50)),
    "zeros": ((0, 0),),
    "round": ((1, 1), (1, 1), (0.5, 0.5), (2, 2), (3, 3), (6, 6)),
    "huge": ((750, 2000), (750, 2000), (50, 700), (1e4, 1e6)),
    "tiny": ((1e-4, 1e-2), (1e-7, 1e-4), (1e-14, 1e-9)),
    "float32": ((90, 200), (90, 200), (3, 30), (0, 0)),
}
_MOST_PLANTED = 4

# The kind and the seed of the examples that `check_function` is drawing. Strategies read it, and do not
# change tensors afterwards, so that a user's `filter` and `map` see the final values.
requested: ContextVar[tuple[str, int]] = ContextVar("requested", default=("ordinary", 0))


def uniform(rng: np.random.Generator, shape: Shape, dtype: DTypeLike, low: float, high: float) -> Array:
    """Values in general position: no ties, and none right on a kink."""
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        least = max(int(np.ceil(low)), np.iinfo(dtype).min)
        most = min(max(least, int(np.floor(high))), np.iinfo(dtype).max)
        return np.asarray(rng.integers(least, most, shape, dtype, endpoint=True))
    values = rng.uniform(low, high, shape)
    return np.asarray(values + 1j * rng.uniform(low, high, shape) if dtype in COMPLEXES else values, dtype)


def laid_out(values: Array, layout: str, device: DeviceLike) -> Tensor:
    """A tensor of `values` whose memory is arranged in one of `LAYOUTS`."""
    if layout == "transposed":
        return _ops.tensor(values.T.copy(), device=device).T
    if layout == "strided":
        return _ops.tensor(np.stack([np.zeros_like(values), values], axis=-1), device=device)[..., 1]
    if layout == "reversed" and values.ndim:
        return _ops.tensor(values[..., ::-1].copy(), device=device)[..., ::-1]
    return _ops.tensor(values, device=device)


class Sampler:
    """Draws the arrays of one example, which is of one of `KINDS`."""

    def __init__(self, kind: str, *seed: int) -> None:
        self.kind, self.rng = kind, np.random.default_rng([*seed, KINDS.index(kind)])
        self.tie: float | None = None  # shared, so that different inputs tie too

    def array(self, shape: Shape, dtype: DTypeLike | None, low: float | None, high: float | None) -> Array:
        """Uniform values, with special ones mixed in. A side that has no bound also gets extremes."""
        dtype = as_dtype((np.float32 if self.kind == "float32" else np.float64) if dtype is None else dtype)
        start = low if low is not None else -2 if high is None or high > -2 else 2 * high
        stop = high if high is not None else 2 if start < 2 else 2 * start
        values = uniform(self.rng, shape, dtype, start, stop)
        if dtype.kind in "biu" or not values.size or self.kind in ("ordinary", "broadcast"):
            return values
        flat = values.reshape(-1)
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        everywhere = self.rng.random() < 0.25
        count = flat.size if everywhere else min(flat.size // 2 + 1, _MOST_PLANTED)
        places = self.rng.choice(flat.size, count, replace=False)
        if self.kind == "ties":
            if self.tie is None or not low <= self.tie <= high:
                self.tie = float(self.rng.choice([flat.real.max(), flat.real.min(), flat[0].real]))
            flat[places if flat.size > 4 or everywhere else slice(2)] = self.tie
        elif self.rng.random() < (0.6 if self.kind == "float32" else 0.9):
            special = np.clip(self._special(count, everywhere), low, high)
            flat[places] = special if self.kind == "zeros" else special + (flat[places] - flat[places].real)
        return flat.reshape(shape)

    def _special(self, count: int, alike: bool) -> Array:
        ranges = np.array(_MAGNITUDES[self.kind], float)
        least, most = ranges[self.rng.integers(len(ranges), size=1 if alike else count)].T
        signs = self.rng.choice((-1.0, 1.0)) * (1 if alike else (-1) ** np.arange(count))
        return signs * self.rng.uniform(least, most, count) + 0.0  # adding 0 clears the sign of -0
