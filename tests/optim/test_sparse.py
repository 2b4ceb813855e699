"""Sparse gradients and parameters."""

import tracemalloc
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad._core import sparse_fallback
from minigrad.nn.utils import clip_grad_norm_, clip_grad_value_
from tests.helpers import assert_close, leaf
from tests.optim.signatures import arguments

START = np.arange(12.0).reshape(6, 2) / 4 - 1
BATCHES = [[1, 4, 1], [0], [4, 5], [], [1, 0]]
LAZY = [
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {"maximize": True}),
    ("SparseAdam", {}),
    ("Adagrad", {"initial_accumulator_value": 0.5, "lr_decay": 0.1}),
]


def give_rows(p, rows, values):
    p._grad = mg.sparse.row_sparse_tensor(values, rows, p.shape, dtype=p.dtype, device=p.device)


@pytest.mark.parametrize(("name", "options"), LAZY)
@pytest.mark.parametrize("dtype", [mg.float64, mg.float16])
def test_given_rows_step_as_if_dense_and_the_others_keep_everything(name, options, dtype, device):
    lazy, dense = leaf(START, device, dtype), leaf(START[[1, 4]], device, dtype)
    optimizer = getattr(mg.optim, name)([lazy, dense], 0.1, **options)
    give_rows(lazy, [0, 5], np.ones((2, 2)))
    dense.grad = mg.zeros_like(dense)
    optimizer.step()
    state = {key: x for key, x in optimizer.state[lazy].items() if key != "step"} | {"weights": lazy.data}
    twins = optimizer.state[dense] | {"weights": dense.data}
    before = {key: x.numpy().copy() for key, x in state.items()}
    for key, x in state.items():
        twins[key][...] = x[[1, 4]]
    for values in np.random.default_rng(0).normal(size=(3, 2, 2)):
        give_rows(lazy, [1, 4], values)
        dense.grad = mg.tensor(values, device=device)
        optimizer.step()
    for key, x in state.items():
        before[key][[1, 4]] = twins[key].numpy()
        assert x.tolist() == before[key].tolist()


@pytest.mark.parametrize(
    ("name", "options"),
    [("SparseAdam", {"eps": 1e-2, "maximize": True}), ("Adagrad", {"lr_decay": 0.1}), ("SGD", {})],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_an_embedding_trains_as_in_pytorch(name, options, torch, device):
    tables = []
    for lib, placement in ((mg, {"device": device}), (torch, {})):
        table = lib.tensor(START, requires_grad=True, **placement)
        optimizer = getattr(lib.optim, name)([table], 0.1, **options)
        for batch in BATCHES:
            optimizer.zero_grad(set_to_none=False)
            rows = lib.nn.functional.embedding(
                lib.tensor(batch, dtype=lib.int64, **placement), table, sparse=True
            )
            lib.sin(rows).sum().backward()
            optimizer.step()
        tables.append(table.detach())
    assert_close(*tables, 1e-9)
    assert arguments(mg.optim.SparseAdam) == arguments(torch.optim.SparseAdam)


@pytest.mark.parametrize(("name", "options"), LAZY)
def test_a_step_allocates_nothing_the_size_of_the_table(name, options):
    p = leaf(np.zeros((100_000, 4)), dtype=mg.float16)
    optimizer = getattr(mg.optim, name)([p], **options)
    give_rows(p, [3, 99_999], np.ones((2, 4)))
    optimizer.step()
    tracemalloc.start()
    clip_grad_norm_(p, 0.1)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.nbytes / 10


@pytest.mark.parametrize(
    ("name", "stypes"),
    [
        ("RMSprop", ("dense", "row_sparse")),
        ("LAMB", ("dense", "row_sparse")),
        ("Adam", ("dense", "csr")),
        ("Adam", ("csr", "dense")),
        ("SGD", ("row_sparse", "row_sparse")),
    ],
)
def test_everything_else_falls_back_with_a_warning(name, stypes, device, monkeypatch):
    monkeypatch.setattr("minigrad._base.warn_once._warned", set())
    start, grad = (mg.tensor(x, device=device) for x in (START.clip(0), (START < 0) * 1.0))
    dense, p = leaf(start, device), start.tostype(stypes[0]).copy().requires_grad_()
    dense.grad, p._grad = grad, grad.tostype(stypes[1])
    optimizer = getattr(mg.optim, name)([{"params": dense}, {"params": p}], 0.1)
    with warnings.catch_warnings(), pytest.raises(sparse_fallback.DenseFallbackWarning):
        warnings.simplefilter("error")
        optimizer.step()
    assert dense.tolist() == start.tolist() and not optimizer.state
    with pytest.warns(
        sparse_fallback.DenseFallbackWarning, match=rf"{name} .* \({', '.join(stypes)}\)"
    ) as caught:
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step()
    assert len(caught) == 1 and (p.stype, p.is_leaf, p.requires_grad) == (stypes[0], True, True)
    assert_close(p, dense)


@pytest.mark.parametrize("stype", ["row_sparse", "csr"])
@pytest.mark.parametrize("order", [2, 1, np.inf, -np.inf])
def test_clipping_keeps_gradients_sparse(stype, order, device):
    p, dense, empty = (leaf(START, device) for _ in range(3))
    dense.grad = mg.tensor(START.clip(0), device=device)
    p._grad, empty._grad = dense.grad.tostype(stype), mg.zeros_like(empty).tostype(stype)
    shared = p.grad.copy()
    assert_close(clip_grad_norm_([p, empty], 1, order), clip_grad_norm_(dense, 1, order))
    clip_grad_value_([p, dense, empty], 0.25)
    assert p.grad.stype == empty.grad.stype == stype
    assert_close(p.grad, dense.grad)
    assert_close(shared, START.clip(0))
