"""Seeded programs of the ops that fuse, with their gradients, against eager."""

import math

import numpy as np
import pytest

import minigrad as mg
from minigrad._compiler.fusion import cpu, epilogues, groups, lowering
from tests.compiler.building import Built, assert_as_eager, fused_only

pytestmark = pytest.mark.slow
SIZES = (1, 2, 3, 4, 5, 7, 12, 16, 19, 37)
EDGES = (np.nan, np.inf, -np.inf, -0.0, 0.0)


def pick(rng, items):
    return items[rng.integers(len(items))]


def some_axes(rng, x):
    return tuple(axis for axis in range(x.ndim) if rng.random() < 0.5) or (x.ndim - 1,)


def some_slices(rng, x):
    def one(n):
        start = int(rng.integers(n))
        return pick(
            rng,
            [
                slice(None),
                slice(start, None),
                slice(start + 1),
                slice(start, None, 2),
                slice(start, None, -1),
                slice(None, None, -3),
            ],
        )

    return tuple(map(one, x.shape))


def reshaped(rng, x):
    factors = [n for n in range(1, x.size + 1) if x.size % n == 0]
    return x.reshape(pick(rng, [(-1,), (-1, x.shape[-1]), (x.shape[0], -1), (pick(rng, factors), -1)]))


def reduced(rng, x):
    reduce = pick(rng, [np.sum, np.sum, np.max, np.min])
    return np.atleast_1d(reduce(x, some_axes(rng, x), keepdims=bool(rng.integers(2))))


def assigned(rng, x, y):
    key, z = some_slices(rng, x), x.detach().copy()
    z[key] = y.detach()[key]
    return z + x


# On small whole numbers these round nothing, so ties and comparisons agree with eager's.
EXACT = [
    lambda rng, x, y: x + y,
    lambda rng, x, y: x * y,
    lambda rng, x, y: 3 - x * 0.5,
    lambda rng, x, y: np.where(x > y, x, -y),
    lambda rng, x, y: np.maximum(x, y),
    lambda rng, x, y: abs(x) * (y <= 1),
    lambda rng, x, y: x.astype(pick(rng, [np.float32, np.float64])),
    lambda rng, x, y: x - pick(rng, [np.sum, np.max])(y, some_axes(rng, y), keepdims=True),
    lambda rng, x, y: x * (y > 0).sum(-1, keepdims=True).astype(x.dtype),
    lambda rng, x, y: np.where((y > 1).any(some_axes(rng, y), keepdims=True), x, 2),
    lambda rng, x, y: reduced(rng, x),
]
MOVES = [
    lambda rng, x, y: x[some_slices(rng, x)],
    lambda rng, x, y: x[key := some_slices(rng, x)] + y[key],
    lambda rng, x, y: x + y[..., int(rng.integers(y.shape[-1])), None],
    lambda rng, x, y: x.transpose(tuple(map(int, rng.permutation(x.ndim)))),
    lambda rng, x, y: reshaped(rng, x),
    lambda rng, x, y: x + np.roll(y, int(rng.integers(-5, 6)), some_axes(rng, y)),
    lambda rng, x, y: np.concatenate([x, -y], int(rng.integers(x.ndim))),
    lambda rng, x, y: np.stack([x, y * 2], int(rng.integers(x.ndim + 1))),
    lambda rng, x, y: np.pad(
        x, rng.integers(0, 3, (x.ndim, 2)), constant_values=rng.integers(0, 4, (x.ndim, 2))
    ),
    lambda rng, x, y: np.broadcast_to(x, (3, *x.shape)),
    lambda rng, x, y: x @ mg.ones((x.shape[-1],) * 2, x.dtype, device=x.device) + y,
    assigned,
]
SMOOTH = [
    lambda rng, x, y: np.tanh(x) * y,
    lambda rng, x, y: x / (1 + np.exp(-np.sin(y))),
    lambda rng, x, y: x * (1 + (y * y).mean(some_axes(rng, y), keepdims=True)) ** -0.5,
    lambda rng, x, y: x - y.var(some_axes(rng, y), keepdims=True),
    lambda rng, x, y: mg.nn.functional.gelu(x) + mg.nn.functional.silu(y),
    lambda rng, x, y: np.log(2 + np.cos(x)) - y.mean(-1, keepdims=True),
]


def program(seed, ops):
    def results(*inputs):
        rng, values = np.random.default_rng(seed), [inputs[0] * inputs[1], inputs[2] + inputs[0]]
        for _ in range(rng.integers(3, 10)):
            x = pick(rng, values[-2:])
            y = pick(rng, [other for other in values if other.shape == x.shape])
            values.append(z if (z := pick(rng, ops)(rng, x, y)).size < 20_000 and z.ndim < 6 else x)
        kept = values[-1], pick(rng, values)
        return sum((x * x).sum() for x in kept), kept

    return mg.value_and_grad(results, argnums=(0, 1, 2), has_aux=True)


def operands(rng, shapes, dtype, device, exact, edges):
    found = []
    for own in shapes:
        order, step = rng.permutation(len(own)), pick(rng, [1, 1, 1, 2, -1])
        stored = [own[axis] * abs(step) for axis in order]
        values = (
            rng.integers(-2, 3, stored).astype(dtype) if exact else rng.uniform(-1, 1, stored).astype(dtype)
        )
        if edges:
            values.flat[rng.integers(values.size, size=2)] = rng.choice(EDGES, 2)
        x = mg.tensor(values, device=device)[(slice(None, None, step),) * len(own)]
        found.append(x.transpose(tuple(map(int, np.argsort(order)))))
    return found


def check(seed, device, **options):
    rng = np.random.default_rng([seed, 1])
    while math.prod(shape := tuple(pick(rng, SIZES) for _ in range(rng.integers(1, 5)))) > 3000:
        pass
    shapes = shape, tuple(pick(rng, [n, n, 1]) for n in shape[rng.integers(len(shape)) :]), shape
    exact, dtype = seed % 3 > 0, pick(rng, [np.float32, np.float64])
    function = program(seed, MOVES + (EXACT if exact else SMOOTH * 2))
    built = Built(function, *operands(rng, shapes, dtype, device, exact, False), **options)
    for edges in (False, exact):  # in layouts that the trace has not seen
        args = operands(rng, shapes, dtype, device, exact, edges)
        # The result of a float64 program may have been through float32.
        assert_as_eager(built, function, *args, ulps=300, eps=np.finfo(np.float32 if exact else dtype).eps)
    return built


@pytest.mark.parametrize("seed", [*range(36), 107, 123])
def test_on_the_cpu(seed, monkeypatch):
    # Small arrays are cut up as large ones are.
    monkeypatch.setattr(cpu, "TILE", pick(np.random.default_rng(seed), [8, 64, 512]))
    monkeypatch.setattr(groups, "LONGEST_ROW", 2 * cpu.TILE)
    monkeypatch.setattr(epilogues, "SMALLEST_MATRIX", 1)
    monkeypatch.setattr(lowering, "LONG_SUM", 4)
    monkeypatch.setattr(cpu, "FEWEST_TERMS", 2)
    assert check(seed, "cpu", builder=fused_only).executable.kernels


@pytest.mark.parametrize("seed", range(3))
def test_on_the_gpu(seed, cuda):
    assert check(seed, cuda).executable.kernels
