"""Elementwise ops with the calling conventions of NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.devices import activate
from minigrad._base.dtypes import DIFFERENTIABLE, FLOAT32, FLOAT64, Array, DTypeLike
from minigrad._base.large_arrays import LARGE, call_large
from minigrad._core.modes import recording
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.op import AmpClass, Op, explain
from minigrad._core.operands import as_operands, as_tensor, common_device
from minigrad._core.sparse_fallback import is_sparse, try_kernel
from minigrad._core.tape import Node
from minigrad._core.tensor import ArrayLike, Tensor, raw, wrap, wrap_result
from minigrad._core.watching import trace_as_one_step, watchers
from minigrad._ops._assignment import as_destination, deliver
from minigrad._ops._conversion import asarray, check_cast
from minigrad._ops._indexing import where as choose
from minigrad._ops._ufunc_methods import UfuncMethods

_NUMBERS = frozenset({bool, int, float, complex})
_ON_HOST = _NUMBERS | {ndarray}
# These keep a float dtype, and give the same bits however an array is cut up, so threads can share them.
_SHARED = (np.add, np.subtract, np.multiply, np.divide, np.tanh)


class Ufunc(UfuncMethods):
    """One of NumPy's ufuncs as the forward pass. Its rules read `x`, or `x1` and `x2`, and `out`."""

    def __init__(self, ufunc: Any, doc: str, amp: AmpClass | None = None) -> None:
        self.nin: int = ufunc.nin
        inputs = ("x",) if self.nin == 1 else ("x1", "x2")
        amp = amp or ("unchanged" if self.nin == 1 else "widest")
        super().__init__(ufunc, amp=amp, inputs=inputs, pattern="elementwise")
        self.float_options = False
        self.__name__, self.__doc__, self.__module__ = self.name, doc, "minigrad._ops"
        self._large = partial(call_large, ufunc) if ufunc in _SHARED else ufunc

    def __repr__(self) -> str:
        return f"<minigrad ufunc {self.name!r}>"

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, *args: ArrayLike, **keywords: Any) -> Tensor:
        """Takes NumPy's `out`, `where`, `dtype`, `casting` and `order`."""
        if not keywords and len(args) == self.nin:
            return self._unary(args[0]) if self.nin == 1 else self._binary(args[0], args[1])
        if not self.nin <= len(args) <= self.nin + 1:
            raise TypeError(f"{self.name}: takes {self.nin} operand(s) and an optional out, got {len(args)}")
        return self._general(args[: self.nin], *args[self.nin :], **keywords)

    def apply(self, *inputs: Any, **options: Any) -> Tensor:
        if not options and any(map(is_sparse, inputs)):
            result = try_kernel("elementwise", Op.apply, (self, *inputs), {})
            if isinstance(result, Tensor):
                return result
        return super().apply(*inputs, **options)

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        large = any(type(x) is ndarray and x.size >= LARGE for x in arrays)
        plain = forward is self.forward and not options
        return super().execute(inputs, arrays, options, self._large if large and plain else forward)

    # Small ops spend most of their time in bookkeeping, so these two do `apply`'s work for CPU tensors and
    # Python numbers without its loops. Everything else, errors included, goes to `apply`.

    def _unary(self, a: Any) -> Tensor:
        if not isinstance(a, Tensor) or type(x := a._array) is not ndarray or watchers.get():
            return self.apply(a)
        try:
            y = self.forward(x) if x.size < LARGE else self._large(x)
        except (TypeError, ValueError):
            y = None
        if y is None:
            return self.apply(a)
        node = a._node if a._view is None else a._current_node()
        if node is None or not self.rules:
            return wrap_result(y)
        return self._linked(y, ((node, self.rules["x"], "x"),), self.reads["x"], a, a)

    def _binary(self, a: Any, b: Any) -> Tensor:
        if watchers.get():
            return self.apply(a, b)
        x, y, first, second = a, b, None, None
        if isinstance(a, Tensor):
            x, first = a._array, a._node if a._view is None else a._current_node()
        elif type(a) not in _NUMBERS:
            return self.apply(a, b)
        if isinstance(b, Tensor):
            y, second = b._array, b._node if b._view is None else b._current_node()
        elif type(b) not in _NUMBERS:
            return self.apply(a, b)
        try:
            if type(x) not in _ON_HOST or type(y) not in _ON_HOST:
                z = None
            elif (x is a or x.size < LARGE) and (y is b or y.size < LARGE):
                z = self.forward(x, y)
            else:  # with no tape to hold the results, malloc recycles them well enough
                z = (self.forward if first is None and second is None else self._large)(x, y)
        except (TypeError, ValueError):
            z = None
        if z is None:
            return self.apply(a, b)
        rules, reads = self.rules, self.reads
        if not rules or (first is None and second is None):
            return wrap_result(z)
        if second is None:
            return self._linked(z, ((first, rules["x1"], "x1"),), reads["x1"], a, b)
        if first is None:
            return self._linked(z, ((second, rules["x2"], "x2"),), reads["x2"], a, b)
        edges = ((first, rules["x1"], "x1"), (second, rules["x2"], "x2"))
        return self._linked(z, edges, reads["x1"] + reads["x2"], a, b)

    def _linked(self, out: Any, edges: tuple[Any, ...], reads: tuple[str, ...], a: Any, b: Any) -> Tensor:
        """`out` as a tensor, on the tape if it belongs there."""
        result = wrap(out) if type(out) is ndarray else wrap_result(out)
        out = result._array
        dtype = out.dtype
        if not recording.get() or (
            dtype is not FLOAT32 and dtype is not FLOAT64 and dtype not in DIFFERENTIABLE
        ):
            return result
        saved, storages = {}, {}
        for name in reads:
            value = b if name == "x2" else result if name == "out" else None if name == "curvature" else a
            if not isinstance(value, Tensor):
                saved[name] = value
            elif value._array.dtype is dtype and not (storage := value._storage).exposed:
                saved[name] = value._array
                storages[name] = storage
                storage.guarded = True
            elif name not in saved:
                saved[name], storages[name] = self._save(value, out)
        result._node = Node(self, edges, saved, storages, out.shape, dtype)
        return result

    def _general(
        self,
        inputs: tuple[ArrayLike, ...],
        out: Any = None,
        *,
        where: ArrayLike = True,
        dtype: DTypeLike = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Tensor:
        if type(out) is tuple:
            (out,) = out
        options: dict[str, Any] = {} if dtype is None else {"dtype": dtype}
        if casting != "same_kind":
            options["casting"] = casting
        target = None if out is None else as_destination(self.name, out, inputs)
        *operands, _ = as_operands(self.name, *inputs, target)
        if target is not None and where is True and not begin_write(self.name, target, *operands):
            self._overwrite(target, operands, options)
            return out  # type: ignore[no-any-return]
        if where is not True:
            mask = as_tensor(where, self.name, common_device(self.name, (where, target, *operands)))
            if mask.dtype != bool:
                raise TypeError(f"{self.name}: where must be boolean, got {mask.dtype}")
            # Ones stand in for the elements left out, so that those raise no warning.
            operands = [choose(mask, x, x.dtype.type(1)) if isinstance(x, Tensor) else x for x in operands]
        result = self.apply(*operands, **options)
        if target is not None:
            check_cast(self.name, result.dtype, target.dtype, casting)
        if where is not True and target is None:
            result = choose(mask, result, result.dtype.type(0))
        elif where is not True and target is not None:
            result = choose(mask, result.astype(target.dtype, copy=False), target)
        if target is None:
            return asarray(result, order=order)
        if result.shape != target.shape and np.broadcast_shapes(result.shape, target.shape) == target.shape:
            result = np.broadcast_to(result, target.shape)  # type: ignore[assignment]
        return deliver(self.name, result, out, casting)

    @trace_as_one_step
    def _overwrite(self, target: Tensor, operands: list[Any], options: dict[str, Any]) -> None:
        """An unrecorded write, straight into the destination."""
        try:
            with activate(target.device):
                self.forward(*map(raw, operands), out=target._array, **options)
        except (TypeError, ValueError) as error:
            raise explain(error, self.name, operands) from None
        except (FloatingPointError, RuntimeWarning):  # these are raised after the values are written
            end_write(target)
            raise
        end_write(target)
