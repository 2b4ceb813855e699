"""What was not selected contributes exactly zero, whatever its slope."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from tests.helpers import assert_close, gradient, leaf


def overwritten(x):
    y = mg.sqrt(x).copy()
    y[x <= 0] = 0
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: mg.where(x > 0, mg.sqrt(x), 0),
        lambda x: mg.where(x <= 0, 0, mg.exp(mg.log(x) / 2)),
        lambda x: mg.sqrt(x)[2],
        lambda x: mg.sqrt(x)[[2, 2]] / 2,
        lambda x: mg.sqrt(x)[x > 0],
        lambda x: mg.sqrt(x).reshape(3, 1).T[0][1:][1:],
        lambda x: mg.concatenate([mg.sqrt(x), x]).astype(mg.float64)[2:3],
        lambda x: (mg.sqrt(x)[:, None] * [0.5, 0.5])[2],
        lambda x: mg.sqrt(x)[2] / 2 + mg.where(x > 0, mg.sqrt(x), 0).sum() / 2,
        overwritten,
    ],
)
def test_unselected_elements(function, device):
    assert_close(gradient(function, [-1, 0, 4], device=device), [0, 0, 0.25])


def test_unselected_elements_at_second_order(device):
    def slope(x):
        return mg.autograd.grad(mg.where(x > 0, mg.sqrt(x), 0).sum(), x, create_graph=True)[0]

    assert_close(gradient(slope, [-1, 0, 4], device=device), [0, 0, -1 / 32])


def test_a_zero_gradient_is_not_a_selection():
    x = leaf(4.0)
    (slope,) = mg.autograd.grad((mg.sqrt(x) - 2) ** 2, x, create_graph=True)
    assert_close(mg.autograd.grad(slope, x)[0], 0.125)
    assert np.isnan(gradient(lambda x: 0 * mg.sqrt(x), [-1.0])).all()


def test_an_element_that_is_also_used_keeps_its_nan():
    def both(x):
        root = mg.sqrt(x)
        return root[1] + root.sum()

    assert_close(gradient(both, [-1, 4]), [np.nan, 0.5])


def softmax_by_hand(x):
    weights = mg.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def labels(x):
    return mg.zeros(len(x), int, device=x.device)


BY_ROWS = {
    "softmax": lambda x: F.softmax(x, 1)[:, 0],
    "softmax down the columns": lambda x: F.softmax(x.T, 0)[0],
    "softmin": lambda x: F.softmin(-x, -1)[:, 0],
    "log_softmax": lambda x: F.log_softmax(x, 1).sum(1),
    "by hand": lambda x: softmax_by_hand(x)[:, 0],
    "entropy": lambda x: (F.softmax(x, 1) * F.log_softmax(x, 1)).mean(-1),
    "logsumexp": lambda x: (x - mg.logsumexp(x, 1, keepdims=True))[:, 0],
    "cross_entropy": lambda x: F.cross_entropy(x, labels(x), reduction="none"),
    "spreads": lambda x: x.var(1) + x.std(1) + x.prod(1) + mg.linalg.norm(x, axis=1),
}


def beside_a_masked_row(function, drop):
    def loss(w):
        y = function(w + mg.tensor([[0, 1], [-np.inf, -np.inf]], w.dtype, device=w.device))
        return y[:1] if drop == "index" else mg.where(mg.arange(2, device=w.device) == 0, y, 0)

    return loss


def alone(function):
    return lambda w: function(w + mg.tensor([[0, 1]], w.dtype, device=w.device))


@pytest.mark.parametrize("drop", ["index", "where"])
@pytest.mark.parametrize("name", BY_ROWS)
def test_an_unused_row(name, drop, device):
    got = gradient(beside_a_masked_row(BY_ROWS[name], drop), [1, 2], device=device)
    assert_close(got, gradient(alone(BY_ROWS[name]), [1, 2]), 1e-5)


@pytest.mark.parametrize("name", BY_ROWS)
def test_an_unused_row_at_second_order(name):
    def slope(loss):
        return lambda w: mg.autograd.grad(loss(w).sum(), w, create_graph=True)[0][0]

    got = gradient(slope(beside_a_masked_row(BY_ROWS[name], "index")), [1, 2])
    assert_close(got, gradient(slope(alone(BY_ROWS[name])), [1, 2]), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_ROWS)
def test_an_unused_row_compiled(name):
    compiled = mg.compile(beside_a_masked_row(BY_ROWS[name], "where"))
    for _ in range(3):
        assert_close(gradient(compiled, [1, 2]), gradient(alone(BY_ROWS[name]), [1, 2]), 1e-5)


@pytest.mark.parametrize("loss", [F.cross_entropy, lambda x, y: F.nll_loss(F.log_softmax(x, 1), y)])
def test_an_ignored_row(loss, device):
    mask, target = mg.tensor([[0, 0], [-np.inf] * 2], device=device), mg.tensor([0, -100], device=device)
    assert_close(gradient(lambda w: loss(w + mask, target), [0, 0], device=device), [-0.5, 0.5])


def test_an_ignored_row_of_log_probabilities():
    mask = np.array([[0, 0], [-np.inf] * 2])
    assert_close(
        gradient(lambda w: F.cross_entropy(F.log_softmax(w + mask, 1), [0, -100]), [0, 0]), [-0.5, 0.5]
    )


def test_a_masked_row_that_is_used_keeps_its_nan():
    assert np.isnan(gradient(lambda w: F.softmax(w + np.full((1, 2), -np.inf), 1)[0, 0], [0, 0])).all()


@pytest.mark.parametrize("values", [(3,), (3, 2), (4, 3, 2)])
@pytest.mark.parametrize(
    "times", [np.matmul, lambda p, v: mg.nn.functional.linear(p, v.T) if v.ndim < 3 else p @ v]
)
def test_an_unused_masked_row_of_attention_adds_nothing(times, values, device):
    def attend(scores, v, rows):
        mask = mg.tensor([[0, 0, -np.inf], [-np.inf] * 3][:rows], scores.dtype, device=device)
        y = times(mg.nn.functional.softmax(scores + mask, -1), v)
        return y[0] if v.ndim < 3 else y[:, 0]

    inputs = np.array([0.1, 0.5, 0.2]), np.random.default_rng(0).random(values)
    got, expected = (gradient(lambda s, v, n=n: attend(s, v, n), *inputs, device=device) for n in (2, 1))
    for ours, theirs in zip(got, expected, strict=True):
        assert np.isfinite(theirs).all()
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
