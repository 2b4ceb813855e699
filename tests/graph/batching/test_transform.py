"""What `vmap` takes and gives, and what it refuses."""

import copy
import dataclasses
import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad._core.watching import watchers
from minigrad._graph import raw_reads
from minigrad._graph.batching import BatchingError
from tests.graph.batching.loops import assert_equal_trees, assert_like_a_loop, normal
from tests.helpers import assert_close


@dataclasses.dataclass(frozen=True)
class Line:
    slope: mg.Tensor
    offset: mg.Tensor
    name: str = "line"


@pytest.mark.parametrize("in_axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_axes(in_axis, out_axis, device):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    got = mg.vmap(lambda x: x.cumsum(0).T, in_axis, out_axis)(mg.tensor(x, device=device))
    assert_close(got, np.stack([each.cumsum(0).T for each in np.moveaxis(x, in_axis, 0)], out_axis))


def test_axes_may_be_prefixes_of_the_trees():
    line, x = Line(normal(2, 5), normal(2)), normal(5)

    def function(line, data):
        y = line.slope * data["x"][0] + line.offset * data["scale"]
        return {"line": Line(y, line.offset, line.name), "rest": [y.sum(), None]}

    in_axes = Line(1, None), {"scale": None, "x": 0}
    got = mg.vmap(function, in_axes, {"line": Line(1, None), "rest": 0})(line, {"x": (x,), "scale": 2})
    y = line.slope * x + line.offset[:, None] * 2
    assert_equal_trees(got, {"line": Line(y, line.offset), "rest": [y.sum(0), None]})


def test_keywords_are_mapped_and_arrays_are_taken():
    got = mg.vmap(lambda x, *, scale, unused: x * scale, None)(2.0, scale=np.arange(3.0), unused=None)
    assert isinstance(got, mg.Tensor)
    assert got.tolist() == [0, 2, 4]


def test_a_result_that_is_not_batched_is_repeated(device):
    x = normal(3, device=device)
    ones, number = mg.vmap(lambda x: (mg.ones(2, device=device), 1.5))(x)
    ones[0] = 0
    assert (ones.tolist(), number.tolist()) == ([[0, 0], [1, 1], [1, 1]], [1.5] * 3)
    assert number.device == x.device
    assert mg.vmap(lambda: mg.arange(2), axis_size=3)().tolist() == [[0, 1]] * 3


def test_python_numbers_stay_weak_and_examples_do_not():
    x = normal(3, dtype=np.float32)
    assert mg.vmap(lambda x: x * 2.0)(x).dtype == np.float32
    assert mg.vmap(lambda x, y: x * y)(x, normal(3)).dtype == np.float64


@pytest.mark.filterwarnings("error")
def test_an_empty_batch(device):
    w = normal(3, device=device).requires_grad_()
    a, i = mg.zeros((0, 3, 3), device=device), mg.zeros(0, int, device=device)
    y = mg.vmap(lambda a, i: np.log(mg.linalg.inv(a)[i] * w), out_axes=1)(a, i)
    assert y.shape == (3, 0)
    y.sum().backward()
    assert w.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (
            lambda: mg.vmap(lambda x, y: x)(normal(3), {"a": normal(4, 2)}),
            ValueError,
            r"axis 0 of args\[0\] \(float64\[3\]\) has 3, and axis 0 of args\[1\]\['a'\] .* has 4",
        ),
        (lambda: mg.vmap(mg.sin, axis_size=2)(normal(3)), ValueError, "axis_size is 2"),
        (lambda: mg.vmap(mg.sin, None)(normal(3)), ValueError, "no argument is mapped"),
        (lambda: mg.vmap(mg.sin, 1)(normal(3)), ValueError, r"args\[0\] has no axis 1"),
        (lambda: mg.vmap(mg.add)(normal(3), 2.0), ValueError, r"args\[1\] has no axis 0.*None in in_axes"),
        (lambda: mg.vmap(mg.sum)(normal(3), axis=0), ValueError, "axis has no axis 0.*partial"),
        (lambda: mg.vmap(mg.add, (0,))(normal(3), normal(3)), ValueError, "1 entries, but the call has 2"),
        (lambda: mg.vmap(len, ({"b": 0},))({"a": normal(3)}), ValueError, r"in_axes\[0\] must be a dict"),
        (lambda: mg.vmap(mg.sin, 0.5), TypeError, "in_axes must be an integer"),
        (lambda: mg.vmap(mg.sin, axis_size=-1), ValueError, "at least 0"),
        (lambda: mg.vmap(mg.sin, 0, None)(normal(3)), ValueError, "out_axes is None for result"),
        (lambda: mg.vmap(mg.sin, 0, 1)(normal(3)), ValueError, "out_axes is 1"),
        (lambda: mg.vmap(mg.sin, 0, (0, 0))(normal(3)), ValueError, "out_axes must be a single value"),
        (lambda: mg.vmap(lambda x: [x, "a"])(normal(3)), TypeError, r"result\[1\] is str"),
        (lambda: mg.vmap(normal(3)), TypeError, "takes a function"),
        (lambda: mg.vmap(lambda x: x @ x)(normal(5, 2, 3)), ValueError, r"\(2, 3\) @ \(2, 3\)"),
        (lambda: mg.vmap(lambda i: normal(3)[i])(mg.tensor([0, 3])), IndexError, "out of bounds"),
    ],
)
def test_bad_calls(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()
    assert watchers.get() == ()
    assert raw_reads.listener.get() is None


def test_unbatched_values_are_ordinary_and_side_effects_happen_once():
    w, count, log = mg.tensor([1.0, -2.0, 3.0]), mg.zeros(()), []

    def function(x):
        count[...] += 1
        positive = w[w > 0] * 2
        log.extend([positive, float(positive.sum()), str(positive)])
        return x * positive if positive.sum() > 0 else x

    x = normal(4, 2)
    with mg.profile() as profile:
        got = mg.vmap(function)(x)
    assert_close(got, x.numpy() * [2, 6])
    assert (count.item(), log[0].tolist(), log[1:]) == (1, [2, 6], [8.0, "tensor([2., 6.])"])
    assert [event.inputs for event in profile.events if event.name == "multiply"] == [
        ("float64[2]", "2"),
        ("float64[4, 2]", "float64[2]"),
    ]


def test_a_branch_on_a_batched_value_names_cond_and_the_line():
    def function(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(TypeError, match=r"(?s)cannot branch.*if x.sum\(\) > 0:.*mg.cond"):
        mg.vmap(function)(normal(3, 2))


def into_numpy(x):
    np.zeros(2)[0] = x[0]


@pytest.mark.parametrize(
    "function",
    [
        *(np.asarray, mg.Tensor.numpy, mg.Tensor.tolist, pickle.dumps, into_numpy, max),
        *(mg.unique, mg.nonzero, lambda x: x[x > 0], lambda x: x[: x.argmax()], lambda x: x[0].item()),
        *(lambda x: math.sin(x[0]), lambda x: np.array([x[0], x[1]]), lambda x: mg.zeros(x.argmax())),
        *(lambda x: 0.0 in x, lambda x: x.detach().numpy(), lambda x: x.repeat(x.argmax())),
    ],
)
def test_batched_values_cannot_leave(function):
    with pytest.raises(BatchingError, match="vmap: "):
        mg.vmap(function)(normal(3, 2))


def test_a_batched_tensor_prints_all_its_examples():
    printed = []
    mg.vmap(lambda x: printed.extend([repr(x * 2), f"{x:.1f}"]))(mg.tensor([1.0, 2.0]))
    assert printed == ["batched(tensor([2., 4.]))", "batched([1.0, 2.0])"]


def test_a_tensor_that_escapes_cannot_pass_for_one_example():
    kept = []

    def function(x):
        buffer = mg.zeros(3)
        view = buffer[1:]
        buffer[1] = x
        kept.extend([x, x * 2, buffer, view, buffer.detach()])
        return x

    mg.vmap(function)(normal(3))
    for tensor in kept:
        for use in (mg.sin, np.asarray, mg.Tensor.tolist, lambda x: mg.vmap(lambda y: y + x)(normal(3))):
            with pytest.raises(BatchingError, match="after its call has ended"):
                use(tensor)
        assert "vmap" in repr(tensor)


def test_another_thread_cannot_use_a_batched_tensor():
    errors = []

    def use(x):
        with pytest.raises(BatchingError, match="another thread") as error:
            x * 2
        errors.append(error)

    def function(x):
        thread = threading.Thread(target=use, args=[x])
        thread.start()
        thread.join()

    mg.vmap(function)(normal(3))
    assert errors


def test_a_batch_is_freed_with_its_tensor():
    def function(x):
        y = np.exp(x)
        batch = weakref.ref(raw_reads.listener.get().batch(y))
        y = y + 1
        assert batch() is None
        return y

    gc.disable()
    try:
        result = weakref.ref(mg.vmap(function)(normal(3)))
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: mg.random.normal(size=x.shape, device=x.device),
        lambda x: mg.random.normal(x, 1.0),
        lambda x: mg.random.random(x.shape, device=x.device),
        lambda x: mg.random.permutation(64),
        lambda x: mg.random.default_rng(0).integers(9, size=64),
        lambda x: mg.nn.functional.dropout(x),
        lambda x: mg.nn.functional.dropout(mg.ones(64, device=x.device)),
    ],
)
def test_each_example_draws_its_own_numbers(draw, device):
    x = mg.ones((2, 3, 64), device=device)
    mg.manual_seed(1)
    first = mg.vmap(mg.vmap(draw))(x).numpy().reshape(6, 64)
    assert len(np.unique(first, axis=0)) == 6
    mg.manual_seed(1)
    assert_close(mg.vmap(mg.vmap(draw))(x).reshape(6, 64), first)


