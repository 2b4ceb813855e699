"""The kit rejects none of our own ops, at any kind of input that it draws.

For each seed a row meets one ordinary example and one of the awkward kinds, which take turns. Set
`MINIGRAD_SEEDS=20` for the whole sweep.
"""

import zlib

import numpy as np
import pytest

from minigrad._base import dispatch
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Call
from minigrad.testing._example import Examiner
from minigrad.testing._sampling import KINDS, LAYOUTS, Sampler
from tests.catalogue.samples.draw import Draw
from tests.catalogue.test_rows import ROWS, function_of_leaves, place, quiet
from tests.testing.planted import SEEDS


class KitDraw(Draw):
    """Small arguments with the kit's values. Only a bound that a sampler sets itself keeps extremes out."""

    def __init__(self, kind, seed, bounded):
        self.sampler, self.bounded = Sampler(kind, *seed), bounded
        self.rng = self.sampler.rng
        self.complex = kind != "float32" and self.rng.random() < 0.15

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, least=0, most=4, large=1000):
        return self.integer(min(max(least, 1), most), min(max(least, 3), most))

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        rank = self.integer(min(max(min_dims, 1), max_dims), min(max(min_dims, 2), max_dims))
        return tuple(self.size(min_side, max(min_side, 3)) for _ in range(rank))

    def broadcastable(self, count, shape=None):
        whole = self.shape() if shape is None else shape
        return (whole, *(self.choice(whole, whole, whole[1:]) for _ in range(count - 1)))

    def axis(self, ndim, *, multiple=False, allow_none=False):
        return self.choice(*range(-ndim, ndim), *[None] * allow_none, *[tuple(range(ndim))] * multiple)

    def index(self, shape):
        if not shape:
            return ...
        return self.choice(
            self.rng.integers(0, shape[0], 3), slice(None, None, -2), self.rng.random(shape) < 0.5
        )

    def array(self, shape=None, kinds="fcib", low=-2, high=2):
        dtype = {"f": None, "c": complex, "i": np.int64, "b": bool}[
            "c" if self.complex and "c" in kinds else kinds[0]
        ]
        free = (low, high) == (-2, 2) or not (self.bounded or dtype or self.sampler.kind == "ordinary")
        return self.sampler.array(
            self.shape() if shape is None else shape, dtype, *((None, None) if free else (low, high))
        )


def examine(row, kinds, seed):
    """How many elements' gradients were confirmed."""
    examiner = Examiner(lambda run, leaves: run(*leaves), None, 2, seed)
    # A ufunc's sampler stays inside its domain, but the kit can tell where that ends.
    bounded = not isinstance(getattr(np, row.name, None), np.ufunc)
    for kind in kinds:
        draw = KitDraw(kind, (seed, zlib.crc32(row.name.encode())), bounded)
        with quiet(), dispatch.settings(kernels=False):
            try:
                call = row.sample(draw)
                if row.name.startswith("histogram") and kind in ("zeros", "round", "ties", "tiny"):
                    # NumPy's bin estimators divide by the data's spread, and would ask for terabytes.
                    call = Call(*(3 if isinstance(x, str) else x for x in call.args), **call.kwargs)
                run, leaves = (
                    function_of_leaves(row.ours, call, "cpu"),
                    place(call, "cpu", lambda d=draw: d.choice(*LAYOUTS))[1],
                )
                results = list(tensors_in(run(*leaves)))
            except (TypeError, ValueError, IndexError, ArithmeticError):
                continue  # test_rows.py holds refusals to the reference's
            if leaves and any(y.dtype in DIFFERENTIABLE for y in results):
                try:
                    examiner.check((run, leaves), kind)
                except Exception as error:
                    error.add_note(f"{row.name}, seed {seed}, {kind}: {call}")
                    raise
    return examiner.confirmed


def kinds_for(row, seed):
    awkward = [kind for kind in KINDS if kind not in ("ordinary", "broadcast")]
    return ["ordinary", awkward[(zlib.crc32(row.name.encode()) + seed) % len(awkward)]]


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_no_row_is_rejected(row):
    for seed in SEEDS:
        examine(row, kinds_for(row, seed), seed)


def test_the_sweep_reaches_the_gradients():
    row = next(row for row in ROWS if row.name == "nn.functional.softplus")
    assert all(examine(row, [kind], 0) for kind in ("ordinary", "zeros", "huge"))
