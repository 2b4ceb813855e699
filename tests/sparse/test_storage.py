"""Making, converting, changing and saving sparse tensors."""

import copy
import json
import pickle
import random
import warnings

import numpy as np
import pytest
import scipy.sparse
from safetensors import safe_open
from safetensors.numpy import save_file

import minigrad as mg
from minigrad import sparse
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import assert_close, leaf

DENSE = np.array([[0, 1.5, 0, 2], [0, 0, 0, 0], [-3, 0, 0, 0]])
STYPES = ["dense", "csr", "row_sparse"]


@pytest.mark.parametrize("source", STYPES)
@pytest.mark.parametrize("target", STYPES)
def test_conversion_keeps_values_and_gradients(source, target, device):
    x = leaf(DENSE, device)
    y = x.tostype(source).tostype(target)
    assert (y.stype, y.shape, y.dtype, y.device) == (target, x.shape, x.dtype, x.device)
    assert_close(y.numpy(), DENSE)
    assert gradgradcheck(lambda x: x.tostype(source).tostype(target).tostype("dense") ** 2, x)
    assert gradcheck(lambda x: x.tostype(source).tostype(target).tostype("dense"), x)


@pytest.mark.parametrize("shape", [(0,), (3,), (0, 2), (3, 0), (3, 1, 2, 2)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, mg.bfloat16, np.complex64])
def test_row_sparse_takes_any_rank_and_dtype(shape, dtype, device):
    values = np.ones(shape, dtype)
    values[:1] = 0
    x = mg.tensor(values, device=device).tostype("row_sparse")
    np.testing.assert_array_equal(x.numpy(), values, strict=True)
    assert sparse.parts(x).indices.tolist() == ([1, 2] if values.size else [])


def test_nan_is_stored():
    assert sparse.parts(mg.tensor([[0, np.nan]]).tostype("csr")).indices.tolist() == [1]


def test_parts_are_scipys_and_make_the_tensor_again(device):
    parts = sparse.parts(mg.tensor(DENSE, device=device).tostype("csr"))
    theirs = scipy.sparse.csr_array(DENSE)
    assert [part.tolist() for part in parts] == [
        p.tolist() for p in (theirs.data, theirs.indices, theirs.indptr)
    ]
    assert_close(sparse.csr_tensor(*parts, DENSE.shape).numpy(), DENSE)


@pytest.mark.parametrize(
    "kind", ["csr_array", "csc_matrix", "coo_array", "lil_matrix", "dok_array", "dia_array"]
)
def test_scipy_matrices_go_in_and_come_out(kind, device):
    x = mg.tensor(getattr(scipy.sparse, kind)(DENSE), device=device)
    assert (x.stype, x.device) == ("csr", device)
    out = sparse.to_scipy(x)
    assert_close(out.toarray(), DENSE)
    out.data[:] = 7
    assert_close(x.numpy(), DENSE)


def test_repeated_and_unsorted_entries_are_added_without_changing_the_source():
    matrix = scipy.sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3]), shape=(1, 3))
    assert mg.asarray(matrix).tolist() == [[2, 0, 5]]
    assert matrix.indices.tolist() == [2, 0, 2]


def test_cupy_matrices_go_in_and_come_out(cuda):
    matrix = sparse.to_cupy(mg.tensor(DENSE))
    assert type(matrix).__name__ == "csr_matrix" and matrix.data.get().tolist() == [1.5, 2, -3]
    x = mg.asarray(matrix)
    assert (x.stype, x.device) == ("csr", cuda)
    assert_close(x.numpy(), DENSE)


@pytest.mark.parametrize(
    ("indices", "indptr", "error", "pattern"),
    [
        ([0, 3], [0, 1, 2], IndexError, "from 0 to 2, got 0 to 3"),
        ([-1, 0], [0, 1, 2], IndexError, "got -1 to 0"),
        ([1, 0], [0, 2, 2], ValueError, "sorted and unique within each row"),
        ([1, 1], [0, 0, 2], ValueError, "sorted and unique"),
        ([0, 1], [0, 2], ValueError, "indptr needs 3 entries"),
        ([0, 1], [0, 3, 2], ValueError, "never fall"),
        ([0, 1], [1, 1, 2], ValueError, "start at 0"),
        ([0.0, 1.0], [0, 1, 2], TypeError, "integers"),
        ([0], [0, 1, 1], ValueError, "one value for each index"),
    ],
)
def test_malformed_csr_indices_raise(indices, indptr, error, pattern, device):
    with pytest.raises(error, match=f"csr_tensor: .*{pattern}"):
        sparse.csr_tensor([1.0, 2.0], indices, indptr, (2, 3), device=device)


