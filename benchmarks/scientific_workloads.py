"""Scientific programs, each written once for minigrad and JAX. The first seven follow GradBench's.

A workload takes a library and a random generator, and returns a function with its arguments, in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    np: Any  # NumPy's functions
    transforms: Any  # grad, jvp, vmap and the Jacobians
    control: Any  # scan and while_loop
    logsumexp: Any


Program = tuple[Callable[..., Any], list[Any]]
Workload = Callable[[Library, np.random.Generator], Program]
WORKLOADS: dict[str, Workload] = {}


def workload(name: str) -> Callable[[Workload], Workload]:
    return lambda function: WORKLOADS.setdefault(name, function)


@workload("Gaussian mixture")
def gmm(lib: Library, rng: np.random.Generator, n: int = 1000, k: int = 25, d: int = 10) -> Program:
    xp = lib.np

    def log_posterior(alpha: Any, means: Any, log_diagonals: Any, below: Any, x: Any) -> Any:
        factors = xp.tril(below, -1) + xp.exp(log_diagonals)[:, :, None] * xp.eye(d)
        whitened = xp.einsum("kij,nkj->nki", factors, x[:, None, :] - means)
        levels = alpha + log_diagonals.sum(axis=1) - 0.5 * (whitened**2).sum(axis=2)
        prior = -0.5 * (factors**2).sum() + log_diagonals.sum()
        return lib.logsumexp(levels, axis=1).sum() - n * lib.logsumexp(alpha) + prior

    shapes = (k,), (k, d), (k, d), (k, d, d), (n, d)
    return lib.transforms.grad(log_posterior, (0, 1, 2, 3)), [0.3 * rng.normal(size=s) for s in shapes]


@workload("Least squares")
def least_squares(lib: Library, rng: np.random.Generator, n: int = 1024, m: int = 128) -> Program:
    xp = lib.np

    def residual(coefficients: Any, t: Any) -> Any:
        fitted = t[:, None] ** xp.arange(m) @ coefficients
        return 0.5 * ((xp.sign(t) - fitted) ** 2).sum()

    return lib.transforms.grad(residual), [rng.normal(size=m), np.linspace(-1, 1, n)]


@workload("Log-sum-exp")
def log_sum_exp(lib: Library, rng: np.random.Generator, n: int = 10_000) -> Program:
    def total(x: Any) -> Any:
        top = x.max()
        return top + lib.np.log(lib.np.exp(x - top).sum())

    return lib.transforms.value_and_grad(total), [rng.normal(size=n)]


def _runge_kutta(slope: Callable[[Any], Any], y: Any, h: float) -> Any:
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    k4 = slope(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@workload("ODE")
def ode(lib: Library, rng: np.random.Generator, n: int = 1000, steps: int = 100) -> Program:
    xp = lib.np

    def last(x: Any) -> Any:
        def step(y: Any, _: Any) -> Any:
            return _runge_kutta(lambda y: x * xp.concatenate([xp.ones(1), y[:-1]]), y, 2 / steps), None

        return lib.control.scan(step, xp.zeros(n), None, length=steps)[0].sum()

    return lib.transforms.grad(last), [rng.uniform(size=n)]


@workload("k-means, Newton step")
def kmeans(lib: Library, rng: np.random.Generator, n: int = 1000, k: int = 10, d: int = 16) -> Program:
    def newton(centres: Any, points: Any) -> Any:
        def cost(centres: Any) -> Any:
            return ((points[:, None, :] - centres) ** 2).sum(axis=2).min(axis=1).sum()

        # The Hessian is diagonal, so one product with it gives all of it.
        slope, curvature = lib.transforms.jvp(lib.transforms.grad(cost), (centres,), (lib.np.ones((k, d)),))
        return centres - slope / curvature

    points = rng.normal(size=(n, d))
    return newton, [points[:k] * 0.5, points]


@workload("LSTM")
def lstm(lib: Library, rng: np.random.Generator, length: int = 256, width: int = 14) -> Program:
    xp = lib.np

    def sigmoid(x: Any) -> Any:
        return 1 / (1 + xp.exp(-x))

    def loss(weights: Any, biases: Any, ends: Any, text: Any) -> Any:
        def step(state: Any, pair: Any) -> Any:
            x, following = pair[0] * ends[0], []
            for (hidden, cell), w, b in zip(state, weights, biases, strict=True):
                forget, admit = sigmoid(x * w[0] + b[0]), sigmoid(hidden * w[1] + b[1])
                cell = cell * forget + admit * xp.tanh(hidden * w[3] + b[3])
                x = sigmoid(x * w[2] + b[2]) * xp.tanh(cell)
                following.append((x, cell))
            scores = x * ends[1] + ends[2]
            return following, (pair[1] * (scores - xp.log(xp.exp(scores).sum() + 2))).sum()

        start = [(xp.zeros(width), xp.zeros(width)) for _ in range(2)]
        return -lib.control.scan(step, start, (text[:-1], text[1:]))[1].mean()

    parameters = [rng.normal(size=shape) for shape in ((2, 4, width), (2, 4, width), (3, width))]
    return lib.transforms.grad(loss, (0, 1, 2)), [*parameters, rng.integers(0, 2, (length, width)) * 1.0]


@workload("Determinant by minors")
def determinant(lib: Library, rng: np.random.Generator, n: int = 5) -> Program:
    def minor(a: Any, columns: tuple[int, ...]) -> Any:
        row = n - len(columns)
        if len(columns) == 1:
            return a[row, columns[0]]
        others = (columns[:i] + columns[i + 1 :] for i in range(len(columns)))
        return sum((-1) ** i * a[row, columns[i]] * minor(a, rest) for i, rest in enumerate(others))

    return lib.transforms.grad(lambda a: minor(a, tuple(range(n)))), [rng.normal(size=(n, n))]


@workload("Hierarchical model")
def hierarchical(lib: Library, rng: np.random.Generator, n: int = 1000, groups: int = 85) -> Program:
    xp = lib.np

    def normal(x: Any, mean: Any, log_scale: Any) -> Any:
        return (-0.5 * ((x - mean) * xp.exp(-log_scale)) ** 2 - log_scale).sum()

    def log_density(top: Any, intercepts: Any, slopes: Any, group: Any, x: Any, y: Any) -> Any:
        prior = -0.5 * (top**2).sum() + normal(intercepts, top[0], top[1]) + normal(slopes, top[2], top[3])
        return prior + normal(y, intercepts[group] + slopes[group] * x, top[4])

    parameters = [rng.normal(size=size) for size in (5, groups, groups)]
    data = [rng.integers(0, groups, n), *rng.normal(size=(2, n))]
    return lib.transforms.value_and_grad(log_density, (0, 1, 2)), [*parameters, *data]


@workload("PINN")
def pinn(lib: Library, rng: np.random.Generator, n: int = 256, width: int = 32) -> Program:
    """Burgers' equation."""
    xp, grad = lib.np, lib.transforms.grad

    def loss(weights: list[Any], times: Any, places: Any) -> Any:
        w1, b1, w2, b2, w3 = weights

        def u(t: Any, x: Any) -> Any:
            return xp.tanh(xp.tanh(xp.stack([t, x]) @ w1 + b1) @ w2 + b2) @ w3

        def residual(t: Any, x: Any) -> Any:
            return grad(u, 0)(t, x) + u(t, x) * grad(u, 1)(t, x) - 0.01 / math.pi * grad(grad(u, 1), 1)(t, x)

        start = lib.transforms.vmap(u)(xp.zeros(n), places) + xp.sin(math.pi * places)
        return (lib.transforms.vmap(residual)(times, places) ** 2).mean() + (start**2).mean()

    shapes = (2, width), (width,), (width, width), (width,), (width,)
    weights = [rng.normal(size=shape) / math.sqrt(shape[0]) for shape in shapes]
    return grad(loss), [weights, rng.uniform(size=n), rng.uniform(-1, 1, n)]


