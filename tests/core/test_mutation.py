"""Mutation is right, or it raises."""

import random
import tracemalloc
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._core import copy_on_write
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("saved_in_place")


def in_place_operators(x, w):
    y = x.copy()
    y *= w
    y += x
    y /= w[0]
    y *= y
    y **= 2
    y @= w
    return y


def through_a_view_of_a_view(x, w):
    y = x * 2
    y.T[1:][0] = w[0] ** 2
    return y


def seen_by_an_older_view(x, w):
    y = mg.zeros((2, 2), device=x.device)
    column = y[:, 0]
    y[0] = x[1] * w[1]
    return column * column


def through_a_flat_view_with_repeats(x, w):
    y = x + 1
    y.reshape(-1)[[3, 0, 3]] = w.reshape(-1)[:3]
    return y * y


def overlapping(x, w):
    y = (x * w).reshape(-1)
    y[1:] = y[:-1]
    y[::2] += y[1::2]
    return y


def masked_and_broadcast(x, w):
    y = x * w
    y[x > 0.6] = w[None, :1, 0]
    y[0] *= w[1]
    return y


def with_out(x, w):
    y = x.copy()
    np.multiply(y, w, out=y, where=x > 0.6)
    np.sum(w * w, axis=0, out=y[0])
    return y


@pytest.mark.parametrize(
    "program",
    [
        in_place_operators,
        through_a_view_of_a_view,
        seen_by_an_older_view,
        through_a_flat_view_with_repeats,
        overlapping,
        masked_and_broadcast,
        with_out,
    ],
)
def test_writes_are_differentiable(program, device):
    inputs = leaf([[0.5, 0.7], [0.9, 0.3]], device), leaf([[1.2, 0.8], [0.6, 1.1]], device)
    assert gradcheck(program, inputs)
    assert gradgradcheck(program, inputs)


def test_only_the_last_write_to_an_element_gets_a_gradient(device):
    y, v = mg.zeros(2, device=device), leaf([5.0, 6.0], device)
    y[[0, 0]] = v
    y.sum().backward()
    assert (y.tolist(), v.grad.tolist()) == ([6, 0], [0, 1])


def unrecorded(write):
    return lambda x: mg.no_grad(write)(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.__iadd__(1),
        lambda x: x.__setitem__(0, 1),
        lambda x: x.T[0].fill(0),
        lambda x: x.detach().reshape(-1).__imul__(2),
        lambda x: x.data.fill(1),
        lambda x: np.exp(x, out=x),
        unrecorded(lambda x: x[1:].__isub__(1)),
    ],
)
@pytest.mark.parametrize("tracked", [True, False])
def test_changing_a_saved_tensor_leaves_the_gradient_right(change, tracked, device):
    w = leaf(np.full((2, 2), 3.0), device)
    x = w + 2 if tracked else mg.full((2, 2), 5.0, device=device)
    y = (w * x).sum()
    change(x)
    y.backward()
    assert (w.grad == (8 if tracked else 5)).all()


def test_changing_a_saved_result_leaves_every_order_right():
    def cubed(x):
        y = mg.exp(x)
        y *= y * y
        return y

    assert mg.grad(mg.grad(cubed))(1.0).item() == pytest.approx(9 * np.exp(3))


def test_a_retained_graph_keeps_the_weights_that_it_was_computed_from():
    w = leaf([2.0])
    loss, optimizer = (w * w * w).sum(), mg.optim.SGD([w], 1.0)
    for _ in range(2):
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        assert w.grad.item() == 12
        optimizer.step()


def test_an_op_saves_only_what_its_rule_reads():
    w = leaf([1.0])
    x = w + 1
    y = x * mg.tensor([3.0]) + x
    x[0] = 7
    y.backward()
    assert w.grad.tolist() == [4]


def test_leaves_change_only_under_no_grad(device):
    w = leaf([1.0, 2.0], device)
    for write in (lambda: w.__iadd__(1), lambda: w.__setitem__(0, 5), lambda: w[:1].fill(0)):
        with pytest.raises(RuntimeError, match=r"leaf.*no_grad"):
            write()
    assert w.tolist() == [1, 2]
    with mg.no_grad():
        w -= 1
        w[1:][0] = 5
    w.data *= 2
    assert (w.tolist(), w.is_leaf, w.requires_grad) == ([0, 10], True, True)


def test_a_view_of_a_leaf_outlives_its_updates():
    w = leaf([[1.0, 2.0]])
    view = w.T
    for expected in ([[2, 4]], [[4, 6]]):
        w.grad = None
        (view * view).sum().backward()
        assert w.grad.tolist() == expected
        with mg.no_grad():
            w += 1


