"""Small programs that between them reach every kernel in the table. A new kernel needs a line here."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad._base.casting import LARGE_CAST
from minigrad._base.dtypes import DType
from minigrad._base.large_arrays import LARGE
from minigrad._core.tensor import Tensor
from minigrad.nn import functional as F
from minigrad.nn._linear.linear import linear_gelu


class Inputs:
    """Makes a probe's tensors, the same on every run."""

    def __init__(self, device: str, dtype: DType) -> None:
        self.device, self.dtype, self.rng = device, dtype, np.random.default_rng(0)

    def __call__(self, *shape: int, tracked: bool = True) -> Tensor:
        values = self.rng.uniform(-2, 2, shape)
        return mg.tensor(values, self.dtype, device=self.device, requires_grad=tracked)

    def labels(self, classes: int, *shape: int) -> Tensor:
        return mg.tensor(self.rng.integers(1, classes, shape), device=self.device)

    def layer(self, module: nn.Module) -> Any:
        return module.to(self.device, self.dtype)


# What a probe returns is differentiated.
Probe = Callable[[Inputs], Tensor | None]


def _rows(function: Callable[..., Tensor], *options: Any, **named: Any) -> Probe:
    return lambda new: function(new(17, 67), *options, **named)


def _pairs(function: Callable[..., Tensor], **options: Any) -> Probe:
    return lambda new: function(new(5, 67), new(5, 67), **options)


def _images(make: Callable[[], nn.Module]) -> Probe:
    return lambda new: new.layer(make())(new(3, 4, 9, 8))


def _sequences(kind: Callable[..., nn.Module]) -> Probe:
    return lambda new: new.layer(kind(6, 5))(new(4, 3, 6))[0]


def _linear_and_gelu(new: Inputs) -> None:
    linear_gelu(*(x._array for x in (new(9, 32), new(16, 32), new(16))))


def _random_numbers(new: Inputs) -> None:
    mg.random.random(67, device=new.device)
    mg.random.standard_normal(67, device=new.device)


def _channels_last(new: Inputs) -> Tensor:
    return F.conv2d(new(2, 7, 6, 4).transpose(0, 3, 1, 2), new(5, 4, 3, 3), new(5))


def _per_sample(new: Inputs) -> None:
    gradient = mg.grad(lambda weight, x: F.conv2d(x[None], weight).sum())
    mg.vmap(gradient, (None, 0))(new(5, 4, 3, 3, tracked=False), new(3, 4, 7, 6, tracked=False))


def _weights(new: Inputs) -> Tensor:
    x = new(5, 2, 8)
    return new.layer(nn.MultiheadAttention(8, 2))(x, x, x)[1]  # type: ignore[no-any-return]


