"""Random nestings of control flow and transforms, against plain Python and finite differences."""

import random

import numpy as np
import pytest

import minigrad as mg
from tests.graph.control import plain
from tests.graph.control.plain import assert_close

# Each takes a function of two vectors to a vector and gives another. `ns` is minigrad or plain Python.


def scanned(ns, f):
    def g(x, w):
        carry, ys = ns.scan(lambda c, s: (f(c, w * s), c * s), x, mg.stack([w, x * 0.5]))
        return carry + ys[1] * 0.3

    return g


def scanned_back(ns, f):
    def g(x, w):
        def step(carry, s):
            i, c = carry
            return (i + 1, mg.sin(c) * s + w[i]), f(c, w)

        return ns.scan(step, (mg.asarray(0, device=x.device), x), w[:2], reverse=True)[1].mean(0)

    return g


def branched(ns, f):
    def g(x, w):
        d = x[0] - w[1]
        return ns.cond(d > 0, lambda v: f(v * mg.sqrt(d), w), lambda v: mg.cos(v * w) * mg.log1p(-d), x)

    return g


def looped(ns, f):
    def g(x, w):
        def step(carry):
            left, c = carry
            return left - 0.4, f(c, w) * mg.sqrt(left)

        return ns.while_loop(lambda carry: carry[0] > 0, step, (mg.sin(x[1]) + 0.1, x))[1]

    return g


def written(ns, f):
    def g(x, w):
        y = f(x, w).copy()
        y[1:] *= w[:2]
        y[mg.argmax(x)] = w[0] * x[2]
        return y

    return g


def batched(ns, f):
    return lambda x, w: ns.vmap(lambda v: f(v, w))(mg.stack([x, -0.8 * x[::-1]])).sum(0) * 0.6


def batched_both(ns, f):
    return lambda x, w: ns.vmap(lambda v: f(x, v))(mg.stack([w, 0.7 - w])).prod(0)


def pulled(ns, f):
    return lambda x, w: mg.tanh(sum(mg.grad(lambda a, b: mg.sin(f(a, b)).sum(), (0, 1))(x, w)))


def pushed(ns, f):
    return lambda x, w: mg.tanh(sum(mg.jvp(f, (x, w), (mg.cos(w), x))))


CONTROL = scanned, scanned_back, branched, looped
TRANSFORMS = batched, batched_both, pulled, pushed


def built(ns, layers):
    def f(x, w):
        return mg.tanh(x * w + x[::-1]) + 0.1 * (x @ w)

    for layer in layers:
        f = layer(ns, f)
    return f


def check(layers, seed, device):
    rng = np.random.default_rng(seed)
    first, second = ([mg.asarray(rng.uniform(-1, 1, 3), device=device) for _ in "xw"] for _ in range(2))
    ours, theirs = built(mg, layers), built(plain, layers)
    assert_close(ours(*first), theirs(*first))
    traced = plain.replayed(ours)
    traced(*first)
    assert_close(traced(*second), theirs(*second))


def name(layers):
    return "-".join(layer.__name__ for layer in layers)


@pytest.mark.parametrize("transform", [*TRANSFORMS, written])
@pytest.mark.parametrize("control", CONTROL)
@pytest.mark.parametrize("inside", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_pair(control, transform, inside):
    check([transform, control] if inside else [control, transform], 0, "cpu")


def nesting(seed, depth):
    rng = random.Random(seed)
    layers = [rng.choice(CONTROL), *rng.choices([*CONTROL, *TRANSFORMS, *TRANSFORMS, written], k=depth - 1)]
    rng.shuffle(layers)
    return pytest.param(layers, seed, id=f"{seed}-{name(layers)}")


@pytest.mark.parametrize(("layers", "seed"), [nesting(seed, 3) for seed in range(6)])
def test_three_deep(layers, seed):
    check(layers, seed, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "seed"), [nesting(seed, 4) for seed in range(100, 112)])
def test_four_deep(layers, seed):
    check(layers, seed, "cpu")


@pytest.mark.slow
def test_an_inner_op_with_an_input_that_it_does_not_use():
    check([branched, branched, batched_both, branched, pulled], 1101, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(("layers", "seed"), [nesting(seed, 3) for seed in range(200, 206)])
def test_compiled(layers, seed, pure):
    fast, theirs = mg.compile(built(mg, layers), pure=pure), built(plain, layers)
    for x, w in mg.asarray(np.random.default_rng(seed).uniform(-1, 1, (4, 2, 3))):
        assert_close(fast(x, w), theirs(x, w))


@pytest.mark.slow
@pytest.mark.parametrize("control", CONTROL)
@pytest.mark.parametrize("outer", [(pulled, batched), (batched, pushed)], ids=name)
def test_on_each_device(control, outer, device):
    check([written, control, *outer], 1, device)


@pytest.mark.parametrize("control", [scanned, branched, pytest.param(looped, marks=pytest.mark.slow)])
def test_staged_derivatives_match_finite_differences(control):
    f = plain.mapped(built(mg, [control]))
    x, w, u, v = np.random.default_rng(3).uniform(0.3, 1, (4, 3)) * [[1], [0.2], [1], [1]]

    def along(t):
        return mg.sin(f(x + t * u, w + t * v)).sum()

    step, zero = 1e-4, mg.asarray(0.0)
    below, here, above = (along(zero + t) for t in (-step, 0, step))
    assert_close(mg.grad(along)(zero), (above - below) / (2 * step), 1e-6)
    assert_close(mg.jvp(along, zero, 1.0)[1], (above - below) / (2 * step), 1e-6)
    assert_close(mg.grad(mg.grad(along))(zero), (above - 2 * here + below) / step**2, 1e-4)
