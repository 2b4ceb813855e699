"""A value that overflows inside a finite result leaves the gradient finite."""

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import assert_close, gradient, leaf

POINTS = [-100, -1, 0.5, 100]  # float64 holds every intermediate, so it gives the right answers
FLATTENED = {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "scaled": lambda x: 1 / (1 + x * x * np.exp(-x) / (x * x + 1)),
    "squared": lambda x: 1 / (1 + np.exp(-x)) ** 2,
    "negative power": lambda x: (1 + np.exp(-x)) ** -1,
    "tracked power": lambda x: (1 + np.exp(-x)) ** (-2 - np.sin(x)),
    "reciprocal": lambda x: np.reciprocal(2 + np.expm1(x)),
    "sech": lambda x: 1 / np.cosh(x) ** 2,
    "gumbel": lambda x: np.exp(-np.exp(x)),
    "arctan": lambda x: np.arctan(np.exp(x)),
    "arctan2": lambda x: np.arctan2(np.sinh(x), 2),
    "tanh": lambda x: np.tanh(np.exp2(2 * x)),
    "high power": lambda x: 1 / (1 + x**30),
    "base": lambda x: 1 / (1 + 10**x),
    "root": lambda x: 1 / np.sqrt(1 + np.exp(x)),
    "logsumexp": lambda x: mg.logsumexp(np.stack([-np.exp(x), x / 50]), 0),
    "summed": lambda x: 1 / (1 + np.exp(np.stack([x, x])).sum(0)),
}


def curvature(function):
    return lambda x: mg.autograd.grad(function(x).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("name", FLATTENED)
def test_first_derivatives(name, device):
    function, x = FLATTENED[name], np.array(POINTS, float)
    with np.errstate(all="ignore"):
        expected = (function(x + 1e-6) - function(x - 1e-6)) / 2e-6
    assert_close(gradient(function, POINTS, device=device), expected, 1e-4, 1e-8)


@pytest.mark.parametrize("name", FLATTENED)
def test_second_derivatives(name):
    function, x = FLATTENED[name], np.array(POINTS, float)
    with np.errstate(all="ignore"):
        expected = (function(x + 1e-4) - 2 * function(x) + function(x - 1e-4)) / 1e-8
    assert_close(gradient(curvature(function), POINTS), expected, 1e-3, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", FLATTENED)
def test_compiled(name):
    compiled = mg.compile(FLATTENED[name])
    for _ in range(3):
        assert_close(gradient(compiled, POINTS), gradient(FLATTENED[name], POINTS), 1e-4, 1e-30)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.log(1 + np.exp(x)), 100),
        (lambda x: np.sqrt(np.exp(x)), 100),
        (lambda x: np.exp(x) ** 0.5, 100),
        (lambda x: np.log(e := np.exp(x)) + 1 / e, 100),
        (lambda x: 1 / (1 + 1 / np.expm1(x)), 0),
        (lambda x: 1 / (1 + np.exp(-np.log(x))), 0),
        (lambda x: 1 / (1 + x**-1), 0),
        (lambda x: 1 / (1 + np.exp(x)), np.nan),
    ],
)
def test_a_slope_that_infinity_hides_is_not_called_zero(function, x):
    assert np.isnan(gradient(function, [x])).all()


def test_other_graphs_keep_their_rules():
    x = leaf([1.0])
    square = x**2
    edges = square._node.edges
    (np.tanh(x) * square).sum().backward()
    assert square._node.edges is edges
