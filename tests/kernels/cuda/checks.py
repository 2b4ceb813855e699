"""Each kernel, forward and backward, against its definition written as plain float64 loops."""

import math
from typing import NamedTuple

import numpy as np

from minigrad._base import devices
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, accumulator, bfloat16
from minigrad._kernels.cuda import cross_entropy, pooling

DTYPES = [FLOAT16, bfloat16(), FLOAT32, FLOAT64]
IGNORED = -100
_ARITHMETIC_ERROR = {FLOAT32: 3e-6, FLOAT64: 1e-13}
# One rounding to nearest, as a relative error and (for subnormals) an absolute one.
_STORAGE_ERROR = {FLOAT16: (2**-11, 2**-25), bfloat16(): (2**-8, 0)}


def upload(x, strided=False):
    if x is None:
        return None
    if strided:
        return devices.cupy().asarray(np.stack([x, x], axis=-1))[..., 1]
    return devices.cupy().asarray(x)


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_close(result, expected, dtype, scale=1.0):
    """`scale` is the size of the terms that were added up, which bounds the error when they cancel."""
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    error = _ARITHMETIC_ERROR[accumulator(dtype)]
    relative, absolute = _STORAGE_ERROR.get(dtype, (0, 0))
    result = result.get().astype(np.float64)
    np.testing.assert_allclose(result, expected, rtol=error + relative, atol=error * scale + absolute)


class Window(NamedTuple):
    kernel: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    ceil_mode: bool = False

    def out_size(self, size):
        counts = []
        for n, kernel, stride, padding, dilation in zip(size, *self[:4], strict=True):
            room = n + 2 * padding - (kernel - 1) * dilation - 1
            count = (math.ceil if self.ceil_mode else math.floor)(room / stride) + 1
            counts.append(count - (self.ceil_mode and (count - 1) * stride >= n + padding))
        return tuple(counts)

    def cells(self, position):
        """Where each tap of the window at `position` falls, in or out of bounds."""
        for tap in np.ndindex(self.kernel):
            yield tuple(o * s - p + t * d for o, t, s, p, d in zip(position, tap, *self[1:4], strict=True))


class Adaptive(NamedTuple):
    """A `Window` whose `counts` windows share out axes as long as its kernel."""

    kernel: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    counts: tuple

    @classmethod
    def over(cls, size, counts):
        return cls(size, (0,) * len(size), (0,) * len(size), (1,) * len(size), counts)

    def out_size(self, size):
        return self.counts

    def cells(self, position):
        """Each tap's own cell where the window keeps it, and otherwise one that is out of bounds."""
        for cell in np.ndindex(self.kernel):
            axes = zip(cell, position, self.kernel, self.counts, strict=True)
            kept = all(c + 1 > i * n / count and c < (i + 1) * n / count for c, i, n, count in axes)
            yield cell if kept else self.kernel


def _inside(cell, size):
    return all(0 <= i < n for i, n in zip(cell, size, strict=True))


def check_max_pool(x, window, strided=False):
    size, out_size = x.shape[2:], window.out_size(x.shape[2:])
    g = normal(x.shape[:2] + out_size, x.dtype, seed=1)
    y, winners, dx = np.full(g.shape, -np.inf), np.zeros(g.shape, int), np.zeros(x.shape)
    for at in np.ndindex(g.shape):
        taps = [(tap, at[:2] + cell) for tap, cell in enumerate(window.cells(at[2:])) if _inside(cell, size)]
        if taps:
            winners[at], cell = taps[np.argmax([float(x[cell]) for _, cell in taps])]
            y[at] = x[cell]
            dx[cell] += float(g[at])

    options = dict(zip(Window._fields[:4], window, strict=False))
    got_y, got_winners = pooling.max_pool(upload(x, strided), out_size=out_size, **options)
    assert (got_y.dtype, got_winners.dtype) == (x.dtype, "u1" if math.prod(window.kernel) <= 256 else "i4")
    np.testing.assert_array_equal(got_y.get().astype(np.float64), y, strict=True)
    np.testing.assert_array_equal(got_winners.get(), winners)
    arrays = upload(g, strided), upload(got_winners.get(), strided)
    assert_close(pooling.max_pool_backward(*arrays, input_size=size, **options), dx, x.dtype)


