"""A call that follows a plan must do just what the function itself would have done."""

import contextlib
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
from minigrad import amp, nn
from minigrad._base import dispatch
from minigrad._base.caches import BoundedCache
from minigrad._core import plans
from minigrad._core.plans import per_signature
from minigrad._core.watching import Watcher, trace_as_one_step, watching
from minigrad._graph.raw_reads import reporting_to
from minigrad.nn import functional as F
from minigrad.opperf._draw import Fixed
from tests.catalogue import rows
from tests.catalogue.samples.draw import SmallDraw
from tests.helpers import leaf


@pytest.fixture(autouse=True)
def no_plans_yet():
    plans.plans.clear()
    with dispatch.settings(kernels=True):
        yield


def counting(function):
    """`function` with plans, and the mock that counts the runs of its Python."""
    return per_signature(body := mock.Mock(side_effect=function)), body


def test_the_python_runs_twice_for_a_signature(device):
    scaled, body = counting(lambda x, by: (x * by).sum(0))
    for value in range(5):
        x = leaf([value, 1.0], device)
        (total := scaled(x, by=3)).backward()
        assert (total.item(), x.grad.tolist()) == (3 * value + 3, [3, 3])
    assert body.call_count == 2


X = mg.ones((2, 2))


@pytest.mark.parametrize(
    "other",
    [
        lambda f: f(X[:1], 0.0),
        lambda f: f(X.T, 0.0),
        lambda f: f(X.astype(mg.float32), 0.0),
        lambda f: f(X.copy().requires_grad_(), 0.0),
        lambda f: f(X.numpy(), 0.0),
        lambda f: f(X.tostype("csr"), 0.0),
        lambda f: f(X, 0),
        lambda f: f(X, False),
        lambda f: f(X, -0.0),
        lambda f: f(X, np.float32(0)),
        lambda f: f(X, (0.0,)),
        lambda f: f(X, option=0.0),
        lambda f: mg.no_grad(f)(X, 0.0),
        lambda f: amp.autocast("cpu")(f)(X, 0.0),
        lambda f: watching(Watcher())(f)(X, 0.0),
        lambda f: dispatch.settings(kernels=False)(f)(X, 0.0),
        pytest.param(lambda f: f(X.cuda(), 0.0), marks=pytest.mark.cuda),
    ],
)
def test_any_difference_is_another_signature(other):
    negated, body = counting(lambda x, option: mg.negative(x))
    for _ in range(3):
        negated(X, 0.0)
    other(negated)
    assert body.call_count == 3


def test_each_gpu_has_its_own_plan(emulated):
    shifted = per_signature(lambda x: x + mg.zeros(2, device=x.device))
    for device in ["cuda:0"] * 3 + ["cuda:1"] * 3:
        assert shifted(mg.ones(2, device=device)).device == device


def test_one_tensor_in_two_places_is_told_from_two():
    difference, a, b = per_signature(lambda x, y: x - y), mg.tensor([5.0]), mg.tensor([2.0])
    assert [difference(*pair).item() for pair in [(a, a)] * 3 + [(a, b)] * 3] == [0, 0, 0, 3, 3, 3]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.tolist()[0],
        lambda x: x + x.numpy().item(0),
        lambda x: x + mg.tensor([1, 2]),
        lambda x: x + mg.random.random(2),
        lambda x: x[x.numpy().argsort()],
        lambda x: mg.no_grad(mg.sin)(x),
        np.errstate(divide="ignore")(lambda x: x / 0),
        lambda x: x * trace_as_one_step(lambda x: x.size)(x),
        lambda x: {"result": -x},
        lambda x: plans.forgo_plan() or -x,
    ],
)
def test_what_a_plan_would_leave_out_means_no_plan(function):
    planned, body = counting(function)
    for _ in range(4):
        planned(mg.ones(2))
    assert body.call_count == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.sum(axis=n - 1),
        lambda x, n: F.max_pool1d(x, n),
        lambda x, n: F.layer_norm(x, 4, eps=n),
        lambda x, n: F.interpolate(x, size=(n,)),
        lambda x, n: F.huber_loss(x, x * x, delta=n),
        lambda x, n: F.cross_entropy(x[0], mg.tensor([1, 2]), ignore_index=n),
        per_signature(lambda x, n: x if n > 1 else -x),
    ],
)
def test_an_option_that_is_a_tensor_is_read_every_time(function):
    x = mg.random.random((1, 2, 4)) * 9
    for n in (1, 1, 1, 2):
        assert function(x, mg.tensor(n)).tolist() == function(x, n).tolist()


