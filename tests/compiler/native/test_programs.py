"""Seeded random programs of views, writes, reductions, products and nested control flow."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.native.harness import Both, check

SIZES = 1, 2, 3, 4, 5, 8, 9, 17, 33


class Program:
    """Its choices depend only on the seed and on shapes, so it is the same program whenever it runs."""

    def __init__(self, seed, depth=0):
        self.rng, self.depth = np.random.default_rng(seed), depth

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def key(self, x):
        def item(n):
            kind = self.pick(["all", "all", "slice", "slice", "int"])
            start, step = int(self.rng.integers(n)), self.pick([1, 1, 2, -1, -3])
            return slice(None) if kind == "all" else slice(start, None, step) if kind == "slice" else start

        return tuple(item(n) for n in x.shape)

    def shaped(self, x, shape):
        """`x`, cut or repeated to `shape`."""
        size = int(np.prod(shape))
        return mg.tile(x.reshape(-1), -(-size // x.size))[:size].reshape(shape)

    def line(self, values):
        x, y = self.pick(values[-3:]), self.pick(values)
        if not x.ndim:
            return mg.sin(x) * y
        axis = int(self.rng.integers(x.ndim))
        kinds = [
            "map",
            "map",
            "outer",
            "view",
            "view",
            "reshape",
            "reduce",
            "product",
            "join",
            "roll",
            "write",
            "gather",
            "cumsum",
        ]
        match self.pick(kinds + ["scan", "cond", "while"] * (self.depth < 2)):
            case "map":
                other = self.shaped(y, [n if self.rng.random() < 0.7 else 1 for n in x.shape])
                return self.pick([mg.add, mg.multiply, lambda a, b: mg.tanh(a - b)])(x, other)
            case "outer":
                return (
                    x[..., None] - self.shaped(y, [self.pick(SIZES)]) if x.size < 300 and x.ndim < 4 else -x
                )
            case "view":
                return x[self.key(x)].transpose() if self.rng.random() < 0.5 else x.swapaxes(axis, -1)
            case "reshape":
                return x.reshape(self.pick([n for n in range(1, 10) if x.size % n == 0]), -1)
            case "reduce":
                axes = tuple(i for i in range(x.ndim) if i == axis or self.rng.random() < 0.3)
                return self.pick([mg.mean, mg.logsumexp])(x, axis=axes, keepdims=self.pick([True, False]))
            case "product":
                right = self.shaped(y, (self.pick(SIZES), x.shape[-1])).T
                return mg.tanh(x @ right / x.shape[-1]) if x.size < 1000 else x
            case "join":
                return mg.concatenate([x, mg.sin(x)[::-1]], axis) if x.size < 1000 else x
            case "roll":
                return mg.roll(x, int(self.rng.integers(-4, 5)), axis)
            case "write":
                x, key = x.copy(), self.key(x)
                x[key] = self.shaped(y, x[key].shape)
                return x
            case "gather":
                places = self.rng.integers(-x.shape[axis], x.shape[axis], self.pick(SIZES[:5]))
                return mg.take(x, mg.tensor(places) + (y.sum() > 1e30), axis)
            case "cumsum":
                return x.cumsum(axis) / x.shape[axis]
            case kind:
                return self.control(kind, x, y, values)

    def control(self, kind, x, y, values):
        seed, swaps, reverse = self.rng.integers(1 << 30), self.pick([True, False]), self.pick([True, False])

        def step(a, b, *more):
            found = Program(seed, self.depth + 1).run([values[0], *more, b, a], 3)
            new = mg.tanh(self.shaped(found[-1], a.shape))
            return ((b, new) if swaps else (new, a)), (found[-2], a)

        first = x, self.shaped(y, x.shape)
        if kind == "scan":
            (a, b), (c, d) = mg.scan(lambda carry, row: step(*carry, row), first, x[:3], reverse=reverse)
            return a - b + d[-1] * c.mean()
        if kind == "cond":
            a, b = mg.cond(y.sum() > 0.1, lambda a, b: step(a, b)[0], lambda a, b: (b, b), *first)
            return a + 2 * b
        _, (a, b) = mg.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, step(*s[1])[0]), (mg.tensor(0), first)
        )
        return a * b

    def run(self, values, lines):
        for _ in range(lines):
            values = [*values, self.line(values)]
        return values


def check_program(seed, differentiated):
    rng = np.random.default_rng(seed)
    shapes = [tuple(rng.choice(SIZES[:8], rng.integers(1, 4))) for _ in range(2)]

    def function(*inputs):
        return Program(seed, int(differentiated)).run(inputs, 6 if differentiated else 9)[-3:]

    def total(*inputs):
        return sum(mg.sin(x).sum() for x in function(*inputs))

    traced = mg.grad(total, (0, 1)) if differentiated else function
    both = Both.of(traced, *(rng.normal(size=shape) for shape in shapes))
    for _ in range(2):
        both.check(*(rng.normal(size=shape) for shape in shapes), ulps=1e6)
    assert not both.declined
    return both


@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, 16))]
)
def test_random_programs(seed, differentiated):
    check_program(seed, differentiated)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_long_program_is_split_into_functions(in_a_loop):
    def steps(x, y):
        for i in range(130):
            x, y = y * 0.5 + mg.sin(x), x - y[i % 3]
        return x, y

    def looped(x, y):
        return mg.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, *steps(*s[1:])), (mg.tensor(0), x, y))

    check(looped if in_a_loop else steps, np.array([0.1, 0.2, 0.3]), np.array([0.3, 0.1, 0.0]), ulps=1e6)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(x, marks=pytest.mark.slow) for x in range(3, 12))]
)
def test_carries_that_are_written_swapped_and_passed_on(seed):
    """A carry is updated in place only where nothing needs its old value."""

    def changed(values, rng, i, depth):
        values = list(values)
        for _ in range(rng.integers(1, 5)):
            x, y = (values[k] for k in rng.integers(len(values), size=2))
            kind, inner = rng.integers(4 if depth else 6), rng.integers(1 << 30)
            if kind < 2:
                x = x.copy()
                x[i] = y[i - 1] + 1
            elif kind < 4:
                x = x * 0.5 + (y if kind == 2 else y[::-1])
            elif kind == 4:
                x = loop([x, y], inner, 1)[0][0]
            else:
                x = mg.cond(i % 2 == 0, lambda x, y, k=inner: loop([x, y], k, 1)[0][1], lambda x, y: y, x, y)
            values.append(x)
        return [values[k] for k in rng.integers(len(values), size=4)]

    def loop(first, seed, depth):
        def step(carry, i):
            *others, y = changed(carry, rng := np.random.default_rng(seed), i, depth)
            return [x if rng.random() < 0.3 else new for x, new in zip(carry, others, strict=False)], y

        return mg.scan(step, first, mg.arange(4))

    size = (4, 21)[seed % 2]
    check(
        lambda *xs: [loop(list(xs), 4 * seed + k, 0) for k in range(4)], *np.arange(3.0 * size).reshape(3, -1)
    )