def check_avg_pool(x, window, count_include_pad=True, divisor=None, strided=False):
    size, out_size = x.shape[2:], window.out_size(x.shape[2:])
    padded_size = [n + padding for n, padding in zip(size, window.padding, strict=True)]
    g = normal(x.shape[:2] + out_size, x.dtype, seed=1)
    y, dx = np.zeros(g.shape), np.zeros(x.shape)
    for at in np.ndindex(g.shape):
        cells = [at[:2] + cell for cell in window.cells(at[2:]) if _inside(cell, size)]
        with_padding = sum(all(np.less(cell, padded_size)) for cell in window.cells(at[2:]))
        count = divisor or (with_padding if count_include_pad else len(cells))
        for cell in cells:
            y[at] += float(x[cell]) / count
            dx[cell] += float(g[at]) / count

    options = dict(zip(Window._fields[:3], window, strict=False))
    options |= {"count_include_pad": count_include_pad, "divisor": divisor}
    assert_close(pooling.avg_pool(upload(x, strided), out_size=out_size, **options), y, x.dtype)
    assert_close(pooling.avg_pool_backward(upload(g, strided), input_size=size, **options), dx, x.dtype)


def cross_entropy_inputs(rows, classes, dtype, soft=False, weighted=False):
    """Logits, a target in which every third label is ignored, and class weights."""
    rng = np.random.default_rng(2)
    target = rng.dirichlet(np.ones(classes), rows).astype(dtype) if soft else rng.integers(classes, size=rows)
    if not soft:
        target[2::3] = IGNORED
    weight = rng.uniform(0.5, 2, classes).astype(accumulator(dtype)) if weighted else None
    return (3 * rng.normal(size=(rows, classes))).astype(dtype), target, weight


def check_cross_entropy(logits, target, weight=None, smoothing=0.0, ignore_index=IGNORED, strided=False):
    (rows, classes), wide = logits.shape, accumulator(logits.dtype)
    g = normal(rows, wide, seed=1)
    weights = np.ones(classes) if weight is None else weight.astype(np.float64)
    losses, norms, counts, dlogits = (
        np.zeros(rows),
        np.zeros((rows, 2)),
        np.zeros(rows),
        np.zeros(logits.shape),
    )
    bad_label = False
    with np.errstate(all="ignore"):
        for row, x in enumerate(logits.astype(np.float64)):
            peak, log_sum = norms[row] = x.max(), np.log(np.exp(x - x.max()).sum())
            if target.ndim == 2:
                wanted, counts[row] = target[row].astype(np.float64), 1
            elif 0 <= target[row] < classes and target[row] != ignore_index:
                wanted, counts[row] = np.arange(classes) == target[row], weights[target[row]]
            else:
                bad_label |= target[row] != ignore_index
                continue
            q = weights * ((1 - smoothing) * wanted + smoothing / classes)
            losses[row] = (q * (peak - x + log_sum))[q != 0].sum()
            dlogits[row] = g[row] * (np.exp(x - peak - log_sum) * q.sum() - q)

    inputs = [upload(x, strided) for x in (logits, target, weight)]
    options = {"ignore_index": ignore_index, "smoothing": smoothing}
    results = cross_entropy.softmax_cross_entropy(*inputs, **options)
    for result, expected in zip(results, (losses, norms, counts), strict=True):
        assert_close(result, expected, wide)
    got_norms = upload(results[1].get(), strided)
    result = cross_entropy.softmax_cross_entropy_backward(upload(g, strided), *inputs, got_norms, **options)
    assert_close(
        result, dlogits, logits.dtype, scale=1 / classes + np.nan_to_num(np.abs(dlogits)).max(initial=0)
    )
    assert not result.get()[counts == 0].any()

    word = devices.fault_word(result)
    faults = word.item()
    word.fill(0)
    assert faults == devices.BAD_LABEL * bad_label
