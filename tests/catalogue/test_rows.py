"""Every op in the catalogue, on both devices: value, dtype, two orders of gradient, and errors."""

import contextlib
import dataclasses
import warnings
import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Call, Fixed
from minigrad.testing import GradcheckError, gradcheck, gradgradcheck
from minigrad.testing._sampling import laid_out
from tests.catalogue import listed_rows, rows
from tests.catalogue.drawing import SCENARIOS, HypothesisDraw
from tests.catalogue.samples import FAMILIES

ROWS = rows()
# By the size of the narrowest float among the inputs and the result.
TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
# Public functions that are not ops on arrays, and are tested elsewhere.
NOT_OPS = {
    *("enable_grad", "is_grad_enabled", "manual_seed", "no_grad", "from_dlpack", "load", "save"),
    *("checkpoint", "compile", "grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"),
    *("jacfwd", "jacrev", "ravel_pytree"),
    *("get_num_threads", "set_num_threads"),
    *mg._ops._types.__all__,
}


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def flatten(result):
    return [x for item in result for x in flatten(item)] if isinstance(result, tuple | list) else [result]


def place(call, device, layout=lambda: "contiguous"):
    """`call` with tensors for its arrays, and those of them that take gradients."""
    leaves = []

    def convert(array):
        fixed = isinstance(array, Fixed)
        tensor = laid_out(array.values if fixed else array, layout(), device)
        if not fixed and tensor.dtype.kind in "fc":
            leaves.append(tensor.requires_grad_())
        return tensor

    return call.map(convert), leaves


def function_of_leaves(function, call, device):
    """`function` with its differentiable arrays as the only arguments."""

    def run(*leaves):
        given = iter(leaves)

        def convert(array):
            if isinstance(array, Fixed):
                return mg.tensor(array.values, device=device)
            return next(given) if array.dtype.kind in "fc" else mg.tensor(array, device=device)

        return call.map(convert)(function)

    return run


def tolerance(*arrays):
    sizes = [x.dtype.itemsize // (2 if x.dtype.kind == "c" else 1) for x in arrays if x.dtype.kind in "fc"]
    return TOLERANCE[min(sizes, default=8)]


def assert_same(got, expected, inputs, device):
    for ours, theirs in zip(flatten(got), flatten(expected), strict=True):
        if not isinstance(ours, mg.Tensor):
            assert not isinstance(theirs, np.ndarray)
            assert ours == theirs
            continue
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert not inputs or ours.device == device
        limit = tolerance(theirs, *inputs)
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours.numpy(), theirs, limit, limit)
        else:
            np.testing.assert_array_equal(ours.numpy(), theirs)


def cotangent_gradients(run, leaves):
    outputs = [y for y in tensors_in(run(*leaves)) if y.requires_grad]
    rng = np.random.default_rng(0)
    seeds = [mg.tensor(rng.standard_normal(y.shape), device=y.device) for y in outputs]
    return mg.autograd.grad(outputs, leaves, seeds, allow_unused=True) if outputs else [None] * len(leaves)


def assert_gradients(run, leaves):
    doubles = [x.detach().astype(np.result_type(x.dtype, float), copy=False).requires_grad_() for x in leaves]
    cotangent_gradients(run, doubles)  # holds the kernels to their references, which are checked next
    with dispatch.settings(kernels=False):
        gradcheck(run, doubles, fast=True)
        gradgradcheck(run, doubles, fast=True)
    if all(x.dtype == double.dtype for x, double in zip(leaves, doubles, strict=True)):
        return
    # Finite differences need double precision, so narrower gradients answer to the ones just checked.
    for x, narrow, wide in zip(
        leaves, *(cotangent_gradients(run, xs) for xs in (leaves, doubles)), strict=True
    ):
        if wide is not None and narrow is not None:
            assert (narrow.shape, narrow.dtype, narrow.device) == (x.shape, x.dtype, x.device)
            limit = 10 * tolerance(*leaves)
            np.testing.assert_allclose(narrow.numpy(), wide.numpy(), limit, limit)


def assert_the_cpus_gradients(row, call, leaves, device):
    on_cpu = [x.detach().cpu().requires_grad_() for x in leaves]
    got = cotangent_gradients(function_of_leaves(row.ours, call, device), leaves)
    with dispatch.settings(kernels=False):
        expected = cotangent_gradients(function_of_leaves(row.ours, call, "cpu"), on_cpu)
    for x, ours, theirs in zip(leaves, got, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert (ours.shape, ours.dtype, ours.device) == (x.shape, x.dtype, x.device)
            limit = 10 * tolerance(*leaves)
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), limit, limit)