@pytest.mark.parametrize("write", [lambda y: y.detach().fill(0), unrecorded(lambda y: y[:1].fill(0))])
def test_an_unrecorded_write_to_a_result_cannot_give_a_wrong_gradient(write):
    y = leaf([1.0, 2.0]) * 2
    view = y[:]
    write(y)
    for tensor in (y, view):
        with pytest.raises(RuntimeError, match=r"result of multiply.*changed in place"):
            tensor.sum().backward(retain_graph=True)


def test_writes_that_cannot_reach_the_base_raise():
    w = leaf([1.0, 2.0])
    y, z = w * 2, w * 1j
    with mg.no_grad():
        view = y[:1]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        view[0] = 0
    with pytest.raises(RuntimeError, match="shares memory with a leaf"):
        w.detach()[0] = y[0]
    with pytest.raises(RuntimeError, match="real or imaginary part"):
        z.imag[0] = 0


def test_broadcast_views_are_read_only(device):
    with pytest.raises(ValueError, match="read-only"):
        mg.broadcast_to(mg.ones(2, device=device), (2, 2))[0, 0] = 3


def test_a_failed_write_changes_nothing(device):
    w = leaf([1.0, 2.0], device)
    y = mg.exp(w)
    for index, value in ((mg.tensor([0, 5], device=device), 0.0), (..., mg.ones(3, device=device))):
        with pytest.raises((IndexError, ValueError)):
            y[index] = value
    y.sum().backward()
    np.testing.assert_allclose(w.grad.numpy(), np.exp([1, 2]))


def through_the_reshape(y):
    y.reshape(2, -1)[:, ::2] = 0
    y[1].flatten()[:4] *= y[0, 0, 0, 1]
    return y


def seen_by_the_reshape(y):
    flat, copied = y.flatten(), y.T.flatten()
    y[0] *= y[1, 1, 1, 1]
    return flat * copied


@pytest.mark.parametrize("program", [through_the_reshape, seen_by_the_reshape])
def test_writes_do_not_depend_on_the_layout_that_a_kernel_chose(program):
    def run(kernels):
        mg.manual_seed(0)
        layer = mg.nn.Conv2d(3, 4, 3, dtype=mg.float64)
        with dispatch.settings(kernels=kernels, any_size=True):
            y = layer(mg.arange(96.0).reshape(2, 3, 4, 4) / 96)
        assert y._array.flags.c_contiguous is not kernels
        result = program(y)
        result.sum().backward()
        return np.append(result.numpy(), layer.weight.grad.numpy())

    np.testing.assert_allclose(run(True), run(False))


def running_totals(x):
    total, seen = 0.0, []
    for value in x:
        total += value
        seen.append(total)
    first = np.exp(x[0])
    before = first
    first *= x[1]
    widened = x.sum()
    widened += x
    return np.stack(seen) * before * first * widened


def trajectory(x):
    rows, columns = np.zeros((4, 3), like=x), np.zeros((3, 4), like=x)
    rows[0] = columns[:, 0] = 1
    for i in range(3):
        rows[i + 1] = rows[i] - x * rows[i]
        columns[:, i + 1] += np.sin(columns[:, i] * x)
    return rows * columns.T


@pytest.mark.parametrize("program", [running_totals, trajectory])
def test_everyday_loops_mean_what_they_do_in_numpy(program, device):
    values = np.array([0.3, 0.5, 0.9])
    np.testing.assert_allclose(program(leaf(values, device)).numpy(), program(values))
    assert gradcheck(program, leaf(values, device))
    assert gradgradcheck(program, leaf(values, device))


def test_0d_arrays_views_and_parameters_still_change_in_place(device):
    base = mg.zeros(2, device=device)
    for tensor in (
        mg.zeros((), device=device),
        mg.tensor(0.0, device=device),
        base[0, ...],
        mg.nn.Parameter(base.sum()),
    ):
        alias = tensor
        with mg.no_grad():
            alias += 1
        assert (alias is tensor, tensor.item()) == (True, 1)


@pytest.mark.parametrize("width", [2, 5000])
@pytest.mark.parametrize("key", [(1, 1), (slice(None), 0), ([0, 1], 1), ...])
def test_a_write_that_overlaps_a_saved_part_leaves_it_right(width, key, device):
    x = leaf(np.ones((3, width)), device)
    y = x.copy()
    loss = mg.sin(y[1]).sum()
    y[0] = y[2] = 5
    y[key] = 7
    loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), np.outer([0, np.cos(1), 0], np.ones(width)))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_growing_a_cache_does_not_copy_its_saved_prefixes():
    w, cache = leaf(np.ones(5000)), mg.zeros((40, 5000))
    mg.ones(cache.shape) @ w  # loads the kernel

    def decode():
        cache[0] = w
        for t in range(1, 40):
            cache[t] = np.tanh((cache[:t] @ w).sum()) * w

    assert peak_bytes(decode) < cache.nbytes


