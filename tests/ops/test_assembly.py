"""Stacking, splitting, padding, repeating and grids: views, hard inputs and costs."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad._core import accumulate

HALVES = [mg.float16, mg.bfloat16]
COPYING_MODES = ["edge", "reflect", "symmetric", "wrap"]

VIEWS = {
    "split": lambda x: np.split(x, 2)[1],
    "array_split": lambda x: np.array_split(x, 2, axis=1)[0],
    "unstack": lambda x: np.unstack(x, axis=1)[2],
    "atleast_3d": np.atleast_3d,
    "rollaxis": lambda x: np.rollaxis(x, 1),
    "flip": np.flip,
    "rot90": np.rot90,
    "trim_zeros": np.trim_zeros,
    "meshgrid": lambda x: np.meshgrid(x, copy=False)[0],
}
COPIES = {
    "block": np.block,
    "delete": lambda x: np.delete(x, []),
    "insert": lambda x: np.insert(x, [], 0),
    "pad": lambda x: np.pad(x, 0),
    "pad:wrap": lambda x: np.pad(x, 0, "wrap"),
    "repeat": lambda x: np.repeat(x, 1),
    "resize": lambda x: np.resize(x, 2),
    "roll": lambda x: np.roll(x, 0),
    "tile": lambda x: np.tile(x, 1),
    "vstack": lambda x: np.vstack([x]),
    "meshgrid": lambda x: np.meshgrid(x)[0],
}


@pytest.mark.parametrize("function", [*VIEWS.values(), *COPIES.values()], ids=[*VIEWS, *COPIES])
def test_a_write_to_the_result_reaches_the_input_only_where_numpys_does(function, device):
    expected = np.arange(1.0, 7).reshape(2, 3)
    leaf = mg.tensor(expected, device=device, requires_grad=True)
    x = leaf.copy()
    function(x)[...] = function(expected)[...] = 0
    x.sum().backward()
    assert_array_equal(x.numpy(), expected)
    assert_array_equal(leaf.grad.numpy(), expected != 0)


@pytest.mark.parametrize("cut", [mg.unstack, lambda x: mg.split(x, len(x))])
def test_backward_through_pieces_touches_each_element_once(cut, monkeypatch):
    touched, add_at = [], accumulate.add_at
    monkeypatch.setattr(accumulate, "add_at", lambda *args: (touched.append(args[2].size), add_at(*args)))
    x = mg.ones((200, 5), requires_grad=True)
    mg.vstack(cut(x)).sum().backward()
    assert sum(touched) == x.size
    assert_array_equal(x.grad.numpy(), 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: mg.vstack([x, x]),
        lambda x: mg.pad(x, 3),
        lambda x: mg.pad(x, 3, "reflect"),
        lambda x: mg.pad(x, 3, "reflect", reflect_type="odd"),
        lambda x: mg.pad(x, 3, "maximum"),
    ],
)
def test_the_result_is_the_only_large_allocation(function):
    x = mg.ones(2**22, mg.int8)
    tracemalloc.start()
    try:
        size, (_, peak) = function(x).nbytes, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size + 2**19


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda y: mg.split(y, [2])[1], 0.25),
        (lambda y: mg.delete(y, [0, 1]), 0.25),
        (lambda y: mg.insert(y, [0, 1], 1)[-1], 0.25),
        (lambda y: mg.block([y, 1])[2:], 0.25),
        (lambda y: mg.pad(y, 2)[4:], 0.25),
        (lambda y: mg.pad(y, 2, "edge")[4:], 0.75),
        (lambda y: mg.pad(y, 2, "wrap")[1], 0.25),
        (lambda y: mg.pad(y[2:], (0, 2), constant_values=y[1:]), 0.75),
        (lambda y: mg.repeat(y, 2)[4:], 0.5),
        (lambda y: mg.repeat(y, [0, 0, 2]), 0.5),
        (lambda y: mg.repeat(y, 0), 0),
        (lambda y: mg.tile(y, 2)[2::3], 0.5),
        (lambda y: mg.tile(y, 0), 0),
        (lambda y: mg.roll(y, 1)[0], 0.25),
        (lambda y: mg.resize(y[::-1], 1), 0.25),
    ],
)
def test_what_is_left_out_contributes_exactly_zero(function, slope, device):
    x = mg.tensor([-1.0, 0.0, 4.0], device=device, requires_grad=True)
    with np.errstate(invalid="ignore"):
        function(mg.sqrt(x)).sum().backward()
    assert x.grad.tolist() == [0, 0, slope]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: mg.repeat(x, 4096, axis=0),
        lambda x: mg.repeat(x, [4096, 4096], axis=1),
        lambda x: mg.tile(x, (4096, 1)),
        lambda x: mg.pad(x, ((4095, 0), (0, 0)), "edge"),
        lambda x: mg.pad(x, ((4095, 0), (0, 0)), "mean"),
        lambda x: mg.pad(x, ((4095, 0), (0, 0)), constant_values=x),
        lambda x: mg.linspace(x, x, 4096),
    ],
)
def test_16_bit_gradients_add_up_in_float32(function, dtype, device):
    x = mg.ones((1, 2), dtype, device=device, requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == dtype
    assert_allclose(x.grad.numpy().astype(float).sum(), 8192, 1e-3)


def test_counts_and_indices_changed_after_the_forward_pass_do_not_matter():
    x, numbers = mg.ones(2, requires_grad=True), np.array([1, 1])
    total = mg.repeat(x, numbers).sum() + mg.delete(x, numbers).sum()
    numbers[:] = 0
    total.backward()
    assert x.grad.tolist() == [2, 1]


def test_block_without_gradients_equals_numpys(device):
    a, b = np.arange(4, dtype=np.int8).reshape(2, 2), np.ones((2, 1), np.float32)
    x, y = (mg.tensor(part, device=device) for part in (a, b))
    assert_array_equal(np.block([[x, y], [y, x]]).numpy(), np.block([[a, b], [b, a]]), strict=True)


@pytest.mark.parametrize("mode", [*COPYING_MODES, "linear_ramp", "mean", "median", "maximum", "minimum"])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_pad_far_beyond_the_axis(mode, dtype, device):
    values, widths = np.array([[1, 4, -8], [3, 9, 2]], dtype), ((7, 2), (1, 11))
    assert_allclose(
        mg.pad(mg.tensor(values, device=device), widths, mode).numpy(), np.pad(values, widths, mode), 1e-6
    )


def test_pad_by_axis_empty_and_by_function(device):
    def double_the_edge(vector, widths, axis, options):
        vector[: widths[0]] = options["factor"] * vector[widths[0]]

    x = mg.tensor([[1.0, 2.0]], device=device, requires_grad=True)
    assert mg.pad(x, {-1: (1, 0)}).tolist() == [[0, 1, 2]]
    assert mg.pad(x, 1, "empty")[1, 1:-1].tolist() == [1, 2]
    padded = mg.pad(x, (1, 0), double_the_edge, factor=2)
    padded.sum().backward()
    assert padded.tolist() == [[4, 2, 4], [2, 1, 2]]
    assert x.grad.tolist() == [[9, 3]]


def test_intermediates_stay_in_range(device):
    ends = mg.tensor([-3e38, 3e38], mg.float32, device=device, requires_grad=True)
    values, step = mg.linspace(ends[0], ends[1], 3, retstep=True)
    values.sum().backward()
    assert_allclose([*values.tolist(), step.item()], [-3e38, 0, 3e38, 3e38], 1e-6)
    assert ends.grad.tolist() == [1.5, 1.5]
    large = mg.full(2, 3e38, mg.float32, device=device)
    assert_allclose(mg.pad(large, 1, "reflect", reflect_type="odd").numpy(), 3e38, 1e-6)
    assert_allclose(mg.pad(large, 1, "mean").numpy(), 3e38, 1e-6)


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("linspace", (-2, 3, 4), {"dtype": int}),
        ("linspace", (0.1, 0.7, 7), {}),
        ("linspace", ([0, 1], 2, 3), {"axis": 1, "endpoint": False}),
        ("logspace", (0, 3, 4), {"base": 2, "dtype": np.int32}),
        ("geomspace", (-1, -1000, 4), {}),
        ("geomspace", (1j, 1000j, 4), {}),
        ("indices", ((2, 3),), {}),
    ],
)
def test_grids_of_plain_numbers_go_to_the_device(name, args, options, device):
    grid = getattr(mg, name)(*args, **options, device=device)
    assert grid.device == device
    assert_array_equal(grid.numpy(), getattr(np, name)(*args, **options), strict=True)


@pytest.mark.parametrize("space", [mg.linspace, mg.logspace, mg.geomspace])
def test_requires_grad_makes_a_leaf_and_cuts_no_history(space, device):
    grid = space([1, 2], 3, 4, axis=1, device=device, requires_grad=True)
    assert grid.is_leaf
    assert grid.requires_grad
    start = mg.tensor(1.0, requires_grad=True)
    space(start, 3, 4, device=device, requires_grad=True).sum().backward()
    assert start.grad.item() > 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: mg.hstack([x, y]),
        lambda x, y: mg.block([x, y]),
        lambda x, y: mg.insert(x, 0, y),
        lambda x, y: mg.pad(x, 1, constant_values=y),
        mg.linspace,
        mg.meshgrid,
    ],
)
def test_devices_do_not_mix(function, cuda):
    with pytest.raises(RuntimeError, match="one device"):
        function(mg.ones(2, device=cuda), mg.ones(2))
