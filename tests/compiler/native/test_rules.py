"""Products, sums and factorisations, at sizes that reach each kind of loop and at extreme values."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from tests.compiler.native.harness import Both, check

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
@pytest.mark.parametrize(("m", "k", "n"), [(13, 37, 19), (70, 3, 2), (1, 50, 41)])
def test_products_in_every_layout(m, k, n, dtype):
    def products(a, b, at, bt):
        return a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, a @ b[:, 0], mg.einsum("ik,jk->ji", a[::-1], bt[::2])

    check(products, *((5 * rng.normal(size=s)).astype(dtype) for s in ((m, k), (k, n), (k, m), (n, k))))


def test_long_float32_sums_do_not_drift():
    x = np.full((60_000, 2), 0.1, np.float32)
    sums, means, dot, running = check(
        lambda x: (x.sum(0), x.mean(0), x[:, 0] @ x[:, 1], x.cumsum(0)), x, ulps=500
    )
    np.testing.assert_allclose(
        [*sums, *means, dot, running[-1, 0]], [6000, 6000, 0.1, 0.1, 600, 6000], rtol=2e-7
    )


def test_reductions_keep_nan_infinity_and_ties():
    x = rng.integers(0, 4, (5, 37)).astype(float)
    x[0, 35], x[1, 2], x[2, 20], x[3] = np.nan, np.inf, -np.inf, -np.inf
    reductions = mg.max, mg.min, mg.argmax, mg.argmin, mg.sum, mg.mean, mg.logsumexp, mg.sort, mg.any
    check(lambda x: [f(x, axis=axis) for f in reductions for axis in (0, 1)], x)


@pytest.mark.parametrize("function", [mg.mean, mg.std, mg.linalg.norm, mg.prod])
def test_what_overflows_only_on_the_way_is_still_right(function):
    both = Both.of(lambda x: function(x) * 0.5, np.ones(4))
    for x in ([1e308, 1e308, 1e-300, 1e-300], [1e-200, 2e-200, 3e-200, 0], [0, 0, 0, 0], [1, 2, 3, 4]):
        (found,) = both.check(np.array(x, float), each=True)
        assert np.isfinite(found)


@pytest.mark.parametrize("shape", [(1, 1), (4, 3, 3), (21, 21)])
def test_square_systems(shape):
    def solved(a, b):
        positive = a @ a.mT + mg.eye(shape[-1])
        return (
            mg.linalg.solve(a, b),
            mg.linalg.inv(a),
            mg.linalg.det(a),
            *mg.linalg.slogdet(a),
            mg.linalg.cholesky(positive),
        )

    check(solved, rng.normal(size=shape), rng.normal(size=shape[-1]), ulps=1e4)


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky"])
def test_awkward_matrices_are_left_to_lapack(name):
    both = Both.of(lambda a: getattr(mg.linalg, name)(a + 0), np.eye(3))
    for a in (
        np.ones((3, 3)),
        np.arange(9.0).reshape(3, 3),
        np.full((3, 3), np.nan),
        np.diag([1, np.inf, -1]),
    ):
        both.check(a, ulps=0)


def test_a_repeated_index_adds_every_time_and_sets_last():
    def scattered(x, places):
        written = mg.zeros((4, 9))
        written[places] = x[places] * mg.arange(len(places))[:, None]
        return written, mg.grad(lambda x: (x[places] ** 2).sum() + x[places, places].sum())(x)

    check(scattered, rng.normal(size=(4, 9)), rng.integers(-4, 4, 19))


def test_a_small_training_step_is_native_throughout():
    def loss(table, w, ids, labels):
        hidden = F.layer_norm(F.embedding(ids, table), (6,))
        return F.cross_entropy(F.linear(F.gelu(hidden), w), labels) + F.mse_loss(hidden, F.relu(hidden))

    weights = rng.normal(size=(7, 6)).astype("f"), rng.normal(size=(3, 6)).astype("f")
    check(mg.value_and_grad(loss, (0, 1)), *weights, rng.integers(0, 7, 10), rng.integers(0, 3, 10))


def test_dropout_keeps_the_same_elements():
    options = {"shape": (3, 11), "limit": 1 << 31, "device": mg.tensor(0).device}
    (mask,) = check(lambda seeds: mg.nn._dropout.dropout_mask.apply(seeds, **options), np.array([5, 2**62]))
    assert 0.3 < mask.mean() < 0.7


def test_a_loop_works_through_a_large_array():
    def relaxed(table, places):
        def step(table, i):
            table = table.copy()
            table[i] = table[i - 1] * 0.5 + table[i]
            return table, table[i].sum()

        return mg.scan(step, table, places)

    check(relaxed, rng.normal(size=(70_000, 4)), rng.integers(0, 50, 40))
