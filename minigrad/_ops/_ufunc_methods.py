"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc.

NumPy does the work where no gradient, GPU or watcher is involved. Otherwise they are built from the ufunc.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad._base.devices import CPU, to_host
from minigrad._base.dtypes import DIFFERENTIABLE, HALVES, Array, DTypeLike, Shape, accumulator
from minigrad._base.large_arrays import LARGE_MOVE, add_at, is_basic
from minigrad._base.summation import SINGLES, crowded
from minigrad._core.accumulate import Key, scatter_add
from minigrad._core.checks import raise_if_any
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.op import Op, op
from minigrad._core.operands import as_operands, as_tensor, as_tensors, is_tracked, tensors_in
from minigrad._core.rules import constant, known_all
from minigrad._core.tensor import ArrayLike, Tensor, raw, wrap
from minigrad._core.watching import is_traced, watchers
from minigrad._ops._assignment import as_destination, deliver, only_out
from minigrad._ops._conversion import beside
from minigrad._ops._creation import arange, full
from minigrad._ops._indexing import make_key
from minigrad._ops._indexing import where as choose
from minigrad._ops._joining import concatenate, stack
from minigrad._ops._shape import Axes, broadcast_to, moveaxis

_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_RUNNING = {np.add: "cumsum", np.multiply: "cumprod"}
# These can combine their elements in any grouping, and so in log(n) steps.
_ASSOCIATIVE = {
    *_REDUCTIONS, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.fmax, np.fmin, np.gcd, np.hypot,
    np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor,
}  # fmt: skip

# Pairwise steps would share a tie unequally, or round between steps.
AT_ONCE: dict[np.ufunc, Callable[[Tensor], Tensor]] = {
    np.fmax: lambda rows: choose(np.isnan(rows).all(0), rows[0], choose(rows == rows, rows, -np.inf).max(0)),
    np.fmin: lambda rows: choose(np.isnan(rows).all(0), rows[0], choose(rows == rows, rows, np.inf).min(0)),
}


def _plain(x: Tensor, *others: Any) -> bool:
    return x.device is CPU and x.dtype not in HALVES and not watchers.get() and not is_tracked((x, *others))


