"""Every op in the catalogue in forward mode: alone, on both sides of `grad`, and for many directions."""

import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._core.operands import tensors_in
from tests.amp.rows import SeededDraw
from tests.catalogue import rows
from tests.catalogue.drawing import SCENARIOS, HypothesisDraw
from tests.catalogue.test_rows import function_of_leaves, place, quiet
from tests.helpers import slow_on_the_emulator

STEP = 1e-6


def noise(rng, like):
    values = rng.standard_normal(like.shape)
    values = values + 1j * rng.standard_normal(like.shape) if like.dtype.kind == "c" else values
    return mg.tensor(values, like.dtype, device=like.device)


def differences(function, xs, vs):
    ahead, behind = (function(*(x + step * v for x, v in zip(xs, vs, strict=True))) for step in (STEP, -STEP))
    return [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]


def assert_all_close(got, expected, what, limit=1e-4):
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.device) == (b.shape, b.device), what
        scale = max(1, float(np.abs(b.numpy()).max(initial=0)))
        np.testing.assert_allclose(a.numpy(), b.numpy(), limit, limit * scale, err_msg=what)


def inner(weights, values):
    return sum((w.conj() * y).real.sum().cpu() for w, y in zip(weights, values, strict=True))


def prepared(row, call, device, layout=lambda: "contiguous"):
    """The row as a function with float results, and its arguments; or None if there is no derivative."""
    run, xs = function_of_leaves(row.ours, call, device), place(call, device, layout)[1]
    try:
        results = list(tensors_in(run(*xs)))
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
    kept = [i for i, y in enumerate(results) if y.requires_grad]
    if not kept or not all(np.isfinite(results[i].numpy()).all() for i in kept):
        return None

    def function(*xs):
        results = list(tensors_in(run(*xs)))
        return [results[i] for i in kept]

    return function, tuple(x.detach() for x in xs)


def weighted_gradient(function, xs, weights):
    return mg.grad(lambda *xs: inner(weights, function(*xs)), tuple(range(len(xs))))


def check(function, narrow, rng, further):
    xs = tuple(x.astype(np.result_type(x.dtype, float), copy=False) for x in narrow)
    vs = tuple(noise(rng, x) for x in xs)
    ys, changes = mg.jvp(function, xs, vs)
    assert [(t.dtype, t.requires_grad) for t in changes] == [(y.dtype, False) for y in ys]
    weights = [noise(rng, y) for y in ys]
    if any(y.dtype != np.result_type(y.dtype, float) for y in ys):  # too coarse for differences
        expected = inner(weighted_gradient(function, xs, weights)(*xs), vs)
        assert_all_close([inner(weights, changes)], [expected], "jvp", 1e-2)
        return
    assert_all_close(changes, differences(function, xs, vs), "jvp")
    if any(x.dtype != double.dtype for x, double in zip(narrow, xs, strict=True)):
        assert_all_close(mg.jvp(function, narrow, vs)[1], changes, "jvp in single precision", 1e-2)
    for test in further:
        test(function, xs, vs, weights)


def with_grad(function, xs, vs, weights):
    gradient = weighted_gradient(function, xs, weights)
    expected = differences(gradient, xs, vs)
    assert_all_close(mg.jvp(gradient, xs, vs)[1], expected, "jvp of grad")
    of_jvp = weighted_gradient(lambda *xs: mg.jvp(function, xs, vs)[1], xs, weights)
    assert_all_close(of_jvp(*xs), expected, "grad of jvp")


def twice(function, xs, vs, weights):
    def first(*xs):
        return mg.jvp(function, xs, vs)[1]

    assert_all_close(mg.jvp(first, xs, vs)[1], differences(first, xs, vs), "jvp of jvp")


def in_many_directions(function, xs, vs, weights):
    scales = mg.arange(-1.5, 3, device=xs[0].device)

    def along_a_line(s):
        return function(*(x + (s @ scales) * v for x, v in zip(xs, vs, strict=True)))

    expected = [t[..., None] * scales.to(t.device) for t in mg.jvp(function, xs, vs)[1]]
    assert_all_close(mg.jacfwd(along_a_line)(np.zeros_like(scales)), expected, "jacfwd", 1e-8)


def by_rows_and_mapped(function, xs, vs, weights):
    changes = mg.jvp(function, xs, vs)[1]
    blocks = mg.jacrev(lambda *xs: [y.real for y in function(*xs)], tuple(range(len(xs))))(*xs)
    products = [sum(mg.tensordot(b, v, v.ndim) for b, v in zip(row, vs, strict=True)) for row in blocks]
    assert_all_close(products, [t.real.to(xs[0].device) for t in changes], "jacrev", 1e-8)
    mapped = mg.vmap(lambda *vs: mg.jvp(function, xs, vs)[1])(*(mg.stack([0 * v, v]) for v in vs))
    assert_all_close([t[1] for t in mapped], changes, "vmap of jvp", 1e-8)


@slow_on_the_emulator
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_tangents_against_finite_differences(row, device):
    draw = SeededDraw(row, [0])
    with quiet():
        if found := prepared(row, row.sample(draw), device):
            check(*found, draw.rng, [with_grad] if device == "cpu" else [in_many_directions])


@pytest.mark.slow
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_many_directions_agree_with_one(row):
    draw = SeededDraw(row, [1])
    with quiet():
        if found := prepared(row, row.sample(draw), "cpu"):
            check(*found, draw.rng, [in_many_directions, by_rows_and_mapped, twice])


@pytest.mark.slow
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_tangents_of_awkward_inputs(row):
    further = {"0-d": [in_many_directions], "complex": [with_grad]}

    @settings(max_examples=max(settings().max_examples // 15, 2), phases=[Phase.generate])
    @given(st.data(), st.integers(0, 2**16))
    def holds(data, seed):
        for scenario in SCENARIOS[1:]:
            draw = HypothesisDraw(data, scenario, seed + zlib.crc32(row.name.encode()))
            note(call := row.sample(draw))
            if found := prepared(row, call, "cpu", draw.layout):
                check(*found, draw.rng, further.get(scenario, []))

    with quiet():
        holds()
