"""The Tensor itself, and crossing to and from NumPy."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from tests.helpers import assert_close, leaf


def test_tensor_copies_and_asarray_shares():
    values = np.zeros(3)
    copied, shared = mg.tensor(values), mg.asarray(values)
    values[0] = 1
    assert (copied.tolist(), shared.tolist()) == ([0, 0, 0], [1, 0, 0])
    assert mg.asarray(shared) is shared
    with pytest.raises(ValueError, match="copy=False"):
        mg.asarray(values, mg.float32, copy=False)


@pytest.mark.parametrize(
    "view", [lambda x: x.reshape(3, 2), lambda x: x.T, lambda x: x.flatten(), lambda x: x[1:]]
)
def test_views_share_memory(view, device):
    x = mg.zeros((2, 3), device=device)
    view(x)[-1, ...] = 7
    assert x[-1, -1].item() == 7


def test_one_element_is_a_copy(device):
    x = mg.zeros(2, device=device)
    first = x[0]
    x[0] = 1
    assert first.item() == 0


def test_only_floats_require_gradients():
    with pytest.raises(TypeError, match=r"only float and complex.*int64"):
        mg.tensor([1, 2], requires_grad=True)
    assert not leaf([1.5]).astype(int).requires_grad


def test_numpy_is_writable_until_a_gradient_depends_on_it():
    x = mg.tensor([2.0])
    x.numpy()[0] = 3
    assert x.item() == 3
    constant, w = mg.tensor([2.0]), leaf([1.0])
    y = w * constant
    with mg.no_grad():
        unrecorded_view = y[:]
    for tensor in (w, y, constant, constant[:], w.detach(), y.detach(), unrecorded_view):
        for array in (tensor.numpy(), np.asarray(tensor)):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 9
    assert np.array(w).flags.writeable


def from_numpy_call(values):
    x = mg.tensor(values)
    return x, x.numpy()


@pytest.mark.parametrize(
    "share",
    [lambda a: (a, a), lambda a: (mg.asarray(a), a), lambda a: (mg.asarray(a)[:], a), from_numpy_call],
    ids=["raw", "asarray", "view of asarray", "numpy()"],
)
@pytest.mark.parametrize("op", [mg.multiply, mg.matmul])
def test_data_changed_through_numpy_after_the_forward_pass(share, op):
    x, array = share(np.array([2.0]))
    w = leaf([1.0])
    y = op(w, x)
    array[0] = 9
    y.sum().backward()
    assert w.grad.tolist() == [2]


def test_an_index_changed_after_the_forward_pass(device):
    w, index = leaf([1.0, 2.0], device), mg.tensor([0], device=device)
    y = w[index]
    index[0] = 1
    y.sum().backward()
    assert w.grad.tolist() == [1, 0]


def test_tensors_in_lists_keep_their_history(device):
    x = leaf([1.0, 2.0], device)
    (mg.tensor([x[1], x[0], 5.0]) * [1, 10, 100]).sum().backward()
    assert x.grad.tolist() == [10, 1]


def test_numpy_calls_record(device):
    x = leaf([1.0, 2.0], device)
    np.sum(np.tanh(x) ** 2).backward()
    assert_close(x.grad, 2 * np.tanh([1, 2]) / np.cosh([1, 2]) ** 2)
    assert np.zeros(2, like=x).device == device


def test_a_numpy_function_that_we_lack_never_cuts_the_graph():
    x = leaf([1.0, 2.0])
    for call in (np.i0, np.spacing, lambda x: np.polyfit(x, x, 1)):
        with pytest.raises(TypeError, match="would cut the graph"):
            call(x)
        assert_close(call(x.detach()), call(x.numpy()))
    assert np.iscomplexobj(x) is False


def test_a_raw_array_cannot_take_a_tracked_result():
    total = np.zeros(2)
    with pytest.raises(TypeError, match="would cut the graph"):
        total += leaf([1.0, 2.0])
    total += mg.ones(2)
    assert type(total) is np.ndarray
    assert total.tolist() == [1, 1]


def test_python_conversions(device):
    x = mg.tensor(2.5, device=device)
    assert (float(x), int(x), complex(x), bool(x), f"{x:.2f}") == (2.5, 2, 2.5, True, "2.50")
    assert [10, 20][mg.tensor(1, device=device)] == 20
    assert [row.tolist() for row in mg.eye(2, device=device)] == [[1, 0], [0, 1]]
    assert {x: "found"}[x] == "found"
    with pytest.raises(ValueError, match="ambiguous"):
        bool(mg.ones(2, device=device))


def test_repr():
    x = leaf([1.0, 2.0], dtype=mg.float32)
    assert repr(x) == "tensor([1., 2.], dtype=float32, requires_grad=True)"
    assert repr(x.astype(float) * 2) == "tensor([2., 4.], op=multiply)"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_leaves(clone, device):
    x = mg.nn.Parameter(mg.tensor([1.0, 2.0], device=device))
    x.sum().backward()
    y = clone(x)
    y.sum().backward()
    assert (type(y), y.device, y.grad.tolist(), x.grad.tolist()) == (type(x), device, [2, 2], [1, 1])
    with pytest.raises(RuntimeError, match="detach"):
        clone(x * 2).sum().backward()


def test_copy_copy_stays_on_the_tape_only_while_recording(device):
    x = mg.nn.Parameter(mg.tensor([1.0, 2.0], device=device))
    (copy.copy(x) * 2 + copy.copy(x * 3)).sum().backward()
    with mg.no_grad():
        twin = copy.copy(x)
        twin += 1
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [5, 5])
    assert (type(twin), twin.is_leaf, twin.requires_grad, twin.tolist()) == (type(x), True, True, [2, 3])


def test_grad_must_match_its_tensor():
    with pytest.raises(RuntimeError, match=r"float64\[2\].*float64\[3\]"):
        leaf([1.0, 2.0]).grad = np.ones(3)


def test_masked_arrays_are_refused():
    with pytest.raises(TypeError, match="mask"):
        mg.tensor(np.ma.array([1.0], mask=[True]))


def test_functions_that_we_lack_cannot_write_to_a_tensor_or_view_it():
    x = mg.ones(3)
    for write in (lambda: np.spacing.at(x, [0]), lambda: np.spacing(x, out=x)):
        with pytest.raises(TypeError, match="cannot write in place"):
            write()
    assert not np.shares_memory(np.real_if_close(x).numpy(), x.numpy())
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("size", [1, 256, 257])
def test_a_saved_operand_acts_the_same_as_a_copy_and_in_place(size):
    x, factor = mg.full(size, 3.0, requires_grad=True), mg.full(size, 2.0)
    loss = (x * factor * x).sum()
    assert not factor.numpy().flags.writeable
    factor[...] = 7
    (first,) = mg.autograd.grad(loss, x, create_graph=True)
    (second,) = mg.autograd.grad(first.sum(), x, retain_graph=True)
    assert (first.tolist(), second.tolist()) == ([12] * size, [4] * size)
    loss.backward()
    with pytest.raises(RuntimeError, match="multiply saved were freed"):
        loss.backward()
