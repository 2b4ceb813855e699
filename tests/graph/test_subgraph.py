"""Steps as one op, nested traces, and graphs without writes."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._core.op import op
from minigrad._core.tape import history
from minigrad._core.tensor import raw
from minigrad._graph import Subgraph, remove_writes, run, trace
from tests.compiler.programs import assert_same
from tests.helpers import leaf


def body(x, w):
    return np.tanh(x[1:] @ w).max(0)


def operands(seed):
    return [leaf(np.random.default_rng(seed + i).standard_normal((3, 3))) for i in (0, 1)]


def as_op(function, *args):
    return Subgraph("body", trace(function, *args)[1].live_steps())


def derivatives(function, x, w):
    first = mg.autograd.grad(function(x, w).sum(), [x, w])
    again = mg.autograd.grad(function(x, w).sum(), x, create_graph=True)[0]
    return *first, *mg.autograd.grad((again**2).sum(), w)


def test_a_subgraph_is_one_node_with_the_gradients_of_its_steps():
    whole = as_op(body, *operands(0))
    assert len(history([whole.apply(*operands(2))._node])) == 3
    for pair in zip(derivatives(whole.apply, *operands(2)), derivatives(body, *operands(2)), strict=True):
        assert_same(*pair, 1e-12)


def test_a_subgraph_is_one_step_of_another_trace_in_both_directions():
    inner = as_op(body, *operands(0))

    def gradients(function):
        return lambda x, w: mg.autograd.grad((function(x, w) ** 2).sum(), [x, w])

    _, graph = trace(gradients(inner.apply), *operands(2))
    assert [step.name for step in graph.steps if "body" in step.name or "subgraph" in step.name] == [
        "body",
        "subgraph_backward",
    ]
    for pair in zip(run(graph, *operands(4)), gradients(body)(*operands(4)), strict=True):
        assert_same(*pair, 1e-12)
    outer = as_op(lambda x, w: inner.apply(x, w) * 2, *operands(0))
    expected = derivatives(lambda x, w: body(x, w) * 2, *operands(2))
    for pair in zip(derivatives(outer.apply, *operands(2)), expected, strict=True):
        assert_same(*pair, 1e-12)


def test_a_rule_that_cannot_be_traced_still_runs():
    @op(amp="unchanged")
    def positive_part(x):
        return np.maximum(x, 0)

    positive_part.gradient("x")(lambda g, x: g * (raw(x) > 0))
    whole = as_op(lambda x: positive_part(x) * 2, leaf([1.0, -1.0]))
    for values, expected in (([1.0, -1.0], [2, 0]), ([-1.0, 1.0], [0, 2])):
        x = leaf(values)
        assert mg.autograd.grad(whole.apply(x).sum(), x)[0].tolist() == expected


def test_a_nested_trace_captures_the_outer_values_and_shows_no_step():
    def function(x):
        scale = x * 2
        _, inner = trace(lambda y: np.sin(y) * scale, x)
        assert [tensor is scale for tensor in inner.captured.values()] == [True]
        return run(inner, x + 1)

    _, graph = trace(function, mg.ones(2))
    assert [step.name for step in graph.steps] == ["multiply", "add", "sin", "multiply"]
    assert_same(run(graph, mg.full(2, 3.0)), mg.full(2, np.sin(4) * 6))


@pytest.mark.parametrize(
    ("reason", "inner"),
    [
        ("nested trace has just made", lambda x: x * 2),
        ("nested trace it branches", lambda x: x if x[0] > 0 else -x),
        ("nested trace it writes", lambda x: x.__iadd__(1)),
        ("nested trace it draws", lambda x: x + mg.random.random(2)),
    ],
)
def test_the_outer_trace_refuses_what_it_did_not_see(reason, inner):
    assert reason in trace(lambda x: trace(inner, x)[0] + 1, mg.ones(2))[1].problem


def writes(x, i):
    y = x * 2
    row, before = y.T[1], y + 0
    y[i] = x[0]
    row += 1
    y.detach()[:, ::2][0] = [7, 8]
    y[y > 9] = -1
    x *= 3
    return y, row, before, x


def test_every_write_can_be_removed(device):
    def given(start, i):
        return mg.arange(start, start + 9.0, device=device).reshape(3, 3).copy(), mg.tensor(
            [i], device=device
        )

    _, graph = trace(writes, *given(0, 1))
    remove_writes(graph, everywhere=True)
    assert not any(step.writes for step in graph.steps)
    for pair in zip(run(graph, *given(-2, 2)), writes(*given(-2, 2)), strict=True):
        assert_same(*pair, 0)