def test_the_gradient_of_dropout_uses_each_examples_mask():
    def function(x):
        y = mg.nn.functional.dropout(x)
        return y.sum(), y

    slopes, y = mg.vmap(mg.grad(function, has_aux=True))(mg.ones((4, 32)))
    assert_close(slopes, y.numpy())


def test_the_profiler_names_an_op_that_looped():
    with mg.profile() as profile:
        mg.vmap(lambda x: mg.isin(x, x[:2]) * np.sin(x))(normal(3, 4))
    calls = {row.name: row.calls for row in profile.ops()}
    assert (calls["vmap loop over isin"], calls["isin"], calls["sin"]) == (1, 3, 1)


def test_a_shared_sparse_matrix():
    matrix = mg.tensor([[1.0, 0, 2], [0, 3, 0]]).tostype("csr")
    assert_like_a_loop(lambda vmap: vmap(lambda x: matrix @ x)(normal(4, 3, 2)))
    assert_like_a_loop(lambda vmap: vmap(mg.grad(lambda x: np.sin(matrix @ x).sum()))(normal(4, 3)))


@pytest.mark.parametrize("make", [mg.Tensor, copy.copy, copy.deepcopy, lambda x: mg.Tensor(x, mg.float32)])
def test_copies_of_a_batched_tensor(make, device):
    def function(x):
        y = make(x)
        y[0] = 7
        return y, x

    assert_like_a_loop(lambda vmap: vmap(function)(normal(3, 2, device=device)))