class UfuncMethods(Op):
    """The methods of a ufunc. `forward` is NumPy's ufunc of the same name."""

    forward: Any

    def _operand(self, method: str, array: ArrayLike, dtype: DTypeLike) -> Tensor:
        """`array` in the dtype that NumPy would combine it in. That also raises what NumPy would."""
        x = as_tensor(array, f"{self.name}.{method}")
        with np.errstate(all="ignore"):
            return x.astype(self.forward.reduce(np.ones(2, x.dtype), dtype=dtype).dtype, copy=False)

    def reduce(
        self,
        array: ArrayLike,
        axis: Axes | None = 0,
        dtype: DTypeLike = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> Tensor:
        """Combine the elements along `axis`."""
        caller, x = f"{self.name}.reduce", as_tensor(array, f"{self.name}.reduce")
        if self.forward in _REDUCTIONS:
            reduction = getattr(self._operand("reduce", x, dtype) if dtype else x, _REDUCTIONS[self.forward])
            options = {"dtype": dtype} if self.forward in _RUNNING else {}
            result = reduction(axis, keepdims=keepdims, initial=initial, where=where, **options)
        elif _plain(x, initial):
            start = {} if initial is None else {"initial": raw(initial)}
            mask = where is True or as_tensors(caller, x, where)[1]._array
            result = wrap(
                np.array(self.forward.reduce(x._array, axis, dtype, None, keepdims, **start, where=mask))
            )
        else:
            result = self._fold(caller, self._operand("reduce", x, dtype), axis, keepdims, initial, where)
        return deliver(caller, result, only_out(out), "unsafe")

    def _fold(
        self, caller: str, x: Tensor, axis: Axes | None, keepdims: bool, initial: Any, where: Any
    ) -> Tensor:
        axes = (
            tuple(range(x.ndim))
            if axis is None or x.ndim == 0
            else normalize_axis_tuple(axis, x.ndim, caller)
        )
        if len(axes) > 1 and self.forward not in _ASSOCIATIVE:
            raise ValueError(f"{caller}: is not reorderable, so it takes one axis, got {axis}")
        rest = [n for i, n in enumerate(x.shape) if i not in axes]

        def lined_up(values: Tensor) -> Tensor:
            return moveaxis(values, axes, range(len(axes))).reshape(
                math.prod(x.shape[i] for i in axes), *rest
            )

        rows, start = lined_up(x), self.forward.identity if initial is None else initial
        if start is None and (len(rows) == 0 or where is not True):
            raise ValueError(f"{caller}: has no identity, so an empty axis or `where` needs `initial`")
        total = None if start is None else full(rest, start, device=x.device).astype(x.dtype)
        if where is not True:
            for row, mask in zip(
                rows, lined_up(broadcast_to(as_tensors(caller, x, where)[1], x.shape)), strict=True
            ):
                total = choose(mask, self.apply(total, row), total)
        else:
            if len(rows) > 1 and is_tracked(rows) and (whole := AT_ONCE.get(self.forward)):
                rows = whole(rows)[None]
            while self.forward in _ASSOCIATIVE and len(rows) > 3:
                half = len(rows) // 2
                rows = concatenate([self.apply(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
            total = functools.reduce(self.apply, [*([] if total is None else [total]), *rows])
        return (
            as_tensor(total)
            .reshape([1 if i in axes else n for i, n in enumerate(x.shape)] if keepdims else rest)
            .copy()
        )

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: Any = None) -> Tensor:
        """The running result along `axis`."""
        caller, x = f"{self.name}.accumulate", self._operand("accumulate", array, dtype)
        if x.ndim == 0:
            raise TypeError(f"{caller}: cannot accumulate on a scalar")
        axis = normalize_axis_index(axis, x.ndim, caller)
        if self.forward in _RUNNING:
            result = getattr(x, _RUNNING[self.forward])(axis, x.dtype)
        elif _plain(x):
            result = wrap(self.forward.accumulate(x._array, axis, x.dtype))
        else:
            result = moveaxis(self._scan(moveaxis(x, axis, 0)), 0, axis)
        return deliver(caller, result, only_out(out), "unsafe")

    def _scan(self, rows: Tensor) -> Tensor:
        if len(rows) < 2:
            return rows.copy()
        if self.forward not in _ASSOCIATIVE:
            totals = [rows[0]]
            for row in rows[1:]:
                totals.append(self.apply(totals[-1], row))
            return stack(totals)
        for step in (2**i for i in range((len(rows) - 1).bit_length())):
            rows = concatenate([rows[:step], self.apply(rows[:-step], rows[step:])])
        return rows

    def reduceat(
        self, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike = None, out: Any = None
    ) -> Tensor:
        """`reduce` over the stretches that start at `indices`. Indices on a GPU are waited for."""
        caller, x = f"{self.name}.reduceat", self._operand("reduceat", array, dtype)
        axis = normalize_axis_index(axis, x.ndim, caller)
        if self.forward is np.add and isinstance(indices, Tensor) and indices.ndim == 1 and is_traced():
            sums = _stretch_sums(
                moveaxis(x, axis, 0), indices.to(x.device).astype(np.intp, casting="same_kind")
            )
            return deliver(caller, moveaxis(sums, 0, axis), only_out(out), "unsafe")
        starts = as_tensor(indices, caller).tolist()
        if _plain(x):
            return deliver(
                caller, wrap(self.forward.reduceat(x._array, starts, axis, x.dtype)), only_out(out), "unsafe"
            )
        rows = moveaxis(x, axis, 0)
        if any(not 0 <= start < len(rows) for start in starts):
            raise IndexError(f"{caller}: the indices must be from 0 to {len(rows) - 1}, got {starts}")
        if self.forward is np.add and starts and x.dtype in DIFFERENTIABLE:
            first = np.array(starts)
            lengths = np.maximum(np.diff(first, append=len(rows)), 1)
            owners = np.repeat(np.arange(len(first)), lengths)
            members = np.arange(len(owners)) + (first + lengths - lengths.cumsum())[owners]
            key = Key((beside(owners, x),), repeats=True)
            sums = scatter_add(rows[members], keys=(key,), shape=(len(first), *rows.shape[1:]))
            return deliver(caller, moveaxis(sums, 0, axis), only_out(out), "unsafe")
        stretches = [rows[a : max(a + 1, b)] for a, b in zip(starts, [*starts[1:], len(rows)], strict=False)]
        totals = [part[0] if len(part) == 1 else self.reduce(part, dtype=x.dtype) for part in stretches]
        return deliver(
            caller, moveaxis(stack(totals) if totals else rows[:0].copy(), 0, axis), only_out(out), "unsafe"
        )

    def outer(self, A: ArrayLike, B: ArrayLike, /, **keywords: Any) -> Tensor:
        """The result for every pair of an element of `A` and one of `B`."""
        if self.forward.nin != 2:
            raise ValueError(f"{self.name}.outer: only a function of two operands has one")
        a, b = as_tensors(f"{self.name}.outer", A, B)
        return self(a.reshape(a.shape + (1,) * b.ndim), b, **keywords)  # type: ignore[no-any-return]

    def at(self, a: ArrayLike, indices: Any, b: ArrayLike = None, /) -> None:
        """Apply in place at `indices`, once for each time that an element is named."""
        caller = f"{self.name}.at"
        if (b is None) != (self.forward.nin == 1):
            raise ValueError(f"{caller}: takes {self.forward.nin} operand(s) and the indices")
        target = as_destination(caller, a, b)
        _, *others = as_operands(caller, target, *(() if b is None else (b,)))
        recorded, adds = begin_write(caller, target, *others), self.forward in (np.add, np.subtract)
        if not watchers.get():
            indices = make_key(target, indices, private=True, wait=True).items
            if (
                not recorded
                and _plain(target)
                and not (adds and target.dtype in SINGLES and crowded(indices))
            ):
                if self.forward is np.add and target.size and getattr(others[0], "size", 0) >= LARGE_MOVE:
                    _indexed_shape(target.shape, indices)  # raises before anything is written
                    add_at(target._array, indices, raw(others[0]))
                else:
                    self.forward.at(target._array, indices, *map(raw, others))
                end_write(target)
                return
            if adds and target.dtype.kind not in "biu" and target.device is CPU:
                self._add_at(target, indices, as_tensor(others[0], caller, CPU))
                return
        elif _only_masks(indices) and all(math.prod(getattr(x, "shape", ())) == 1 for x in others):
            chosen = full(target.shape, False, device=target.device)
            chosen[indices] = True
            each = [x.reshape(()) if isinstance(x, Tensor) else x for x in others]
            self(target, *each, out=target, where=chosen, casting="unsafe")
            return
        named = arange(target.size, device=target.device).reshape(target.shape)[indices]
        spread = [broadcast_to(as_tensor(x, caller, target.device), named.shape).ravel() for x in others]
        places = named.ravel()
        if adds and target.dtype.kind not in "biu":
            dtype = np.add.resolve_dtypes((target.dtype, spread[0].dtype, None))[-1]
            key = Key((places,), repeats=True)
            sums = scatter_add(spread[0].astype(dtype), keys=(key,), shape=(target.size,))
            target[...] = self.apply(target, sums.reshape(target.shape))
            return
        flat = target.flatten()
        shares = self.forward in _EXTREMES and flat.dtype.kind == "f" and is_tracked((flat, spread[0]))
        if shares:
            entrants = concatenate([flat, spread[0].astype(flat.dtype)])
            flat, spread = constant(flat).copy(), [constant(spread[0])]
        unknown = is_traced() and next(tensors_in(indices), None) is not None
        scans = self.forward in _ASSOCIATIVE and np.can_cast(spread[0].dtype, target.dtype, "same_kind")
        # Up to two repeats, taking turns is quicker, and groups the values as the scan does.
        few = not unknown and places.device is CPU and 0 < np.bincount(places._array).max(initial=0) <= 2
        if scans and not few:
            self._combine_at(flat, places, spread[0])
        else:
            known = places if unknown else to_host(places._array)
            for turn in np.arange(len(places))[:, None] if unknown else _turns(known):
                index = known[turn]
                flat[index] = self.apply(flat[index], *(x[turn] for x in spread))
        if shares:
            flat = _shared_by_ties(
                flat, entrants, concatenate([arange(flat.size, device=flat.device), places])
            )
        target[...] = flat.reshape(target.shape)

    def _add_at(self, target: Tensor, indices: tuple[Any, ...], values: Tensor) -> None:
        """`at` for sums, straight from the index: no element needs a position of its own."""
        dtype = np.add.resolve_dtypes((target.dtype, values.dtype, None))[-1]
        if values.shape != (shape := _indexed_shape(target.shape, indices)):
            values = broadcast_to(values, shape)
        keys = (Key(indices, repeats=not is_basic(indices)),)
        sums = scatter_add(values.astype(dtype, copy=False), keys=keys, shape=target.shape)
        target[...] = self.apply(target, sums)

    def _combine_at(self, flat: Tensor, places: Tensor, values: Tensor) -> None:
        """`at`, by a scan within each run of equal places. The last of a run holds its total, and wins."""
        order = places.argsort(stable=True)
        places, values = places[order], values[order]
        first = concatenate([places[:1] >= 0, places[1:] != places[:-1]])
        totals = choose(first, self.apply(flat[places], values), values)
        for step in (2**i for i in range(max(len(places) - 1, 0).bit_length())):
            if known_all(apart := places[step:] != places[:-step]):
                break
            # Ones stand in across two runs, so that those raise no warning.
            joined = self.apply(choose(apart, totals.dtype.type(1), totals[:-step]), totals[step:])
            totals = concatenate([totals[:step], choose(apart, totals[step:], joined)])
        flat[places] = totals


@op(amp="unchanged", pattern="elementwise")
def _with_gradient_of(values: Array, source: Array) -> Array:
    return values.copy()


_with_gradient_of.gradient("source")(lambda g: g)


def _shared_by_ties(extremes: Tensor, entrants: Tensor, places: Tensor) -> Tensor:
    """`extremes`, whose gradients go in equal shares to the `entrants` at their `places` that equal them."""
    best, keys, wide = extremes[places], (Key((places,), repeats=True),), accumulator(entrants.dtype)
    won = (entrants == best) | (np.isnan(entrants) & np.isnan(best))
    counts = scatter_add(won.astype(wide), keys=keys, shape=extremes.shape)
    shares = choose(won, entrants, entrants.dtype.type(0)) / counts[places]
    return _with_gradient_of.apply(extremes, scatter_add(shares, keys=keys, shape=extremes.shape))


def _stretch_sums(rows: Tensor, starts: Tensor) -> Tensor:
    """`add.reduceat` without reading `starts`: each bit of a length takes a sum of that many rows."""
    count, message = len(rows), f"add.reduceat: the indices must be from 0 to {len(rows) - 1}"
    starts = raise_if_any(starts, (starts < 0) | (starts >= count), error=IndexError, message=message)
    ends = concatenate([starts, full(1, count, device=rows.device)])[1:]
    lengths = choose(ends > starts, ends - starts, 1)
    total = full((len(starts), *rows.shape[1:]), 0, rows.dtype, device=rows.device)
    for width in (2**i for i in range(count.bit_length())):
        taken = lengths & width
        wanted = (taken > 0).reshape(len(starts), *(1,) * (rows.ndim - 1))
        total = total + choose(wanted, rows[starts * (taken > 0)], rows.dtype.type(0))
        starts, rows = starts + taken, rows[:-width] + rows[width:]
    return total


def _indexed_shape(shape: Shape, indices: tuple[Any, ...]) -> Shape:
    """The shape that an index picks, or its error. Elements with no fields cost nothing to copy."""
    rows = len(indices) == 1 and type(indices[0]) is np.ndarray and indices[0].dtype != bool
    indexed = 1 if rows else len(shape)
    return (*np.empty(shape[:indexed], dtype=[])[indices].shape, *shape[indexed:])


def _only_masks(indices: Any) -> bool:
    """Whether an index has masks and no other arrays, and so names no element twice."""
    items = indices if type(indices) is tuple else (indices,)
    arrays = [x for x in items if not isinstance(x, int | slice | None) and x is not ...]
    return bool(arrays) and all(isinstance(x, Tensor) and x.dtype == bool for x in arrays)


def _turns(places: Array) -> list[Array]:
    """Positions in `places`, grouped: every first mention of a value, then every second, and so on."""
    order = np.argsort(places, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return [order[ranks == rank] for rank in range(ranks.max(initial=-1) + 1)]
