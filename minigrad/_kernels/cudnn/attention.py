"""Fused attention in 16 bits, which never stores the scores.

The forward pass keeps each query's log-sum of exponentials, and the backward pass rebuilds the weights from
that. A boolean mask is given to cuDNN as a bias of 0 or minus infinity.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT32, Array, DType, Shape
from minigrad._kernels.cudnn import descriptors, settings
from minigrad._kernels.cudnn.frontend import Form, Graph
from minigrad._kernels.cudnn.layout import arranged
from minigrad._kernels.cudnn.library import Failure, Library
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings

TITLE = "attention layers"
KERNELS = ("blocked_attention", "blocked_attention_backward")
_ALIGNMENT = 16  # bytes, for each row


class Kind(NamedTuple):
    dtype: DType
    backward: bool
    causal: bool
    widths: Shape  # of a key and of a value
    grouped: bool
    mask: tuple[bool, ...] | None  # whether it varies along the samples, the heads and the queries
    tf32: bool = False


def _four_axes(x: Array) -> Array:
    return x if x.ndim == 4 else x[(None,) * (4 - x.ndim)]


def _unbroadcast(mask: Array) -> Array:
    mask = _four_axes(mask)
    return mask[tuple(slice(None if stride else 1) for stride in mask.strides[:3])]


def kind_of(name: str, switches: Settings, *arrays: Array, causal: bool, **_: Any) -> Kind:
    q, k, v, _bias, allowed, _seed = arrays[-6:]
    mask = None if allowed is None else tuple([n > 1 for n in _unbroadcast(allowed).shape[:3]])
    widths, grouped = (q.shape[-1], v.shape[-1]), q.shape[:-2] != k.shape[:-2]
    return Kind(q.dtype, name == KERNELS[1], causal, widths, grouped, mask)


def verify(self_test: SelfTest, kind: Kind) -> None:
    # Lengths that fill no tile, and heads that lie side by side, as they come out of a projection.
    (width, value_width), heads, queries, keys = kind.widths, 2 if kind.grouped else 4, 67, 75
    shapes = (queries, 4, width), (keys, heads, width), (keys, heads, value_width), (queries, 4, value_width)
    q, k, v, g = (self_test.sample((2, *shape), kind.dtype).swapaxes(1, 2) for shape in shapes)
    allowed = None
    if kind.mask is not None:
        shape = [n if varies else 1 for n, varies in zip(q.shape, kind.mask, strict=False)]
        allowed = self_test.random.random((*shape, keys)) < 0.7
        if any(kind.mask):
            allowed[-1, -1, -1] = False  # a query that may see nothing gives 0
    arrays = q, k, v, None, allowed, None
    options = {"scale": 0.8 / math.sqrt(width), "causal": kind.causal, "dropout": 0.0, "gain": 1.0}
    self_test.compare(KERNELS[0], *arrays, **options)
    if kind.backward:
        self_test.compare(KERNELS[1], g, *self_test.results, *arrays, **options, bias_tracked=False)


def _readable(x: Array) -> Array:
    """`x` with four axes, copied unless its rows are dense and aligned."""
    x = _four_axes(x)
    steps = [stride for n, stride in zip(x.shape[:3], x.strides, strict=False) if n > 1]
    aligned = all(step > 0 and step % _ALIGNMENT == 0 for step in (x.data.ptr, *steps))
    return x if aligned and x.strides[3] == x.itemsize else x.copy("C")


def _empty_like(x: Array, width: int) -> Array:
    """With the heads side by side if those of `x` are, so that joining them again takes no copy."""
    samples, heads, length, _ = x.shape
    if x.strides[1] < x.strides[2]:
        return cupy().empty((samples, length, heads, width), x.dtype).swapaxes(1, 2)
    return cupy().empty((samples, heads, length, width), x.dtype)


def _laid_out_like(like: Array, x: Array) -> Array:
    result = _empty_like(like, x.shape[3])
    if Form.of(result) == Form.of(x):
        return x
    result[...] = x
    return result


def _as_bias(allowed: Array, dtype: DType) -> list[Array]:
    if allowed is None:
        return []
    *lead, keys = (allowed := _unbroadcast(allowed)).shape
    bias = cupy().empty((*lead, keys + -keys % (_ALIGNMENT // dtype.itemsize)), dtype)[..., :keys]
    with np.errstate(divide="ignore"):
        np.log(allowed, out=bias, dtype=FLOAT32, casting="unsafe")  # 0 or minus infinity, in one launch
    return [bias]


@functools.lru_cache(descriptors.REMEMBERED)
def _graph(library: Library, device: int, kind: Kind, scale: float, backward: bool, *forms: Form) -> Graph:
    """`forms` are those of the inputs, then of any bias, and then of the results."""
    names = ["q", "k", "v", "o", "dO", "stats"] if backward else ["q", "k", "v"]
    names += [] if kind.mask is None else ["bias"]
    with Graph.building(library, kind.dtype) as graph:
        arguments = {name: graph.input(form) for name, form in zip(names, forms, strict=False)}
        arguments |= {"attn_scale": scale, "diagonal_band_right_bound": 0 if kind.causal else None}
        if backward:
            results = graph.ops.sdpa_backward(**arguments)
        else:
            results = graph.ops.sdpa(**arguments, generate_stats=True)
        for result, form in zip(results, forms[len(names) :], strict=True):
            graph.output(result, form)
    return graph


def _run(library: Library, kind: Kind, scale: float, backward: bool, arrays: list[Array]) -> None:
    q, k, v = arrays[:3]
    graph = _graph(library, q.device.id, kind, scale, backward, *map(Form.of, arrays))
    # It needs float32 sums for every head's gradients. Much more than that is room for all the scores.
    sums = 4 * math.prod(q.shape[:2]) * (q.shape[2] + k.shape[2]) * (q.shape[3] + v.shape[3])
    if graph.workspace > sums + (limit := settings.current().workspace_limit):
        raise Failure(f"its attention needs {graph.workspace} bytes, beyond the workspace_limit of {limit}")
    graph.run(arrays)


def blocked_attention(
    library: Library, kind: Kind, q: Array, k: Array, v: Array, bias: None, allowed: Array, seed: None,
    *, scale: float, **_: Any,
) -> tuple[Array, Array]:  # fmt: skip
    inputs = list(map(_readable, (q, k, v)))
    out, log_sums = _empty_like(inputs[0], v.shape[-1]), cupy().empty((*inputs[0].shape[:3], 1), FLOAT32)
    _run(library, kind, scale, False, [*inputs, *_as_bias(allowed, q.dtype), out, log_sums])
    return out[(0,) * (4 - q.ndim)], log_sums.reshape(-1).view(np.uint8)


def blocked_attention_backward(
    library: Library, kind: Kind, g: Array, out: Array, statistics: Array, q: Array, k: Array, v: Array,
    bias: None, allowed: Array, seed: None, *, scale: float, **_: Any,
) -> tuple[Array, ...]:  # fmt: skip
    *inputs, out, g = map(_readable, (q, k, v, out, cast(g, q.dtype)))
    out, g = (_laid_out_like(out, x) for x in (out, g))  # as a precaution, cuDNN gets one layout for both
    log_sums = arranged(statistics).view(FLOAT32).reshape(*out.shape[:3], 1)
    grads = [_empty_like(x, x.shape[3]) for x in inputs]
    _run(library, kind, scale, True, [*inputs, out, g, log_sums, *_as_bias(allowed, q.dtype), *grads])
    return tuple(grad[(0,) * (4 - q.ndim)] for grad in grads)
