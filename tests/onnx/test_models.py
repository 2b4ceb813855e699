"""Networks, layers and array code give the same values in ONNX Runtime, at sizes that were never traced."""

import math

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from benchmarks.networks import NETWORKS, Framework
from minigrad import nn
from minigrad._base import dispatch
from tests.onnx.engine import Exported


@pytest.fixture(autouse=True)
def references():
    mg.manual_seed(0)
    with dispatch.settings(kernels=False):  # nothing here is worth compiling for
        yield


def normal(*shape, dtype=np.float32):
    return mg.tensor(np.random.default_rng(shape).standard_normal(shape).astype(dtype))


@pytest.mark.parametrize("name", NETWORKS)
def test_benchmark_networks(name, device):
    step = NETWORKS[name](Framework("minigrad", tiny=True, device=device))
    step()  # so that the running statistics are not the initial ones
    exported = Exported(step.model, step.inputs, dynamic_batch=True)
    exported.check(step.inputs)
    exported.check(NETWORKS[name](Framework("minigrad", tiny=True, batch_scale=2.25, device=device)).inputs)


LAYERS = [
    (lambda: nn.Conv1d(4, 6, 3, 2, 1, 2, 2), (4, 9), "Conv"),
    (lambda: nn.Conv2d(4, 2, (2, 3), padding="same", padding_mode="reflect"), (4, 5, 6), "Pad"),
    (lambda: nn.Conv3d(2, 2, 2, bias=False), (2, 3, 4, 3), "Conv"),
    (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2), (4, 3, 4), "ConvTranspose"),
    (lambda: nn.ConvTranspose1d(2, 3, 3, 1, 1, 2, dilation=3), (2, 5), "ConvTranspose"),
    (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7), "MaxPool"),
    (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (2, 6, 7), "AveragePool"),
    (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7), "AveragePool"),
    (lambda: nn.AdaptiveAvgPool2d((3, 2)), (2, 7, 5), "Gather"),
    (lambda: nn.AdaptiveMaxPool1d(3), (2, 7), "Gather"),
    (lambda: nn.Linear(4, 3), (5, 4), "Gemm"),
    (lambda: nn.BatchNorm1d(4), (4,), "BatchNormalization"),
    (lambda: nn.LayerNorm((3, 4)), (2, 3, 4), "LayerNormalization"),
    (lambda: nn.InstanceNorm2d(3, affine=True), (3, 4, 4), "InstanceNormalization"),
    (lambda: nn.GroupNorm(2, 4), (4, 3, 3), "InstanceNormalization"),
    (lambda: nn.RMSNorm(4), (3, 4), "ReduceMean"),
    (lambda: nn.LocalResponseNorm(3, 0.5), (5, 2, 2), "LRN"),
    (lambda: nn.LocalResponseNorm(2, 0.5), (5, 2, 2), "Sum"),
    (lambda: nn.Upsample(scale_factor=3), (2, 3, 4), "Resize"),
    (lambda: nn.Upsample((5, 3), mode="bilinear"), (2, 3, 4), "Resize"),
    (lambda: nn.Upsample(7, mode="linear", align_corners=True), (2, 3), "Resize"),
    (lambda: nn.Upsample((4, 5, 3), mode="trilinear"), (2, 3, 4, 2), "Resize"),
    (lambda: nn.Upsample(scale_factor=1.7, mode="bicubic"), (2, 3, 4), "Gather"),
    (lambda: nn.Softmax(1), (3, 4), "Softmax"),
    (lambda: nn.GELU("tanh"), (4,), "Gelu"),
    (lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(), nn.PReLU(4)), (4,), "Relu"),
    (lambda: nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), (5, 4), "LSTM"),
    (lambda: nn.GRUCell(4, 3), (4,), "GRU"),
    (lambda: nn.LSTMCell(4, 3, bias=False), (4,), "LSTM"),
]


@pytest.mark.parametrize(("make", "shape", "kind"), LAYERS, ids=[kind for _, _, kind in LAYERS])
def test_layers_use_onnx_nodes(make, shape, kind):
    layer = make()
    with mg.no_grad():
        for parameter in layer.parameters():
            parameter += normal(*parameter.shape) / 4
    exported = Exported(layer, normal(2, *shape), dynamic_batch=True)
    assert kind in exported.kinds
    exported.check(normal(6, *shape))
    Exported(layer, normal(1, *shape), opset_version=17).check(normal(1, *shape))


@pytest.mark.parametrize("make", [nn.LSTM, nn.GRU, nn.RNN, lambda *a, **k: nn.RNN(*a, "relu", **k)])
def test_recurrent_layers_with_states_and_lengths(make):
    layer = make(4, 3, 2, bidirectional=True)

    def model(x, h, lengths):
        return layer(x, (h, h * 2) if isinstance(layer, nn.LSTM) else h, lengths=lengths)

    axes = {"x": {0: "time", 1: "batch"}, "h": {1: "batch"}, "lengths": {0: "batch"}}
    example = (normal(5, 2, 4), normal(4, 2, 3), mg.tensor([5, 2]))
    exported = Exported(model, example, input_names=list(axes), dynamic_axes=axes)
    exported.check(normal(9, 4, 4), normal(4, 4, 3), mg.tensor([3, 0, 9, 1]))


