"""Every op in the catalogue, traced on one set of values and replayed on another."""

import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import special

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Fixed
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import flatten, place, quiet
from tests.compiler.programs import assert_same


def shuffled(call, rng):
    """Other values of the same kind: rearranged, with one repeated, and floats a little smaller."""

    def change(array):
        if isinstance(array, Fixed):
            return Fixed(change(array.values))
        values = rng.permutation(array.ravel())
        values[:1] = values[-1:]
        return (values * 0.875 if array.dtype.kind in "fc" else values).reshape(array.shape)

    return call.map(change)


def observe(function, call, device):
    placed, leaves = place(call, device)
    mg.manual_seed(0)
    try:
        results = flatten(placed(function))
        tracked = [y for y in tensors_in(results) if y.requires_grad]
        seeds = [np.cos(mg.arange(y.size, device=y.device)).reshape(y.shape) for y in tracked]
        gradients = mg.autograd.grad(tracked, leaves, seeds, allow_unused=True) if tracked else []
        return [*results, *gradients, *tensors_in((placed.args, placed.kwargs))]
    except (TypeError, ValueError, IndexError, RuntimeError, OverflowError) as error:
        return [type(error)]


def _copied(x):
    return x.copy("K") if isinstance(x, mg.Tensor) and x.stype == "dense" else x


PUBLIC = set(re.findall(r"\w+", (Path(__file__).parents[1] / "public_api.txt").read_text()))
PHRASES = {"indexing", "an assignment", "an in-place operator"}


def assert_public_names(report):
    for names in re.findall(r"(?:dropped|on its own|one kernel .*): (.*)", report):
        for name in re.sub(r" at \S+| \(\d+ times\)|gradient of ", "", names).split(", "):
            assert name in PUBLIC or name in PHRASES or hasattr(special, name), report


def _transformed(name, function):
    """`function` under a transform of its first argument, if that is a tensor of floats."""

    def transformed(*args, **kwargs):
        if not args or not isinstance(x := args[0], mg.Tensor) or x.dtype.kind != "f" or x.stype != "dense":
            return function(*args, **kwargs)

        def results(x):
            return list(tensors_in(function(x, *args[1:], **kwargs)))

        if name == "vmap":
            return mg.vmap(results)(np.stack([x, x * 0.875]))
        return [y for part in mg.jvp(results, (x,), (np.cos(x),)) for y in part]

    return transformed


def check(row, draw, device, mode="default"):
    from tests.graph.test_catalogue import may_refuse  # which imports this file

    def function(*args, **kwargs):  # the copy puts the op inside a region
        return _copied(row.unseeded(*(map(_copied, args) if mode == "waiting operands" else args), **kwargs))

    function = _transformed(mode, function) if mode in ("jvp", "vmap") else function
    call, compiled = row.sample(draw), mg.compile(function, pure=mode == "pure")
    if mode == "pure" and may_refuse(row.name, call):
        compiled = mg.compile(function)
    other = shuffled(call, draw.rng)
    observe(compiled, call, device)
    for got, expected in zip(*(observe(f, other, device) for f in (compiled, function)), strict=True):
        if isinstance(expected, mg.Tensor) and row.name not in ("empty", "empty_like"):
            assert_same(got, expected)
        elif not isinstance(expected, mg.Tensor):
            np.testing.assert_equal(got, expected)
    report = compiled.explain()
    assert "failed" not in report, report
    assert_public_names(report)
    return report


@pytest.mark.parametrize(
    "mode",
    [
        "default",
        *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("waiting operands", "pure")),
    ],
)
@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_a_replay_acts_as_the_op_does(row, mode):
    replay(row, mode)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["jvp", "vmap"])
@pytest.mark.parametrize("row", list(rows())[::5], ids=lambda row: row.name)
def test_a_waiting_transform_acts_as_an_eager_one(row, mode):
    replay(row, mode)


def replay(row, mode):
    @settings(max_examples=max(settings().max_examples // 30, 1), phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        check(row, HypothesisDraw(data, "plain", zlib.crc32(row.name.encode())), "cpu", mode)

    with quiet(), dispatch.settings(kernels=False, any_size=True):
        holds()


def test_explain_names_a_gradient_after_the_users_call(jit):
    def loss(x, labels):
        return mg.nn.functional.cross_entropy(np.tanh(x), labels, label_smoothing=0.1)

    compiled = jit(mg.grad(loss))
    with dispatch.settings(kernels=False, any_size=True):
        for _ in range(3):
            compiled(mg.ones((2, 3)), mg.tensor([0, 2]))
    assert_public_names(report := compiled.explain())
    assert "gradient of tanh" in report and "gradient of cross_entropy" in report
