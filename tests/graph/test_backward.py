"""Tracing a backward pass: what a replay must follow, and what the tracer must refuse."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._core.rules import Opaque
from minigrad._graph import run, trace
from tests.compiler.programs import assert_same
from tests.helpers import leaf


def gradient(function):
    return lambda x, *rest: mg.autograd.grad(function(x, *rest).sum(), x)[0]


def replays(function, first, second, device="cpu"):
    """The graph of `function` at the arguments `first`, once it has been found right at `second`."""

    def given(values, seed):
        mg.manual_seed(seed)
        return leaf(values[0], device), *(mg.tensor(x, device=device) for x in values[1:])

    with np.errstate(all="ignore"):
        result, graph = trace(function, *given(first, 0))
        assert graph.problem is None
        assert_same(result, function(*given(first, 0)), 1e-12)
        assert_same(run(graph, *given(second, 1)), function(*given(second, 1)), 1e-12)
    return graph


def written(x, i):
    y = x * x
    z = np.sin(y)
    y[i] = np.exp(x)[:2]
    y[y > 5] = 0
    return y * z


SELECTING = {
    "where": lambda x, i: np.where(x > 0, np.sqrt(x), 0),
    "max": lambda x, i: np.sqrt(abs(x)).max(),
    "clip": lambda x, i: np.sqrt(x * x).clip(0.5, 2),
    "sort": lambda x, i: np.sort(np.sqrt(abs(x)))[2:],
    "index": lambda x, i: np.sqrt(x)[i],
    "take": lambda x, i: np.take(np.sqrt(x), i + 4, mode="wrap"),
    "labels": lambda x, i: F.nll_loss(np.log(mg.stack([x, x])), i, ignore_index=0),
    "logits": lambda x, i: F.cross_entropy(
        np.log(mg.stack([x * 0, x * x + 1])), i * mg.arange(2).to(i.device), ignore_index=0
    ),
    "ids": lambda x, i: F.embedding(i, np.sqrt(x)[:, None]),
    "overflow": lambda x, i: 1 / (1 + np.exp(x * 400)),
    "writes": written,
}


@pytest.mark.parametrize("name", SELECTING)
def test_masks_indices_and_ties_follow_the_data(name, device):
    first, second = ([1.0, 2.0, 0.5, 0.25], [1, 2]), ([0.0, -2.0, 2.0, 2.0], [3, 3])
    replays(gradient(SELECTING[name]), first, second, device)


@pytest.mark.parametrize(
    "layer",
    [
        F.dropout,
        F.dropout1d,
        lambda x: F.dropout2d(x[None]),
        lambda x: F.dropout3d(x[None]),
        lambda x: F.alpha_dropout(x, training=True),
        lambda x: F.rrelu(x, training=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
        lambda x: x * mg.random.random(x.shape),
    ],
)
def test_a_replay_draws_fresh_numbers(layer):
    values = [np.linspace(-1, 1, 48).reshape(4, 4, 3)]
    replays(gradient(lambda x: layer(x) ** 2), values, values)


def test_transforms_nest_inside_a_trace():
    def function(x):
        return mg.grad(lambda y: mg.grad(lambda z: np.maximum(z**3, z).sum())(y).prod())(x.detach())

    replays(function, [[0.5, 2.0]], [[3.0, -0.5]])


def test_a_replayed_gradient_can_be_differentiated():
    graph, x = trace(mg.grad(lambda x: abs(x**3).sum()), leaf([1.0]))[1], leaf([-2.0])
    assert mg.autograd.grad(run(graph, x).sum(), x)[0].item() == 12


def test_a_fused_rule_is_one_step_that_reaches_its_kernel():
    values = np.arange(6.0).reshape(2, 3)
    graph = replays(gradient(lambda x: F.softmax(x, 1)[:, 0]), [values], [values**2])
    assert [step.name for step in graph.steps if isinstance(step.function, Opaque)] == ["softmax_backward"]
    with dispatch.settings(log=(log := [])):
        run(graph, leaf(values))
    assert "softmax_backward" in [call.name for call in log]


def test_what_a_replay_would_miss_is_refused():
    x, hooked = leaf([1.0]), leaf([1.0])
    before = x * x
    hooked.register_hook(lambda g: g * 2)
    for reason, function, expected in [
        ("before the call", lambda: mg.autograd.grad(before * 2, x)[0], 4),
        ("gradient hook", lambda: mg.autograd.grad(hooked * 3, hooked)[0], 6),
        (r".grad", lambda: (x * 5).backward() or x.grad, 5),
    ]:
        result, graph = trace(function)
        assert reason in graph.problem and result.item() == expected