def test_a_training_step_copies_nothing_and_leaves_no_readers_behind(monkeypatch):
    monkeypatch.setattr(copy_on_write, "extent", lambda array: pytest.fail("a saved value was copied"))
    model = mg.nn.Sequential(mg.nn.Linear(3, 4), mg.nn.BatchNorm1d(4), mg.nn.ReLU(inplace=True))
    optimizer, x = mg.optim.Adam(model.parameters()), mg.random.random((5, 3), mg.float32)
    for _ in range(60):
        optimizer.zero_grad()
        (loss := (model(x) ** 2).sum()).backward()
        optimizer.step()
    assert loss.requires_grad and len(x._storage.readers) < 40


FILLS = {
    "rows": (lambda y: y, lambda i: i),
    "columns of a transpose": (lambda y: y.T, lambda i: (slice(None), i)),
    "a flat view": (lambda y: y.reshape(-1), lambda i: i),
    "tensor indices": (lambda y: y, mg.tensor),
    "index lists": (lambda y: y, lambda i: ([i, i], [0, 1])),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize("name", FILLS)
def test_the_backward_step_of_a_fill_does_not_grow_with_the_buffer(name, dtype):
    view, key = FILLS[name]
    rate, base = leaf(0.5, dtype=dtype), mg.ones((2000, 100), dtype)
    y, peaks = view(base), []

    def measure(_):
        now, peak = tracemalloc.get_traced_memory()
        peaks.append(peak - now)
        tracemalloc.reset_peak()

    for i in range(1, 9):
        step = y[key(i - 1)] * rate
        step.register_hook(measure)
        y[key(i)] = step
    width = step.size
    peak_bytes(base.sum(dtype=float).backward)
    assert np.median(peaks) < base.size / 10
    assert rate.grad.item() == pytest.approx(width * sum(i * 0.5 ** (i - 1) for i in range(9)), rel=3e-3)


def test_slices_of_a_large_view_reach_its_hooks_and_its_base(device):
    x = leaf(np.ones((2, 2000)), device)
    hooked, seen = x[0], []
    hooked.register_hook(lambda g: seen.append(g.sum().item()))
    asked = x.T
    loss = hooked[3] + 2 * x[1][::-1][0] + 4 * x.reshape(-1)[[5, 5]].sum() + 16 * asked[7, 1]
    assert mg.autograd.grad(loss, asked, retain_graph=True)[0][7, 1] == 16
    loss.backward()
    expected = np.zeros((2, 2000))
    expected[0, 3], expected[1, -1], expected[0, 5], expected[1, 7] = 1, 2, 8, 16
    assert seen == [1] and np.array_equal(x.grad.numpy(), expected)


def test_tracked_values_that_numpy_overwrites_give_no_wrong_gradient():
    x, buffer = leaf([1.0, 2.0]), np.zeros(2)
    y = mg.asarray(buffer)
    y[0] = x[0] * 2
    y[:] = y + x
    y.sum().backward(retain_graph=True)
    assert x.grad.tolist() == [3, 1]
    y[1] = x[1]
    buffer[1] = 9
    with pytest.raises(RuntimeError, match="changed through that array"):
        y.sum().backward()


@pytest.mark.parametrize("shape", [(9,), (9, 2), (9, 2, 2)])
@pytest.mark.parametrize("generator", [random.Random, np.random.default_rng, np.random.RandomState])
def test_foreign_shuffles_keep_every_row(generator, shape, device):
    values = np.arange(np.prod(shape), dtype=float).reshape(shape)
    x, order = leaf(values, device), list(range(9))
    y = x.copy()
    generator(0).shuffle(order)
    with warnings.catch_warnings(action="ignore"):  # NumPy's, for any type that is not a Sequence
        generator(0).shuffle(y)
    assert y.tolist() == values[order].tolist()
    y[0].sum().backward()
    assert x.grad.reshape(9, -1)[:, 0].tolist() == np.eye(9)[order[0]].tolist()


def test_a_swap_written_by_hand_means_what_it_does_in_numpy():
    x, values = mg.arange(4).reshape(2, 2), np.arange(4).reshape(2, 2)
    for rows in (x, values):
        rows[0], rows[1] = rows[1], rows[0]
    assert x.tolist() == values.tolist()
