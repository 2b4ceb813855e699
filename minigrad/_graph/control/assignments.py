"""The rules of the ops that stand for writes in a body."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad._core.accumulate import Key, Selected, scatter_add, select
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call
from minigrad._graph.writes import assigned, assigned_flat, positions


def _unwritten(g: Array, indices: list[Array], key: Key) -> Selected:
    return select(assigned(np.ones_like(g, bool), np.zeros_like(g, bool, shape=()), *indices, key=key), g)


def _written(g: Array, indices: list[Array], source_shape: Shape, key: Key) -> Array:
    items = key.filled(iter(indices)).items
    if all(x is None or x is ... or type(x) in (int, slice) or _is_one_integer(x) for x in items):
        part = g[items]
        return part.reshape((1,) * (len(source_shape) - part.ndim) + part.shape)
    # An index may repeat, and a mask's count is data. So find which of the values ended up in each place.
    size = math.prod(source_shape)
    numbers = positions(np.zeros_like(g, bool, shape=source_shape))
    winners = assigned(np.full_like(g, size, np.int64), numbers, *indices, key=key)
    return scatter_add(g, keys=(Key((winners,), True),), shape=(size + 1,))[:size].reshape(source_shape)


def _is_one_integer(x: Any) -> bool:
    return getattr(x, "shape", None) == () and x.dtype.kind in "iu"


assigned.gradient("target")(_unwritten)
assigned.gradient("source")(_written)


@assigned.tangent()
def _(t: dict[int, Array], indices: list[Array], key: Key, out_shape: Shape) -> Array:
    target = t[0] if 0 in t else np.zeros_like(t[1], shape=out_shape)
    return assigned(target, t[1] if 1 in t else np.zeros_like(target, shape=()), *indices, key=key)


@assigned.batching
def _(call: Call, *inputs: Tensor, key: Key) -> Any:
    def write(target: Tensor, source: Tensor, *indices: Tensor) -> Tensor:
        new = target.copy()
        new[key.filled(iter(indices)).items] = source
        return new

    return call.vmap(write)


_FLAT = Key((Tensor,), True)
assigned_flat.gradient("target")(
    lambda g, places: select(_unwritten(g.reshape(-1), [places], _FLAT).mask.reshape(g.shape), g)
)
assigned_flat.gradient("source")(
    lambda g, places, source_shape: _written(g.reshape(-1), [places], source_shape, _FLAT)
)


@assigned_flat.batching
def _(call: Call, *inputs: Tensor) -> Any:
    return call.vmap(lambda target, places, source: assigned(target.reshape(-1), source, places, key=_FLAT))


@positions.batching
def _(call: Call, x: Tensor) -> Any:
    return np.broadcast_to(positions(x[0]), x.shape)
