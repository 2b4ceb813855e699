"""The layers whose forward passes write to arrays or look at values. The others are taken apart."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Shape
from minigrad._base.summation import STRETCH
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get, updated
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.rules.moves import every_lane, scattered, unless_any
from minigrad._graph.graph import Value
from minigrad.nn import _dropout
from minigrad.nn._linear import embedding
from minigrad.nn._loss import base, cross_entropy
from minigrad.random import _bits

lowers(base.check_values)(unless_any)


@lowers(cross_entropy._check_labels)
def _check_labels(out: Value, labels: Staged, *, caller: str, classes: int, ignore_index: int) -> Staged:
    ((labels == ignore_index) | (labels >= 0) & (labels < classes)).require()
    return labels


@lowers(cross_entropy._check_probabilities)
def _check_probabilities(out: Value, p: Staged, *, caller: str) -> Staged:
    ((p >= 0) & (p <= 1)).require()
    return p


@lowers(cross_entropy._charge_all)
def _nll_loss(out: Value, scores: Staged, labels: Staged, *, ignore_index: int, mean: bool) -> Any:
    counted = labels != ignore_index
    picked = get(scores, *every_lane(scores, 1, get(counted.where(labels, 0), ..., None))).reshape(
        labels.shape
    )
    return (0 - counted.where(picked, 0).sum()) / (
        np.maximum(counted.astype(out.dtype).sum(), 1) if mean else 1
    )


@lowers(embedding._sum_by_id)
def _embedding_backward(out: Value, values: Staged, ids: Staged, *, rows: int, padding: int | None) -> Staged:
    total = scattered(out, [([ids], values)], crowded=ids.size > STRETCH)
    return total if padding is None else updated(total, [([padding], 0)])


@lowers(embedding._ids_below)
def _ids_below(out: Value, ids: Staged, *, count: int | None, **_: Any) -> Staged:
    ids = ids.astype(out.dtype)
    (ids >= 0 if count is None else (ids >= 0) & (ids < count)).require()
    return ids


@lowers(embedding._one_hot)
def _one_hot(out: Value, ids: Staged, *, classes: int) -> Any:
    return (get(ids, ..., None) == ids.arange(classes)).astype(out.dtype)


@lowers(_dropout.dropout_mask)
def _dropout_mask(out: Value, seeds: Staged, *, shape: Shape, limit: int, device: Any) -> Any:
    """Elements 2i and 2i + 1 get the halves of SplitMix64's output i, as in `_dropout._split_mix`."""
    places = seeds.arange(math.prod(shape)).astype(np.uint64)
    z = ((places >> 1) + 1) * _bits.GAMMA + get(seeds.astype(np.uint64), ..., None)
    for shift, factor in _bits.MIXING:
        z = (z ^ z >> shift) * factor
    bits = ((z ^ z >> _bits.LAST_SHIFT) >> (places & 1) * 32).astype(np.uint32)
    return (bits > limit).reshape(out.shape)
