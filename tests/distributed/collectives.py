"""Scenarios for the collectives. Every rank runs each, and works out by itself what the others hold."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import distributed as dist

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64"
LAYOUTS = {
    "matrix": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, ::-1],
    "0-d": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}


def held_by(rank, dtype):
    values = np.random.default_rng(rank).integers(0, 5, (3, 4))
    return (values * (1 + 1j) if dtype == "complex64" else values).astype(getattr(mg, dtype))


def cases(device):
    """A view to work on, a check of its whole base, and every rank's values."""
    pairs = [(dtype, "strided") for dtype in DTYPES.split()] + [("float32", layout) for layout in LAYOUTS]
    for dtype, layout in pairs:
        base, view = mg.tensor(held_by(dist.rank(), dtype), device=device), LAYOUTS[layout]
        everyone = np.stack([view(held_by(rank, dtype)) for rank in range(dist.world_size())])

        def check(values, base=base, view=view, dtype=dtype):
            expected = held_by(dist.rank(), dtype)
            view(expected)[...] = np.asarray(values).astype(expected.dtype)
            assert base.dtype == expected.dtype and np.array_equal(base.numpy(), expected), dtype

        yield view(base), check, everyone


def reductions_match_numpy(device):
    ops = dist.ReduceOp
    for op, fold in {ops.SUM: np.sum, ops.PRODUCT: np.prod, ops.MIN: np.min, "max": np.max}.items():
        for x, check, everyone in cases(device):
            dist.all_reduce(x, op)
            check(fold(everyone, axis=0))
    for x, check, everyone in cases(device):
        dist.reduce(x, last := dist.world_size() - 1)
        check(everyone.sum(0) if dist.rank() == last else everyone[dist.rank()])


def averages_do_not_overflow_and_extrema_keep_nan(device):
    x = mg.full(3, 60_000, mg.float16, device=device)
    dist.all_reduce(x, dist.ReduceOp.AVG)
    assert x.tolist() == [60_000] * 3
    x = mg.tensor([np.nan if rank == dist.rank() else 1 for rank in range(dist.world_size())], device=device)
    dist.all_reduce(x, "max")
    assert np.isnan(x.numpy()).all()


def copies_arrive_exactly(device):
    rank, size = dist.rank(), dist.world_size()
    for x, check, everyone in cases(device):
        listed, at_root = ([mg.empty_like(x) for _ in range(size)] for _ in range(2))
        stacked = mg.empty((size, *x.shape), x.dtype, device=device)
        dist.all_gather(listed, x)
        dist.all_gather_into_tensor(stacked, x)
        dist.gather(x, None if rank else at_root)
        for found in (mg.stack(listed), stacked, *([] if rank else [mg.stack(at_root)])):
            assert np.array_equal(found.numpy(), everyone)
        dist.broadcast(x, size - 1)
        check(everyone[-1])
        dist.scatter(x, None if rank else listed[::-1])
        check(everyone[::-1][rank])
        dist.reduce_scatter(x, listed)
        check(np.stack([everyone[rank]] * size).sum(0))
    joined = mg.empty(2 * size, mg.int64, device=device)
    dist.all_gather_into_tensor(joined, mg.arange(2, device=device) + 2 * rank)
    assert joined.tolist() == list(range(2 * size))


def objects_travel(device):
    dist.all_gather_object(found := [None] * dist.world_size(), {"rank": "x" * 1000 * dist.rank()})
    assert found == [{"rank": "x" * 1000 * rank} for rank in range(dist.world_size())]
    dist.broadcast_object_list(mine := [dist.rank(), "a"], dist.world_size() - 1)
    assert mine == [dist.world_size() - 1, "a"]
    dist.barrier()


def a_collective_is_a_write_like_any_other(device):
    w = mg.ones(2, device=device, requires_grad=True)
    loss = (w * w).sum()
    dist.all_reduce(w)
    assert w.is_leaf and w.tolist() == [dist.world_size()] * 2
    loss.backward()
    assert w.grad.tolist() == [2, 2]
    dist.all_reduce(loss, "avg")
    assert loss.item() == 2


def bad_arguments_are_explained(device):
    x, size = mg.ones(2, device=device), dist.world_size()
    for error, message, call in [
        (TypeError, "expected a Tensor, got ndarray", lambda: dist.all_reduce(np.ones(2))),
        (TypeError, "dense", lambda: dist.all_reduce(x.tostype("row_sparse"))),
        (TypeError, "cannot hold an average", lambda: dist.all_reduce(x.astype(int), "avg")),
        (ValueError, "op must be", lambda: dist.all_reduce(x, "mean")),
        (ValueError, "src must be a rank", lambda: dist.broadcast(x, size)),
        (ValueError, "an entry for each", lambda: dist.all_gather([x] * (size + 1), x)),
        (ValueError, r"tensor_list\[0\] must be float64\[2\]", lambda: dist.all_gather([x[:1]] * size, x)),
        (ValueError, "output must be", lambda: dist.all_gather_into_tensor(x[:1], x)),
        (ValueError, "read-only", lambda: dist.all_reduce(mg.broadcast_to(x, (2, 2)))),
    ]:
        with pytest.raises(error, match=message):
            call()


def different_calls_raise_everywhere(device):
    if dist.world_size() == 1:
        return
    x = mg.ones(3 if dist.rank() else 2, device=device)
    with pytest.raises(RuntimeError, match=r"(?s)rank 0: all_reduce\(float64\[2\].*rank 1: .*float64\[3\]"):
        dist.all_reduce(x)
    with pytest.raises(RuntimeError, match=r"rank 1: barrier\(\)"):
        dist.barrier() if dist.rank() else dist.broadcast(x, 0)
    dist.barrier()


SCENARIOS = [
    reductions_match_numpy,
    averages_do_not_overflow_and_extrema_keep_nan,
    copies_arrive_exactly,
    objects_travel,
    a_collective_is_a_write_like_any_other,
    bad_arguments_are_explained,
    different_calls_raise_everywhere,
]
