"""The catalogue's rows in 16 bits."""

import itertools
import zlib

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import FLOATS
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Fixed
from minigrad.testing._sampling import uniform
from tests.catalogue.samples.draw import Draw
from tests.catalogue.test_rows import flatten


class SeededDraw(Draw):
    """Small real arguments, without the cost of Hypothesis."""

    def __init__(self, row, seed):
        self.rng = np.random.default_rng([zlib.crc32(row.name.encode()), *seed])

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, least=0, most=4, large=1000):
        return self.integer(min(max(least, 2), most), most)

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        rank = self.integer(min(max(min_dims, 1), max_dims), max_dims)
        return tuple(self.size(min_side, max(min_side, 4)) for _ in range(rank))

    def broadcastable(self, count, shape=None):
        whole = self.shape() if shape is None else shape
        return (whole, *(tuple(self.choice(n, n, 1) for n in whole) for _ in range(count - 1)))

    def axis(self, ndim, *, multiple=False, allow_none=False):
        return self.choice(*range(-ndim, ndim), *[None] * allow_none, *[tuple(range(ndim))] * multiple)

    def index(self, shape):
        return self.choice(self.rng.integers(0, shape[0], 5), slice(None, None, -2), (..., 0))

    def array(self, shape=None, kinds="fcib", low=-2, high=2):
        dtype = {"f": np.float64, "c": np.complex128, "i": np.int64, "b": bool}[kinds[0]]
        return uniform(self.rng, self.shape() if shape is None else shape, dtype, low, high)


def run(row, call, half, dtypes, device):
    """The results and gradients for floats that take `dtypes` in turn, with values that `half` holds."""
    leaves, dtypes = [], itertools.cycle(dtypes)

    def convert(array):
        values = array.values if isinstance(array, Fixed) else array
        if values.dtype not in FLOATS:
            return mg.tensor(values, device=device)
        tensor = mg.tensor(values.astype(half).astype(float).astype(next(dtypes)), device=device)
        if not isinstance(array, Fixed):
            leaves.append(tensor.requires_grad_())
        return tensor

    mg.manual_seed(0)
    results = [y for y in flatten(call.map(convert)(row.ours)) if isinstance(y, mg.Tensor)]
    outputs, rng = [y for y in tensors_in(results) if y.requires_grad], np.random.default_rng(0)
    seeds = [mg.tensor(rng.integers(-8, 9, y.shape) / 8, y.dtype, device=device) for y in outputs]
    gradients = mg.autograd.grad(outputs, leaves, seeds, allow_unused=True) if outputs else []
    return results, [g for g in gradients if g is not None]
