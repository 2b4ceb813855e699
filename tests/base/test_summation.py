"""Long sums in single precision do not drift, along any axes and in any layout."""

import itertools

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from tests.helpers import assert_close, leaf

ROWS = 70_001  # NumPy is off by 7e-4 here
TENTH = float(np.float32(0.1))
COLUMNS = np.stack([np.full(ROWS, 0.1), np.resize([0.1, 0.7], ROWS)], axis=1).astype(np.float32)

REDUCTIONS = {
    "sum": lambda x: x.sum(0),
    "mean": lambda x: x.mean(0),
    "var": lambda x: x[:, 1:].repeat(2, 1).var(0),
    "std": lambda x: x[:, 1:].repeat(2, 1).std(0, ddof=1),
    "norm": lambda x: np.linalg.norm(x, axis=0),
    "whole norm": lambda x: np.linalg.norm(x),
    "nansum": lambda x: np.nansum(x, 0),
    "nanmean": lambda x: np.nanmean(x, 0),
    "nanvar": lambda x: np.nanvar(x[:, 1:].repeat(2, 1), 0),
    "average": lambda x: np.average(x, 0, x[:, 0]),
    "add.reduce": np.add.reduce,
    "cumsum": lambda x: x.cumsum(0)[-1],
    "cumulative_sum": lambda x: np.cumulative_sum(x, axis=0, include_initial=True)[-1],
    "trapezoid": lambda x: np.trapezoid(x, axis=0),
    "einsum": lambda x: np.einsum("ij->j", x),
    "einsum of two": lambda x: np.einsum("ij,ij->j", x, x),
    "vecdot": lambda x: np.vecdot(x, x, axis=0),
    "complex": lambda x: (x * (1 + 1j)).sum(0),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape).sum(0),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_down_the_rows(name, device):
    got = REDUCTIONS[name](mg.tensor(COLUMNS, device=device))
    assert got.real.dtype == np.float32
    assert_close(got, REDUCTIONS[name](COLUMNS.astype(np.float64)), 2e-5)


@pytest.mark.parametrize("left", [np.s_[:, 0], np.s_[:, :1], np.s_[:]])
@pytest.mark.parametrize("right", [np.s_[:, 1], np.s_[:, 1:]])
def test_products_with_a_vector(left, right):
    a, b = COLUMNS[left].copy(), COLUMNS[right].copy()
    assert_close(mg.tensor(a).T @ b, a.T.astype(float) @ b, 5e-5)
    assert_close(mg.tensor(b).T @ a, b.T.astype(float) @ a, 5e-5)


def test_adding_at_one_place(device):
    total = mg.zeros(2, mg.float32, device=device)
    np.add.at(total, np.full(ROWS, -1), np.float32(0.1))
    assert_close(total, [0, ROWS * TENTH])


def test_logsumexp_down_the_rows(device):
    expected = np.log(np.exp(COLUMNS.astype(np.float64)).sum(0))
    assert_close(mg.logsumexp(mg.tensor(COLUMNS, device=device), 0), expected)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_every_layout_adds_each_element_once(order):
    whole = np.random.default_rng(0).integers(0, 9, (1100, 3, 6)).astype(np.float32)
    for values in (whole.transpose(order), whole[::-1, :, :5].transpose(order).copy()[:, ::-1]):
        for axes in [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]:
            assert_close(mg.asarray(values).sum(axes), values.sum(axes), 0)


def test_short_sums_are_numpys_to_the_bit():
    values = np.random.default_rng(0).random((1024, 8), np.float32)
    for name in ("sum", "mean", "var", "cumsum"):
        assert_close(getattr(mg.tensor(values), name)(0), getattr(values, name)(0), 0)


SHARED = {
    "broadcast": lambda w, x: x + w,
    "repeat": lambda w, x: w.repeat(ROWS, 0),
    "index": lambda w, x: w[np.zeros(ROWS, int)],
}
IN_LAYERS = {
    "linear": lambda w, x: F.linear(x, x[:2], w[0]),
    "embedding": lambda w, x: F.embedding(mg.zeros(ROWS, int, device=x.device), w),
}


@pytest.mark.parametrize(
    "use", [*SHARED.values(), *(pytest.param(use, marks=pytest.mark.slow) for use in IN_LAYERS.values())]
)
def test_the_gradient_of_what_many_rows_share(use, device):
    w, x = leaf([[1, 1]], device, np.float32), mg.full((ROWS, 2), 0.1, mg.float32, device=device)
    use(w, x).backward(x)
    assert_close(w.grad, [[ROWS * TENTH] * 2], 2e-5)
