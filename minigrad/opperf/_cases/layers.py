"""Cases for `nn.functional` and the optimizers, from well-known models.

Batches are cut to keep a call in the milliseconds. The elementwise activations are in `arrays.py`.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from minigrad._base.dtypes import Shape
from minigrad.opperf._cases.notation import (
    Drawn,
    case,
    data,
    floats,
    initial,
    labels,
    signs,
    size,
    sized,
    weights,
)
from minigrad.opperf._draw import Call, Case, Draw, Fixed

EARLY, LATE = (8, 64, 56, 56), (32, 256, 14, 14)  # ResNet's first and third stages, on ImageNet
TOKENS = (8, 128, 768)  # BERT-base
AUDIO = (16, 128, 1024)
VIDEO = (2, 32, 16, 28, 28)
MASKS = (8, 1, 256, 256)  # a U-Net's output


def _linear(*shape: int, outputs: int) -> Case:
    return case(floats(*shape), weights(outputs, shape[-1]), weights(outputs))


def _conv(shape: Shape, outputs: int, kernel: int, *, bias: bool = False, **options: Any) -> Case:
    x = data(*shape) if shape[1] == 3 else floats(*shape)  # pictures get no gradient
    filters = weights(outputs, shape[1], *(kernel,) * (len(shape) - 2))
    return case(x, filters, weights(outputs) if bias else None, padding=kernel // 2, **options)


def _upsampling(shape: Shape, outputs: int, kernel: int, **options: int) -> Case:
    filters = weights(shape[1], outputs, *(kernel,) * (len(shape) - 2))
    return case(floats(*shape), filters, weights(outputs), **options)


def _batch_norm(*shape: int) -> Case:
    n = shape[1]
    return case(floats(*shape), data(n), data(n, low=0.5), floats(n), floats(n), training=True)


def _recurrent(kind: str, features: int, hidden: int, batch: int, steps: int = 0, sides: int = 1) -> Case:
    """A layer over `steps`, or without them one cell."""

    def draw(d: Draw) -> Call:
        f, h, n = sized(d, features, hidden, batch)
        rows = {"rnn": 1, "gru": 3, "lstm": 4}[kind] * h
        params = [initial(d, *shape) for shape in [(rows, f), (rows, h), (rows,), (rows,)] * sides]
        first = [Fixed(np.zeros((sides, n, h))) if steps else d.array((n, h), "f", -1, 1) for _ in range(2)]
        state = tuple(first) if kind == "lstm" else first[0]
        if not steps:
            return Call(d.array((n, f), "f"), state, *params)
        return Call(d.array((*sized(d, steps), n, f), "f"), state, params, bidirectional=sides == 2)

    return draw


def _self_attention(d: Draw) -> Call:
    x = d.array(sized(d, 128, 8, 512), "f")
    width = x.shape[-1]
    inner = initial(d, 3 * width, width), initial(d, 3 * width)
    outer = initial(d, width, width), initial(d, width)
    return Call(x, x, x, width, 8, *inner, None, None, False, 0.0, *outer, need_weights=False)


def _columns(d: Draw) -> Call:
    batch, channels, height, width = sized(d, 8, 64, 28, 28)
    return Call(d.array((batch, channels * 9, height * width), "f"), (height, width), (3, 3), 1, 1, 1)


def _speech(d: Draw) -> Call:
    frames, batch, classes = sized(d, 200, 32, 29)
    scores = d.array((frames, batch, classes), "f")
    targets = d.rng.integers(1, classes, (batch, frames // 4))
    lengths = np.full(batch, frames), np.full(batch, frames // 4)
    return Call(scores - np.log(np.exp(scores).sum(-1, keepdims=True)), targets, *lengths)


def _windowed(d: Draw) -> Call:
    batch, heads, steps = d.size(most=2, large=4), d.size(most=2, large=4), d.size(most=6, large=1024)
    q, k, v = (d.array((batch, heads, steps, d.size(most=2, large=32))) for _ in range(3))
    return Call(q, k, v, d.size(most=3, large=32), [1] * heads, lengths=[steps] * batch)


def _affine_grid(d: Draw) -> Call:
    batch, side = d.size(most=2, large=128), d.size(most=3, large=64)
    return Call(d.array((batch, 2, 3)), (batch, 1, side, side), False)


def _grid_sample(d: Draw) -> Call:
    n, side = d.size(most=2, large=16), d.size(most=3, large=64)
    grid = d.array((n, side, side, 2), "f", -1.37, 1.29)
    return Call(d.array((n, n, side, side)), grid, align_corners=False)


def _spatial_transformer(d: Draw) -> Call:
    n, side = d.size(most=2, large=16), d.size(most=3, large=64)
    return Call(d.array((n, n, side, side)), d.array((n, 6), "f", -0.737, 0.829), (side, side))


def _unpooling(*shape: int) -> Case:
    def draw(d: Draw) -> Call:
        x = d.array(sized(d, *shape), "f")
        corners = np.ravel_multi_index(tuple(2 * np.indices(x.shape[2:])), [2 * n for n in x.shape[2:]])
        return Call(x, np.broadcast_to(corners, x.shape).copy(), 2)

    return draw


def _probabilities(d: Draw) -> Any:
    odds = d.array(sized(d, 1024, 1000), "f", 0.1, 1)
    return odds / odds.sum(1, keepdims=True)


_IMAGENET = case(floats(256, 1000), labels(1000, 256))
_CLASSIFIED = case(floats(1024, 1000), labels(1000, 1024))
_IMAGES = case(floats(16, 3, 128, 128), data(16, 3, 128, 128))
_SOFTMAX = [case(floats(8, 12, 128, 128), dim=-1), case(floats(256, 1000), dim=-1)]
_PATCHES = case(floats(8, 64, 28, 28), (3, 3), 1, 1, 1)
_EMBEDDINGS = floats(1024, 768)

CASES: dict[str, list[Case]] = {
    "linear": [
        _linear(128, 784, outputs=512),
        _linear(4, 128, 768, outputs=3072),
        _linear(1, 2048, outputs=1000),
    ],
    "batch_norm": [_batch_norm(*EARLY), _batch_norm(*LATE), _batch_norm(256, 1024)],
    "instance_norm": [case(floats(4, 128, 64, 64), weight=floats(128), bias=floats(128))],  # CycleGAN
    "layer_norm": [case(floats(*TOKENS), (size(768),), floats(768), floats(768))],
    "rms_norm": [case(floats(2, 128, 4096), (size(4096),), floats(4096), 1e-6)],  # Llama
    "group_norm": [case(floats(4, 320, 32, 32), size(32), floats(320), floats(320))],  # Stable Diffusion
    "local_response_norm": [case(floats(16, 96, 27, 27), 5)],  # AlexNet
    "normalize": [case(_EMBEDDINGS)],
    "l2_normalization": [case(floats(2, 512, 38, 38), mode="channel")],  # SSD
    "embedding": [case(labels(30522, 32, 128), floats(30522, 128))],  # ALBERT
    "embedding_bag": [case(labels(30522, 512, 32), floats(30522, 64))],
    "bilinear": [case(floats(256, 128), floats(256, 128), weights(64, 128, 128), weights(64))],
    "pixel_shuffle": [case(floats(*EARLY), 2)],
    "pixel_unshuffle": [case(floats(*EARLY), 2)],
    "channel_shuffle": [case(floats(*EARLY), 2)],
    "feature_alpha_dropout": [case(floats(*EARLY), 0.1, True)],
    "gumbel_softmax": [case(floats(256, 1000))],
    **{f"max_unpool{len(x) - 2}d": [_unpooling(*x)] for x in (AUDIO, (8, 64, 28, 28), (2, 32, 8, 14, 14))},
    **{f"lp_pool{len(x) - 2}d": [case(floats(*x), 2, 2)] for x in (AUDIO, EARLY, VIDEO)},
    **{
        f"fractional_max_pool{len(x) - 2}d": [case(floats(*x), 2, output_ratio=(0.7,) * (len(x) - 2))]
        for x in (EARLY, VIDEO)
    },
    "one_hot": [case(labels(1000, 1024), size(1000))],
    **{name: [case(floats(*TOKENS), 0.1, True)] for name in ("dropout", "alpha_dropout")},
    **{f"dropout{len(x) - 2}d": [case(floats(*x), 0.1, True)] for x in (AUDIO, EARLY, VIDEO)},
    **{name: [_CLASSIFIED] for name in ("softmax_output", "svm_output", "nll_loss")},
    **{f"{name}_regression_output": [_IMAGES] for name in ("linear", "mae", "logistic")},
    "correlation": [case(floats(2, 64, 48, 56), floats(2, 64, 48, 56), 1, 4, 1, 1, 4)],  # PWC-Net
    **{name: [_PATCHES] for name in ("unfold", "im2col")},
    **{name: [_columns] for name in ("fold", "col2im")},
    "pad": [case(floats(*EARLY), (1, 1, 1, 1), mode) for mode in ("constant", "reflect")],
    # Answer selection, and a word-level language model.
    **{
        k: [_recurrent(k, 300, 64, 50, 50, 2), _recurrent(k, 200, 200, 20, 35)]
        for k in ("rnn", "gru", "lstm")
    },
    **{f"{kind}_cell": [_recurrent(kind, 256, 256, 64)] for kind in ("rnn", "gru", "lstm")},
    "scaled_dot_product_attention": [
        case(*[floats(8, 12, 128, 64)] * 3),
        case(*[floats(1, 12, 512, 64)] * 3, is_causal=True),
    ],
    "multi_head_attention_forward": [_self_attention],
    "sliding_window_attention": [_windowed],
    "interpolate": [
        case(floats(8, 64, 32, 32), scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")
    ],
    "affine_grid": [_affine_grid],
    "grid_sample": [_grid_sample],
    "spatial_transformer": [_spatial_transformer],
    "conv1d": [_conv((4, 80, 1000), 384, 3, bias=True)],  # Whisper
    "conv2d": [
        _conv((4, 3, 224, 224), 64, 7, stride=2),  # ResNet: the stem, two 3x3, a strided one and a 1x1
        _conv(EARLY, 64, 3),
        _conv((8, 256, 14, 14), 256, 3),
        _conv(EARLY, 128, 3, stride=2),
        _conv((8, 1024, 14, 14), 256, 1),
        case(floats(8, 144, 56, 56), weights(144, 1, 3, 3), padding=1, groups=size(144)),  # MobileNetV2
    ],
    "conv3d": [_conv((1, 32, 16, 28, 28), 64, 3)],
    "conv_transpose1d": [_upsampling((4, 128, 1024), 64, 4, stride=2, padding=1)],  # HiFi-GAN
    "conv_transpose2d": [
        _upsampling((16, 256, 8, 8), 128, 4, stride=2, padding=1),  # DCGAN
        _upsampling((4, 128, 64, 64), 64, 2, stride=2),  # U-Net
    ],
    "conv_transpose3d": [_upsampling((1, 64, 16, 16, 16), 32, 2, stride=2)],
    "max_pool2d": [case(floats(4, 64, 112, 112), 3, 2, 1), case(floats(*EARLY), 2)],  # ResNet and VGG
    "avg_pool2d": [case(floats(*EARLY), 2), case(floats(8, 192, 35, 35), 3, 1, 1)],  # DenseNet and Inception
    **{f"{kind}_pool{len(x) - 2}d": [case(floats(*x), 2)] for kind in ("max", "avg") for x in (AUDIO, VIDEO)},
    **{
        f"adaptive_{kind}_pool{len(x) - 2}d": [case(floats(*x), 1)]
        for kind in ("max", "avg")
        for x in (AUDIO, VIDEO)
    },
    **{
        f"adaptive_{kind}_pool2d": [case(floats(16, 2048, 7, 7), 1), case(floats(*LATE), 7)]
        for kind in ("max", "avg")
    },
    **dict.fromkeys(("softmax", "log_softmax"), _SOFTMAX),
    "prelu": [case(floats(*EARLY), floats(64, low=0, high=0.5))],
    "rrelu": [case(floats(*EARLY), training=True)],
    "gelu": [case(floats(4, 128, 3072), approximate=form) for form in ("none", "tanh")],
    "cross_entropy": [
        _IMAGENET,
        case(floats(128, 50257), labels(50257, 128)),  # GPT-2
        case(floats(4, 21, 128, 128), labels(21, 4, 128, 128)),  # Pascal VOC segmentation
    ],
    "probability_cross_entropy": [case(Drawn(_probabilities), labels(1000, 1024))],
    **{f"{name}_loss": [_IMAGES] for name in ("mse", "l1", "smooth_l1", "huber")},
    "binary_cross_entropy": [case(floats(*MASKS, low=0.01, high=0.99), data(*MASKS, low=0, high=1))],
    "binary_cross_entropy_with_logits": [case(floats(*MASKS), data(*MASKS, low=0, high=1))],
    "kl_div": [  # distillation
        case(
            floats(1024, 1000, low=-9, high=-5),
            Drawn(lambda d: Fixed(_probabilities(d))),
            reduction="batchmean",
        )
    ],
    "ctc_loss": [_speech],
    "margin_ranking_loss": [case(floats(65536), floats(65536), signs(65536), 0.2)],
    **{f"triplet_margin_{name}": [case(*[_EMBEDDINGS] * 3)] for name in ("loss", "with_distance_loss")},
    **{f"{name}_loss": [case(floats(65536), signs(65536))] for name in ("hinge_embedding", "soft_margin")},
    "multilabel_soft_margin_loss": [case(floats(256, 1000), data(256, 1000, low=0, high=1))],
    "multi_margin_loss": [_IMAGENET],
    "multilabel_margin_loss": [case(floats(256, 80), labels(80, 256, 80))],
    "gaussian_nll_loss": [case(floats(*MASKS), data(*MASKS), floats(*MASKS, low=0.1))],
    "poisson_nll_loss": [case(floats(*MASKS), data(*MASKS, low=0, high=9))],
    "cdist": [case(floats(1024, 64), floats(512, 64))],  # a VQ-VAE's codebook
    "pdist": [case(floats(512, 128))],
    "cosine_embedding_loss": [case(_EMBEDDINGS, _EMBEDDINGS, signs(1024))],
    **{name: [case(_EMBEDDINGS, _EMBEDDINGS)] for name in ("cosine_similarity", "pairwise_distance")},
}

_CATEGORIES = {
    "convolution": r"conv.*",
    "pooling": r".*pool\dd",
    "attention": r".*attention.*",
    "loss": r".*cross_entropy.*|.*_loss|kl_div|cosine_similarity|pairwise_distance|[cp]dist",
    "activation": r"(log_)?softmax|gelu|[pr]relu",
    "resampling": r"interpolate|affine_grid|grid_sample",
}


def category_of(name: str) -> str:
    matching = (category for category, pattern in _CATEGORIES.items() if re.fullmatch(pattern, name))
    return next(matching, "nn_basic")


def optimizer_cases(name: str) -> list[Case]:
    """A BERT layer's few large parameters, and the many small ones of ResNet-56 for CIFAR."""
    if name == "SparseAdam":
        return [case([weights(30522, 128)])]
    matrices = [(2304, 768), (768, 768), (3072, 768), (768, 3072)]
    large = [shape for matrix in matrices for shape in (matrix, matrix[:1])] + [(768,)] * 4
    small = [shape for n in (16, 32, 64) for shape in [(n, n, 3, 3), (n,), (n,)] * 18]
    options = {"momentum": 0.9} if name == "SGD" else {}
    return [case([weights(*shape) for shape in model], lr=1e-3, **options) for model in (large, small)]
