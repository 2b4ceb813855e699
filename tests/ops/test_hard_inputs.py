"""Values at which the obvious formula fails although the answer is plain. Inputs are float32."""

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import assert_close, gradient, leaf

INF, NAN = np.inf, np.nan


def slope_of(function):
    return lambda x: mg.autograd.grad(function(x).sum(), x, create_graph=True)[0]


VALUES = {
    "mean of huge": (mg.mean, [3e38, 3e38], 3e38),
    "masked mean of huge": (lambda x: mg.mean(x, where=x > 0), [3e38, 3e38, -1], 3e38),
    "std of huge": (mg.std, [3e19, -3e19], 3e19),
    "std of tiny": (mg.std, [3e-25, -3e-25], 3e-25),
    "masked std of huge": (lambda x: mg.std(x, where=x != 0), [3e19, -3e19, 0], 3e19),
    "var of many large": (mg.var, [1e19, -1e19] * 8, 1e38),
    "var of a large constant": (mg.var, [1e7 + 1] * 7, 0.0),
    "var under a large mean": (mg.var, [1e7 + 1, 1e7 + 2], 0.25),
    "prod through overflow": (mg.prod, [1e30, 1e30, 1e-30, 1e-30], 1.0),
    "prod through underflow": (mg.prod, [0.5] * 300 + [2] * 301, 2.0),
}

GRADIENTS = {
    "tanh, saturated": (mg.tanh, [10, 200], [np.cosh(10.0) ** -2, 0]),
    "tanh, second order": (slope_of(mg.tanh), [10, 200], [-2 * np.tanh(10.0) * np.cosh(10.0) ** -2, 0]),
    "expm1, far below": (mg.expm1, [-30], [np.exp(-30.0)]),
    "logaddexp of huge": (lambda x: mg.logaddexp(x[0], x[1]), [1e8, 1e8], [0.5, 0.5]),
    "logaddexp of -inf": (lambda x: mg.logaddexp(mg.logaddexp(x[0], x[1]), x[2]), [-INF, -INF, 1], [0, 0, 1]),
    "hypot of huge": (lambda x: mg.hypot(x[0], x[1]), [3e19, 4e19], [0.6, 0.8]),
    "hypot at 0": (lambda x: mg.hypot(x[0], x[1]) ** 2, [0, 0], [0, 0]),
    "arctan2 of tiny": (lambda x: mg.arctan2(x[0], x[1]), [3e-25, 4e-25], [1.6e24, -1.2e24]),
    "arcsinh of huge": (mg.arcsinh, [1e30], [1e-30]),
    "arccosh of huge": (mg.arccosh, [1e30], [1e-30]),
    "quotient of huge": (lambda x: x[0] / x[1], [1e30, 1e25], [1e-25, -1e-20]),
    "powers at 0": (lambda x: x ** [0, 1, 2], [0], [1]),
    "powers at 0, second order": (slope_of(lambda x: x ** [0, 1, 2]), [0], [2]),
    "scalar powers at 0, second order": (slope_of(lambda x: x**0 + x**1 + x**2.0), [0], [2]),
    "unsigned exponents": (lambda x: x ** mg.tensor([0, 1], mg.uint8, device=x.device), [2], [1]),
    "exponent of 0": (lambda x: 0.0**x, [2], [0]),
    "prod with a zero": (mg.prod, [0, 4, 5], [20, 0, 0]),
    "prod with two zeros, second order": (slope_of(mg.prod), [0, 0, 5], [5, 5, 0]),
    "prod that underflows": (mg.prod, [1e-30, 1e-30], [1e-30, 1e-30]),
    "cumprod with a zero": (mg.cumprod, [2, 0, 3], [1, 8, 0]),
    "std of huge": (mg.std, [3e19, -3e19], [0.5, -0.5]),
    "std of a constant": (lambda x: mg.std(x) ** 2, [1e7 + 1] * 3, [0, 0, 0]),
    "var under a large mean": (mg.var, [1e7 + 1, 1e7 + 2], [-0.5, 0.5]),
    "max, tied": (mg.max, [3, 3], [0.5, 0.5]),
    "min along an axis, tied": (lambda x: x.min(axis=0), [3, 3, 4], [0.5, 0.5, 0]),
    "max of NaN": (mg.max, [1, NAN], [0, 1]),
    "maximum with itself": (lambda x: mg.maximum(x, x), [3], [1]),
    "the loser of maximum": (lambda x: mg.maximum(mg.sqrt(x), 1), [0, 4], [0, 0.25]),
    "fmax past NaN": (lambda x: mg.fmax(mg.sqrt(x), 1), [-1, 4], [0, 0.25]),
    "a step of a pole": (lambda x: mg.floor(mg.sqrt(x)), [0], [0]),
    "abs at 0": (mg.abs, [0], [0]),
}


@pytest.mark.parametrize(("function", "values", "expected"), VALUES.values(), ids=VALUES)
def test_values(function, values, expected, device):
    result = function(leaf(values, device, mg.float32))
    assert result.dtype == np.float32
    assert_close(result, expected, 1e-5)


@pytest.mark.parametrize(("function", "values", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradients(function, values, expected, device):
    assert_close(gradient(function, values, device=device), expected, 1e-5)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_reductions_add_up_in_float32(dtype, device):
    x = mg.ones((5120, 2), dtype, device=device)
    results = [x.sum(0)[0], x.cumsum(0)[-1, 0], (x * 256).mean(0)[0], (x * [1, -1] * 128).astype(dtype).var()]
    assert [(y.dtype, y.item()) for y in results] == [(dtype, value) for value in (5120, 5120, 256, 128**2)]


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: np.sum(abs(np.fft.fft(x)) ** 2), np.ones(4), 8 * np.eye(4)),
        (lambda x: np.sum(np.cos(abs(x))), np.zeros(2), -np.eye(2)),
        (lambda x: np.linalg.norm(x - 1) ** 2, np.ones(2), 2 * np.eye(2)),
        (lambda x: np.hypot(x[0], x[1]) ** 2, np.zeros(2), 2 * np.eye(2)),
        (lambda x: np.std(x) ** 2, np.ones(2), np.eye(2) - 0.5),
        (lambda x: np.linalg.norm(x), np.zeros(2), np.zeros((2, 2))),
    ],
)
def test_smooth_functions_of_a_magnitude_have_their_hessian_at_zero(function, at, expected, device):
    assert_close(mg.hessian(function)(mg.tensor(at, device=device)), expected, atol=1e-12)


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2, np.fmax, np.fmin])
def test_reduce_shares_a_tie_equally(ufunc, device):
    assert_close(gradient(ufunc.reduce, [1e8] * 3, device=device), [1 / 3] * 3)


@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum, np.fmax, np.fmin])
@pytest.mark.parametrize("best", [2.0, np.inf])
def test_ties_of_an_extreme_at_repeated_indices_share_equally(ufunc, best, device):
    sign = 1 if ufunc in (np.maximum, np.fmax) else -1

    def combined(target, values):
        ufunc.at(target, [0, 0, 0, 0, 1, 1, 1], values)
        return target

    target = mg.tensor(sign * np.array([best, 0, 5]), device=device)
    values = mg.tensor(sign * np.array([best, best, 1, best, best, best, best]), device=device)
    result, pullback = mg.vjp(combined, target, values)
    assert (sign * result).tolist() == [best, best, 5]
    to_target, to_values = pullback(mg.tensor([4.0, 6.0, 7.0], device=device))
    assert to_target.tolist() == [1, 0, 7]
    assert to_values.tolist() == [1, 1, 0, 1, 2, 2, 2]
