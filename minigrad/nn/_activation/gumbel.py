"""Drawing a class in a way that has a gradient."""

from __future__ import annotations

from minigrad import _ops, random
from minigrad._base.arguments import as_axis, as_real
from minigrad._core.autocast import amp_class
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._activation.relu_softmax import softmax
from minigrad.nn._arguments import widened
from minigrad.random._streams import in_replica


@amp_class("full")
def gumbel_softmax(
    logits: ArrayLike, tau: float | Tensor = 1, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """`softmax((logits + Gumbel noise) / tau)`. With `hard` it is one-hot, with that softmax's gradient."""
    (x,), dtype = widened("gumbel_softmax", logits)
    axis = as_axis("gumbel_softmax", "dim", dim, max(x.ndim, 1))
    if not isinstance(tau, Tensor) and not (tau := as_real("gumbel_softmax", "tau", tau)) > 0:
        raise ValueError(f"gumbel_softmax: tau must be greater than 0, got {tau}")
    with in_replica():
        noise = random.gumbel(size=x.shape, dtype=x.dtype, device=x.device)
    y = softmax((x + noise) / tau, axis)
    if hard and y.size > 1:
        classes = _ops.arange(y.shape[axis], device=y.device).reshape(-1, *(1,) * (y.ndim - 1 - axis))
        y = (classes == y.argmax(axis, keepdims=True)) + (y - y.detach())
    return y.astype(dtype, copy=False)