def _large(new: Inputs) -> Tensor:
    """Only arrays of this size reach the kernels for plain array ops."""
    x = new(512, LARGE // 512)
    y = mg.concatenate([mg.where(x > 0, x, 0) * x, x.T.copy().T, x[new.labels(512, 512)]])
    y[:512] = x
    y += x.max(0) + mg.sort(x).cumsum(1)[0] / 256
    return y - y.mean(1, keepdims=True)


def _norm_and_activation(new: Inputs) -> None:
    with mg.no_grad():
        nn.Sequential(nn.BatchNorm2d(4, device=new.device), nn.Hardswish()).eval()(
            new(3, 4, 9, 8).astype(mg.float32)
        )


def _autocast(new: Inputs) -> Tensor:
    layer = nn.Conv2d(4, 5, 3, device=new.device)
    with mg.amp.autocast(new.device, mg.float16):
        return layer(new(3, 4, 9, 8).astype(mg.float32))  # type: ignore[no-any-return]


def _update(kind: Callable[..., optim.Optimizer], new: Inputs, **options: Any) -> None:
    params = [new(5, 67), new(3)]
    optimizer = kind(params, lr=0.1, **options)
    for _ in range(2):  # the first step may only make the state
        for p in params:
            p.grad = new(*p.shape, tracked=False)
        nn.utils.clip_grad_norm_(params, 5.0)
        optimizer.step()


def _quantized(new: Inputs) -> Tensor:
    layer = nn.utils.quantize(new.layer(nn.Linear(131, 130)))
    with mg.no_grad():
        layer(new(1, 131))
    return layer(new(2, 131)) + layer(new(14, 2, 131))  # type: ignore[no-any-return]


def _sparse(new: Inputs) -> None:
    x, dense = F.relu(new(5, 7, tracked=False)).tostype("csr"), new(7, 7, tracked=False)
    _ = x @ dense, mg.dot(x, dense), F.linear(x, dense), F.relu(x), x * 2, x.sum(), x[1:3], mg.transpose(x)


_ONE_INPUT = (
    "relu leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink sigmoid tanh gelu silu logsigmoid "
    "softplus mish softsign tanhshrink elu celu selu"
)

PROBES: dict[str, Probe] = {
    **{name: _rows(getattr(F, name)) for name in _ONE_INPUT.split()},
    "gelu_tanh": _rows(F.gelu, approximate="tanh"),
    "threshold": _rows(F.threshold, 0.5, -1.0),
    "softmax": _rows(F.softmax, -1),
    "log_softmax": _rows(F.log_softmax, -1),
    "dropout": _rows(F.dropout, 0.25),
    "alpha_dropout": _rows(F.alpha_dropout, 0.25, training=True),
    "prelu": _images(lambda: nn.PReLU(4)),
    "glu": lambda new: F.glu(new(5, 66)),
    "embedding": lambda new: F.embedding(new.labels(300, 128), new(300, 128)),
    "large arrays": _large,
    "casts": lambda new: new(LARGE_CAST).astype(mg.float32).astype(mg.float16).astype(new.dtype),
    "autocast": _autocast,
    "sums": lambda new: new(40, 3, 44).sum((0, 2)),
    "transposition": lambda new: new(33, 31).T.reshape(-1),
    "linear": lambda new: F.linear(new(9, 33), new(31, 33), new(31)),
    "linear, one row": lambda new: F.linear(new(1, 257), new(257, 257)),
    "linear, int8": _quantized,
    "linear and GELU": _linear_and_gelu,
    "random numbers": _random_numbers,
    "matmul": lambda new: new(3, 9, 33) @ new(3, 33, 7),
    "conv2d": _images(lambda: nn.Conv2d(4, 5, 3, padding=1)),
    "conv2d, channels last": _channels_last,
    "conv2d, per-sample gradients": _per_sample,
    "max_pool2d": _images(lambda: nn.MaxPool2d(3, 2, 1)),
    "max_pool2d, channels last": lambda new: F.max_pool2d(new(2, 7, 6, 4).transpose(0, 3, 1, 2), 2),
    "avg_pool2d": _images(lambda: nn.AvgPool2d(3, 2, 1)),
    "batch_norm": _images(lambda: nn.BatchNorm2d(4)),
    "batch_norm, inference": _images(lambda: nn.BatchNorm2d(4).eval()),
    "group_norm": _images(lambda: nn.GroupNorm(2, 4)),
    "normalize": _rows(F.normalize),
    "pad": _images(lambda: nn.ZeroPad2d(1)),
    "pad, reflected": _images(lambda: nn.ReflectionPad2d(1)),
    "grid_sample": lambda new: F.grid_sample(new(2, 3, 9, 8), new(2, 5, 7, 2) / 2, align_corners=False),
    "batch norm and activation": _norm_and_activation,
    "interpolate": lambda new: F.interpolate(new(2, 3, 9, 8), (12, 5), mode="bilinear"),
    "one_hot": lambda new: F.one_hot(new.labels(512, LARGE // 512), 512) * new(512),
    "layer_norm": _images(lambda: nn.LayerNorm(8)),
    "local_response_norm": _images(lambda: nn.LocalResponseNorm(3)),
    **{kind.__name__: _sequences(kind) for kind in (nn.RNN, nn.GRU, nn.LSTM)},
    "attention": lambda new: F.scaled_dot_product_attention(
        new(2, 2, 9, 4), new(2, 2, 9, 4), new(2, 2, 9, 4), is_causal=True
    ),
    "attention, grouped and masked": lambda new: F.scaled_dot_product_attention(
        new(1, 4, 65, 8), new(1, 2, 70, 8), new(1, 2, 70, 8), new(65, 70, tracked=False) > -1, enable_gqa=True
    ),
    "attention with dropout": lambda new: F.scaled_dot_product_attention(
        new(2, 9, 4), new(2, 9, 4), new(2, 9, 4), new(9, 9), 0.25
    ),
    "attention, one query": lambda new: F.scaled_dot_product_attention(
        new(2, 4, 1, 20), new(2, 2, 9, 20), new(2, 2, 9, 20), enable_gqa=True
    ),
    "attention weights": _weights,
    "cross_entropy": lambda new: F.cross_entropy(new(5, 67), new.labels(67, 5)),
    "ctc_loss": lambda new: F.ctc_loss(F.log_softmax(new(9, 2, 5), -1), new.labels(5, 2, 3), [9, 8], [3, 2]),
    "mse_loss": _pairs(F.mse_loss),
    "mse_loss, unreduced": _pairs(F.mse_loss, reduction="none"),
    "cosine_similarity": _pairs(F.cosine_similarity),
    "triplet_margin_loss": lambda new: F.triplet_margin_loss(new(5, 67), new(5, 67), new(5, 67)),
    "SGD": functools.partial(_update, optim.SGD, momentum=0.9),
    **{
        kind.__name__: functools.partial(_update, kind)
        for kind in (optim.Adam, optim.Adagrad, optim.RMSprop, optim.LAMB, optim.Adadelta, optim.NAdam)
    },
    "sparse": _sparse,
}
