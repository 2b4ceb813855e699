"""The catalogue's tests track every float. These take the same rows untracked, and in 16 bits."""

import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Fixed
from tests import catalogue
from tests.catalogue.samples import calculus, statistics
from tests.catalogue.samples.draw import Draw

ROWS = [row for row in catalogue.rows() if row.name in statistics.SAMPLES | calculus.SAMPLES]
rows = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Small(Draw):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self, least=0, most=4, large=1000):
        return most

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        return self.choice((5,), (3, 4))

    def array(self, shape=None, kinds="fcib", low=-2, high=2):
        return super().array(shape, self.choice(kinds, kinds, *kinds.replace("c", "")), low, high)


@mg.no_grad
def arrays(result):
    return [np.asarray(y) for y in (result if isinstance(result, tuple) else [result])]


def values(x):
    return x.values if isinstance(x, Fixed) else x


def accepted_calls(row, count, convert=values):
    """Drawn calls that NumPy accepts, each with its results."""
    found = []
    for seed in range(count):
        call = row.sample(Small(seed)).map(convert)
        try:
            with warnings.catch_warnings(action="ignore"):
                found.append((call, arrays(call(row.theirs))))
        except (TypeError, ValueError):
            continue
    assert found
    return found


@rows
def test_untracked_calls_match_numpy_in_memory_of_their_own(row):
    for call, expected in accepted_calls(row, 12):
        placed = call.map(mg.tensor)
        for got, wanted in zip(arrays(placed(row.ours)), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), call
            np.testing.assert_allclose(got, wanted, 1e-6, 1e-9, err_msg=str(call))
            if row.name != "diff":  # n=0 gives its input back
                assert not any(np.shares_memory(got, x.numpy()) for x in tensors_in(placed.args)), call


@rows
@pytest.mark.parametrize("half", [np.float16, mg.bfloat16])
def test_16_bit_floats_keep_their_dtype_where_numpy_keeps_float16(row, half, device):
    def narrowed(x):
        x = values(x)
        return x.astype(mg.bfloat16).astype(np.float16) if x.dtype.kind == "f" else x

    def place(x):
        if x.dtype.kind != "f":
            return mg.tensor(x, device=device)
        return mg.tensor(x.astype(np.float32), half, device=device, requires_grad=True)

    for call, expected in accepted_calls(row, 4, narrowed):
        placed = call.map(place)
        result = placed(row.ours)
        for got, wanted in zip(arrays(result), expected, strict=True):
            if wanted.dtype == np.float16:
                assert got.dtype == half, call
            np.testing.assert_allclose(got.astype(complex), wanted, 0.05, 0.1, err_msg=str(call))
        outputs = [y for y in tensors_in(result) if y.requires_grad]
        if outputs:
            sum(y.real.sum().astype(float) for y in outputs).backward()
            assert any(x.grad is not None for x in tensors_in((placed.args, placed.kwargs))), call
