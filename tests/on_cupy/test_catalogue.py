"""Every op in the catalogue on the real CuPy: against its reference, and against the CPU at edge values."""

import dataclasses

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._ops._ufunc import Ufunc
from minigrad.opperf._draw import Fixed
from tests.catalogue.test_rows import ROWS, explore, place, tolerance
from tests.on_cupy.edges import outcome

pytestmark = pytest.mark.cupy

# Each is planted in about a third of a float input's elements, and in at least one.
PLANTS = {"NaN": [np.nan], "infinities": [np.inf, -np.inf], "zeros and ties": [0.0, -0.0, 1.0]}


# The position of the argument that has to stay in order.
SORTED = {"searchsorted": 0, "digitize": 1, "interp": 1}


def planted(row, call, values):
    kept = call.args[SORTED[row.name]] if row.name in SORTED else None
    rng = np.random.default_rng(0)

    def plant(x):
        if x is kept or isinstance(x, Fixed) or x.dtype.kind != "f" or not x.size:
            return x
        x, count = x.copy(), x.size // 3 + 1
        x.flat[rng.integers(x.size, size=count)] = rng.choice(values, count)
        return x

    return call.map(plant)


def assert_as_on_the_cpu(row, call, title):
    def run(device):
        return place(call, device)[0](row.ours)

    with dispatch.settings(kernels=False):
        expected = outcome(run, "cpu")
    got, title = outcome(run, "cuda"), f"with {title}: {call}"
    if isinstance(got, type) or isinstance(expected, type):
        # A GPU reports a value that is out of range as it does a label.
        assert got is expected or (got is IndexError and expected in (ValueError, RuntimeError)), title
        return
    for ours, theirs in zip(got, expected, strict=True):
        limit = tolerance(theirs, *(x for x in call.args if isinstance(x, np.ndarray)))
        # Libraries differ over which parts of an undefined result are NaN, and so do orders of elimination.
        if theirs.dtype.kind == "c" or row.name in ("linalg.det", "linalg.slogdet"):
            ours, theirs = (np.where(np.isfinite(x), x, np.nan) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, limit, limit, err_msg=title, strict=True)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_values_gradients_and_edge_values(row, cuda):
    calls = []

    def sample(draw):
        call = row.sample(draw)
        if draw.scenario == "plain":
            calls.append(call)
        return call

    explore(dataclasses.replace(row, sample=sample), cuda, differences=False)
    if not isinstance(row.ours, Ufunc):  # those have a sweep of their own
        for call in calls:  # whose kernels are compiled by now
            for title, values in PLANTS.items():
                assert_as_on_the_cpu(row, planted(row, call, values), title)


def test_digitize_refuses_bins_that_are_out_of_order(cuda):
    with pytest.raises(ValueError, match="monotonically"):
        mg.digitize(mg.ones(2, device=cuda), mg.tensor([0.0, 2, 1], device=cuda))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_keeps_small_values_beside_a_large_one(cuda, mode):
    a, v = np.array([1e20, 0, 0, 0, 1e-20, 2e-20, 0]), np.array([1.0, 2.0])
    got = mg.convolve(mg.tensor(a, device=cuda), mg.tensor(v, device=cuda), mode)
    np.testing.assert_allclose(got.numpy(), np.convolve(a, v, mode), 1e-15)
