"""Views of sparse tensors share writes with them, as NumPy's do."""

import gc
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import leaf

pytestmark = pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
both_stypes = pytest.mark.parametrize("stype", ["csr", "row_sparse"])

A = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4], [5, 0, 0]])
TAKEN = {
    "row": lambda x: x[1],
    "last row": lambda x: x[np.int64(-1)],
    "slice": lambda x: x[1:3],
    "reversed": lambda x: x[::-2],
    "transpose": lambda x: x.T,
    "column": lambda x: x[:, 1],
    "flat": lambda x: x.reshape(-1),
    "nested": lambda x: x[1:].T[::2][1],
    "iterated": lambda x: list(x)[2],
    "picked rows, a copy": lambda x: x[[2, 0]],
    "masked rows, a copy": lambda x: x[np.arange(4) > 1],
}
DETACHED = {
    "detached": lambda x: x.detach(),
    "detached row": lambda x: x[2].detach(),
    "detached slice": lambda x: x[1:].detach(),
    "detached column": lambda x: x[:, 1].detach(),
    "row of detached": lambda x: x.detach()[2],
}


def story(x, take, w=7.0):
    """Writes from either end, with the state of every view after each."""
    view, other, states = take(x), x[2], []

    def note():
        states.extend(y * 1 for y in (x, view, other))

    view[0] = w
    note()
    x[2, 1] = w * w
    note()
    view += view
    note()
    x *= 3
    note()
    other[...] = 0
    note()
    x[1:3] *= 2
    x[0] += w
    note()
    return states


@both_stypes
@pytest.mark.parametrize("name", [*TAKEN, *DETACHED])
def test_writes_go_both_ways_as_in_numpy(name, stype, device):
    class Array(np.ndarray):
        detach = np.ndarray.view

    take, x = (TAKEN | DETACHED)[name], mg.tensor(A, device=device).tostype(stype)
    assert [y.tolist() for y in story(x, take)] == [y.tolist() for y in story(A.copy().view(Array), take)]
    assert x.stype == stype


@both_stypes
@pytest.mark.parametrize("name", ["row", "reversed", "transpose", "column", "nested"])
def test_gradients_follow_the_writes(name, stype):
    def function(a, w):
        return sum((y.tostype("dense") ** 2).sum() for y in story(a.tostype(stype), TAKEN[name], w=w)) / 100

    assert gradcheck(function, [leaf(A), leaf(0.5)], fast=True)
    if name == "row":
        assert gradgradcheck(function, [leaf(A), leaf(0.5)], fast=True)


@both_stypes
@pytest.mark.parametrize("name", ["row", "slice", "transpose", "flat", "nested"])
def test_views_of_a_parameter_follow_its_updates(name, stype):
    def run(x):
        view = TAKEN[name](x.requires_grad_())
        optimizer = mg.optim.SGD([x], lr=0.25)
        for _ in range(2):
            optimizer.zero_grad()
            ((view.tostype("dense") - 1) ** 2).sum().backward()
            optimizer.step()
            with mg.no_grad():
                view *= 2
            x.data *= 3
        with pytest.raises(RuntimeError, match="leaf"):
            view[0] = 9
        return x.tolist(), view.tolist(), x.grad.tolist()

    assert run(mg.tensor(A).tostype(stype)) == run(mg.tensor(A))


def test_a_view_taken_under_no_grad_refuses_a_recorded_write():
    x = leaf(A).tostype("csr")
    with mg.no_grad():
        row = x[0]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        row[1] = 9
    assert row.tolist() == x[0].tolist() == A[0].tolist()


@pytest.mark.parametrize("take", [lambda x: x, *(TAKEN[name] for name in ("row", "slice", "flat"))])
def test_a_locked_tensor_refuses_writes(take):
    x = mg.tensor(A).tostype("csr")
    x._storage.locked = "it is a snapshot"
    view = take(x)
    with pytest.raises(ValueError, match="snapshot"):
        view[0] = 9
    with pytest.raises(ValueError, match="snapshot"):
        view *= 2
    assert (x.tolist(), view.tolist()) == (A.tolist(), take(A).tolist())


def test_new_data_leaves_old_views_behind():
    x = mg.tensor(A).tostype("csr")
    row = x[0]
    x.data = mg.tensor(2 * A).tostype("csr")
    row[0] = 9
    x *= 2
    assert (x.tolist(), row.tolist()) == ((4 * A).tolist(), [9, 0, 2])


@pytest.mark.filterwarnings("error")
def test_writes_to_rows_stay_sparse():
    x = mg.sparse.row_sparse_tensor(np.ones((2, 1000)), [5, 8], (10**10, 1000))
    x[7][3] = 2
    rows = x[5:8]
    rows *= 3
    assert (mg.sparse.parts(x).indices.tolist(), x.sum().item()) == ([5, 7, 8], 4006)


def test_links_make_no_cycles():
    gc.disable()
    try:
        x = mg.tensor(A).tostype("csr")
        views = [x[0], x[1:], x.T, x.reshape(-1)]
        arrays = [weakref.ref(y._array) for y in (x, *views)]
        del views
        assert [array() is None for array in arrays] == [False, True, True, False, True]  # x.T is cached
        del x
        assert all(array() is None for array in arrays)
    finally:
        gc.enable()