def test_the_constructor_keeps_history_unless_it_makes_a_leaf():
    def loss(x):
        leaf = mg.Tensor(x, requires_grad=True)
        (leaf**3).sum().backward()
        return (mg.Tensor([x[0], x[1] * x[0]]) * leaf.grad * leaf.detach()).sum()

    assert_like_a_loop(lambda vmap: vmap(mg.grad(loss))(normal(3, 2)))
    assert_like_a_loop(lambda vmap: mg.grad(lambda x: vmap(loss)(x).sum())(normal(3, 2)))


def test_a_view_in_another_dtype_shares_memory(device):
    def function(x):
        y, buffer = x.copy(), mg.zeros(4, device=device)
        bits, pairs = y.view(mg.int64), buffer.view(mg.complex128)
        bits &= 2**63 - 1
        y[0] = -2
        buffer[1:] = y[1:]
        return y, bits >> 52, pairs, x[1].view(mg.int64) >> 52, x.view(mg.uint8)

    assert_like_a_loop(lambda vmap: vmap(function)(normal(3, 4, device=device)))
    assert_like_a_loop(lambda vmap: vmap(vmap(function))(normal(2, 3, 4, device=device)))


@pytest.mark.parametrize(
    "draw",
    [lambda x: mg.random.normal(x), lambda x: mg.random.permutation(5), lambda x: mg.random.uniform(size=2)],
)
def test_a_draw_takes_the_numbers_of_a_loop(draw):
    def use(vmap):
        mg.manual_seed(0)
        return vmap(draw)(normal(3, 4)), mg.random.normal()

    assert_like_a_loop(use)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: mg.linalg.inv(mg.outer(x, x)), (3, 3)),
        (lambda x: x[mg.random.choice(3, p=x.detach())], ()),
        (lambda x: mg.while_loop(lambda c: c < 1, lambda c: c * x[0], x[1]), ()),
    ],
)
def test_the_example_that_stands_for_an_empty_batch_cannot_fail(function, shape):
    x = mg.zeros((0, 3))
    assert mg.vmap(function)(x).shape == (0, *shape)
    assert mg.vmap(mg.grad(lambda x: function(x).sum()))(x).shape == (0, 3)


def test_an_empty_batch_computes_its_shared_results():
    def function(x):
        return x, mg.while_loop(lambda c: c < 5, lambda c: c * 2, 1)

    assert mg.vmap(function, out_axes=(0, None))(mg.zeros(0))[1] == 8


def test_a_hook_acts_on_a_backward_pass_inside_or_outside():
    def function(x):
        y = x * 2
        y.register_hook(lambda g: g / mg.linalg.norm(g))
        y.register_hook(lambda g: g * 0).remove()
        return np.sin(y).sum()

    x = normal(2, 3, 4)
    assert_like_a_loop(lambda vmap: vmap(mg.grad(function))(x[0]))
    assert_like_a_loop(lambda vmap: mg.grad(lambda x: vmap(vmap(function))(x).sum())(x))
    with pytest.raises(BatchingError, match="hook on a mapped argument"):
        mg.vmap(lambda x: x.register_hook(print))(x.requires_grad_())


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1)])
def test_a_handler_cannot_run_for_examples_that_raised_nothing(signs):
    def factor(a):
        try:
            return mg.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0

    with pytest.raises(BatchingError, match="caught an error from"):
        mg.vmap(factor)(np.multiply.outer(signs, np.eye(2)))


def test_an_error_of_shapes_may_be_caught():
    def function(x):
        try:
            return x[5]
        except IndexError:
            with pytest.raises(ValueError, match="broadcast"):
                x + x[:2]
            return x[0]

    assert_like_a_loop(lambda vmap: vmap(function)(normal(2, 3)))
