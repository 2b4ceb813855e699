"""Every op accepts sparse operands, and gives the dense answers."""

import warnings
import zlib

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._base.sparse_formats import SparseArray
from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Fixed
from minigrad.sparse import DenseFallbackWarning
from minigrad.testing import gradcheck
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import ROWS, quiet
from tests.helpers import assert_close, leaf


@pytest.fixture(autouse=True)
def nothing_warned_yet(monkeypatch):
    monkeypatch.setattr("minigrad._base.warn_once._warned", set())


def outcome(row, call, stype, device):
    """The results and gradients of a call whose arrays are as close to `stype` as their rank allows."""
    leaves = []

    def convert(array):
        x = mg.tensor(array.values if isinstance(array, Fixed) else array, device=device)
        if x.ndim:
            x = x.tostype("row_sparse" if stype == "csr" and x.ndim != 2 else stype)
        if not isinstance(array, Fixed) and x.dtype.kind in "fc":
            leaves.append(x.requires_grad_())
        return x

    mg.manual_seed(0)
    try:
        results = list(tensors_in(call.map(convert)(row.ours)))
        values = [y.numpy() for y in results]
    except (ValueError, TypeError, IndexError, RuntimeError, OverflowError) as error:
        return type(error)
    tracked = [y for y in results if y.requires_grad]
    seeds = [mg.arange(1, y.size + 1, device=device).reshape(y.shape) for y in tracked]
    gradients = mg.autograd.grad(tracked, leaves, seeds, allow_unused=True) if tracked else []
    return values + [g.numpy() for g in gradients if g is not None]


def with_a_row_of_zeros(array):
    if not isinstance(array, Fixed) and array.ndim and len(array) > 1:
        array = array.copy()
        array[-1] = 0
    return array


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_catalogue_gives_the_dense_answers(row, device):
    @settings(max_examples=max(settings().max_examples // 15, 2), phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        call = row.sample(HypothesisDraw(data, "plain", zlib.crc32(row.name.encode())))
        for stype, sample in (("csr", call), ("row_sparse", call.map(with_a_row_of_zeros))):
            note(f"{stype}: {sample}")
            got, expected = (outcome(row, sample, kind, device) for kind in (stype, "dense"))
            if isinstance(got, type) or isinstance(expected, type):
                assert got == expected
                continue
            for ours, theirs in zip(got, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-10, 1e-10, strict=True)

    with quiet():
        holds()


KERNEL = np.random.default_rng(1).standard_normal((2, 2, 2, 2))
LAYERS = {
    "relu": lambda x, w: F.relu(x) * w.sum(),
    "gelu": lambda x, w: F.gelu(x) * w.sum(),
    "conv2d": F.conv2d,
    "conv_transpose2d": F.conv_transpose2d,
    "max_pool2d": lambda x, w: F.max_pool2d(x, 2, 1) * w.sum(),
    "avg_pool2d": lambda x, w: F.avg_pool2d(x, 2, 1) * w.sum(),
    "local_response_norm": lambda x, w: F.local_response_norm(x, 2, alpha=1.0) * w.sum(),
    "softmax": lambda x, w: F.softmax(x, 1) * w.sum(),
    "batch_norm": lambda x, w: F.batch_norm(x, None, None, w[0, 0, 0], w[1, 1, 1], training=True),
}


def stored_rows(values):
    return mg.sparse.row_sparse_tensor(values, [0, 2], (4, *values.shape[1:]))


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_layers_pass_numeric_gradient_checks_on_row_sparse_input(name, device):
    values = leaf(np.random.default_rng(0).standard_normal((2, 2, 3, 3)), device)
    assert gradcheck(lambda v, w: LAYERS[name](stored_rows(v), w), [values, leaf(KERNEL, device)], fast=True)


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
def test_softmax_output_has_the_numeric_gradient_of_its_hidden_loss(device):
    values, labels = np.random.default_rng(0).standard_normal((2, 3)), np.array([2, 0, 1, 1])

    def loss(stored):
        logits = np.zeros((4, 3))
        logits[[0, 2]] = stored
        return (np.log(np.exp(logits).sum(1)) - logits[range(4), labels]).sum()

    steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
    numeric = np.reshape([(loss(values + h) - loss(values - h)) / 2e-6 for h in steps], (2, 3))
    stored = leaf(values, device)
    F.softmax_output(stored_rows(stored), mg.tensor(labels, device=device)).sum().backward()
    assert_close(stored.grad.numpy(), numeric, 1e-6, 1e-8)


def test_each_op_warns_once_with_its_storage_types():
    x = mg.eye(3).tostype("csr")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            mg.exp(x), x + mg.ones(3), mg.exp(x.tostype("row_sparse"))
    assert [str(w.message).split(", so")[0] for w in caught] == [
        "exp has no sparse kernel for storage (csr)",
        "add has no sparse kernel for storage (csr, dense)",
        "exp has no sparse kernel for storage (row_sparse)",
    ]
    assert {(w.category, w.filename) for w in caught} == {(DenseFallbackWarning, __file__)}


def test_as_an_error_the_warning_is_raised_every_time():
    x = mg.eye(3).tostype("csr")
    with pytest.warns(DenseFallbackWarning):
        mg.exp(x)
    for _ in range(2):
        with warnings.catch_warnings(action="error"), pytest.raises(DenseFallbackWarning, match="exp"):
            mg.exp(x)


def test_the_backward_pass_falls_back_too():
    x = leaf(np.eye(2)).tostype("csr")
    total = mg.sin(x).sum()
    with pytest.warns(DenseFallbackWarning, match="the gradient of sin"):
        (gradient,) = mg.autograd.grad(total, x)
    assert_close(gradient, np.cos(np.eye(2)))


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
def test_no_dense_kernel_sees_a_sparse_buffer(monkeypatch, device):
    seen, choose = [], dispatch._choose

    def spy(name, arrays, *rest):
        seen.extend(arrays)
        return choose(name, arrays, *rest)

    monkeypatch.setattr(dispatch, "_choose", spy)
    x = leaf(np.ones((2, 2, 3, 3)), device).tostype("row_sparse")
    with dispatch.settings(any_size=True, log=[]):
        F.avg_pool2d(x, 2).sum().backward()
    assert seen and not any(isinstance(array, SparseArray) for array in seen)


@pytest.mark.parametrize("use", [mg.exp, np.asarray, lambda x: x.tostype("dense"), lambda x: x + 1])
def test_what_cannot_fit_is_refused_with_its_size(use):
    x = mg.sparse.row_sparse_tensor(np.ones((1, 1000)), [5], (10**10, 1000))
    with pytest.raises(MemoryError, match=r"float64\[10000000000, 1000\] dense needs 74,505.8 GiB"):
        use(x)
