"""Every op in the catalogue and its gradient, natively, on other values than were traced."""

import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._core.operands import tensors_in
from minigrad._graph import trace
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import place, quiet
from tests.compiler.native.harness import ERRORS, Both


def with_gradients(row, leaves):
    def function(args, kwargs):
        results = list(tensors_in(row.unseeded(*args, **kwargs)))
        if not (tracked := [y for y in results if y.requires_grad]):
            return results
        seeds = [np.cos(mg.arange(y.size)).reshape(y.shape) for y in tracked]
        return results, mg.autograd.grad(tracked, leaves, seeds, allow_unused=True)

    return function


def check(row, draw):
    call, leaves = place(row.sample(draw), "cpu", draw.layout)
    arrays = [x._array.copy("K") for x in {id(x): x for x in tensors_in((call.args, call.kwargs))}.values()]
    try:
        _, graph = trace(with_gradients(row, leaves), call.args, call.kwargs)
    except ERRORS:
        return None
    if graph.problem is not None or not (both := Both(graph)).pure or "empty" in row.name:
        return None
    single = any(x.dtype in (np.float32, np.complex64) for step in graph.steps for x in step.operands)
    options = {"ulps": 1000, "precision": np.float32} if single else {"ulps": 1e5}
    both.check(*arrays, **options)
    both.check(*[draw.rng.permutation(x.ravel()).reshape(x.shape) for x in arrays], **options)
    return both


def cases():
    """A fifth of the rows take each scenario, and a few of those are in the default run."""
    scenarios = ("plain", "0-d", "strided", "mixed", "complex")
    for row in rows():
        number = zlib.crc32(row.name.encode())
        marks = [pytest.mark.slow] * bool(number % 13)
        yield pytest.param(row, scenarios[number % 5], id=row.name, marks=marks)


@pytest.mark.parametrize(("row", "scenario"), list(cases()))
def test_native_code_acts_as_the_ops_do(row, scenario):
    @settings(max_examples=max(settings().max_examples // 15, 2), phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        check(row, HypothesisDraw(data, scenario, zlib.crc32(row.name.encode())))

    with quiet():
        holds()
