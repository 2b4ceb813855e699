"""Functions with one planted bug each, and awkward functions whose gradients are right."""

import os
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import minigrad as mg
from minigrad.testing import check_function, strategies

SEEDS = range(int(os.environ.get("MINIGRAD_SEEDS", "1")))


class Case(NamedTuple):
    function: Any
    arguments: tuple = ()
    options: dict | None = None

    def check(self, seed, **options):
        check_function(self.function, *self.arguments, seed=seed, **(self.options or {}), **options)


def op(value, rule, *arguments, jvp=None, **options):
    """A `Function` of one or two inputs. `rule` takes the cotangent and the inputs."""

    class Unary(mg.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, g):
            return rule(g, *ctx.saved_tensors)

    class Binary(Unary):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return value(x, y)

    function = Binary if rule.__code__.co_argcount == 3 else Unary
    if jvp is not None:
        function.jvp = staticmethod(lambda ctx, *tangents: jvp(*tangents, *ctx.saved_tensors))
    return Case(function, arguments, options)


def between(low, high):
    return strategies.tensors(min_value=low, max_value=high)


def constant(x):
    return x.detach() if isinstance(x, mg.Tensor) else x


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def softmax_rule(g, x):
    return softmax(x) * (g - (g * softmax(x)).sum(-1, keepdims=True))


def in_float32(function):
    return lambda x: function(x.astype(np.float32)).astype(x.dtype)


def norm(x):
    return np.sqrt((x * x).sum())


def logsumexp(x):
    return x.max() + np.log(np.exp(x - x.max()).sum())


def standardized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def _doubles_its_input(g, x):
    x *= 2
    return g * x


def _reuses_a_changed_cotangent(g, x, y):
    g *= y
    return g, g * x


def _squares_in_place(x):
    x *= x
    return x


def _last_write_wins(g, x):
    grad = np.zeros_like(x)
    grad[[0, 0, 1]] = g
    return grad


def _skips_the_last_element(g, x):
    grad = (2 * g * x).flatten()
    grad[max(4, grad.size - 1) :] = 0
    return grad.reshape(x.shape)


_latest = {}


def _saves_in_a_global(x):
    _latest["slope"] = np.cos(x)
    return np.sin(x)


VECTORS = strategies.tensors(strategies.shapes(1, 1, 2))
SQUARES = strategies.tensors((3, 3))
COMPLEX = strategies.tensors(dtype=np.complex128)
LENGTHS = between(3e-10, 6e-10)
_noise = np.random.default_rng(0)

