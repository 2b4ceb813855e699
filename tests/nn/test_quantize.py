import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn, optim
from minigrad.nn.utils import quantize


class Tied(nn.Module):
    def __init__(self):
        self.embed, self.blocks = nn.Embedding(30, 20, padding_idx=0), (nn.Linear(20, 20),)
        self.head = nn.Linear(20, 30, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(F.gelu(self.blocks[0](self.embed(ids))))


IDS = np.array([[3, 0, 29], [7, 7, 1]])


def rounded(model):
    """A float copy of a model, with the values that it will have once quantized."""
    twin = copy.deepcopy(model)
    with mg.no_grad():
        for name, weight in twin.named_parameters():
            if name.endswith("weight") and weight.ndim == 2 and "in_proj" not in name:
                values = weight.cpu().numpy().astype(np.float64)
                scale = np.maximum(np.abs(values).max(1, keepdims=True), 1e-300) / 127
                weight[...] = mg.tensor(np.rint(values / scale) * scale, weight.dtype, device=weight.device)
    return twin


def assert_close(got, expected, tolerance=1e-5):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    got, expected = (x.detach().cpu().numpy().astype(float) for x in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_a_model_computes_with_its_rounded_weights_and_keeps_its_ties(device):
    model = Tied()
    twin = rounded(model).to(device)
    assert quantize(model).to(device) is model
    assert model.head.weight_int8 is model.embed.weight_int8 and model.head.weight_int8.dtype == np.int8
    assert [name for name, _ in model.named_parameters()] == ["blocks.0.bias"]
    ids = mg.tensor(IDS, device=device)
    assert_close(model(ids), twin(ids))
    assert_close(quantize(copy.deepcopy(twin))(ids), twin(ids))  # converted where it is


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_each_weight_is_within_half_a_step_and_the_layer_keeps_its_dtype(dtype):
    layer = nn.Linear(50, 6, dtype=dtype)
    with mg.no_grad():
        layer.weight *= mg.tensor([[0], [1e-6], [1e-3], [1], [30], [4e5]]).clip(max=6e4).astype(dtype)
    before = layer.weight.numpy().astype(float)
    quantize(layer)
    codes, scale = layer.weight_int8.numpy(), layer.weight_scale.numpy().astype(float)[:, None]
    assert (np.abs(codes * scale - before) <= 0.5001 * scale).all()
    assert (np.abs(codes[3:]).max(1) >= 125).all()
    assert layer(mg.ones((2, 50), dtype)).dtype == layer.weight.dtype == dtype


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_the_largest_finite_weight_stays_finite(dtype):
    layer, largest = nn.Linear(2, 1, dtype=dtype), float(mg.finfo(dtype).max)
    layer.weight.data[0] = mg.tensor([largest, -largest], dtype)
    values = np.asarray(nn.utils.quantize(layer).weight, float)
    np.testing.assert_allclose(values, [[largest, -largest]], rtol=1 / 126 + float(mg.finfo(dtype).eps))


def test_it_is_saved_loaded_and_copied(tmp_path):
    model = quantize(Tied())
    mg.save(model.state_dict(), tmp_path / "int8")
    for assign in False, True:
        fresh = quantize(nn.utils.skip_init(Tied))
        fresh.load_state_dict(mg.load(tmp_path / "int8"), assign=assign)
        for other in fresh, copy.deepcopy(fresh), pickle.loads(pickle.dumps(fresh)):
            assert other.head.weight_int8 is other.embed.weight_int8
            assert mg.array_equal(other(IDS), model(IDS))
    with pytest.raises(RuntimeError, match=r"unexpected .*weight_int8"):
        Tied().load_state_dict(model.state_dict())


def test_an_adapter_trains_as_it_would_over_the_float_layers(device):
    base = nn.Sequential(nn.Linear(12, 17), nn.Tanh(), nn.Linear(17, 5)).to(device)
    x, start = (mg.random.normal(size=(n, 12)).astype(mg.float32).to(device) for n in (9, 12))
    found = []
    for frozen in rounded(base).requires_grad_(False), quantize(base).requires_grad_(False):
        adapter = nn.Parameter(start.copy())
        optimizer = optim.SGD([adapter], 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (frozen(x @ adapter) ** 2).sum().backward()
            optimizer.step()
        found.append(adapter)
    assert not mg.allclose(found[0], start)
    assert_close(*found)


def test_every_derivative():
    layer = quantize(nn.Linear(4, 3, dtype=mg.float64))

    def call(x, scale, bias):
        return nn.functional_call(layer, {"weight_scale": scale, "bias": bias}, (x,))

    mg.testing.gradcheck(
        call, (np.random.default_rng(0).normal(size=(2, 4)), np.arange(1.0, 4) / 99, np.ones(3))
    )
    x, weight = mg.random.normal(size=(5, 4)), layer.weight.dequantize()
    for jacobian in mg.jacfwd, mg.jacrev:
        assert_close(mg.vmap(jacobian(layer))(x), mg.broadcast_to(weight, (5, 3, 4)))
    assert_close(mg.hessian(lambda x: (layer(x) ** 2).sum())(x[0]), 2 * weight.T @ weight)


def test_code_that_reads_the_weight_gets_its_values():
    table = nn.Embedding(30, 20)
    weight, x = rounded(table).weight, mg.random.normal(size=(2, 3, 20)).astype(mg.float32)
    quantize(table)
    uses = (
        lambda w: F.linear(x, w), lambda w: x @ w.T, lambda w: F.embedding(IDS, w), lambda w: w[2:5],
        lambda w: 1 - w * 2, lambda w: weight + w, lambda w: mg.tanh(w), lambda w: w.sum(0),
        lambda w: w.T @ weight,
    )  # fmt: skip
    for use in uses:
        assert_close(use(table.weight), use(weight))
    np.testing.assert_allclose(np.asarray(table.weight), weight.numpy(), atol=1e-5)


def test_transformer_layers():
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    twin, x = rounded(model), mg.random.normal(size=(2, 5, 16)).astype(mg.float32)
    assert_close(quantize(model)(x), twin(x))


def test_a_write_to_the_weight_is_refused():
    layer = quantize(nn.Linear(3, 2))
    writes = (
        lambda: layer.weight.__setitem__(0, 1), lambda: layer.weight.data.fill(0), layer.reset_parameters,
        lambda: layer.weight[0].__iadd__(1), layer.weight.requires_grad_,
        lambda: setattr(layer, "weight", None),
    )  # fmt: skip
    for write in writes:
        with pytest.raises((RuntimeError, ValueError), match="read-only"):
            write()


def test_what_stays_as_it_is():
    class Own(nn.Linear):
        pass

    model = Tied()
    model.others = [Own(2, 2), nn.Embedding(3, 2, max_norm=1.0), nn.Linear(2, 2), nn.Linear(2, 2)]
    model.shared = model.others[2].weight
    quantize(model, skip=["head"])
    assert [name for name, x in model.named_buffers() if x.dtype == np.int8] == [
        "blocks.0.weight_int8",
        "others.3.weight_int8",
    ]
    assert model.head.weight is model.embed.weight


def test_refusals():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    nn.init.constant_(model[1].weight, np.inf)
    with pytest.raises(ValueError, match=r"1\.weight has NaN or infinity"):
        quantize(model)
    assert type(model[0]) is nn.Linear
    with pytest.raises(AttributeError, match="no module named 'head'"):
        quantize(model, skip=["head"])
    with pytest.raises(ValueError, match=r"no nn\.Linear or nn\.Embedding"):
        quantize(nn.ReLU())
    with pytest.raises(TypeError, match="expected a Module"):
        quantize(model.state_dict())
    with pytest.raises(RuntimeError, match="2 features"):
        quantize(model[0])(mg.ones(3, mg.float32))


def test_under_autocast():
    layer, x = nn.Linear(8, 4), mg.random.normal(size=(3, 8)).astype(mg.float32)
    twin = rounded(layer)
    with mg.amp.autocast("cpu", mg.bfloat16):
        assert_close(quantize(layer)(x), twin(x), 0.02)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_float32_input_to_a_16_bit_layer_gives_what_promotion_would(dtype):
    layer, x = (
        nn.Linear(128, 128, dtype=dtype),
        mg.random.normal(size=(2, 3, 128)).astype(mg.float32).requires_grad_(),
    )
    found = []
    for weight, bias in (
        (layer.weight, layer.bias),
        (layer.weight.astype(x.dtype), layer.bias.astype(x.dtype)),
    ):
        y = F.linear(x, weight, bias)
        found.append((y, *mg.autograd.grad((y**2).sum(), (x, layer.weight, layer.bias))))
    for got, expected in zip(*found, strict=True):
        assert_close(got, expected, 1e-5 if got.dtype == x.dtype else 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("pure", [False, True])
def test_it_compiles_and_sees_new_weights(pure):
    model = quantize(Tied())

    def logits(ids):
        return model(ids) + model.embed(ids) @ model.embed.weight.T

    compiled, ids = mg.compile(logits, pure=pure), mg.tensor(IDS)
    for _ in range(4):
        assert_close(compiled(ids), logits(ids))
        model.load_state_dict(quantize(Tied()).state_dict())


@pytest.mark.slow
def test_it_exports_with_int8_weights(tmp_path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = quantize(Tied()).eval()
    mg.onnx.export(model, (mg.tensor(IDS),), tmp_path / "model.onnx")
    assert any(
        x.data_type == onnx.TensorProto.INT8 for x in onnx.load(tmp_path / "model.onnx").graph.initializer
    )
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_close(mg.tensor(session.run(None, {session.get_inputs()[0].name: IDS})[0]), model(IDS))
