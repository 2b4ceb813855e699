"""Finding the NaNs and infinities that an op is to blame for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast, widen
from minigrad._base.devices import activate, device_of, is_array
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DType
from minigrad._base.sparse_formats import SparseArray
from minigrad._base.trees import leaves
from minigrad._core.accumulate import Bundle, Sum
from minigrad._core.tape import Pattern
from minigrad._core.tensor import Tensor, raw


class Fault(NamedTuple):
    """Some bad values, in words, and the input that passed them on, if one did."""

    what: str
    dtype: DType
    carrier: Any = None


def _floats(x: Any) -> Array | None:
    """The stored values of anything that could hold a NaN."""
    while isinstance(x, Tensor) and (level := x._storage.level) is not None:  # inside vmap
        x = level.batch(x)
    x = raw(x)
    if isinstance(x, SparseArray):
        return _floats(x.values)
    if isinstance(x, float | complex | np.generic):
        x = np.asarray(x)
    return x if is_array(x) and x.dtype in DIFFERENTIABLE else None


def _any(test: Any, x: Any) -> bool:
    if (values := _floats(x)) is None:
        return False
    with activate(device_of(values)):
        return bool(test(widen(values)).any())


def is_bad(x: Any) -> bool:
    return _any(lambda values: ~np.isfinite(values), x)


def _fault(name: str, where: Array, x: Any, carrier: Any = None) -> Fault:
    what, shape = f"{name} in", f"{x.dtype}{list(x.shape)}"
    if not x.shape:
        return Fault(f"{name} ({shape})", x.dtype, carrier)
    what += f" {int(where.sum()):,} of {x.size:,} elements of {shape}"
    if where.shape == x.shape:
        what += f", first at {[int(i) for i in np.unravel_index(int(where.argmax()), x.shape)]}"
    return Fault(what, x.dtype, carrier)


def in_results(results: Iterable[Any], inputs: Sequence[Any], options: Any, pattern: Pattern) -> Fault | None:
    """The first bad values among `results` that the user did not ask for."""
    for result in filter(is_bad, results):
        values: Array = _floats(result)
        given = [x for x in leaves([inputs, options]) if _floats(x) is not None]
        with activate(device_of(values)):
            nans = np.isnan(widen(values))
            if nans.any():
                carrier = next((x for x in given if _any(np.isnan, x)), None)
                # Moving missing values about is harmless, and a NaN written as a number is meant.
                if carrier is None or not (pattern == "moves" or np.isscalar(carrier)):
                    return _fault("NaN", nans, result, carrier)
            if (new := _new_infinities(widen(values), given, pattern)).any():
                return _fault("inf", new, result)
    return None


def _new_infinities(values: Array, given: list[Any], pattern: Pattern) -> Array:
    new = np.isinf(values)
    for x in given:
        if not _any(np.isinf, x):
            continue
        source: Array = _floats(x)
        in_step = pattern == "elementwise" and not isinstance(raw(x), SparseArray)
        if in_step and source.shape and device_of(source) == device_of(values):
            new = new & ~np.isinf(widen(source))
        elif in_step or "c" in (values.dtype.kind, source.dtype.kind):
            return new & False
        else:
            # A mask keeps its sign through sums and log_softmax. An infinite loss made from one does not.
            for infinity in (-math.inf, math.inf):
                if _any(lambda v, infinity=infinity: v == infinity, x):
                    new = new & (values != infinity)
    return new


def in_gradient(g: Any) -> Fault | None:
    """The bad values in a gradient, or in the parts of one that a backward pass has collected so far."""
    dtype = None
    if isinstance(g, Sum):
        parts, dtype = [g.total, g.rows, *(piece.values for piece, _ in g.pieces)], g.node.dtype
    else:
        parts = g.parts if isinstance(g, Bundle) else list(g) if isinstance(g, tuple) else [g]
    for part in parts:
        if (values := _floats(part)) is None:
            continue
        with activate(device_of(values)):
            # A sum is kept in float32, and may not fit the 16 bits that it is about to be given.
            values = values if dtype is None else cast(values, dtype)
            if is_bad(values):
                nans = np.isnan(widen(values))
                return (
                    _fault("NaN", nans, values)
                    if nans.any()
                    else _fault("inf", np.isinf(widen(values)), values)
                )
    return None
