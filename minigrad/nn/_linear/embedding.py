"""Turning integer ids into vectors."""

from __future__ import annotations

import operator
from typing import Self

import numpy as np

from minigrad import _ops, linalg
from minigrad._base.arguments import as_count, as_real
from minigrad._base.casting import cast, widen
from minigrad._base.devices import BAD_INDEX, DeviceLike, activate, flag_fault, is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import FLOAT64, Array, DTypeLike, Shape
from minigrad._base.interrupts import uninterrupted
from minigrad._base.large_arrays import LARGE_MOVE, take, zeros
from minigrad._base.sparse_formats import RowSparse
from minigrad._base.summation import crowded
from minigrad._core.accumulate import Key, Selected, add_at
from minigrad._core.modes import GradMode
from minigrad._core.op import Op, explained, op
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._core.watching import trace_as_one_step
from minigrad.nn import init
from minigrad.nn._linear.narrow import QuantizedWeight, dequantized
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter, new_parameter


@op(amp="unchanged")
@overridable
def _embedding(weight: Array, ids: Array, *, padding: int | None, by_frequency: bool) -> Array:
    return take(weight, ids.reshape(-1), 0).reshape(*ids.shape, weight.shape[1])


@overridable
def _embedding_backward(values: Array, ids: Array, *, rows: int, padding: int | None) -> Array:
    """For each row of the table but the padding's, the sum of the `values` that have its id."""
    wide, count = widen(values), len(ids)
    if not 1024 < values.size < LARGE_MOVE or is_gpu_array(values):
        total = zeros(values, (rows, values.shape[1]), wide.dtype)
        add_at(total, Key((ids,), repeats=True), wide)
    else:
        with uninterrupted():
            from scipy.sparse import csc_array  # much faster than np.add.at, short of its kernel's sizes

        total = csc_array((np.ones(count, wide.dtype), ids, np.arange(count + 1)), (rows, count)) @ wide
    if padding is not None:
        total[padding] = 0
    return cast(total, values.dtype)


@op(amp="unchanged", name="embedding_backward")
def _sum_by_id(values: Array, ids: Array, *, rows: int, padding: int | None) -> Array:
    wide = cast(widen(values), FLOAT64) if crowded((ids,)) else values
    return cast(_embedding_backward(wide, ids, rows=rows, padding=padding), values.dtype)


@_sum_by_id.gradient("values")
def _(g: Array, ids: Array, padding: int | None) -> Array:
    return g[ids] if padding is None else np.where((ids != padding)[:, None], g[ids], g.dtype.type(0))


@op(amp="unchanged", name="id_counts")
def _counts(ids: Array, *, rows: int) -> Array:
    """How often each row is looked up, as a column. `bincount` would wait for a GPU."""
    counts = namespace(ids).zeros(rows, np.int32)
    namespace(ids).add.at(counts, ids, np.int32(1))
    return counts[:, None]


@_embedding.gradient("weight")
def _dense_gradient(
    g: Array, ids: Array, weight_shape: Shape, padding: int | None, by_frequency: bool
) -> Selected:
    rows, width = weight_shape
    flat, g = ids.reshape(-1), g.reshape(ids.size, width)
    counts = _counts(flat, rows=rows)
    if by_frequency:
        g = widen(g) / counts[flat].astype(np.float32)
    return Selected(_sum_by_id(g, flat, rows=rows, padding=padding), counts > 0)


_sparse_embedding = Op(_embedding.forward, amp="unchanged", name="sparse_embedding")


@_sparse_embedding.gradient("weight")
def _(
    g: Array, ids: Array, weight_shape: Shape, padding: int | None, by_frequency: bool
) -> Selected | RowSparse:
    if isinstance(g, Tensor):  # to be differentiated again
        return _dense_gradient(g, ids, weight_shape, padding, by_frequency)
    # The dense gradient of a table of only the rows that were used.
    used, slots = np.unique(ids.reshape(-1), return_inverse=True)
    values = _dense_gradient(g, slots, (len(used), weight_shape[1]), None, by_frequency).values
    if padding is not None:
        values, used = values[used != padding], used[used != padding]
    return RowSparse(weight_shape, values, used)


@overridable
def _flagged_ids(ids: Array, *, count: int) -> Array:
    bad = (ids < 0) | (ids >= count)
    flag_fault(bad, BAD_INDEX)
    return np.where(bad, 0, ids)


@op(amp="unchanged", name="checked_ids", checks=True)
def _ids_below(ids: Array, *, caller: str, count: int | None, error: type[Exception]) -> Array:
    """A private copy of ids below `count`. On a GPU a bad one becomes 0, and the next read raises."""
    if is_gpu_array(ids) and count:
        return _flagged_ids(ids.astype(np.int64, copy=False), count=count)
    values = ids.astype(np.int64)
    bad = values < 0 if count is None else (values < 0) | (values >= count)
    if np.count_nonzero(bad):
        limit = "" if count is None else f" and below {count}"
        raise explained(error(f"{caller}: ids must be at least 0{limit}, got {int(values[bad][0])}"))
    return values


