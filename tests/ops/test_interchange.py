"""Tensors among other libraries' arrays, and ndarray's methods."""

import warnings

import numpy as np
import pytest
from scipy import sparse

import minigrad as mg
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import assert_close, leaf

MATRIX = np.array([[1.0, 0, 2], [0, 0, 3]])


def test_dlpack_shares_memory_both_ways(torch):
    theirs = torch.zeros(2)
    ours = mg.from_dlpack(theirs)
    theirs[0] = 1
    torch.from_dlpack(ours)[1] = 2
    assert (ours.dtype, ours.tolist(), theirs.tolist()) == (np.float32, [1, 2], [1, 2])
    assert torch.from_dlpack(ours[::-1]).tolist() == [2, 1]


def test_writes_through_dlpack_cannot_corrupt_a_gradient(torch):
    w, shared_first, saved_first = leaf([1.0]), mg.tensor([2.0]), mg.tensor([3.0])
    early = torch.from_dlpack(shared_first)
    y = w * shared_first * saved_first * w
    for alias in (early, torch.from_dlpack(saved_first), torch.from_dlpack(w)):
        alias[0] = 9
    y.backward()
    assert w.grad.item() == 12


def test_dlpack_with_cupy(cuda):
    import cupy

    x = mg.zeros(2, device=cuda)
    theirs = cupy.from_dlpack(x)
    theirs[0] = 1
    back = mg.from_dlpack(theirs)
    back[1] = 2
    assert (back.device, x.tolist()) == (cuda, [1, 2])
    assert mg.from_dlpack(theirs, device="cpu").device == "cpu"


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 2)])
def test_scipy_sparse_products_are_differentiable(kind, shape):
    matrix, x = kind(MATRIX), leaf(np.random.default_rng(0).random(shape))
    products = [lambda x: matrix @ x, matrix.tocsr().dot, lambda x: (x.T @ matrix.T).T]
    if sparse.isspmatrix(matrix):
        products += [lambda x: matrix * x, lambda x: (x.T * matrix.T).T]
    for product in products:
        assert_close(product(x), MATRIX @ x.numpy())
        assert gradcheck(product, x)
    assert gradgradcheck(lambda x: (matrix @ x) ** 2, x)


def test_sparse_arrays_multiply_elementwise_and_are_copied_when_saved():
    matrix, x = sparse.csr_array(MATRIX), leaf(np.ones(3))
    total = (matrix * x).sum() + (matrix @ x).sum()
    matrix.data[:] = 9
    with warnings.catch_warnings(action="ignore", category=mg.sparse.DenseFallbackWarning):
        total.backward()
    assert x.grad.tolist() == [2, 0, 10]


def test_the_array_api_entry_points(device):
    x = mg.ones(2, mg.bfloat16, device=device)
    info = x.__array_namespace__(api_version="2024.12").__array_namespace_info__()
    assert x.device in info.devices()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert (mg.finfo(x).eps, mg.isdtype(x.dtype, "real floating")) == (2**-7, True)
    assert (np.result_type(x, mg.float32), mg.can_cast(x, mg.int8), mg.iinfo(mg.int8).max) == (
        np.float32,
        False,
        127,
    )
    assert (mg.promote_types(mg.int8, mg.uint8), mg.broadcast_shapes((2, 1), 3)) == (np.int16, (2, 3))
    assert x.to_device("cpu").device == "cpu"


def changed(change):
    def run(x):
        y = x.copy()
        change(y)
        return y

    return run


def with_parts_set(x):
    z = x * (1 + 1j)
    z.real, z.imag = x * x, x[0]
    return z


@pytest.mark.parametrize(
    "method",
    [
        lambda x: x.clip(0.3, 0.7),
        lambda x: x.clip(max=0.7),
        lambda x: x.round(1),
        lambda x: x.dot(x.T).trace() + x.diagonal(1),
        lambda x: x.take([2, 0], axis=1).repeat(2, axis=0),
        lambda x: x.compress([False, True], axis=0),
        lambda x: x.argsort(0).choose([x, -x]),
        lambda x: x[x.nonzero()] + x.ravel()[x.ravel().argpartition(2)[2]],
        lambda x: x.flat[1::2] + sum(x.T.flat),
        lambda x: x.view()[0] * round(x.sum(), 1),
        changed(lambda y: y.sort(axis=0)),
        changed(lambda y: y[0, :2].partition(1)),
        changed(lambda y: y.put([0, 5], y[1, :2] * 2)),
        changed(lambda y: y.T.flat.__setitem__(slice(1, 4), y[0, 0] * 3)),
        with_parts_set,
    ],
)
def test_methods_match_ndarrays(method, device):
    values = np.random.default_rng(0).random((2, 3))
    assert_close(method(leaf(values, device)), method(values))
    assert gradcheck(method, leaf(values, device))


def test_view_reads_bits_and_never_cuts_the_graph(device):
    x = mg.tensor([1.0], mg.float32, device=device)
    x.view(mg.int32)[0] += 1 << 23
    assert (x.item(), x.tobytes()) == (2, np.float32(2).tobytes())
    with pytest.raises(TypeError, match="reshape"):
        x.view(1, 1)
    with pytest.raises(TypeError, match="cut the graph"):
        leaf([1.0, 2.0], device).view(mg.complex128)


@pytest.mark.parametrize("convert", [mg.tensor, mg.asarray, mg.from_dlpack, lambda x: mg.array(list(x))])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pytorch_s_tensors_may_hold_bfloat16_and_require_gradients(torch, convert, dtype):
    theirs = torch.tensor([[1.5, -2.0], [1e30, 0.1]], dtype=getattr(torch, dtype), requires_grad=True).T
    ours = convert(theirs)
    assert (ours.dtype.name, ours.tolist(), ours.requires_grad) == (dtype, theirs.tolist(), False)
