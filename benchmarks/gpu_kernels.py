"""A case for each kind of GPU kernel, written once for minigrad and PyTorch.

The arrays are far larger than a GPU's cache. A memory-bound case gives the bytes that any implementation
must move: each input read once and each result written once. What is saved for backward is not counted.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from networks import Framework

ROWS, IMAGES = (16384, 4096), (128, 128, 64, 64)  # 2**26 elements each
# What to add to the case's name, the call to time, and its bytes if it is memory-bound.
Phases = Iterator[tuple[str, Callable[[], object], int | None]]


@functools.cache
def _noise(size: int) -> Any:
    return np.random.default_rng(0).standard_normal(size, np.float32)


class Arrays:
    def __init__(self, f: Framework, dtype: str) -> None:
        self.f, self.dtype = f, getattr(f.lib, dtype)

    def size(self, n: int) -> int:
        return min(n, 4) if self.f.tiny else n

    def __call__(self, *shape: int, tracked: bool = True) -> Any:
        shape = tuple(map(self.size, shape))
        # Repeating the noise on the device saves making and uploading hundreds of megabytes for each case.
        size, lib = math.prod(shape), self.f.lib
        noise = lib.tensor(_noise(1024 if self.f.tiny else 2**22)[:size], device=self.f.device)
        values = lib.tile(noise.to(dtype=self.dtype), (-(-size // len(noise)),))[:size].reshape(shape)
        return (values * 1).requires_grad_(tracked)

    def labels(self, classes: int, count: int) -> Any:
        return self.f.integers(self.size(classes), self.size(count))


def _both_ways(
    new: Arrays, call: Callable[[], Any], inputs: list[Any], passes: tuple[int, int] | None
) -> Phases:
    """`passes` says how many arrays like the input the forward and the backward pass must read or write."""
    y = call()
    g = y.detach() * 0.5  # in the result's layout
    forward, backward = (n * inputs[0].nbytes + y.nbytes for n in passes) if passes else (None, None)
    yield ", forward", call, forward
    yield ", backward", lambda: new.f.lib.autograd.grad(y, inputs, g, retain_graph=True), backward


def _function(name: str, shape: tuple[int, ...], *options: Any, passes: tuple[int, int] = (1, 2)) -> Any:
    def phases(new: Arrays) -> Phases:
        x, function = new(*shape), getattr(new.f.F, name)
        return _both_ways(new, lambda: function(x, *options), [x], passes)

    return phases


def _layer(name: str, shape: tuple[int, ...], *sizes: int, bound: bool = True, **options: Any) -> Any:
    def phases(new: Arrays) -> Phases:
        x, layer = new(*shape), getattr(new.f.nn, name)(*map(new.size, sizes), **options)
        layer = layer.to(new.f.device, new.dtype)
        call = (lambda: layer(x)[0]) if name in ("LSTM", "GRU") else lambda: layer(x)
        return _both_ways(new, call, [x, *layer.parameters()], (1, 2) if bound else None)

    return phases


def _copy(new: Arrays) -> Phases:
    x = new(*ROWS, tracked=False)
    yield "", x.clone if hasattr(x, "clone") else x.copy, 2 * x.nbytes


def _cross_entropy(new: Arrays) -> Phases:
    x, labels = new(*ROWS), new.labels(ROWS[1], ROWS[0])
    return _both_ways(new, lambda: new.f.F.cross_entropy(x, labels), [x], (1, 2))


def _embedding(new: Arrays) -> Phases:
    table, ids = new(*ROWS), new.labels(ROWS[0], ROWS[0])
    return _both_ways(new, lambda: new.f.F.embedding(ids, table), [table], (1, 1))


def _attention(samples: int, heads: int, length: int, shared: int = 0, **options: Any) -> Any:
    def phases(new: Arrays) -> Phases:
        qkv = [new(samples, n, length, 64) for n in (heads, shared or heads, shared or heads)]
        named = options | {"enable_gqa": bool(shared)}
        if not options.get("is_causal"):  # the last keys are padding
            keys = new.f.lib.arange(new.size(length), device=new.f.device)
            named["attn_mask"] = (keys < 0.9 * len(keys)).reshape(1, 1, 1, -1)
        return _both_ways(new, lambda: new.f.F.scaled_dot_product_attention(*qkv, **named), qkv, None)

    return phases


def _sum(shape: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    def phases(new: Arrays) -> Phases:
        x = new(*shape, tracked=False)
        yield "", lambda: x.sum(axes), x.nbytes

    return phases


def _channels_last(call: Callable[[Framework, Any], Any], passes: tuple[int, int] | None = (1, 2)) -> Any:
    def phases(new: Arrays) -> Phases:
        x = new.f.permute(new(IMAGES[0], *IMAGES[2:], IMAGES[1], tracked=False), 0, 3, 1, 2).requires_grad_()
        return _both_ways(new, lambda: call(new.f, x), [x], passes)

    return phases


def _linear(tf32: bool = False, library: str | None = None) -> Any:
    """PyTorch keeps its own choice of library."""

    def phases(new: Arrays) -> Phases:
        x, weight, bias = new(8192, 1024), new(4096, 1024), new(4096)
        if tf32 and x.itemsize != 4:
            return
        cuda = new.f.lib.backends.cuda
        choose = (lambda _: None) if new.f.is_torch else cuda.preferred_blas_library
        cuda.matmul.allow_tf32, usual = tf32, choose(None)
        choose(library)
        try:
            yield from _both_ways(new, lambda: new.f.F.linear(x, weight, bias), [x, weight, bias], None)
        finally:
            cuda.matmul.allow_tf32 = False
            choose(usual)

    return phases


def _linear_gelu(new: Arrays) -> Phases:
    """Compiled, ours is one product with an epilogue. PyTorch's is eager, to save time."""
    x, weight, bias = (new(*shape, tracked=False) for shape in ((8192, 1024), (4096, 1024), (4096,)))

    def layer(x: Any) -> Any:
        return new.f.F.gelu(new.f.F.linear(x, weight, bias), approximate="tanh")

    call = layer if new.f.is_torch else new.f.lib.compile(layer)
    yield "", lambda: call(x), None


