"""CuPy 13.6 promotes as NumPy 1 did and lacks some functions, and minigrad's dtypes must not show it.

PYTHONPATH=.venv/cupy13 python -m tests.emulator -m pytest tests/on_cupy/test_old_cupy.py
"""

import contextlib

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Fixed
from tests.amp.rows import SeededDraw
from tests.catalogue.test_rows import ROWS, place, quiet
from tests.on_cupy.edges import ERRORS, departure

pytestmark = pytest.mark.cupy13


class Fewest(SeededDraw):
    """0-d arrays where the op takes them, since those are what NumPy 1 treats differently."""

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        return super().shape(min_dims, min_dims, min_side)

    def index(self, shape):
        return super().index(shape) if shape else ()


class SmallIntegers(SeededDraw):
    def array(self, shape=None, kinds="fcib", low=-2, high=2):
        x = super().array(shape, "i" if "i" in kinds else kinds, low, high)
        return x.astype(np.int8) if "i" in kinds and np.abs(x).max(initial=0) < 128 else x


def narrowed(call, dtype):
    def convert(x):
        if isinstance(x, Fixed):
            return Fixed(convert(x.values))
        return x.astype(dtype) if x.dtype.kind == "f" else x

    return call.map(convert)


def dtypes(row, call, device):
    """Of the results, and then of the gradients."""
    placed, leaves = place(call, device)
    results = list(tensors_in(placed(row.ours)))
    if tracked := [y for y in results if y.requires_grad]:
        seeds = [mg.ones_like(y) for y in tracked]
        results += [g for g in mg.autograd.grad(tracked, leaves, seeds, allow_unused=True) if g is not None]
    return [y.dtype for y in results]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_dtypes_are_the_cpus(row, driver):
    cases = (
        (SeededDraw, np.float32),
        (SeededDraw, np.float16),
        (Fewest, np.float32),
        (SmallIntegers, np.float32),
    )
    for seed, (draw, dtype) in enumerate(cases):
        call = narrowed(row.sample(draw(row, [seed])), dtype)
        with quiet():
            try:
                with dispatch.settings(kernels=False):
                    expected = dtypes(row, call, "cpu")
            except ERRORS:  # rows also draw calls that NumPy refuses
                continue
            got = None
            with contextlib.suppress(Exception), driver.dry():
                got = dtypes(row, call, "cuda")
            if got != expected:  # perhaps only for want of values
                assert dtypes(row, call, "cuda") == expected, call


@pytest.mark.parametrize("name", ["median", "quantile"])
def test_order_statistics_have_gradients(name, driver):
    def gradient(x):
        return mg.grad(lambda x: getattr(mg, name)(x, *[0.3] * (name == "quantile")))(x)

    assert departure(gradient, np.array([3.0, 1, 1, 2, 5, 1])) is None


@pytest.mark.parametrize("number", [1000, 100, np.float64(0.1), 1e-50, 1e10])
def test_a_number_does_not_promote_by_its_value(number, driver):
    for x in np.array([1, 100], np.int8), np.array([1, 100], np.float16), np.array(3, np.float32):
        assert departure(mg.multiply, x, number) is None


def under_autocast():
    with mg.amp.autocast("cuda", mg.bfloat16):
        return mg.nn.Linear(2, 2).to("cuda")(mg.ones((2, 2), np.float32, device="cuda"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: mg.ones(2, mg.bfloat16).to("cuda"),
        lambda: mg.tensor([1.0], mg.bfloat16, device="cuda"),
        lambda: mg.empty(2, mg.bfloat16, device="cuda"),
        lambda: mg.ones(2, device="cuda").astype(mg.bfloat16),
        lambda: mg.ones(2, device="cuda").sum(dtype=mg.bfloat16),
        lambda: mg.zeros_like(mg.ones(2, device="cuda"), mg.bfloat16),
        lambda: mg.nn.Linear(2, 2).to("cuda").to(mg.bfloat16),
        under_autocast,
    ],
)
def test_bfloat16_says_what_it_needs(make, driver):
    with pytest.raises(TypeError, match="bfloat16 on a GPU needs CuPy 14"):
        make()
