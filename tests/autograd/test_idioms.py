"""NumPy and SciPy as people write them: each gradient is right, or the call raises.

The oracle is finite differences of the same code on plain arrays.
"""

import cmath
import copy
import functools
import math
import operator
import statistics
import textwrap

import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
import scipy.special
import scipy.stats

import minigrad as mg

X = np.array([0.7, 1.3, 0.4])
NAMES = {module.__name__: module for module in (cmath, copy, functools, math, operator, scipy, statistics)}
NAMES |= {"np": np, "A": np.array([[2.0, 0.3, 0.1], [0.3, 1.5, 0.2], [0.1, 0.2, 1.0]]), "t": np.arange(3.0)}

# A line is an idiom of `x`. Its last statement is the result.
RIGHT = """
A @ x
x @ A
np.dot(A, x)
x.dot(A)
np.linalg.solve(A + np.diag(x), x)
np.linalg.inv(A * x)
np.linalg.cholesky(A + np.outer(x, x))
np.linalg.eigvalsh(A + np.diag(x))
np.linalg.lstsq(A, x)[0]
np.linalg.slogdet(A + np.diag(x))[1]
np.linalg.multi_dot([A, np.diag(x), A])
np.linalg.matrix_power(A * x, 3)
np.stack([x[0] * x[1], x[2]])
np.hstack([x[0], 1.0, x[1:]])
np.concatenate([[0.0], x])
np.concatenate(([x[0]], x))
np.column_stack([t, x])
np.block([[A, x[:, None]]])
np.append(x, x[0] ** 2)
np.append(t, x[0])
np.insert(x, 0, 1.0)
np.full_like(x, x[0])
np.linspace(x[0], x[1], 4)
np.interp(x, t, t**2)
np.interp([0.5, 1.5], t, x)
np.polyval(x, t)
np.polyval([x[0], 2.0], x)
np.where(t > 0, x, x[0] ** 2)
np.select([t > 1, t > 0], [x, x**2], 0.0)
np.clip(t, x[2], x[1])
np.average(t, weights=x)
np.trapezoid(x**2, t)
np.gradient(x**2)
np.convolve(x, t)
np.einsum("ij,j", A, x)
np.cross(x, t)
np.cov(x, t)
np.corrcoef(x, t)
np.median(x) + np.percentile(x, 30)
np.sort(x) * t
np.abs(np.fft.rfft(x))
np.add.outer(t, x)
np.maximum.accumulate(x)
np.apply_along_axis(np.sum, 0, A * x)
np.meshgrid(x, t)[0]
np.atleast_2d(x)
np.copy(x) * 2
copy.copy(x) * 2
sum(v**2 for v in x)
max(x) * min(x)
sorted(x)[1]
math.prod(x)
functools.reduce(operator.mul, x)
abs(x[0]) + pow(x[1], 2) + round(x[2])
x * int(x[1]) + math.floor(x[1]) + math.ceil(x[0])
x[0] if x[1] > x[2] else x[2]
np.float64(2) * x[0]
t[np.argmax(x)] * x
x * np.asarray(x, dtype=int)
scipy.special.expit(x) + scipy.special.gammaln(x) + scipy.special.erf(x)
scipy.sparse.csr_array(A) @ x
scipy.sparse.csr_matrix(A).dot(x)
K = np.exp(-((x[:, None] - x) ** 2)); K += 0.1 * np.eye(3); np.linalg.inv(K)
K = np.exp(A * x); K[np.diag_indices(3)] += x; K
K = np.tanh(A * x); np.fill_diagonal(K, 0); K
K = np.exp(A * x); K /= K.sum(axis=1, keepdims=True); K
K = np.exp(A * x); K.flat[::4] += 1; K
K = np.exp(A * x); K[0] -= K[1] * K[0, 0]; K[[1, 2]] = K[[2, 1]]; K
v = x + 1; v /= np.linalg.norm(v); v
v = np.sqrt(x); v -= v.mean(); v /= v.std(); v
y = np.exp(x); y[y > 2] = 2; y
y = np.exp(x); y[1:] *= y[:-1]; y
y = np.exp(x); y.sort(); y * t
y = np.exp(x); np.clip(y, 0, 3, out=y); y
y = x * 2; np.exp(y, out=y); np.log1p(y, out=y); y
y = np.exp(x); np.add.at(y, [0, 0, 2], y); y
y = np.exp(x); np.putmask(y, y > 3, 0); y
y = np.exp(x); np.copyto(y, x, where=t > 0); y
y = np.exp(x); y[0], y[1] = y[1], y[0]; y * t
q = x.copy(); p = -np.sin(q); q += 0.1 * p; p -= np.sin(q) * p; q += 0.1 * p; q
out = np.zeros_like(x); out[0] = x[1] ** 2; out[1] = out[0] * x[2]; out
out = np.zeros(2, like=x); out[:] = [x[0], x[1] * x[2]]; out
a = t.copy(); y = a * x; a += 1; y + a * x
"""
WITH_PANDAS = """
pd.Series(t) - x[0] * pd.Series(t + 1)
pd.Series(t) / x + pd.Series(t) ** x[0]
pd.DataFrame(A) * x
np.multiply(pd.Series(t), x)
np.maximum(x, pd.Series(t))
x @ pd.DataFrame(A)
"""
MAY_RAISE = """
np.array(x)
np.asarray(x) ** 2
np.asanyarray(x)
np.ascontiguousarray(x)
np.asfortranarray(x)
np.asarray_chkfinite(x)
np.require(x, float)
np.array([x[0] * x[1], x[2]])
np.array([[x[0], 0.0], [1.0, x[1]]])
np.array([x, x**2])
np.array([v**2 for v in x])
np.array(list(x), dtype=float)
np.array([x[0], x[1]], dtype=object).sum()
np.fromiter(x, float)
np.from_dlpack(x)
np.sum([x[0], x[1] ** 2])
np.mean([v**2 for v in x])
np.prod((x[0], x[1]))
np.max([x[0], x[1]])
np.exp([x[0], x[1]])
np.diag([x[0], x[1]])
np.dot([x[0], x[1]], [1.0, 2.0])
np.linalg.norm([x[0], x[1]])
np.linalg.det([[x[0], 1.0], [2.0, x[1]]])
np.vstack([[x[0], x[1]], [1.0, 2.0]])
np.polyval([x[0], x[1]], t)
np.where(t > 0, [x[0], x[1], x[2]], 0)
A @ [x[0], x[1], x[2]]
t * [x[0], x[1], x[2]]
A.dot(x)
t.dot(x)
t.clip(x[2], x[1])
np.r_[x[0], x]
np.c_[t, x]
np.full(3, x[0])
np.arange(x[0], 3.0)
np.pad(t, 1, constant_values=x[0])
np.vectorize(lambda v: v**2)(x)
np.poly1d([1.0, 2.0, 3.0])(x)
np.polynomial.Polynomial([1.0, 2.0, 3.0])(x)
np.polynomial.Polynomial(x)(t)
np.polynomial.legendre.legval(t, x)
np.polyfit(t, x, 1)
np.polymul(x, t)
np.i0(x)
np.emath.sqrt(x)
np.float64(x[0]) ** 2
np.random.default_rng(0).normal(x, 1.0)
np.random.default_rng(0).permutation(x)
np.ma.masked_values([1.0, -9.0, 3.0], -9.0) - x
np.ma.masked_values([1.0, -9.0, 3.0], -9.0) * x[0]
x - np.ma.masked_values([1.0, -9.0, 3.0], -9.0)
np.ma.masked_less(x, 0.5)
np.ma.array(x)
np.ma.getdata(x)
np.ma.sqrt(x)
np.ma.dot(A, x)
out = np.zeros(3); out[0] = x[0] ** 2; out
out = np.zeros(3); out[:] = x**2; out
out = np.zeros((2, 3)); out[1] = x; out
out = np.zeros(3); out[t > 0] = x[1:]; out
out = np.zeros(3); out[0] += x[0]; out
out = np.zeros(3); out += x; out
out = np.zeros(3); out.fill(x[0]); out
out = np.zeros(3); out.flat[:] = x; out
out = np.zeros(3); out.put([0], x[0]); out
out = np.zeros(3); np.add.at(out, [0, 0, 1], x); out
out = np.zeros(3); np.exp(x, out=out); out
out = np.eye(3); np.fill_diagonal(out, x); out
out = np.zeros(3); np.copyto(out, x); out
float(x[0]) ** 2
complex(x[0], x[1]).real
math.sin(x[0])
math.exp(-x[0] * x[1])
math.log(x[0]) + math.sqrt(x[1])
math.hypot(x[0], x[1])
math.pow(x[0], 2)
math.fsum(x)
math.dist(x, t)
math.lgamma(x[0])
cmath.exp(1j * x[0]).real
statistics.fmean(x)
statistics.NormalDist().cdf(x[0])
scipy.stats.norm.logpdf(x)
scipy.stats.norm.logpdf(t, x[0], x[1])
scipy.stats.norm(x[0], 1.0).cdf(t)
scipy.stats.poisson.logpmf(t, x)
scipy.stats.gamma.pdf(t + 1, x[0])
scipy.stats.multivariate_normal.logpdf(t, x, A)
scipy.stats.entropy(x)
scipy.stats.zscore(x) * t
scipy.stats.skew(x)
scipy.stats.pearsonr(x, t)[0]
scipy.special.logsumexp(x)
scipy.special.softmax(x)
scipy.special.j0(x)
scipy.special.betaln(x, 2.0)
scipy.linalg.solve(A, x)
scipy.linalg.solve_triangular(A, x)
scipy.linalg.cho_solve(scipy.linalg.cho_factor(A), x)
scipy.linalg.cholesky(A + np.diag(x))
scipy.linalg.expm(A * x)
scipy.linalg.norm(x)
scipy.linalg.det(A * x)
scipy.linalg.toeplitz(x)
scipy.linalg.block_diag(A, np.diag(x))
scipy.linalg.blas.ddot(x, t)
scipy.integrate.simpson(x)
scipy.integrate.trapezoid(x)
scipy.integrate.cumulative_trapezoid(x)
scipy.integrate.quad(lambda s: np.exp(-x[0] * s), 0, 1)[0]
scipy.integrate.odeint(lambda y, s: -x[0] * y, 1.0, t)
scipy.integrate.solve_ivp(lambda s, y: -y, (0, 1), x).y[:, -1]
scipy.interpolate.CubicSpline(t, x)(0.5)
scipy.interpolate.interp1d(t, t**2)(x)
scipy.optimize.brentq(lambda s: s**3 - x[0], 0, 2)
scipy.optimize.rosen(x)
scipy.signal.convolve(x, t)
scipy.signal.lfilter([1.0], [1.0, -0.5], x)
scipy.ndimage.gaussian_filter1d(x, 1.0)
scipy.fft.dct(x)
scipy.spatial.distance.cdist(x[None], A)
scipy.spatial.distance.euclidean(x, t)
scipy.sparse.csr_array(np.diag(x)) @ t
scipy.sparse.csr_array(A).multiply(x).toarray()
scipy.sparse.linalg.spsolve(scipy.sparse.csc_array(A), x)
"""
MAY_RAISE_WITH_PANDAS = """
pd.Series(x).rolling(2).mean().dropna().to_numpy()
pd.DataFrame({"a": x, "b": t}).a.to_numpy()
pd.DataFrame(A).dot(x).to_numpy()
(pd.DataFrame(A) @ x).to_numpy()
pd.Series(t).mul(x).to_numpy()
pd.DataFrame(A).assign(z=x).z.to_numpy()
"""