@workload("Heat stencil")
def stencil(lib: Library, rng: np.random.Generator, n: int = 64, steps: int = 50) -> Program:
    xp = lib.np

    def misfit(conductivity: Any, start: Any, target: Any) -> Any:
        def step(u: Any, _: Any) -> Any:
            edged = xp.pad(u, 1)
            around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
            return u + conductivity * (around - 4 * u), None

        return ((lib.control.scan(step, start, None, length=steps)[0] - target) ** 2).mean()

    return lib.transforms.grad(misfit), [rng.uniform(0.05, 0.2, (n, n)), *rng.normal(size=(2, n, n))]


@workload("Gaussian process")
def gaussian_process(lib: Library, rng: np.random.Generator, n: int = 64) -> Program:
    xp = lib.np

    def evidence(logs: Any, x: Any, y: Any) -> Any:
        length, signal, noise = xp.exp(logs)
        distances = ((x[:, None] - x[None, :]) ** 2).sum(axis=-1)
        factor = xp.linalg.cholesky(signal * xp.exp(-distances / (2 * length**2)) + noise * xp.eye(n))
        return -0.5 * (xp.linalg.solve(factor, y) ** 2).sum() - xp.log(xp.diagonal(factor)).sum()

    return lib.transforms.value_and_grad(evidence), [np.zeros(3), rng.normal(size=(n, 2)), rng.normal(size=n)]


@workload("Rosenbrock's Hessian")
def rosenbrock(lib: Library, rng: np.random.Generator, n: int = 100) -> Program:
    def valley(x: Any) -> Any:
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return lib.transforms.hessian(valley), [rng.normal(size=n)]


@workload("N bodies")
def bodies(lib: Library, rng: np.random.Generator, n: int = 32, steps: int = 100) -> Program:
    xp = lib.np

    def energy(x: Any) -> Any:
        return -0.5 * (1 / xp.sqrt(((x[:, None] - x) ** 2).sum(axis=-1) + 0.1)).sum()

    def leapfrog(state: Any, _: Any) -> Any:
        x = state[0] + 0.001 * state[1]
        return (x, state[1] - 0.001 * lib.transforms.grad(energy)(x)), None

    return lambda x, v: lib.control.scan(leapfrog, (x, v), None, length=steps)[0], [
        *rng.normal(size=(2, n, 3))
    ]


@workload("Logistic regression by Newton")
def newton(lib: Library, rng: np.random.Generator, n: int = 500, d: int = 10) -> Program:
    xp = lib.np

    def fit(x: Any, y: Any) -> Any:
        def loss(w: Any) -> Any:
            return xp.logaddexp(0, -y * (x @ w)).sum() + 0.5 * w @ w

        def step(state: Any) -> Any:
            change = xp.linalg.solve(
                lib.transforms.hessian(loss)(state[0]), lib.transforms.grad(loss)(state[0])
            )
            return state[0] - change, abs(change).max()

        return lib.control.while_loop(lambda state: state[1] > 1e-8, step, (xp.zeros(d), xp.ones(())))[0]

    x = rng.normal(size=(n, d))
    return fit, [x, np.sign(x @ rng.normal(size=d) + rng.normal(size=n))]
