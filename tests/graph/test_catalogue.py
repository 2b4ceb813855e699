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


def is_mask(x):
    return isinstance(x, np.ndarray) and x.dtype == bool


def has_mask(index):
    return any(map(is_mask, index if isinstance(index, tuple) else (index,)))


def is_array(x):
    """The arrays of a call become tensors, and so inputs. Lists and numbers stay plain."""
    return isinstance(x, np.ndarray)


def masked_values(x, index, values):
    """Whether a gradient is summed over as many places as a mask picks, in a way that no mask can state."""
    return has_mask(index) and values.size != 1 and (1 in values.shape or values.shape != x[index].shape)


# The calls that the tracer may refuse, since data decides the shape or dtype of a result, or of a selection.
SHAPED_BY_DATA = {
    **dict.fromkeys(
        (
            *("argwhere", "nonzero", "flatnonzero", "compress", "extract", "trim_zeros"),
            *("unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"),
        ),
        lambda *args, **kwargs: True,
    ),
    **dict.fromkeys(("linalg.eig", "linalg.eigvals"), lambda a: a.dtype.kind != "c"),
    **dict.fromkeys(("histogram", "histogram_bin_edges"), lambda a, bins, **_: isinstance(bins, str)),
    **dict.fromkeys(
        ("split", "array_split", "hsplit", "vsplit", "dsplit", "repeat"), lambda x, n, *_: is_array(n)
    ),
    **dict.fromkeys(
        ("add.at", "maximum.at", "multiply.at"), lambda x, index, b: has_mask(index) and b.size != 1
    ),
    "bincount": lambda x, weights, minlength: x.max(initial=0) >= minlength,
    "delete": lambda x, obj, axis: is_mask(obj) or (is_array(obj) and obj.size > 1),
    "insert": lambda x, obj, *_: is_mask(obj),
    "getitem": lambda x, index: has_mask(index),
    "setitem": masked_values,
    "ix_": lambda *indices: has_mask(indices),
    "piecewise": lambda x, conditions, pieces: any(map(callable, pieces)),  # which get only their own points
}
# NumPy's contract has these return a Python bool.
RETURN_A_BOOL = {"allclose", "array_equal"}


def may_refuse(name, call):
    return name in RETURN_A_BOOL or (
        name in SHAPED_BY_DATA and SHAPED_BY_DATA[name](*call.args, **call.kwargs)
    )


def differentiated(row, order):
    def function(scale, leaves, args, kwargs):
        with mg.enable_grad() if order else mg.no_grad():  # without a tape, many functions take another path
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
    function, call = differentiated(row, order), row.sample(draw)
    if (traced := outcome(trace, function, *arguments(call, 1, device))) is None:
        assert outcome(function, *arguments(call, 1, device)) is None
        return
    first, graph = traced
    assert graph.problem is None or may_refuse(row.name, call), graph.problem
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


@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
@pytest.mark.parametrize(
    ("order", "device", "kernels"),
    [
        (1, "cpu", False),
        pytest.param(0, "cpu", False, marks=pytest.mark.slow),
        pytest.param(1, "cpu", True, marks=pytest.mark.slow),
        pytest.param(2, "cpu", False, marks=pytest.mark.slow),
        pytest.param(1, "cuda", False, marks=pytest.mark.slow),
    ],
)
def test_a_traced_gradient_is_right_on_other_values(row, order, device, kernels):
    @settings(max_examples=max(settings().max_examples // 15, 2), phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        check(row, HypothesisDraw(data, "plain", zlib.crc32(row.name.encode())), device, order)

    with quiet(), dispatch.settings(kernels=kernels):
        holds()


def test_no_two_ops_have_the_same_name():
    assert mg.linalg and mg.fft and mg.sparse and mg.nn and mg.amp
    modules = [module for name, module in sys.modules.items() if name.startswith("minigrad.")]
    ops = {x for module in modules for x in vars(module).values() if issubclass(type(x), Op)}
    assert len(ops) > 200
    names = Counter(op.name for op in ops)
    assert [name for name, count in names.items() if count > 1] == []
