"""The arguments of `export`, what it refuses, and what it leaves alone."""

import sys

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad.onnx import ExportError, export
from tests.onnx.engine import Exported, onnx


def ones(*shape):
    return mg.ones(shape, np.float32)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.state = function, ones(3)
        self.register_buffer("count", ones(1))

    def forward(self, x):
        return self.function(self, x)


def shapes(ports):
    return {p.name: [d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim] for p in ports}


def test_names_shapes_and_weights(tmp_path):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.GRUCell(4, 2))
    path = tmp_path / "model.onnx"
    export(
        model, np.ones((5, 3), np.float32), path, input_names=["x"], output_names=["y"], dynamic_batch=True
    )
    graph = onnx.load(path).graph
    assert (shapes(graph.input), shapes(graph.output)) == ({"x": ["batch", 3]}, {"y": ["batch", 2]})
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for name, tensor in model.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            np.testing.assert_array_equal(stored[name], tensor.numpy(), strict=True)


def test_nested_repeated_and_frozen_arguments():
    def model(pair, scale, *, shift):
        return {"sum": pair[0] * scale + pair[1] + shift, "same": pair[0], "nothing": None}

    x = ones(2)
    results = Exported(model, ([x, x], 3), kwargs={"shift": x})(x, x * 2, x * 4)
    np.testing.assert_array_equal(results, [[9, 9], [1, 1]])


def test_hooks_and_caches_are_traced_and_leave_nothing():
    def remember(module, x):
        module.last = x * 2
        return module.last

    model = Calls(remember)
    model.register_forward_hook(lambda module, args, y: y + 1)
    exported = Exported(model, ones(2, 3), dynamic_batch=True)
    assert not hasattr(model, "last")
    exported.check(ones(4, 3))


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.forward, lambda m: lambda x: m(x), mg.compile])
def test_the_model_is_left_as_it_was(wrap):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
    model[1].eval()
    x, before = -ones(2, 3), model.state_dict()
    mg.manual_seed(1)
    exported = Exported(wrap(model), x, dynamic_batch=True)
    drawn = mg.random.normal(size=3).tolist()
    mg.manual_seed(1)
    assert drawn == mg.random.normal(size=3).tolist()
    assert [module.training for module in model] == [True, False, True, True]
    assert all((before[name] == tensor).all() for name, tensor in model.state_dict().items())
    assert (x == -1).all()
    np.testing.assert_allclose(exported(x)[0], model.eval()(x).numpy(), atol=1e-6)


def counts(module, x):
    module.count += 1
    return x


def carries(module, x):
    module.state = module.state + x.sum(0)
    return module.state


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda m, x: mg.linalg.inv(x.T @ x + mg.eye(3)),
            r"inv in Sequential\.0 \(test_export.py, line \d+\)",
        ),
        (lambda m, x: x if x.sum() > 0 else -x, "branches on the values"),
        (lambda m, x: x * x.max().item(), "item"),
        (lambda m, x: x[x > 0], "boolean index"),
        (lambda m, x: mg.split(x, x[0].argmax(keepdims=True)), "for split"),
        (lambda m, x: F.dropout(x), "random numbers"),
        (lambda m, x: x + np.random.rand(), "random numbers"),  # noqa: NPY002
        (lambda m, x: x * 1j, "complex"),
        (lambda m, x: F.max_pool1d(x, 2, return_indices=True), "max_pool"),
        (counts, "writes to 0.count"),
        (carries, "replaces Calls.state"),
        (lambda m, x: 3, "no tensor"),
        (lambda m, x: sum(row for row in x), "different ops"),
        (lambda m, x: x + 1 if len(x) > 5 else x - 1, "different ops"),
        (lambda m, x: x.squeeze() * 2, "reshape"),
        (lambda m, x: x * (len(x) % 3), "no simple formula"),
        (lambda m, x: F.pad(x, (0, 0, 0, -len(x) % 32)), "no simple formula"),
        (lambda m, x: x * min(len(x), 6), "no simple formula"),
        (lambda m, x: x * np.sin(np.arange(len(x)))[:, None], "made outside the graph"),
        (lambda m, x: x[:5000].reshape(len(x[:5000]), 1, 3), "bound 5000"),
        (lambda m, x: x.reshape(12), "fails at other sizes"),
        (lambda m, x: (x, len(x)), "Python number"),
    ],
)
def test_refusals_change_nothing(function, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    model = nn.Sequential(Calls(function))
    state = model[0].state
    mg.manual_seed(1)
    with pytest.raises(ExportError, match=message):
        export(model, ones(4, 3), path, dynamic_batch=True)
    drawn = mg.random.normal(size=3).tolist()
    mg.manual_seed(1)
    assert drawn == mg.random.normal(size=3).tolist()
    assert model.training and model[0].count.item() == 1 and model[0].state is state
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"opset_version": 11}, ValueError, "17 to"),
        ({"input_names": "x"}, TypeError, "list of names"),
        ({"output_names": ["a", "b"]}, ValueError, "2 output_names for 1"),
        ({"input_names": ["a"], "output_names": ["a"]}, ValueError, "distinct"),
        ({"input_names": ["weight"]}, ValueError, "both a weight"),
        ({"dynamic_axes": {"x": [0]}}, ValueError, "the names are"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "has 2 axes"),
        ({"dynamic_axes": {"input": 0}}, TypeError, "must be like"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, ValueError, "2 long in one"),
        ({"dynamic_axes": {"input": [1]}}, ExportError, "cannot be dynamic"),
    ],
)
def test_bad_arguments(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        export(nn.Linear(3, 2), ones(2, 3), tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_a_model_past_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("minigrad.onnx._writing.LIMIT", 1000)
    with pytest.raises(ExportError, match="less than 2 GiB"):
        export(nn.Linear(30, 30), ones(2, 30), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_without_the_onnx_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        export(nn.ReLU(), ones(2), tmp_path / "model.onnx")
