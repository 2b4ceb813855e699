"""Picking, putting, sorting and searching: ties, NaNs, mutation and what is left out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg

NAN = float("nan")

WRITES = {
    "put": lambda a, v: np.put(a, [0, -1], v),
    "put_along_axis": lambda a, v: np.put_along_axis(a, np.array([0, 3]), v, None),
    "putmask": lambda a, v: np.putmask(a, [[True, False], [False, True]], v),
    "place": lambda a, v: np.place(a, [[True, False], [False, True]], v),
    "copyto": lambda a, v: np.copyto(a, v, where=[[True, False], [False, True]]),
}
writes = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@writes
@pytest.mark.parametrize("tracked", [True, False])
def test_a_write_through_a_strided_view_reaches_the_base(write, tracked, device):
    old = mg.ones((2, 3), device=device, requires_grad=tracked)
    new = mg.tensor([5.0, 7.0], device=device, requires_grad=tracked)
    base = old.copy()
    assert write(base[:, :2], new) is None
    assert base.tolist() == [[5, 1, 1], [1, 7, 1]]
    if tracked:
        (base * base).sum().backward()
        assert (old.grad.tolist(), new.grad.tolist()) == ([[0, 2, 2], [2, 0, 2]], [10, 14])


@writes
def test_writes_follow_the_mutation_rules(write, device):
    leaf, values = mg.ones((2, 2), device=device, requires_grad=True), mg.zeros(2, device=device)
    with pytest.raises(RuntimeError, match="cannot change a leaf"):
        write(leaf, values)
    with pytest.raises(ValueError, match="read-only"):
        write(mg.broadcast_to(values, (2, 2)), values)
    total, before = mg.sin(leaf).sum(), leaf.tolist()
    with mg.no_grad():
        write(leaf, values)
    total.backward()
    assert leaf.tolist() != before
    np.testing.assert_allclose(leaf.grad.numpy(), np.cos(before))


@pytest.mark.parametrize("name", ["put", "putmask", "place", "copyto"])
def test_a_raw_array_takes_only_untracked_values(name):
    target, values = np.zeros((2, 2)), mg.tensor([5.0, 7.0], requires_grad=True)
    with pytest.raises(TypeError, match="cut the graph"):
        WRITES[name](target, values)
    assert not target.any()
    WRITES[name](target, values.detach())
    assert target.tolist() == [[5, 0], [0, 7]]


def test_a_list_is_no_destination():
    with pytest.raises(TypeError, match="put: writes in place"):
        mg.put([1, 2], 0, 5)


def test_of_repeated_writes_the_last_wins_and_gets_the_gradient(device):
    values, y = mg.tensor([1.0, 2.0], device=device, requires_grad=True), mg.zeros(2, device=device)
    mg.put(y, [0, 2], values, mode="wrap")
    y.sum().backward()
    assert (y.tolist(), values.grad.tolist()) == ([2, 0], [0, 1])


@pytest.mark.parametrize("write", [mg.put, mg.putmask, mg.place])
def test_values_may_overlap_the_destination(write, device):
    x = mg.arange(4.0, device=device)
    write(x[1:], [0, 1, 2] if write is mg.put else [True] * 3, x[:3])
    assert x.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda y: mg.take(y, [5], mode="clip"),
        lambda y: mg.take_along_axis(y, np.array([2])),
        lambda y: mg.compress([False, False, True], y),
        lambda y: mg.extract(y > 0, y),
        lambda y: mg.choose([0, 0, 1], [0.0, y]),
        lambda y: mg.select([y > 0], [y]),
        lambda y: mg.piecewise(y, [y > 0], [lambda inside: inside]),
        lambda y: mg.sort(y)[1],
        lambda y: mg.partition(y, 1)[1],
        lambda y: mg.topk(y, 2).values[1],
        lambda y: mg.unique(y)[1],
    ],
)
def test_what_is_not_picked_contributes_exactly_zero(function, device):
    x = mg.tensor([-1.0, 0.0, 4.0], device=device, requires_grad=True)
    with np.errstate(invalid="ignore"):
        function(mg.sqrt(x)).sum().backward()
    assert x.grad.tolist() == [0, 0, 0.25]


def test_indices_changed_after_the_forward_pass_do_not_matter():
    x, numbers = mg.ones(2, requires_grad=True), np.array([1, 1])
    total = mg.take(x, numbers) + mg.take_along_axis(x, numbers) + mg.choose(numbers, [0.0, x])
    numbers[:] = 0
    total.sum().backward()
    assert x.grad.tolist() == [1, 5]


@pytest.mark.parametrize("descending", [False, True])
def test_ties_keep_their_order_and_their_gradients(descending, device):
    values = np.arange(100.0) % 3
    x, weights = mg.tensor(values, device=device, requires_grad=True), mg.arange(100.0, device=device)
    order = np.argsort(-values if descending else values, stable=True)
    assert_array_equal(mg.argsort(x, descending=descending).numpy(), order)
    mg.sort(x, descending=descending).backward(weights)
    assert_array_equal(x.grad.numpy()[order], weights.numpy())


def test_partition_sends_each_gradient_to_the_element_it_came_from(device):
    x = mg.tensor(np.random.default_rng(0).random(500), device=device, requires_grad=True)
    y = mg.partition(x, [100, -7])
    y.backward(y.detach())
    assert_array_equal(x.grad.numpy(), x.numpy())
    assert_array_equal(y.numpy()[[100, -7]], np.sort(x.numpy())[[100, -7]])


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [mg.float64, mg.float16, mg.bfloat16])
def test_topk_breaks_ties_by_index_and_ranks_nan_highest(largest, dtype, device):
    values = np.random.default_rng(0).choice([NAN, np.inf, -np.inf, 0.0, -0.0, 1.0], (40, 9))
    ranks = np.nan_to_num(values, nan=3, posinf=2, neginf=-2)
    order = np.argsort(-ranks if largest else ranks, stable=True)
    x = mg.tensor(values, dtype, device=device)
    for k in range(10):
        result = mg.topk(x, k, largest=largest)
        assert result.values.dtype == dtype
        assert_array_equal(result.indices.numpy(), order[:, :k])
        assert_array_equal(mg.topk(x, k, -1, largest, sorted=False).indices.numpy(), np.sort(order[:, :k]))


def test_topk_sorts_only_what_it_returns(monkeypatch):
    sizes, argsort = [], np.argsort
    monkeypatch.setattr(np, "argsort", lambda a, *args: (sizes.append(a.size), argsort(a, *args))[1])
    assert mg.topk(mg.arange(1000), 3).indices.tolist() == [999, 998, 997]
    assert sizes == [3]


def test_a_distinct_value_sends_its_gradient_to_its_first_occurrence(device):
    x = mg.tensor([3.0, 1.0, 3.0, 1.0], device=device, requires_grad=True)
    result = np.unique_all(x)
    (result.values * result.counts).sum().backward()
    assert result._fields == np.unique_all([0])._fields
    assert x.grad.tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.bfloat16])
def test_nans_and_16_bit_floats_in_order(dtype, device):
    x = mg.tensor([NAN, 2, NAN, -1, 2], dtype, device=device, requires_grad=True)
    for result, expected in [
        (mg.sort(x), [-1, 2, 2, NAN, NAN]),
        (mg.sort(x, descending=True), [NAN, NAN, 2, 2, -1]),
        (mg.partition(x, 0)[:1], [-1]),
        (mg.unique(x), [-1, 2, NAN]),
        (mg.unique(x.detach()), [-1, 2, NAN]),
        (mg.unique_values(x), [-1, 2, NAN, NAN]),
        (mg.choose([1], [x, x[::-1]]), [2, -1, NAN, 2, NAN]),
        (mg.select([x > 0], [x], 0.5), [0.5, 2, 0.5, 0.5, 2]),
    ]:
        assert result.dtype == dtype
        assert_array_equal(result.numpy().astype(float), expected)
    assert mg.searchsorted(mg.sort(x), x).tolist() == [3, 1, 3, 0, 1]
    assert mg.isin(x, [2, NAN]).tolist() == [False, True, False, False, True]


def test_out_receives_the_values_and_the_gradient(device):
    x, out = mg.tensor([1.0, 2.0], device=device, requires_grad=True), mg.zeros(3, device=device)
    assert np.take(x, [1, 1, 0], out=out) is out
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([2, 2, 1], [1, 2])


def test_a_gpu_that_is_not_current_works(cuda):
    if mg._base.devices.cupy().cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    x = mg.tensor([[3.0, 1.0], [2.0, 4.0]], device="cuda:1", requires_grad=True)
    y = mg.sort(x) + mg.take(x.detach(), mg.argsort(x) + 4, mode="wrap") + mg.topk(x.detach(), 1).values
    mg.put(y, 7, mg.geomspace(x[0, 0], 3, 1), mode="clip")
    mg.pad(y, 1, "wrap").sum().backward()
    assert x.grad.device == "cuda:1"
    assert x.grad.tolist() == [[8, 4], [4, 0]]
