"""Rows for the layers that are built from other ops: bags, shuffles, and the rarer kinds of pooling."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minigrad import random
from minigrad._base.dtypes import Array
from minigrad.nn import functional
from minigrad.opperf._draw import Call, Fixed
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

_IMAGE, _TABLE, _IDS = np.ones((1, 3, 3, 3)), np.ones((3, 2)), np.array([0, 1, 2])


def _bilinear(d: Draw) -> Call:
    lead, first, second, outputs = d.choice((d.size(),), ()), *(d.size(1, large=32) for _ in range(3))
    shapes = (*lead, first), (*lead, second), (outputs, first, second), (outputs,)
    return Call(*(d.array(shape, "f") for shape in shapes))


def _bags(d: Draw) -> Call:
    table, count = d.array((d.size(1), d.size(1, large=32)), "f"), d.size(0, 6)
    offsets = np.sort(np.append(0, d.rng.integers(0, count + 1, d.size(large=100))))
    return Call(
        d.rng.integers(0, len(table), count), table, offsets.tolist(), mode=d.choice("mean", "sum", "max")
    )


def _each_bag(ids: Array, table: Array, offsets: list[int], mode: str) -> Array:
    bags = np.split(table[ids], offsets[1:])
    return np.stack([getattr(bag, mode)(0) if len(bag) else np.zeros_like(table[0]) for bag in bags])


def _images(d: Draw, channels: int, side: int) -> Call:
    shape = (
        d.size(0, 2, large=8),
        channels * d.size(1, 2, large=16),
        *(side * d.size(1, 2, large=28) for _ in "HW"),
    )
    return Call(d.array(shape, "fci"), 2)


def _shuffled(x: Array, r: int) -> Array:
    y = np.zeros((len(x), x.shape[1] // r**2, x.shape[2] * r, x.shape[3] * r), x.dtype)
    for i, j in np.ndindex(r, r):
        y[..., i::r, j::r] = x[:, i * r + j :: r * r]
    return y


def _unshuffled(x: Array, r: int) -> Array:
    y = np.zeros((len(x), x.shape[1] * r**2, x.shape[2] // r, x.shape[3] // r), x.dtype)
    for i, j in np.ndindex(r, r):
        y[:, i * r + j :: r * r] = x[..., i::r, j::r]
    return y


def _batch(d: Draw, rank: int, least: int, low: float = -2) -> Array:
    sides = (d.size(least, least + 1, large=round(4096 ** (1 / rank))) for _ in range(rank))
    return d.array((d.size(0, 2, large=8), d.size(1, 2, large=16), *sides), "f", low)


def _windows(x: Array) -> Array:
    """Every window of side 2, with its cells on the last axis."""
    rank = x.ndim - 2
    windows = sliding_window_view(x, (2,) * rank, tuple(range(2, x.ndim)))
    return windows.reshape(*windows.shape[: x.ndim], 2**rank)


def _unpool_row(rank: int) -> Row:
    def sample(d: Draw) -> Call:
        x = _batch(d, rank, 1)
        cells = [2 * axis + d.rng.integers(0, 2, x.shape) for axis in np.indices(x.shape)[2:]]
        return Call(x, np.ravel_multi_index(cells, [2 * n for n in x.shape[2:]]), 2)

    def reference(x: Array, indices: Array, kernel: int) -> Array:
        y = np.zeros((*x.shape[:2], *(kernel * n for n in x.shape[2:])), x.dtype)
        y[(*np.indices(x.shape)[:2], *np.unravel_index(indices, y.shape[2:]))] = x
        return y

    one, index = np.ones((1,) * (rank + 1)), np.zeros((1,) * (rank + 1), int)
    bad = [
        Bad(Call(one, index + 8, 2), IndexError, "ids|index"),
        Bad(Call(one, index[0], 2), RuntimeError, "indices of the input's shape"),
        Bad(Call(one, index, 2, output_size=(4,) * rank), ValueError, "output_size"),
    ]
    return Row(f"nn.functional.max_unpool{rank}d", sample, reference, bad=bad)


def _power_row(rank: int) -> Row:
    return Row(
        f"nn.functional.lp_pool{rank}d",
        lambda d: Call(_batch(d, rank, 2, 0.2), d.choice(2, 1, 3), 2, 1),
        lambda x, p, kernel, stride: (_windows(x) ** p).sum(-1) ** (1 / p),
        bad=[Bad(Call(np.ones((2,) * (rank + 1)), 0, 2), ValueError, "norm_type")],
    )


def _fractional_row(rank: int) -> Row:
    def sample(d: Draw) -> Call:
        x = _batch(d, rank, 3)
        return Call(x, 2, 2, _random_samples=Fixed(d.rng.uniform(0.1, 0.9, (*x.shape[:2], rank))))

    def reference(x: Array, kernel: int, size: int, _random_samples: Array) -> Array:
        """Of two windows, one is at each end."""
        return _windows(x).max(-1)[(..., *np.ix_(*[[0, -1]] * rank))]

    x = np.ones((2,) * (rank + 1))
    bad = [Bad(Call(x, 2, 2), RuntimeError, "do not fit"), Bad(Call(x, 2), ValueError, "either output_size")]
    return Row(f"nn.functional.fractional_max_pool{rank}d", sample, reference, bad=bad)


def _gumbel_softmax(x: Array, tau: float) -> Any:
    """Without the noise, which is read off a further call from the same random state."""

    def repeatably(logits: Array) -> Any:
        with random._replaying(random.default_rng(0).bit_generator.state):
            return functional.gumbel_softmax(logits, tau)

    odds = repeatably(x) / repeatably(np.zeros_like(x))
    return odds / odds.sum(-1, keepdims=True)


ROWS = [
    *map(_unpool_row, (1, 2, 3)),
    *map(_power_row, (1, 2, 3)),
    *map(_fractional_row, (2, 3)),
    Row(
        "nn.functional.bilinear",
        _bilinear,
        lambda a, b, w, bias: np.einsum("...i,kij,...j->...k", a, w, b) + bias,
        bad=[Bad(Call(_TABLE, _TABLE, _IMAGE[0]), RuntimeError, r"with \(3, 3, 3\)")],
    ),
    Row(
        "nn.functional.embedding_bag",
        _bags,
        _each_bag,
        bad=[
            Bad(Call(_IDS, _TABLE), ValueError, "without offsets"),
            Bad(Call(_IDS + 1, _TABLE, _IDS), IndexError, "ids|index"),
            Bad(Call(_IDS, _TABLE, _IDS, mode="min"), ValueError, "mode"),
            Bad(Call(_IDS, _TABLE, _IDS, per_sample_weights=np.ones(3)), NotImplementedError, "mode='sum'"),
        ],
    ),
    Row(
        "nn.functional.pixel_shuffle",
        lambda d: _images(d, 4, 1),
        _shuffled,
        bad=[Bad(Call(_IMAGE, 2), RuntimeError, "multiple of 4")],
    ),
    Row(
        "nn.functional.pixel_unshuffle",
        lambda d: _images(d, 1, 2),
        _unshuffled,
        bad=[Bad(Call(_IMAGE, 2), RuntimeError, "multiples of 2")],
    ),
    Row(
        "nn.functional.channel_shuffle",
        lambda d: _images(d, 2, 1),
        lambda x, groups: x[:, np.argsort(np.arange(x.shape[1]) % (x.shape[1] // groups), stable=True)],
        bad=[Bad(Call(_IMAGE, 2), RuntimeError, "multiple of 2")],
    ),
    Row(
        "nn.functional.gumbel_softmax",
        lambda d: Call(d.array((d.size(), d.size(1)), "f"), d.choice(1, 2.5)),
        lambda x, tau: np.exp(x / tau) / np.exp(x / tau).sum(-1, keepdims=True),
        _gumbel_softmax,
        [Bad(Call(_TABLE, 0), ValueError, "tau must be greater than 0")],
        draws=True,
    ),
]
