"""A softmax over very many classes that spends little on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from minigrad import _ops
from minigrad._base.arguments import as_integer
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.nn._activation.relu_softmax import log_softmax
from minigrad.nn._linear.embedding import _checked_ids
from minigrad.nn._linear.linear import Linear
from minigrad.nn._loss.base import reduce
from minigrad.nn._loss.cross_entropy import cross_entropy
from minigrad.nn._module.containers import ModuleList, Sequential
from minigrad.nn._module.module import Module

_NAME = "AdaptiveLogSoftmaxWithLoss"


class AdaptiveOutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes, the most frequent first, are split at `cutoffs` into a head and ever narrower clusters.

    A call gives each target's log-probability and the mean loss. It waits for a GPU.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        self.cutoffs = [*(as_integer(_NAME, "a cutoff", n) for n in cutoffs), n_classes]
        if len(self.cutoffs) < 2 or any(low >= high for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(f"{_NAME}: cutoffs must rise from 1 or more to below {n_classes}, got {cutoffs}")
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            sizes = (in_features, width), (width, high - low)
            self.tail.append(Sequential(*(Linear(*size, False, device, dtype) for size in sizes)))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: ArrayLike, target_: ArrayLike) -> AdaptiveOutput:
        x, target = as_tensors(_NAME, input_, target_)
        if x.ndim not in (1, 2) or target.shape != x.shape[:-1]:
            raise RuntimeError(
                f"{_NAME}: expected input (N, in_features) with target (N,), or (in_features,) with (), "
                f"got {x.shape} with {target.shape}"
            )
        x, labels = _ops.atleast_2d(x), _checked_ids(_NAME, target, self.n_classes, IndexError).reshape(-1)
        in_head, within = labels, []
        for cluster, (low, high) in enumerate(pairwise(self.cutoffs)):
            inside = (labels >= low) & (labels < high)
            in_head = _ops.where(inside, self.shortlist_size + cluster, in_head)
            if len(rows := _ops.flatnonzero(inside)):
                logits = self.tail[cluster](x[rows])
                within.append((rows, cross_entropy(logits, labels[rows] - low, reduction="none")))
        costs = cross_entropy(self.head(x), in_head, reduction="none").copy()
        for rows, cost in within:
            costs[rows] = costs[rows] + cost
        return AdaptiveOutput(-costs.reshape(target.shape), reduce(_NAME, costs, "mean", costs.dtype))

    def log_prob(self, input: ArrayLike) -> Tensor:
        """The log-probability of every class."""
        x, first = as_tensor(input, _NAME), self.shortlist_size
        head = log_softmax(self.head(x), -1)
        tails = [log_softmax(tail(x), -1) + head[..., i, None] for i, tail in enumerate(self.tail, first)]
        return _ops.concatenate([head[..., :first], *tails], -1)

    def predict(self, input: ArrayLike) -> Tensor:
        """The most likely class. The clusters are computed only for rows in which one of them leads."""
        x = as_tensor(input, _NAME)
        rows = x.reshape(-1, x.shape[-1])
        best: Tensor = self.head(rows).argmax(-1)
        if len(rare := _ops.flatnonzero(best >= self.shortlist_size)):
            best[rare] = self.log_prob(rows[rare]).argmax(-1)
        return best.reshape(x.shape[:-1])
