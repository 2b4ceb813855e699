"""Softmax cross entropy on logits. The kernels are in cross_entropy.cu."""

from __future__ import annotations

from minigrad._base.devices import BAD_LABEL, cupy, fault_word
from minigrad._base.dtypes import Array, accumulator
from minigrad._kernels.cuda.launch import Kernel, contiguous, per_row

_forward = Kernel("cross_entropy.cu", "softmax_cross_entropy")
_backward = Kernel("cross_entropy.cu", "softmax_cross_entropy_backward")


def _inputs(logits: Array, target: Array, weight: Array | None) -> list[Array | None]:
    """The four arrays that both kernels start with."""
    labels, soft = (target, None) if target.ndim == 1 else (None, target)
    return [contiguous(x) for x in (logits, labels, soft, weight)]


def softmax_cross_entropy(
    logits: Array, target: Array, weight: Array | None, *, ignore_index: int, smoothing: float
) -> tuple[Array, Array, Array]:
    rows, classes = len(target), logits.shape[-1]
    losses, norms, counts = (
        cupy().empty(shape, accumulator(logits.dtype)) for shape in (rows, (rows, 2), rows)
    )
    arrays = *_inputs(logits, target, weight), losses, norms, counts
    _forward(
        per_row(rows, classes), *arrays, rows, classes, ignore_index, smoothing, fault_word(logits), BAD_LABEL
    )
    return losses, norms, counts


def softmax_cross_entropy_backward(
    g: Array,
    logits: Array,
    target: Array,
    weight: Array | None,
    norms: Array,
    *,
    ignore_index: int,
    smoothing: float,
) -> Array:
    rows, classes = len(target), logits.shape[-1]
    dlogits = cupy().empty(logits.shape, logits.dtype)
    arrays = *_inputs(logits, target, weight), contiguous(g), contiguous(norms), dlogits
    _backward(per_row(rows, classes), *arrays, rows, classes, ignore_index, smoothing)
    return dlogits
