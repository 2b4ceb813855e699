"""In the default mode ops wait, and nothing that a program can do shows that they did."""

import contextvars
import copy
import gc
import itertools
import math
import pickle
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from minigrad._compiler.lazy import cache
from minigrad._compiler.lazy.stretch import Stretch
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._core.deferral import waiting
from minigrad._core.watching import watchers
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    yield
    assert not watchers.get() and not waiting


@pytest.fixture
def compiles():
    with mock.patch.object(Stretch, "compile", autospec=True, side_effect=Stretch.compile) as spy:
        yield spy


def plain(x):
    if isinstance(x, mg.Tensor):
        return x.tolist(), x.dtype, x.requires_grad, type(x)
    return [plain(item) for item in x] if isinstance(x, list | tuple) else x


def tells_the_same_story(story, calls=4):
    """`story()` sets up some state, and gives a function of the call's number that uses it."""
    compiled, eager = mg.compile(story()), story()
    for i in range(calls):
        found = []
        for function in (compiled, eager):
            mg.manual_seed(i)
            found.append(plain(function(i)))
        np.testing.assert_equal(*found)
    assert "eagerly" not in compiled.explain()
    return compiled


def on_another_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_ops_wait_from_the_second_call_on_and_then_run_together():
    def function(x):
        y = np.sin(x * 2).reshape(2, 1).T
        seen.append((type(y) is Lazy, y.shape, y.dtype, y.ndim, y.size, len(y), y.device, y.requires_grad))
        return (y @ x).sum()

    seen, compiled = [], mg.compile(function)
    results = [compiled(leaf([1.0, 2.0])) for _ in range(3)]
    assert seen == [(waits, (1, 2), np.float64, 2, 2, 1, results[0].device, True) for waits in (0, 1, 1)]
    assert [type(y) for y in results] == [mg.Tensor] * 3 and ": 1 trace\n" in compiled.explain()