def _matmul(new: Arrays) -> Phases:
    a, b = new(64, 512, 512), new(64, 512, 512)
    return _both_ways(new, lambda: a @ b, [a, b], None)


def _with_gradients(new: Arrays) -> list[Any]:
    params = [new(1024, 4096) for _ in range(16)]
    for p in params:
        p.grad = new(1024, 4096, tracked=False)
    return params


def _optimizer(name: str, states: int, **options: float) -> Any:
    def phases(new: Arrays) -> Phases:
        params = _with_gradients(new)
        # We keep float32 masters and state for 16-bit weights and PyTorch does not, so that is other work.
        if params[0].itemsize == 4 and hasattr(new.f.optim, name):
            step = getattr(new.f.optim, name)(params, lr=1e-6, **options).step
            yield "", step, (3 + 2 * states) * sum(p.nbytes for p in params)

    return phases


def _clipping(new: Arrays) -> Phases:
    params = _with_gradients(new)
    # Once clipped, gradients need only be read, so there is no fixed number of bytes.
    yield "", lambda: new.f.nn.utils.clip_grad_norm_(params, math.pi), None


def cases() -> dict[str, Callable[[Arrays], Phases]]:
    return {
        "copy": _copy,
        **{name: _function(name, ROWS) for name in ("relu", "gelu", "silu")},
        **{name: _function(name, ROWS, -1) for name in ("softmax", "log_softmax")},
        "dropout": _function("dropout", ROWS, 0.1, passes=(1, 1)),
        "cross_entropy": _cross_entropy,
        "embedding": _embedding,
        "layer_norm": _layer("LayerNorm", ROWS, ROWS[1]),
        "rms_norm": _layer("RMSNorm", ROWS, ROWS[1]),
        "group_norm": _layer("GroupNorm", IMAGES, 32, IMAGES[1]),
        "batch_norm": _layer("BatchNorm2d", IMAGES, IMAGES[1]),
        "max_pool2d": _function("max_pool2d", IMAGES, 3, 2, 1, passes=(1, 1)),
        "avg_pool2d": _function("avg_pool2d", IMAGES, 2, passes=(1, 1)),
        "sum of columns": _sum(ROWS, (0,)),
        "sum for each channel": _sum(IMAGES, (0, 2, 3)),
        "sum of all": _sum(ROWS, (0, 1)),
        "channels-last arithmetic": _channels_last(lambda f, x: x * 2, (1, 1)),
        "channels-last batch_norm": _channels_last(lambda f, x: f.F.batch_norm(x, None, None, training=True)),
        "channels-last max_pool2d": _channels_last(lambda f, x: f.F.max_pool2d(x, 3, 2, 1), (1, 1)),
        "channels-last upsampling": _channels_last(lambda f, x: f.F.interpolate(x, scale_factor=2), (1, 1)),
        "unfold": _function("unfold", (16, *IMAGES[1:]), 3, 1, 1, passes=(1, 1)),
        "SGD": _optimizer("SGD", 1, momentum=0.9),
        "Adam": _optimizer("Adam", 2),
        "Adagrad": _optimizer("Adagrad", 1),
        "RMSprop": _optimizer("RMSprop", 1),
        "LAMB": _optimizer("LAMB", 2),
        "clip_grad_norm": _clipping,
        "conv2d": _layer("Conv2d", (64, 128, 28, 28), 128, 128, bound=False, kernel_size=3, padding=1),
        "lstm": _layer("LSTM", (100, 64, 512), 512, 512, bound=False),
        "gru": _layer("GRU", (100, 64, 512), 512, 512, bound=False),
        "attention": _attention(16, 12, 512, is_causal=True),
        "attention, long and grouped": _attention(1, 16, 4096, 4, is_causal=True),
        "attention, padded": _attention(16, 12, 512),
        "attention, dropout": _attention(16, 12, 512, is_causal=True, dropout_p=0.1),
        "linear": _linear(),
        "linear, TF32": _linear(tf32=True),
        "linear, without cuBLASLt": _linear(library="cublas"),
        "linear and gelu": _linear_gelu,
        "batched matmul": _matmul,
    }