def test_results_are_fresh_and_nothing_is_kept_alive():
    pair = per_signature(lambda x: [mg.zeros(2), (x + 1, None)])
    for _ in range(4):
        zeros, (y, nothing) = pair(x := mg.ones(2))
        assert (zeros.tolist(), y.tolist(), nothing) == ([0, 0], [2, 2], None)
        zeros += 1
        references = list(map(weakref.ref, (x, y, zeros)))
        del x, y, zeros
        assert [reference() for reference in references] == [None] * 3


def test_the_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(BoundedCache, "LIMIT", 8)
    dispatch.choices.clear()
    for size in [*range(2, 30)] * 2:
        F.layer_norm(mg.ones(size, mg.float32), size)
        assert 0 < len(plans.plans) <= 8 and 0 < len(dispatch.choices) <= 8


def test_values_are_checked_and_warnings_given_every_time():
    x = mg.ones((2, 3))
    for _ in range(4):
        F.cross_entropy(x, mg.tensor([0, 2])), F.embedding(mg.tensor([0, 1]), x)
        with pytest.raises(IndexError, match="got 3 at position 1"):
            F.cross_entropy(x, mg.tensor([0, 3]))
        with pytest.raises(IndexError, match="below 2"):
            F.embedding(mg.tensor([0, 2]), x)
        with pytest.warns(UserWarning, match="broadcast"):
            F.mse_loss(x, x[0])
        with pytest.warns(UserWarning, match="float64"):
            nn.Linear(3, 1)(x)


class _Reads:
    """A listener for `raw_reads` that refuses any look at a tensor's values which a plan would leave out."""

    @property
    def inside(self):
        return not any(type(w) is plans._Planner and not w.inside for w in plans.watchers.get())

    def read(self, tensor, frame):
        (planner,) = (w for w in plans.watchers.get() if type(w) is plans._Planner)
        planner.reads = [*getattr(planner, "reads", ()), frame.f_code.co_qualname]

    def made(self, *_):
        pass

    give_up = made


class _AnyDraw(SmallDraw):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]


@pytest.mark.slow
def test_no_function_with_a_plan_reads_values(monkeypatch):
    finish, faults = plans._Planner.finish, set()

    def checked(planner, result):
        if plan := finish(planner, result):
            faults.update(getattr(planner, "reads", ()))
        return plan

    def tensor(x):
        return (
            mg.tensor(x.values) if isinstance(x, Fixed) else mg.tensor(x, requires_grad=x.dtype.kind == "f")
        )

    monkeypatch.setattr(plans._Planner, "finish", checked)
    with reporting_to(_Reads()), warnings.catch_warnings(action="ignore"):
        for row in rows():
            for seed in range(8):
                call = row.sample(_AnyDraw(seed)).map(tensor)
                with contextlib.suppress(Exception):
                    call(row.ours), call(row.ours)
    assert not faults


def test_a_plan_on_bare_arrays_keeps_views_and_errors():
    x, weight, ids = mg.ones((2, 3, 4)), mg.ones((5, 4)), mg.arange(3)
    view = plans.per_signature(lambda x: x.reshape(6, 4))
    with mg.no_grad():
        for _ in range(4):
            y = F.linear(x, weight)
            y[0] = 0
            assert y.sum() == 15 * x[1, 0].sum() and not y.requires_grad
            view(x)[-1] += 1
            x[1] = x[1, 2]
            F.embedding(ids, weight)
        assert (x[1] == 5).all()
        with pytest.raises(IndexError, match="embedding: ids must be at least 0 and below 5"):
            F.embedding(ids + 3, weight)