READS = {
    "bool": lambda y: bool(y[0] > 3),
    "item": lambda y: y[1].item(),
    "index": lambda y: range(50)[y[0].astype(int)],
    "text": lambda y: (repr(y), f"{y[0]:.2f}"),
    "numpy": lambda y: y.numpy().tolist(),
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "copies": lambda y: [copy.copy(y), copy.deepcopy(y), type(y)([1.0]), nn.Parameter(y)],
    "class": lambda y: (isinstance(y, mg.Tensor), y.__class__, type(y).__name__, isinstance(y, float)),
    "strides": lambda y: (y.strides, y[::2].strides),
    "like": lambda y: [np.zeros_like(y), np.ones_like(np.outer(y, y).T).strides],
    "mask": lambda y: y[y > 3],
    "thread": lambda y: on_another_thread(y.tolist),
    "op on a thread": lambda y: on_another_thread(lambda: y * 2) + y,
    "thread with our context": lambda y: on_another_thread(contextvars.copy_context().run, lambda: y * 2) + y,
    "iteration": lambda y: [*y, 4.0 in y],
    "bits": lambda y: y.detach().view(np.int64),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("make", [mg.tensor, leaf])
def test_any_read_gives_the_values(read, make):
    tells_the_same_story(lambda: lambda i: READS[read](make([1.0 * i, 2.0, 3.0]) * 2 + 1))


def _assign(x):
    with mg.no_grad():
        x[0] = 9


CHANGES = {
    "assignment": _assign,
    "view": lambda x: x.detach()[1:].fill(7),
    "data": lambda x: setattr(x, "data", np.zeros(3)),
    "shape": lambda x: setattr(x, "data", np.zeros(5)),
    "requires_grad": lambda x: x.requires_grad_(not x.requires_grad),
    "numpy": lambda x: x.requires_grad or x.numpy().fill(5),
    "dlpack": lambda x: x.requires_grad or np.from_dlpack(x).fill(5),
    "thread": lambda x: on_another_thread(_assign, x),
    "init": lambda x: nn.init.zeros_(x),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("make", [mg.tensor, leaf])
def test_an_operand_may_change_after_its_op(change, make):
    def function(i):
        x = make([1.0 * i, 2.0, 3.0])
        before = x * 2 + 1
        CHANGES[change](x)
        return before, x * 2 + 1

    tells_the_same_story(lambda: function)


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("wrap", [lambda a: a, mg.asarray])
def test_a_numpy_array_may_change_between_ops(size, wrap):
    def function(i):
        array, x, found = np.zeros(size), leaf(np.ones(size)), []
        for value in (i, i + 1):
            array[:] = value
            found += [(x * wrap(array)).sum(), (x.detach() + wrap(array)).sum()]
        array[:] = -1
        (found[0] + found[2]).backward()
        return *found, x.grad[0]

    tells_the_same_story(lambda: function)


def test_an_index_array_may_change_between_ops():
    def function(i):
        y, index = mg.arange(4.0) * 2, np.array([0, 1])
        first = y[index] + 1
        index += i % 3
        return first, y[index] + 1

    tells_the_same_story(lambda: function, 7)


def test_an_optimizers_state_may_change_after_its_op():
    def story():
        w = leaf([1.0, 2.0])
        optimizer = mg.optim.SGD([w], 0.5, momentum=0.5)

        def function(i):
            (w * w).sum().backward()
            before = optimizer.state[w].get("momentum_buffer", w).detach() * 2, w * 2
            optimizer.step()
            return *before, w * 2

        return function

    tells_the_same_story(story)


def test_writes_to_results_reach_their_views_and_nothing_else():
    def function(i):
        x = leaf([[1.0, 2.0], [3.0, -4.0 + i]])
        a, b, c, total = x * 2, x * 3, x.detach() * 4, x.sum()
        same, row, alias, earlier = a, b[0], c.detach(), total
        a += x
        b *= 2
        c -= 1
        total += 1
        F.relu(a, inplace=True)
        (a.sum() + row.sum() + total).backward()
        return same is a, same, b, row, alias, earlier, total, x.grad

    tells_the_same_story(lambda: function)


def test_results_that_share_memory_go_on_doing_so():
    def function(x):
        y = x * 2
        return y, y[1:], y.detach(), y.reshape(2, 1).T

    compiled = mg.compile(function)
    for _ in range(3):
        x = leaf([1.0, 2.0])
        y, tail, alias, row = compiled(x)
        y *= 3
        assert (tail.tolist(), alias.tolist(), row.tolist()) == ([12], [6, 12], [[6, 12]])
        tail.sum().backward()
        assert x.grad.tolist() == [0, 6]


def test_tensors_kept_in_outside_state_are_on_the_tape():
    def story():
        w, kept = leaf([1.0, 2.0]), []

        def function(i):
            kept.append(h := w * i + 1)
            return (h * h).sum(), len(kept) > 1 and mg.autograd.grad(kept[-2].sum(), w)[0]

        return function

    tells_the_same_story(story)


def test_hooks_and_retained_gradients():
    def story():
        w, model, log = leaf([1.0, 2.0]), nn.ReLU(), []
        w.register_hook(lambda g: g * 2)
        model.register_forward_hook(lambda module, args, y: log.append(y.sum()))

        def function(i):
            h = w * i
            h.retain_grad()
            y = model(h - 1) * 3
            y.register_hook(log.append)
            (y * y).sum().backward()
            return h.grad, w.grad, list(log)

        return function

    tells_the_same_story(story)


def test_a_backward_pass_inside_frees_the_tape_as_it_does_eagerly(device):
    def function(x, w):
        h, shifted = x * w, w + 1
        (loss := (h * shifted).sum()).backward()
        return loss, shifted

    compiled, w = mg.compile(function), leaf([1.0, 2.0], device)
    for i in range(1, 4):
        loss, shifted = compiled(mg.ones(2, device=device), w)
        assert loss.requires_grad and not loss.is_leaf and "op=sum" in repr(loss)
        with pytest.raises(RuntimeError, match="freed by an earlier backward pass"):
            loss.backward()
        shifted.sum().backward()  # a sum saves nothing, so it can be gone through again
        assert w.grad.tolist() == [4 * i, 6 * i]
    assert "with the gradients" in compiled.explain()


def test_a_conversion_is_refused_only_if_it_may_have_fed_the_loss():
    def function(w, feeds):
        h = w * w
        number = math.sin(w[0])
        (h.sum() * number if feeds else (h + w).sum()).backward()

    compiled = mg.compile(function)
    for _ in range(3):
        compiled(leaf([1.0, 2.0]), False)
        with pytest.raises(RuntimeError, match="became a float"):
            compiled(leaf([1.0, 2.0]), True)


FAILING = {
    "label": (IndexError, lambda y, bad: F.cross_entropy(y, mg.tensor([0, 5 * bad]))),
    "computed label": (IndexError, lambda y, bad: F.cross_entropy(y, (y[0] * 0 + 5 * bad).astype(int))),
    "index": (IndexError, lambda y, bad: y[mg.tensor([0, 5 * bad])]),
    "id": (IndexError, lambda y, bad: F.embedding(mg.tensor([5 * bad]), y)),
    "singular": (np.linalg.LinAlgError, lambda y, bad: np.linalg.inv(y * (1 - bad))),
    "power": (ValueError, lambda y, bad: y.astype(int) ** mg.tensor([1 - 2 * bad])),
    "overflow": (OverflowError, lambda y, bad: y.astype(np.int8) + 1000 * bad),
    "probability": (RuntimeError, lambda y, bad: F.binary_cross_entropy(y * 0 + 2.0 * bad, y.detach() * 0)),
}


@pytest.mark.parametrize("kind", FAILING)
def test_an_error_in_the_data_is_raised_at_its_line(kind):
    error, fail = FAILING[kind]

    def function(bad):
        y = leaf([[1.0, 2.0], [3.0, 5.0]]) * 2
        try:
            fail(y, bad)
        except (error, ValueError):
            return "caught", y
        return "passed", y

    compiled = mg.compile(function)
    for bad in (0, 0, 0, 1, 0, 1):
        assert plain(compiled(bad)) == plain(function(bad))
        assert compiled(bad)[0] == ["passed", "caught"][bad]


def test_what_came_before_an_exception_is_computed():
    def function(x):
        kept.append(x * 2)
        raise KeyError

    kept, compiled, x = [], mg.compile(function), mg.ones(2)
    for _ in range(3):
        with pytest.raises(KeyError):
            compiled(x)
        x += 1
    assert [y[0].item() for y in kept] == [2, 4, 6]


@pytest.mark.parametrize("where", ["in the function", "in the ops"])
def test_after_an_interrupt_the_ops_go_on_waiting(where):
    def function(x):
        kept.append(x * 2)
        if len(kept) == 3 and where == "in the function":
            raise KeyboardInterrupt

    kept, compiled, x = [], mg.compile(function), mg.ones(2)
    compiled(x), compiled(x)
    with (
        mock.patch.object(Stretch, "__call__", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        compiled(x)
    assert not watchers.get() and type(kept[2]) is Lazy
    x += 1
    compiled(x)
    assert [y[0].item() for y in kept] == [2, 2, 2, 4]


def test_errstate_inside_the_function():
    def function(x):
        y = x - 1
        try:
            with np.errstate(divide="raise"):
                return 1 / y
        except FloatingPointError:
            return y

    compiled = mg.compile(function)
    assert [compiled(mg.tensor(x)).item() for x in (3.0, 3.0, 3.0, 1.0)] == [0.5, 0.5, 0.5, 0]


def test_a_warning_of_ours_is_given_in_every_call():
    compiled = mg.compile(lambda x: (x * 1j).astype(float) + 1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            compiled(mg.ones(2))
    assert len(caught) == 3


def test_random_numbers_are_those_of_the_eager_function():
    def story():
        rng = mg.random.default_rng(0)

        def function(i):
            x = F.dropout(mg.ones(8) * 2, 0.5)
            F.dropout(x, 0.5)  # unused, but it moves the stream
            return x + mg.random.integers(0, 9, 8) + rng.integers(0, 9, 8), mg.random.permutation(4)

        return function

    tells_the_same_story(story)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8", "int32", "bool", "complex64"])
@pytest.mark.parametrize("kind", [int, float, np.float32, np.float64])
def test_changing_numbers_keep_numpys_promotion(dtype, kind, device):
    def function(i):
        x, t = mg.arange(3, device=device).astype(dtype), kind(i * 1.1 + 1)
        y = x * t
        return y, t - y, np.where(x == 1, y, t), y == t

    tells_the_same_story(lambda: function)


def test_numbers_that_change_need_no_new_plan(compiles):
    def function(w, rate, step):
        (((w * 2 - step) ** 2).sum() / (1 + rate)).backward()
        return w.grad * rate

    compiled = mg.compile(function)
    for step in range(12):
        rate = 0.1 * 0.9**step
        assert_same(compiled(leaf([1.0, 2.0]), rate, step), function(leaf([1.0, 2.0]), rate, step), 1e-12)
        if step == 2:
            settled = compiles.call_count
    assert compiles.call_count == settled <= 3


def test_a_number_that_starts_to_change_late_costs_one_plan(compiles):
    compiled = mg.compile(lambda x, a, b: x * a + b)
    pairs = [(1.0, 1.0)] * 3 + [(2.0, 2.0), (3.0, 3.0), (4.0, 5.0), (math.nan, 0.0), (7.0, 1.0), (-0.0, -0.0)]
    for a, b in pairs:
        assert repr(compiled(mg.ones(()), a, b).item()) == repr(a + b)
    assert compiles.call_count == 3


def test_each_side_of_a_branch_is_compiled_and_explained():
    def function(x):
        y = x * 2
        if y.sum() > 0:
            return y + 1
        return y * y

    compiled = mg.compile(function)
    assert [compiled(mg.tensor(x)).item() for x in (1.0, -1.0) * 4] == [3, 4] * 4
    first, report = function.__code__.co_firstlineno, compiled.explain()
    assert (
        f"py:{first + 1}-{first + 2}: 3 ops, until a branch needs a value at test_laziness.py:{first + 2}"
        in report
    )
    assert report.count("1 op, until the function returns") == 2 and "minigrad" not in report


def test_shapes_that_never_repeat_are_not_compiled_for_ever(compiles):
    compiled = mg.compile(lambda x: (x * 2 + 1).sum())
    with mock.patch.object(cache, "MOST_STRETCHES", 8):
        for size in range(1, 40):
            assert [compiled(mg.ones(size)).item() for _ in range(2)] == [3 * size] * 2
    assert compiles.call_count == cache.FREE_COMPILES and len(compiled._cache.stretches) <= 8


def test_a_function_that_gains_nothing_is_left_eager():
    compiled = mg.compile(lambda x: x + 1)
    with dispatch.settings(any_size=False):
        assert [compiled(mg.tensor(i)).item() for i in range(50)] == list(range(1, 51))
    assert "46 calls ran eagerly: compiling would gain nothing" in compiled.explain()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "transform"), [(100_000, lambda f: f), (10, mg.grad)])
def test_a_few_ops_gain_on_long_arrays_or_with_their_gradient(size, transform):
    function = transform(lambda x: np.tanh(np.tanh((x + 1) * x) * x + 1).sum())
    compiled, x = mg.compile(function), mg.linspace(0, 1, size)
    with dispatch.settings(any_size=False, kernels=True):
        for _ in range(10):
            assert_same(compiled(x), function(x), 1e-10)
    assert "gain nothing" not in compiled.explain()


def test_nothing_of_a_call_is_kept():
    compiled, w = mg.compile(lambda x, w: np.tanh(x * w).sum().backward()), leaf([1.0, 2.0])
    gc.collect()
    compiled(mg.ones(2), w), compiled(mg.ones(2), w)
    gc.disable()
    try:
        compiled(x := mg.ones(2), w)
        array = weakref.ref(x._array)
        del x
        assert array() is None
    finally:
        gc.enable()


def test_an_overflow_inside_a_finite_result_across_a_read():
    def function(x):
        e = np.exp(-x * 1)
        e.tolist()
        return (1 / (1 + e)).sum()

    compiled = mg.compile(function)
    for _ in range(3):
        with np.errstate(all="ignore"):
            assert mg.autograd.grad(compiled(x := leaf([-1000.0, 0.0])), x)[0].tolist() == [0, 0.25]


@pytest.mark.slow
def test_an_interrupt_at_any_line_leaves_everything_right():
    def function(x):
        kept.append(h := F.linear(x * 2, w))
        kept.append(np.tanh(h)[0])
        kept[-1].sum().backward()

    def interrupt(frame, event, _):
        if event == "line" and frame.f_code.co_filename != __file__ and next(lines) == when:
            raise KeyboardInterrupt
        return interrupt

    w, compiled = leaf([[1.0, 0.5]]), mg.compile(function)
    for when in itertools.chain([-1] * 3, itertools.count()):
        kept, lines, x, w.grad, before = [], itertools.count(), mg.ones((1, 2)), None, sys.gettrace()
        sys.settrace(interrupt)
        try:
            compiled(x)
            if when >= 0:
                break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(before)
        x += 1
        assert not watchers.get() and mg.is_grad_enabled()
        assert [y.item() for y in kept] == pytest.approx([3, np.tanh(3)][: len(kept)])
        assert w.grad is None or w.grad.tolist() == [pytest.approx([2 / np.cosh(3) ** 2] * 2)]
    assert when > 200
    del kept[:]
