"""Every op in the catalogue in forward mode: alone, on both sides of `grad`, and for many directions."""

import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._core.operands import tensors_in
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


def prepared(row, draw, device):
    """The row as a function with float results, and its arguments; or None if there is no derivative."""
    call = row.sample(draw)
    note(f"{draw.scenario}: {call}")
    run, xs = function_of_leaves(row.ours, call, device), place(call, device, draw.layout)[1]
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


def check(function, narrow, rng):
    xs = tuple(x.astype(np.result_type(x.dtype, float), copy=False) for x in narrow)
    vs = tuple(noise(rng, x) for x in xs)
    ys, changes = mg.jvp(function, xs, vs)
    assert [(t.dtype, t.requires_grad) for t in changes] == [(y.dtype, False) for y in ys]
    weights, everything = [noise(rng, y) for y in ys], tuple(range(len(xs)))
    gradient = mg.grad(lambda *xs: inner(weights, function(*xs)), everything)
    if any(y.dtype != np.result_type(y.dtype, float) for y in ys):  # too coarse for differences
        return assert_all_close([inner(weights, changes)], [inner(gradient(*xs), vs)], "jvp", 1e-2)
    assert_all_close(changes, differences(function, xs, vs), "jvp")
    if any(x.dtype != double.dtype for x, double in zip(narrow, xs, strict=True)):
        return assert_all_close(mg.jvp(function, narrow, vs)[1], changes, "jvp in single precision", 1e-2)
    expected = differences(gradient, xs, vs)
    assert_all_close(mg.jvp(gradient, xs, vs)[1], expected, "jvp of grad")
    directional = mg.grad(lambda *xs: inner(weights, mg.jvp(function, xs, vs)[1]), everything)
    assert_all_close(directional(*xs), expected, "grad of jvp")
    twice = mg.jvp(lambda *xs: mg.jvp(function, xs, vs)[1], xs, vs)[1]
    assert_all_close([inner(weights, twice)], [inner(expected, vs)], "jvp of jvp")
    scales = mg.tensor(rng.standard_normal(5), device=xs[0].device)

    def along_a_line(s):
        return function(*(x + (s @ scales) * v for x, v in zip(xs, vs, strict=True)))

    columns = mg.jacfwd(along_a_line)(np.zeros_like(scales))
    return assert_all_close(columns, [t[..., None] * scales.to(t.device) for t in changes], "jacfwd", 1e-8)


def explore(row, device, scenarios):
    @settings(max_examples=max(settings().max_examples // 10, 2), phases=[Phase.generate])
    @given(st.data(), st.integers(0, 2**16))
    def holds(data, seed):
        for scenario in scenarios:
            draw = HypothesisDraw(data, scenario, seed + zlib.crc32(row.name.encode()))
            if found := prepared(row, draw, device):
                check(*found, draw.rng)

    with quiet():
        holds()


@slow_on_the_emulator
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_tangents_against_finite_differences(row, device):
    explore(row, device, ["plain"])


@pytest.mark.slow
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_tangents_of_awkward_inputs(row):
    explore(row, "cpu", SCENARIOS[1:])