_ids_below.batching(lambda call, ids, **options: call.apply(ids, **options))


def _checked_ids(caller: str, ids: Tensor, count: int | None, error: type[Exception]) -> Tensor:
    if ids.dtype.kind not in "iu" and ids.size:
        raise TypeError(f"{caller}: expected integer ids, got {describe(ids)}; use x.astype(mg.int64)")
    return _ids_below.apply(ids, caller=caller, count=count, error=error)


def _padding_row(caller: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= operator.index(padding_idx) < rows:
        raise ValueError(f"{caller}: padding_idx must name one of the {rows} rows, got {padding_idx}")
    return operator.index(padding_idx) % rows


@trace_as_one_step
def _shorten_rows(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with GradMode(False), activate(weight.device):
        flat = ids._array.reshape(-1)
        # Finding the rows would wait for a GPU, so there the whole table is looked at.
        where: Array = slice(None) if is_gpu_array(flat) else np.unique(flat)
        rows = widen(weight[where])
        norms = linalg.vector_norm(rows, axis=1, keepdims=True, ord=norm_type)
        long = norms > max_norm
        if is_gpu_array(flat):
            long &= _counts(flat, rows=len(weight)) > 0
        weight[where] = _ops.where(long, rows / _ops.where(long, norms + 1e-7, 1) * max_norm, rows)


@per_signature
def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. Those longer than `max_norm` are first shortened, in place.

    With `sparse`, the gradient of `weight` is row_sparse.
    """
    if isinstance(weight, QuantizedWeight) and not weight.transposed and max_norm is None:
        return dequantized(*(embedding(input, x, padding_idx) for x in (weight.codes, weight.scale[:, None])))
    ids, table = as_tensors("embedding", input, weight)
    if table.ndim != 2:
        raise RuntimeError(f"embedding: expected weight (num_embeddings, embedding_dim), got {table.shape}")
    padding = _padding_row("embedding", padding_idx, len(table))
    ids = _checked_ids("embedding", ids, len(table), IndexError)
    if max_norm is not None and table.size:
        _shorten_rows(table, ids, as_real("embedding", "max_norm", max_norm), norm_type)
    lookup = _sparse_embedding if sparse else _embedding
    return lookup.apply(table, ids, padding=padding, by_frequency=scale_grad_by_freq)


@op(amp="unchanged")
def _one_hot(ids: Array, *, classes: int) -> Array:
    rows = zeros(ids, (ids.size, classes), ids.dtype)
    rows[namespace(ids).arange(ids.size), ids.reshape(-1)] = 1
    return rows.reshape(*ids.shape, classes)


def one_hot(tensor: ArrayLike, num_classes: int = -1) -> Tensor:
    """A new last axis of int64 zeros, with a 1 at each id. Finding `num_classes` itself waits for a GPU."""
    count = None if as_count("one_hot", "num_classes", num_classes, -1) == -1 else num_classes
    ids = _checked_ids("one_hot", as_tensor(tensor, "one_hot"), count, RuntimeError)
    if count is None and not ids.size:
        raise RuntimeError(f"one_hot: empty input of shape {ids.shape} needs num_classes")
    return _one_hot.apply(ids, classes=int(ids.max()) + 1 if count is None else int(count))


class Table(Module):
    """The weight and options that `Embedding` and `EmbeddingBag` share."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: ArrayLike = None,
        _freeze: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        name = type(self).__name__
        self.num_embeddings = as_count(name, "num_embeddings", num_embeddings)
        self.embedding_dim = as_count(name, "embedding_dim", embedding_dim)
        self.padding_idx = _padding_row(name, padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = num_embeddings, embedding_dim
        if _weight is None:
            self.weight = new_parameter(shape, device, dtype).requires_grad_(not _freeze)
            self.reset_parameters()
        else:
            self.weight = Parameter(_weight, requires_grad=not _freeze)
            if self.weight.shape != shape:
                raise ValueError(f"{name}: expected a weight of shape {shape}, got {self.weight.shape}")
            self.to(device, dtype)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with GradMode(False):
                self.weight[self.padding_idx] = 0

    def extra_repr(self) -> str:
        defaults = {"padding_idx": None, "max_norm": None, "norm_type": 2.0}
        defaults |= {"scale_grad_by_freq": False, "sparse": False}
        changed = [f"{name}={vars(self)[name]}" for name in defaults if vars(self)[name] != defaults[name]]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *changed])


class Embedding(Table):
    """`embedding` with a learned table. The row at `padding_idx` starts as zeros and gets no gradient."""

    @classmethod
    def from_pretrained(
        cls,
        embeddings: ArrayLike,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer around an existing table, which is not trained if `freeze`."""
        shape = as_tensor(embeddings, "from_pretrained").shape
        if len(shape) != 2:
            raise ValueError(f"from_pretrained: expected (num_embeddings, embedding_dim), got {shape}")
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(shape[0], shape[1], *options, _weight=embeddings, _freeze=freeze)

    def forward(self, input: ArrayLike) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return embedding(input, self.weight, *options)