@pytest.mark.parametrize(
    ("indices", "error"),
    [([0, 4], IndexError), ([2, 1], ValueError), ([1, 1], ValueError), ([1], ValueError)],
)
def test_malformed_rows_raise(indices, error, device):
    with pytest.raises(error, match="row_sparse_tensor"):
        sparse.row_sparse_tensor(np.ones((2, 3)), indices, (4, 3), device=device)


@pytest.mark.parametrize("bad", [-1, 10**6])
@pytest.mark.parametrize(
    ("kind", "part"),
    [
        *((kind, "indices") for kind in ("csr", "csc", "bsr")),
        ("coo", "row"),
        ("coo", "col"),
        ("lil", "rows"),
    ],
)
def test_a_scipy_matrix_with_bad_indices_raises(kind, part, bad):
    matrix = scipy.sparse.csr_array(DENSE).asformat(kind)
    assert_close(mg.tensor(matrix).numpy(), DENSE)
    (matrix.rows[0] if kind == "lil" else getattr(matrix, part))[0] = bad
    with pytest.raises(IndexError, match=f"indices must be from 0 to ., got .*{bad}"):
        mg.tensor(matrix)


@pytest.mark.parametrize("kind", ["csr", "csc", "bsr", "coo", "lil", "dia"])
def test_a_scipy_matrix_with_too_few_values_raises(kind):
    matrix = scipy.sparse.csr_array(DENSE).asformat(kind)
    matrix.data = matrix.data[:-1]
    with pytest.raises(ValueError, match="asarray"):
        mg.tensor(matrix)


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
@pytest.mark.parametrize("stype", STYPES[1:])
def test_a_write_lands_or_raises(stype, device):
    x = mg.tensor(DENSE, device=device).tostype(stype)
    x[1, 2] = 5
    x *= 2
    assert x.stype == stype and x.tolist() == [[0, 3, 0, 4], [0, 0, 10, 0], [-6, 0, 0, 0]]
    earlier = x.reshape(-1)
    mg.minimum(x, 4, out=x)
    x.reshape(-1)[-1] = 1
    earlier[0] = 9
    assert x.stype == stype and x.tolist() == [[9, 3, 0, 4], [0, 0, 4, 0], [-6, 0, 0, 1]]
    with pytest.raises(RuntimeError, match="cannot change a leaf"):
        x.requires_grad_()[0] = 1


@pytest.mark.parametrize("stype", STYPES[1:])
def test_saving_pickling_and_copying_keep_the_storage(stype, tmp_path, device):
    x = mg.tensor(DENSE, mg.bfloat16, device=device).tostype(stype)
    mg.save({"x": x, "twice": x * 2}, tmp_path / "x")
    loaded = mg.load(tmp_path / "x", device)
    assert loaded["twice"].tolist() == (2 * DENSE).tolist()
    for again in (loaded["x"], pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (again.stype, again.dtype, again.device, again.tolist()) == (
            stype,
            x.dtype,
            device,
            x.tolist(),
        )


@pytest.mark.parametrize("shape", [[3, 2], [3, "4"], [3, 10**30], [2, 4]])
def test_a_file_whose_indices_do_not_fit_is_damaged(shape, tmp_path):
    mg.save(mg.tensor(DENSE).tostype("csr"), tmp_path / "x")
    with safe_open(tmp_path / "x", "np") as file:
        metadata, arrays = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    metadata["minigrad.tree"] = json.dumps({**json.loads(metadata["minigrad.tree"]), "shape": shape})
    save_file(arrays, tmp_path / "x", metadata)
    with pytest.raises(ValueError, match="the file is damaged"):
        mg.load(tmp_path / "x")


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_pythons_shuffle_keeps_every_row(stype):
    rows = [[1.0, 0], [2, 0], [3, 0], [4, 0]]
    x = mg.tensor(rows).tostype(stype)
    with warnings.catch_warnings(action="ignore", category=mg.sparse.DenseFallbackWarning):
        for shuffled in (x, rows):
            random.Random(0).shuffle(shuffled)
    assert x.tolist() == rows