@pytest.mark.parametrize("batch_first", [True, False])
def test_transformer_with_masks(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first, norm_first=batch_first)
    attention = nn.MultiheadAttention(8, 1, batch_first=batch_first, add_bias_kv=True)
    layer.eval()

    def model(x, padding):
        future = np.triu(np.ones((padding.shape[1],) * 2, bool), 1)
        y = layer(x if batch_first else x.swapaxes(0, 1), future, padding)
        return attention(y, y, y, padding, is_causal=True)

    axes = {name: {0: "batch", 1: "time"} for name in ("input_0", "input_1")}
    exported = Exported(model, (normal(2, 4, 8), normal(2, 4) > 0), dynamic_axes=axes)
    for batch, time in (6, 10), (1, 1):
        padding = normal(batch, time) > 0.5
        padding[0] = True  # a row with nothing to attend to
        exported.check(normal(batch, time, 8), padding)


def test_dynamic_image_sizes():
    features = nn.Sequential(nn.Conv2d(2, 4, 3, 2), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Upsample(None, 2))

    def model(x):
        y = features(x)
        return y.reshape(len(y), 4, y.shape[2] * y.shape[3]), F.adaptive_avg_pool2d(y, 1)

    axes = {"input": {0: "n", 2: "h", 3: "w"}}
    Exported(model, normal(2, 2, 12, 14), dynamic_axes=axes).check(normal(5, 2, 21, 40))


def writes(x):
    y = mg.zeros((len(x), 2, 4), x.dtype)
    row = y[:, 1]
    y[:, 0] = x
    row[:, ::2] += x[:, :2]
    y.T[3] = 7
    y[y < 0] = -1
    y *= 2
    return y, row


def copies_are_not_written(x):
    picked, flat = x[:, [0, 1]], x.T.copy().reshape(-1)
    picked += 1
    x[:, 0] = 5
    return x, picked, flat


SIZED = {
    "reshape": lambda x: x.reshape(len(x) * 2, 2).reshape(1, x.size),
    "arange": lambda x: (x + mg.arange(len(x))[:, None], mg.arange(len(x), 3 * len(x), 2)),
    "pick": lambda x: x[np.arange(len(x)), x.argmax(1)],
    "numbers": lambda x: (
        x.sum(0) / len(x),
        x * (1 / math.sqrt(len(x))),
        x + (len(x) - 1),
        x * (0.1 / len(x)),
    ),
    "fills": lambda x: mg.concatenate([mg.ones_like(x), mg.full((len(x) + 1, 4), len(x)), x]),
    "eye": lambda x: x @ x.T * (1 - mg.eye(len(x))) + mg.tril(mg.ones((len(x), len(x)))),
    "slices": lambda x: (x[: len(x) - 1], x[::-1], x[-1], x[1::2], mg.split(mg.tile(x, (2, 1)), 2)),
    "moves": lambda x: (mg.roll(x, 2, 0), mg.repeat(x, 2, 0), mg.pad(x, 1), mg.diagonal(x[:, :1] @ x.T[:1])),
    "reductions": lambda x: (x.var(0), x.mean(), mg.sort(x, 0), mg.cumsum(x), mg.logsumexp(x, 0)),
    "einsum": lambda x: mg.einsum("bi,cj->bcj", x, x),
    "indexing": lambda x: x.reshape(-1, 2, 2)[None, :, [[0], [1]], ..., [1, 0, -1]],
    "promotion": lambda x: (
        x.astype(np.int8) * 100 + (x > 0),
        x.astype(np.int32) / 3,
        (x * 9).astype(int) // -2,
    ),
    "splits": lambda x: (mg.split(x, [1, 3], 1), F.normalize(x), F.one_hot(x.argmax(1), 4)),
    "cosine": lambda x: F.cosine_similarity(x, x[::-1] + 1),
    "writes": writes,
    "copies": copies_are_not_written,
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_computed_in_python(name):
    exported = Exported(SIZED[name], normal(4, 4), dynamic_batch=True)
    for batch in 1, 6, 37:
        exported.check(normal(batch, 4))


def small_cnn():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.GELU(), nn.Flatten(), nn.Linear(12, 4), nn.LayerNorm(4)
    return nn.Sequential(*layers)


def test_float16():
    x = normal(3, 2, 4, 4, dtype=np.float16)
    Exported(small_cnn().half(), x, dynamic_batch=True).check(x[:2], tolerance=1e-2)


def test_bfloat16_weights():
    model = small_cnn().to(dtype=mg.bfloat16)
    x = normal(3, 2, 4, 4)
    Exported(lambda x: model.eval()(x.astype(mg.bfloat16)).astype(np.float32), x).check(x, tolerance=3e-2)


def test_float64_keeps_its_precision_or_warns():
    x = normal(3, 4, dtype=np.float64)
    model = nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Tanh(), nn.Softmax(1)).double()
    Exported(model, x).check(x, tolerance=1e-12)
    x = normal(3, 2, 4, 4, dtype=np.float64)
    with pytest.warns(UserWarning, match="Conv, Gelu will run in float32"):
        Exported(small_cnn().double(), x).check(x)
