"""What a graph holds."""

import numpy as np

import minigrad as mg
from minigrad import nn
from minigrad._core.tensor import raw, wrap
from minigrad._graph import trace


def test_inputs_parameters_constants_and_steps(device):
    layer, x = nn.Linear(3, 2).to(device), mg.ones((4, 3), np.float32, device=device)

    def function(x, *, shift):
        np.exp(x)
        return {"y": layer(x).T[0] + mg.ones(4, np.float32, device=device) * shift}

    result, graph = trace(function, x, shift=2)
    assert graph.problem is None
    assert result["y"].tolist() == function(x, shift=2)["y"].tolist()
    assert [step.name for step in graph.live_steps()] == ["linear", "transpose", "index", "multiply", "add"]
    linear, transpose, index, multiply, add = graph.live_steps()
    assert linear.args == (*graph.inputs, *graph.captured)
    assert [tensor is p for tensor, p in zip(graph.captured.values(), layer.parameters(), strict=True)] == [
        True
    ] * 2
    assert linear.tracked == set(graph.captured)
    assert (transpose.options, index.results[0].root) == ({"axes": (1, 0)}, linear.results[0])
    assert multiply.args == (*graph.constants, 2)
    assert graph.result == {"y": add.results[0]}
    assert (repr(add.results[0]), add.results[0].device) == ("float32[4]", device)


def test_writes_and_draws_are_marked():
    def function(x):
        x[1:][0] = mg.random.random()

    _, graph = trace(function, mg.ones(3))
    assert [(step.name, step.draws, step.writes) for step in graph.live_steps()] == [
        ("random.random", True, ()),
        ("index", False, ()),
        ("assign", False, tuple(graph.inputs)),
    ]


def test_nothing_computed_from_a_raw_array_passes_for_a_constant():
    def unseen(x):
        return wrap(raw(x) * 2)

    weight = mg.ones(2)
    for function in (unseen, lambda x: x + unseen(weight), lambda x: unseen(mg.random.random(2) + 1)):
        assert "unseen works on a tensor's raw array" in trace(function, mg.ones(2))[1].problem
    assert trace(lambda x: x + unseen(mg.ones(2) * 3), mg.ones(2))[1].problem is None


def test_a_numpy_buffer_that_is_reused_is_noticed():
    def function(x):
        buffer = np.zeros(2)
        y = x + buffer
        buffer += 1
        return y + buffer

    assert "memory of a NumPy array" in trace(function, mg.ones(2))[1].problem