BUGS = {
    "a clipped cotangent": op(np.sin, lambda g, x: np.clip(g, -10, 10) * np.cos(x)),
    # Size of the error
    "wrong sign at scale 1e-9": op(lambda x: 1e-9 * x**3, lambda g, x: -3e-9 * x**2 * g),
    "wrong factor at scale 1e-25": op(lambda x: 1e-25 * np.sin(x), lambda g, x: 2e-25 * np.cos(x) * g),
    "1% too large": op(np.sin, lambda g, x: 1.01 * g * np.cos(x)),
    "0.1% too small": op(np.tanh, lambda g, x: 0.999 * g * (1 - np.tanh(x) ** 2)),
    "a constant of four digits": op(lambda x: np.sin(np.pi * x), lambda g, x: 3.142 * g * np.cos(np.pi * x)),
    "1% under an offset of 1e9": op(lambda x: 1e9 + x**2, lambda g, x: 2.02 * g * x),
    "1% under float32 noise": op(in_float32(np.sin), lambda g, x: 1.01 * g * np.cos(x)),
    "wrong power of a tiny length": op(
        lambda r: (3.4e-10 / r) ** 6, lambda g, r: -6 * g * (3.4e-10 / r) ** 7 / r, LENGTHS
    ),
    "a small term left out": op(lambda x: x + 1e-4 * x**3, lambda g, x: g),
    "wrong phase of a fast wave": op(
        lambda x: np.sin(1e3 * x), lambda g, x: 1e3 * g * np.cos(1e3 * x + 0.01)
    ),
    # Where it is
    "NaN at 0": op(lambda x: np.sinc(x / np.pi), lambda g, x: g * (x * np.cos(x) - np.sin(x)) / x**2),
    "NaN at 1": op(lambda x: (x - 1) ** 3, lambda g, x: 3 * g * (x - 1) ** 3 / (x - 1)),
    "NaN on a kink": op(np.abs, lambda g, x: g * x / abs(x)),
    "NaN at the tip of a cone": op(norm, lambda g, x: g * x / norm(x)),
    "a product that divides by its zeros": op(np.prod, lambda g, x: g * np.prod(x) / x),
    "outside the slopes of a kink": op(np.abs, lambda g, x: g * (np.sign(x) + 2 * (x == 0))),
    "both branches at their border": op(
        lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        lambda g, x: g * (x >= 0) + g * (x <= 0) * np.exp(np.minimum(x, 0)),
        order=1,
    ),
    "overflow in softplus's rule": op(
        lambda x: np.logaddexp(0, x), lambda g, x: g * np.exp(x) / (1 + np.exp(x))
    ),
    "overflow in softplus's value": op(lambda x: np.log1p(np.exp(x)), lambda g, x: g * sigmoid(x)),
    "overflow on the negative side": op(sigmoid, lambda g, x: g * np.exp(-x) / (1 + np.exp(-x)) ** 2),
    "overflow in float32 only": op(
        lambda x: np.logaddexp(0, x),
        lambda g, x: g * np.exp(np.minimum(x, 500)) / (1 + np.exp(np.minimum(x, 500))),
    ),
    "wrong tail beyond 3": op(np.tanh, lambda g, x: g * (1 - np.tanh(x) ** 2) * (abs(x) < 3)),
    "a clip that is forgotten": op(lambda x: np.clip(x, 0, 6), lambda g, x: g * (x > 0)),
    "a gradient that is clipped": op(np.square, lambda g, x: g * np.clip(2 * x, -1e3, 1e3)),
    "wrong series near 0": op(np.sin, lambda g, x: g * np.where(abs(x) < 1e-3, x, np.cos(x))),
    "wrong for negative inputs": op(lambda x: x * abs(x), lambda g, x: 2 * g * x),
    "straight through a staircase": op(np.floor, lambda g, x: g),
    # Ties
    "each tied maximum takes all": op(np.max, lambda g, x: g * (x == x.max()), VECTORS),
    "neither tied operand takes any": op(np.maximum, lambda g, x, y: (g * (x > y), g * (y > x))),
    # Dtypes and memory
    "float32 promoted": op(lambda x: x * np.sqrt(2), lambda g, x: g * np.sqrt(2)),
    "float64 demoted": op(lambda x: np.sin(x).astype(np.float32), lambda g, x: g * np.cos(x)),
    "a rule in float16": op(np.sin, lambda g, x: g * np.cos(x).astype(np.float16)),
    "a rule that assumes C order": op(np.square, lambda g, x: 2 * g * x.ravel("K").reshape(x.shape), order=1),
    "a value that assumes C order": op(lambda x: x.ravel("K").reshape(x.shape) ** 2, lambda g, x: 2 * g * x),
    "a rule that changes its input": op(np.square, _doubles_its_input),
    "a value that changes its input": op(_squares_in_place, lambda g, x: 2 * g * x),
    "a cotangent that is changed and reused": op(np.multiply, _reuses_a_changed_cotangent),
    "a slope kept in a global": op(_saves_in_a_global, lambda g, x: g * _latest["slope"], order=1),
    "a random rule": op(np.sin, lambda g, x: g * np.cos(x) * _noise.normal(1, 0.01, x.shape)),
    # Complex numbers
    "missing conjugate": op(np.square, lambda g, z: 2 * g * z, COMPLEX),
    "missing conjugate of a real input's phase": op(
        lambda x: np.exp(1j * x), lambda g, x: (g * 1j * np.exp(1j * x)).real
    ),
    "imaginary part dropped": op(lambda z: abs(z) ** 2, lambda g, z: 2 * g * z.real, COMPLEX),
    # Structure
    "mean in place of sum when broadcasting": op(np.add, lambda g, x, y: (g, g * (y.size / max(g.size, 1)))),
    "swapped gradients": op(np.subtract, lambda g, x, y: (-g, g)),
    "no gradient for one input": op(np.multiply, lambda g, x, y: (g * y, None)),
    "cotangent ignored": op(np.sin, lambda g, x: np.cos(x)),
    "cotangent's sign lost": op(np.sin, lambda g, x: abs(g) * np.cos(x)),
    "only the diagonal of a Jacobian": op(softmax, lambda g, x: g * softmax(x) * (1 - softmax(x)), VECTORS),
    "missing transpose": op(np.matmul, lambda g, x, y: (g @ y, x.T @ g), SQUARES, SQUARES),
    "running sum in the wrong direction": op(np.cumsum, lambda g, x: np.cumsum(g), VECTORS),
    "mean over the first axis only": op(
        lambda x: x.sum() / max(x.size, 1), lambda g, x: g * np.ones_like(x) / max(x.shape[:1] or (1,))
    ),
    "repeated indices overwrite": op(lambda x: x[[0, 0, 1]], _last_write_wins, VECTORS),
    "a permutation that is not inverted": op(np.sort, lambda g, x: g[np.argsort(x)], VECTORS),
    "the last of many elements skipped": op(np.square, _skips_the_last_element),
    "a rule that fails on 0-d input": op(np.square, lambda g, x: 2 * g * x[:]),
    "a cut graph": Case(lambda x: x * x.detach()),
    # Higher orders and other modes
    "wrong second order": op(lambda x: x**3, lambda g, x: 3 * g * x * constant(x)),
    "second order cut from the cotangent": op(np.sin, lambda g, x: constant(g) * np.cos(x)),
    "another value under create_graph": op(
        np.sin, lambda g, x: g * np.cos(x) * (1 + isinstance(g, mg.Tensor))
    ),
    "wrong jvp": op(np.sin, lambda g, x: g * np.cos(x), jvp=lambda t, x: -t * np.cos(x)),
    "jvp that ignores its tangent": op(
        np.sin, lambda g, x: g * np.cos(x), jvp=lambda t, x: np.cos(x) * (t != 0), order=1
    ),
    "jvp that is NaN at 0": op(np.square, lambda g, x: 2 * g * x, jvp=lambda t, x: 2 * t * x * x / x),
    "jvp that takes only one tangent": op(
        np.add, lambda g, x, y: (g, g), jvp=lambda s, t, x, y: np.where(s != 0, s, t)
    ),
    "wrong value with its own right gradient": op(np.sin, lambda g, x: g * np.cos(x), reference=np.tanh),
    "wrong value at scale 1e-12": op(
        lambda x: 1e-12 * x, lambda g, x: 1e-12 * g, reference=lambda x: 2e-12 * x
    ),
    # Slips in familiar ops
    "huber with the wrong threshold": op(
        lambda x: np.where(abs(x) < 5, x * x / 2, 5 * abs(x) - 12.5), lambda g, x: g * np.clip(x, -4, 4)
    ),
    "leaky slope of 0.01 for 0.02": op(
        lambda x: np.where(x > 0, x, 0.02 * x), lambda g, x: g * ((x > 0) + 0.01 * (x <= 0))
    ),
    "an epsilon in the rule only": op(np.log, lambda g, x: g / (x + 1e-8)),
    "exact gelu with the approximate rule": op(
        lambda x: x * special.ndtr(x),
        lambda g, x: g * (sigmoid(1.702 * x) * (1 + 1.702 * x * (1 - sigmoid(1.702 * x)))),
        order=1,
    ),
    "softmax without its shift in the rule": op(
        logsumexp, lambda g, x: g * np.exp(x) / np.exp(x).sum(), VECTORS
    ),
    "variance with n for n - 1": op(
        lambda x: x.var(ddof=1), lambda g, x: 2 * g * (x - x.mean()) / x.size, VECTORS
    ),
    "statistics taken as constants": op(standardized, lambda g, x: g / np.sqrt(x.var() + 1e-5), VECTORS),
    "power rule that divides by the base": op(lambda x: x**4, lambda g, x: 4 * g * x**4 / x),
    "arctan2 with the wrong sign for x": op(
        np.arctan2, lambda g, y, x: (g * x / (x * x + y * y), g * y / (x * x + y * y))
    ),
    "roll in the same direction": op(lambda x: np.roll(x, 1), lambda g, x: np.roll(g, 1), VECTORS),
    "determinant's inverse not transposed": op(
        np.linalg.det, lambda g, x: g * np.linalg.det(x) * np.linalg.inv(x), SQUARES
    ),
    "fft undone without its factor": op(
        np.fft.fft, lambda g, z: np.fft.ifft(g), strategies.tensors((4,), np.complex128)
    ),
    "degrees for radians": op(lambda x: np.sin(np.deg2rad(x)), lambda g, x: g * np.cos(np.deg2rad(x))),
    "log cosh that overflows": op(lambda x: np.logaddexp(x, -x), lambda g, x: g * np.sinh(x) / np.cosh(x)),
    "hard swish's upper piece": op(
        lambda x: x * np.clip(x + 3, 0, 6) / 6, lambda g, x: g * (x > -3) * (2 * x + 3) / 6
    ),
    "slope cast to an integer": op(np.square, lambda g, x: g * (2 * x).astype(int), order=1),
    "small gradients flushed to zero": op(lambda x: x**3, lambda g, x: 3 * g * x * x * (x * x > 1e-4)),
    "distance that is NaN between equal points": op(
        lambda x, y: norm(x - y), lambda g, x, y: (g * (x - y) / norm(x - y), g * (y - x) / norm(x - y))
    ),
    "asymptote used too soon": op(
        np.arcsinh, lambda g, x: g / np.where(abs(x) > 10, abs(x), np.sqrt(1 + x * x))
    ),
    "remainder without its divisor's gradient": op(np.remainder, lambda g, x, y: (g, 0 * g)),
}

