"""The sparse kernels. A fallback's warning would fail these, and their sizes rule out densifying."""

import warnings

import numpy as np
import pytest
import scipy.sparse

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn, sparse
from minigrad._base import dispatch
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import assert_close, leaf

RNG = np.random.default_rng(0)
A, B = (RNG.standard_normal((5, 4)) * (RNG.random((5, 4)) < 0.5) for _ in range(2))
A[1] = B[3] = 0
STRUCTURE = scipy.sparse.csr_array(A)

SPARSE_RESULTS = {
    "negative": lambda a, b: -a,
    "tanh": lambda a, b: np.tanh(a),
    "square": lambda a, b: a**2,
    "scaled": lambda a, b: 3 * a / 2,
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "maximum": lambda a, b: np.maximum(a, b),
    "not equal": lambda a, b: a != 0,
    "by a dense row": lambda a, b: a * mg.arange(4.0, device=a.device),
    "relu": lambda a, b: F.relu(a),
    "slice": lambda a, b: a[3:0:-1],
    "rows": lambda a, b: a[[4, 1, -1, 0]],
    "mask": lambda a, b: a[np.arange(5) % 2 == 0],
    "no rows": lambda a, b: a[:0],
}
DENSE_RESULTS = {
    "sum": lambda a, b: a.sum(),
    "column sums": lambda a, b: a.sum(0),
    "row sums": lambda a, b: np.sum(a, -1, keepdims=True),
    "one row": lambda a, b: a[2],
}


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("name", [*SPARSE_RESULTS, *DENSE_RESULTS])
def test_kernels_give_the_dense_answer(name, stype, device):
    function = (SPARSE_RESULTS | DENSE_RESULTS)[name]
    a, b = (mg.tensor(x, device=device) for x in (A, B))
    with dispatch.settings(check=True):
        got = function(a.tostype(stype), b.tostype(stype))
    assert got.stype == (stype if name in SPARSE_RESULTS else "dense")
    np.testing.assert_allclose(got.numpy(), function(a, b).numpy(), 1e-12, strict=True)


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
@pytest.mark.parametrize(
    "function", [lambda a: a * np.inf, lambda a: a / 0, lambda a: a * mg.full(4, np.nan)]
)
def test_zeros_that_become_nan_are_not_dropped(function):
    with np.errstate(all="ignore"):
        assert_close(function(mg.tensor(A).tostype("csr")), function(mg.tensor(A)))


@pytest.mark.parametrize(
    "product",
    [lambda m, x: m @ x, lambda m, x: m @ x[:, 0], lambda m, x: x.T @ m.T, lambda m, x: F.linear(m, x.T)],
)
def test_csr_times_dense_has_both_gradients(product, device):
    def function(values, x):
        return product(
            sparse.csr_tensor(values, STRUCTURE.indices, STRUCTURE.indptr, A.shape, device=device), x
        )

    values, x = leaf(STRUCTURE.data, device), leaf(RNG.standard_normal((4, 3)), device)
    assert_close(function(values, x).numpy(), product(mg.tensor(A, device=device), x).numpy(), 1e-12)
    assert gradcheck(function, [values, x])
    assert gradgradcheck(function, [values, x], fast=True)


def test_a_matrix_far_too_large_to_be_dense_trains(device):
    n = 10**6
    values, x = leaf([2.0, 3.0], device), leaf(np.arange(n), device)
    matrix = sparse.csr_tensor(values, [5, 7], np.minimum(np.arange(n + 1), 2), (n, n), device=device)
    (matrix @ x).sum().backward()
    assert values.grad.tolist() == [5, 7]
    assert x.grad[:8].tolist() == [0, 0, 0, 0, 0, 2, 0, 3]


@pytest.mark.parametrize("dtype", [np.float16, mg.bfloat16, np.int32])
def test_products_keep_the_dtype_and_add_up_widely(dtype, device):
    ones = mg.ones((1, 4096), dtype, device=device)
    # cuSPARSE has no integers.
    with warnings.catch_warnings(action="ignore" if (dtype, device) == (np.int32, "cuda") else "error"):
        results = ones.tostype("csr") @ ones.T, ones.tostype("csr").sum(1)
    assert [y.item() for y in results] == [4096, 4096] and results[0].dtype == dtype


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}, {"max_norm": 0.5}])
def test_a_sparse_embedding_has_the_dense_gradient_in_its_rows(options, device):
    ids, weights = mg.tensor([[7, 2, 7], [0, 7, 2]], device=device), RNG.standard_normal((9, 3))
    seed = mg.tensor(RNG.standard_normal((2, 3, 3)), device=device)
    dense, rows = (leaf(weights, device) for _ in range(2))
    F.embedding(ids, dense, **options).backward(seed)
    F.embedding(ids, rows, sparse=True, **options).backward(seed)
    assert rows.grad.stype == "row_sparse"
    assert sparse.parts(rows.grad).indices.tolist() == ([0, 7] if "padding_idx" in options else [0, 2, 7])
    assert_close(rows.grad.numpy(), dense.grad.numpy())


def test_sparse_gradients_add_up(device):
    layer = nn.Embedding(5, 1, sparse=True, device=device)

    def looked_up(*ids):
        return layer(mg.tensor(ids, mg.int64, device=device)).sum()

    (looked_up(1, 3) + looked_up(3)).backward()
    looked_up(0).backward()
    looked_up().backward()
    assert layer.weight.grad.stype == "row_sparse"
    assert layer.weight.grad.numpy().ravel().tolist() == [1, 1, 0, 2, 0]
    layer.zero_grad(set_to_none=False)
    assert (layer.weight.grad.stype, len(sparse.parts(layer.weight.grad).indices)) == ("row_sparse", 0)
    # A tied output layer makes the gradient dense, and it stays so.
    (looked_up(4) + layer.weight.sum()).backward()
    looked_up(4).backward()
    assert (layer.weight.grad.stype, layer.weight.grad.ravel().tolist()) == ("dense", [1, 1, 1, 1, 3])


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_sparse_embedding_differentiates_twice_and_through_other_ops(dtype, device):
    ids, table = mg.tensor([2, 0, 2], device=device), leaf(RNG.standard_normal((4, 2)), device, dtype)
    for function in (
        lambda w: F.embedding(ids, w, sparse=True) ** 2,
        lambda w: F.embedding(ids, w**2, sparse=True),
    ):
        assert gradcheck(function, table)
        assert gradgradcheck(function, table)


def test_hooks_and_streams_get_the_rows():
    table, seen = leaf(np.ones((4, 2))), []
    table.register_hook(lambda g: seen.append(g.stype) or g * 2)
    ((_, gradient),) = mg.autograd.stream_grads(F.embedding([1], table, sparse=True).sum())
    assert (seen, gradient.stype, gradient.numpy()[1].tolist()) == (["row_sparse"], "row_sparse", [2, 2])


def test_the_profiler_sees_sparse_kernels():
    x = mg.tensor(STRUCTURE)
    with mg.profile() as profile:
        (2 * x)[1:].sum()
    assert {"multiply", "index", "sum"} <= set(str(profile).split())