def loss_of(idiom):
    names = dict(NAMES)
    if "pd." in idiom:
        names["pd"] = pytest.importorskip("pandas", reason="needs pandas")
    *statements, result = idiom.split("; ")
    exec("def run(x):\n" + textwrap.indent("\n".join([*statements, f"return {result}"]), "    "), names)

    def loss(x):
        y = names["run"](x)
        y = y.to_numpy() if type(y).__module__.startswith("pandas") else y
        # The last term keeps the result on the tape, so that a cut could go unnoticed.
        return np.sum(np.sin(y)) + np.sum(x**2)

    return loss


def by_backward(loss):
    x = mg.tensor(X, requires_grad=True)
    loss(x).backward()
    return x.grad


def assert_right(loss, gradient):
    expected = [(loss(X + step) - loss(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7)


both_ways = pytest.mark.parametrize("differentiate", [by_backward, lambda loss: mg.grad(loss)(X)])


@both_ways
@pytest.mark.parametrize("idiom", RIGHT.strip().splitlines() + WITH_PANDAS.strip().splitlines())
def test_is_right(idiom, differentiate):
    loss = loss_of(idiom)
    assert_right(loss, differentiate(loss))


@both_ways
@pytest.mark.parametrize("idiom", MAY_RAISE.strip().splitlines() + MAY_RAISE_WITH_PANDAS.strip().splitlines())
def test_is_right_or_says_why_not(idiom, differentiate):
    loss = loss_of(idiom)
    assert np.isfinite(loss(X))
    try:
        gradient = differentiate(loss)
    except (TypeError, RuntimeError) as error:
        assert any(cause in str(error) for cause in ("keep the gradient", "cut the graph", "has no mask"))
    else:
        assert_right(loss, gradient)