RIGHT = {
    "offset of 1e6": op(lambda x: 1e6 + x**2, lambda g, x: 2 * g * x),
    "offset that is taken off again": op(lambda x: (1e8 + x**2) - 1e8, lambda g, x: 2 * g * x),
    "scale 1e-20": op(lambda x: 1e-20 * x**3, lambda g, x: 3e-20 * x**2 * g),
    "scale 1e20": op(lambda x: 1e20 * np.sin(x), lambda g, x: 1e20 * np.cos(x) * g),
    "tiny lengths": Case(lambda r: (3.4e-10 / r) ** 12 - (3.4e-10 / r) ** 6, (LENGTHS,)),
    "huge lengths": Case(lambda r: 1e20 / r, (between(1e10, 1e12),)),
    "steep": op(lambda x: np.tanh(1e4 * x), lambda g, x: 1e4 * g * (1 - np.tanh(1e4 * x) ** 2)),
    "oscillating": op(lambda x: np.sin(1e4 * x), lambda g, x: 1e4 * g * np.cos(1e4 * x)),
    "computed in float32": op(in_float32(np.tanh), lambda g, x: g * (1 - np.tanh(x) ** 2)),
    "one term in float32": op(lambda x: x + in_float32(np.sin)(x), lambda g, x: g + g * np.cos(x)),
    "value that cancels": op(lambda x: 1 - np.cos(x), lambda g, x: g * np.sin(x)),
    "constant but for rounding": Case(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1),
    "softplus": op(
        lambda x: np.logaddexp(0, x),
        lambda g, x: g / (1 + np.exp(-x)),
        reference=lambda x: np.log1p(np.exp(x)),
    ),
    "softmax": op(softmax, softmax_rule, VECTORS),
    "exp": op(np.exp, lambda g, x: g * np.exp(x)),
    "gaussian": op(lambda x: np.exp(-x * x), lambda g, x: -2 * g * x * np.exp(-x * x)),
    "rule that cancels near 0": op(
        lambda x: np.sinc(x / np.pi),
        lambda g, x: g * np.where(x == 0, 0, (x * np.cos(x) - np.sin(x)) / x**2),
        order=1,
    ),
    "relu with slope 0 at 0": op(lambda x: np.maximum(x, 0), lambda g, x: g * (x > 0)),
    "relu with slope 0.3 at 0": op(lambda x: np.maximum(x, 0), lambda g, x: g * ((x > 0) + 0.3 * (x == 0))),
    "first tied operand takes all": op(np.maximum, lambda g, x, y: (g * (x >= y), g * (y > x))),
    "modes that differ at a kink": op(
        lambda x: np.maximum(x, 0), lambda g, x: g * (x > 0), jvp=lambda t, x: t * (x >= 0)
    ),
    "first order only": op(np.sin, lambda g, x: g * np.cos(constant(x)), order=1),
    "median": Case(np.median, (VECTORS,)),
    "staircase": op(np.floor, lambda g, x: 0 * g),
    "sawtooth": op(lambda x: x % 1, lambda g, x: g),
    "log, half outside its domain": op(np.log, lambda g, x: g / x),
    "sqrt, with an infinite slope": op(np.sqrt, lambda g, x: g / (2 * np.sqrt(x))),
    "pole": op(np.divide, lambda g, x, y: (g / y, -g * x / y**2)),
    "fractional power": op(lambda x: abs(x) ** 1.5, lambda g, x: 1.5 * g * np.sign(x) * abs(x) ** 0.5),
    "conjugate": op(np.square, lambda g, z: 2 * g * z.conj(), COMPLEX),
    "rule that works in its cotangent": op(np.negative, lambda g, x: g.__imul__(-1)),
    "python branch on data": Case(lambda x: x**2 if x.sum() > 0 else np.sin(x)),
    "shape that depends on data": Case(lambda x: x[x > 0] ** 2),
    "inverse": Case(np.linalg.inv, (SQUARES,)),
    "huber": op(lambda x: np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5), lambda g, x: g * np.clip(x, -1, 1)),
    "gelu by erf": op(
        lambda x: x * (1 + special.erf(x / 2**0.5)) / 2,
        lambda g, x: g * (special.ndtr(x) + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5),
        order=1,
    ),
    "log gamma": op(special.gammaln, lambda g, x: g * special.digamma(x), order=1),
    "bessel": op(special.j0, lambda g, x: -g * special.j1(x), order=1),
    "tan": op(np.tan, lambda g, x: g / np.cos(x) ** 2),
    "arcsin": op(np.arcsin, lambda g, x: g / np.sqrt(1 - x * x)),
    "cube root": op(np.cbrt, lambda g, x: g / (3 * np.cbrt(x) ** 2)),
    "entropy": op(special.entr, lambda g, x: -g * (1 + np.log(x))),
    "chirp": op(lambda x: np.sin(x * x), lambda g, x: 2 * g * x * np.cos(x * x)),
    "sine of the reciprocal": op(lambda x: np.sin(1 / x), lambda g, x: -g * np.cos(1 / x) / x**2),
    "double exponential": op(lambda x: np.exp(np.exp(x)), lambda g, x: g * np.exp(x + np.exp(x))),
    "high power": op(lambda x: x**31, lambda g, x: 31 * g * x**30),
    "expanded polynomial": op(
        lambda x: x**4 - 4 * x**3 + 6 * x**2 - 4 * x + 1, lambda g, x: 4 * g * (x - 1) ** 3
    ),
    "arctan2": op(np.arctan2, lambda g, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y))),
    "log of summed exponentials": op(logsumexp, lambda g, x: g * softmax(x), VECTORS),
    "standardized": Case(standardized, (VECTORS,)),
    "planck's law": Case(lambda w: 1.19e-16 / w**5 / np.expm1(2.5e-6 / w), (between(2e-7, 3e-6),)),
    "table lookup": Case(lambda x: np.interp(x, [-3.0, 0, 0.5, 1, 4], [2.0, -1, 0, 5, 3])),
    "rounded to three places": op(lambda x: np.round(x, 3), lambda g, x: 0 * g),
    "unit vector": Case(lambda x: x / np.maximum(np.linalg.norm(x), 1e-12), (VECTORS,)),
}