def check(row, draw, device, differences):
    call = row.sample(draw)
    note(f"{draw.scenario}: {call}")
    placed, leaves = place(call, device, draw.layout)
    inputs = list(tensors_in((placed.args, placed.kwargs)))
    before = [x.numpy().copy() for x in inputs]
    try:
        expected = call.map(lambda x: (x.values if isinstance(x, Fixed) else x).copy())(row.theirs)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        with pytest.raises(next(t for t in type(error).__mro__ if t.__module__ == "builtins")):
            placed(row.ours)
        return
    # NumPy's own function must dispatch to ours, except for those that only convert.
    dispatches = inputs and not (row.reference or row.function) and row.name not in NOT_DISPATCHED
    function = row.theirs if dispatches and draw.flag() else row.ours
    got = placed(function)
    assert_same(got, expected, inputs, device)
    if leaves:  # many ops take a quicker road when nothing is recorded
        with mg.no_grad():
            assert_same(placed(function), expected, inputs, device)
    for x, old in zip(inputs, before, strict=True):
        np.testing.assert_array_equal(x.numpy(), old, "an input was changed")
    floats = [np.asarray(y) for y in flatten(expected) if np.asarray(y).dtype.kind in "fc"]
    if not (leaves and floats and all(np.isfinite(y).all() for y in floats)):
        return
    # Finite differences need a finite place to start from, which nan_to_num(nan) does not have.
    if differences and any(np.isfinite(x.numpy()).any() or not x.size for x in leaves):
        assert_gradients(function_of_leaves(row.ours, call, device), leaves)
    else:
        assert_the_cpus_gradients(row, call, leaves, device)


NOT_DISPATCHED = {"array", "asarray", "full"}


def explore(row, device, differences=True):
    # The cases are small already, and shrinking six scenarios at once takes minutes.
    @settings(max_examples=max(settings().max_examples // 10, 2), phases=[Phase.generate])
    @given(st.data(), st.integers(0, 2**16))
    def holds(data, seed):
        for scenario in SCENARIOS:
            draw = HypothesisDraw(data, scenario, seed + zlib.crc32(row.name.encode()))
            check(row, draw, device, differences)

    # Fast kernels run even on these small inputs, and each is compared with its reference.
    with quiet(), dispatch.settings(any_size=True, check=True):
        holds()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_values_and_gradients(row):
    explore(row, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_two_orders_of_gradient_against_finite_differences_on_cuda(row, cuda):
    explore(row, cuda)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.cupy])])
@pytest.mark.parametrize("row", [row for row in ROWS if row.bad], ids=lambda row: row.name)
def test_bad_inputs_raise_and_leave_the_device_usable(row, device):
    for bad in row.bad:
        with pytest.raises(bad.error, match=bad.pattern):
            # A GPU reports a bad label or index when a result is read.
            [y.numpy() for y in tensors_in(place(bad.call, device)[0](row.ours))]
        assert mg.ones(2, device=device).sum().item() == 2


def test_no_row_or_sampler_hides_another_of_its_name():
    for names in (
        [row.name for row in listed_rows()],
        [name for family in FAMILIES for name in family.SAMPLES],
    ):
        assert len(set(names)) == len(names)


def test_a_row_without_its_reference_fails():
    row = next(row for row in ROWS if row.name == "nn.functional.silu")
    with pytest.raises(AttributeError, match="numpy"):
        explore(dataclasses.replace(row, reference=None), "cpu")


def test_every_public_op_has_a_row():
    covered = set()
    for row in ROWS:
        with contextlib.suppress(AttributeError):
            covered.add(row._find(mg))
    public = {
        f"{module.__name__}.{name}": value
        for module in (mg, mg.linalg, mg.fft, mg.nn.functional)
        for name, value in vars(module).items()
        if not name.startswith("_")
        and callable(value)
        and not isinstance(value, type)
        and name not in NOT_OPS
    }
    assert len(public) > 100
    assert [name for name, value in public.items() if value not in covered] == []


@pytest.mark.parametrize(
    ("rule", "order"),
    [
        (lambda g, saved: g * np.cos(saved["x"]) * 1.001, "gradcheck"),
        (lambda g, saved: np.ones_like(g) * np.cos(saved["x"]), "gradcheck"),
        (lambda g, saved: g * np.cos(np.array(saved["x"].tolist())), "gradgradcheck"),
    ],
    ids=["a little off", "ignores the cotangent", "first order only"],
)
def test_a_wrong_rule_fails(monkeypatch, rule, order):
    monkeypatch.setitem(mg.sin.rules, "x", rule)
    row = dataclasses.replace(
        next(row for row in ROWS if row.name == "sin"), sample=lambda d: Call(d.array((2,)))
    )
    with pytest.raises(GradcheckError, match=f"^{order}: input 0"):
        explore(row, "cpu")
