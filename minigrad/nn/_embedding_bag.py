"""Turning groups of ids into one vector each."""

from __future__ import annotations

from typing import Self

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import check_choice
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import DTypeLike, accumulator
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.rules import known_all
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._arguments import as_float
from minigrad.nn._linear.embedding import Table, _padding_row, _sum_by_id, embedding
from minigrad.nn._loss.base import check_values

_MODES = ("sum", "mean", "max")


def _bounds(offsets: Tensor, count: int, include_last: bool) -> Tensor:
    """Where each bag starts, and where the last one stops."""
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or len(offsets) < include_last:
        raise ValueError(f"embedding_bag: offsets must be a vector of integers, got {describe(offsets)}")
    bounds = offsets.astype(np.int64)
    if not include_last:
        bounds = _ops.concatenate([bounds, _ops.full(1, count, np.int64, device=bounds.device)])
    if len(offsets):
        bad = _ops.concatenate([bounds[:1] != 0, bounds[1:] < bounds[:-1]]) | (bounds > count)
        message = f"embedding_bag: offsets must start at 0 and rise to at most {count}, got {{}}"
        bounds = check_values(bounds, bounds, bad, error=RuntimeError, message=message)
    return _ops.clip(bounds, 0, count)  # a GPU raises later


def _running_maxima(rows: Tensor, bags: Tensor) -> Tensor:
    """The largest so far within each bag, by a scan that doubles its reach. The first of a tie wins."""
    for step in (2**i for i in range((len(rows) - 1).bit_length())):
        if known_all(apart := bags[step:] != bags[:-step]):
            break
        early, late = rows[:-step], rows[step:]
        wins = ~apart[:, None] & ((early >= late) | _ops.isnan(early))
        rows = _ops.concatenate([rows[:step], _ops.where(wins, early, late)])
    return rows


def _reduce_ragged(rows: Tensor, kept: Tensor, bounds: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    """The sum or maximum of the rows between each pair of bounds, and how many of them are `kept`."""
    count = len(bounds) - 1
    # Rows past the last bound go to one more bag, which is dropped.
    bags = _ops.searchsorted(bounds[1:], _ops.arange(len(rows), device=rows.device), side="right")
    seen = _ops.cumulative_sum(kept.astype(np.int64), include_initial=True)[bounds]
    if mode == "max" and len(rows):
        reduced = _running_maxima(rows, bags)[_ops.maximum(bounds[1:] - 1, 0)]
    else:
        reduced = _sum_by_id.apply(rows, bags, rows=count + 1, padding=None)[:count]
    return reduced, seen[1:] - seen[:-1]


def embedding_bag(
    input: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: ArrayLike = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag's rows of `weight`, without `padding_idx`. An empty bag gives 0.

    A bag is a row of a matrix of ids, or the part of a vector of them from one of `offsets` to the next.
    """
    caller = "embedding_bag"
    check_choice(caller, "mode", mode, _MODES)
    ids, table = as_tensors(caller, input, as_float(caller, weight))
    if ids.ndim != (2 if offsets is None else 1) or table.ndim != 2:
        raise ValueError(
            f"{caller}: expected a matrix of weights, and either a matrix of ids or a vector of them with "
            f"offsets, got weight {table.shape} and ids {ids.shape} with{'out' * (offsets is None)} offsets"
        )
    padding = _padding_row(caller, padding_idx, len(table))
    rows = embedding(ids, table, padding, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = rows.astype(accumulator(rows.dtype), copy=False)
    if per_sample_weights is not None:
        scales = as_tensors(caller, per_sample_weights, rows)[0]
        if mode != "sum":
            raise NotImplementedError(f"{caller}: per_sample_weights needs mode='sum', got {mode!r}")
        if scales.shape != ids.shape:
            raise ValueError(
                f"{caller}: expected per_sample_weights of shape {ids.shape}, got {scales.shape}"
            )
        rows = rows * scales.astype(rows.dtype, copy=False)[..., None]
    kept = _ops.ones(ids.shape, bool, device=ids.device) if padding is None else ids != padding
    if padding is not None:
        rows = _ops.where(kept[..., None], rows, -np.inf if mode == "max" else 0)
    if offsets is not None:
        bounds = _bounds(as_tensors(caller, offsets, ids)[0], len(ids), include_last_offset)
        y, counts = _reduce_ragged(rows, kept, bounds, mode)
    elif mode == "max" and ids.shape[1]:
        y, counts = _ops.take_along_axis(rows, rows.argmax(1, keepdims=True), 1)[:, 0], kept.sum(1)
    else:
        y, counts = rows.sum(1), kept.sum(1)
    if mode == "mean":
        y = y / _ops.maximum(counts, 1).astype(y.dtype)[:, None]
    elif mode == "max":
        y = _ops.where(counts[:, None] > 0, y, 0)
    return y.astype(table.dtype, copy=False)


class EmbeddingBag(Table):
    """`embedding_bag` with a learned table."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: ArrayLike = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        check_choice("EmbeddingBag", "mode", mode, _MODES)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: ArrayLike,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer around an existing table, which is not trained if `freeze`."""
        shape = as_tensor(embeddings, "from_pretrained").shape
        if len(shape) != 2:
            raise ValueError(f"from_pretrained: expected (num_embeddings, embedding_dim), got {shape}")
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer = cls(shape[0], shape[1], *options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: ArrayLike, offsets: ArrayLike = None, per_sample_weights: ArrayLike = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return embedding_bag(
            input,
            self.weight,
            offsets,
            *options,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
