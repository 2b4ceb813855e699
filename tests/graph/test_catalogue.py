"""Every op in the catalogue: its gradient, traced on one set of values and replayed on another."""

import sys
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core.op import Op
from minigrad._core.operands import tensors_in
from minigrad._graph import run, trace
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import place, quiet
from tests.compiler.programs import assert_same
from tests.compiler.test_catalogue import shuffled

ERRORS = TypeError, ValueError, IndexError, RuntimeError, OverflowError

# The rows that the tracer may refuse. In some of their calls the result's shape or dtype depends on the data.
SHAPED_BY_DATA = {
    *("argwhere", "nonzero", "flatnonzero", "ix_", "compress", "extract", "piecewise", "place", "setitem"),
    *("getitem", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "trim_zeros"),
    *("bincount", "histogram", "histogram_bin_edges", "delete", "insert", "repeat"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "linalg.eig", "linalg.eigvals", "linalg.lstsq"),
}
# These read values in Python: to check them, to choose a method, or to leave an untracked call to NumPy.
READ_VALUES = {
    *("allclose", "array_equal", "average", "cov", "geomspace", "nanargmax", "nanargmin", "linalg.pinv"),
    *("quantile", "percentile", "nanquantile", "nanpercentile", "copyto", "put", "putmask"),
    *("add.at", "maximum.at", "multiply.at", "logical_xor.reduce"),
    *("tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from"),
}


def differentiated(row, order):
    def function(scale, leaves, args, kwargs):
        found = results = list(tensors_in(row.unseeded(*args, **kwargs)))
        for remaining in reversed(range(order)):
            tracked = [y for y in results if y is not None and y.requires_grad]
            if not tracked:
                break
            # Seeds that were constants would hide a rule that looks at them.
            seeds = [np.cos(mg.arange(y.size) * scale).to(y.device).reshape(y.shape) for y in tracked]
            results = mg.autograd.grad(tracked, leaves, seeds, bool(remaining), allow_unused=True)
            found = [*found, *results]
        return found

    return function


def arguments(call, scale, device):
    placed, leaves = place(call, device)
    mg.manual_seed(scale)
    return mg.tensor(float(scale)), leaves, placed.args, placed.kwargs


def outcome(function, *args):
    try:
        return function(*args)
    except ERRORS:
        return None


def check(row, draw, device, order):
    """Why the tracer refused, or None once the replay has been found right."""
    function, call = differentiated(row, order), row.sample(draw)
    if (traced := outcome(trace, function, *arguments(call, 1, device))) is None:
        assert outcome(function, *arguments(call, 1, device)) is None
        return None
    first, graph = traced
    other = shuffled(call, draw.rng) if graph.problem is None else call
    expected = outcome(function, *arguments(other, 1 if graph.problem else 2, device))
    if graph.problem is not None:
        got = first
    else:
        inputs = {id(x): x for x in tensors_in(arguments(other, 2, device))}
        got = outcome(run, graph, *inputs.values())
    assert (got is None) == (expected is None)
    for pair in zip(got or (), expected or (), strict=True) if "empty" not in row.name else ():
        assert_same(*pair)
    return graph.problem


@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
@pytest.mark.parametrize(
    ("order", "device"),
    [
        (1, "cpu"),
        pytest.param(2, "cpu", marks=pytest.mark.slow),
        pytest.param(1, "cuda", marks=pytest.mark.slow),
    ],
)
def test_a_traced_gradient_is_right_on_other_values(row, order, device):
    @settings(max_examples=max(settings().max_examples // 15, 2), phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        problem = check(row, HypothesisDraw(data, "plain", zlib.crc32(row.name.encode())), device, order)
        assert problem is None or row.name in SHAPED_BY_DATA | READ_VALUES, problem

    with quiet(), dispatch.settings(kernels=False):
        holds()


def test_no_two_ops_have_the_same_name():
    assert mg.linalg and mg.fft and mg.sparse and mg.nn and mg.amp
    modules = [module for name, module in sys.modules.items() if name.startswith("minigrad.")]
    ops = {x for module in modules for x in vars(module).values() if issubclass(type(x), Op)}
    assert len(ops) > 200
    names = Counter(op.name for op in ops)
    assert [name for name, count in names.items() if count > 1] == []
