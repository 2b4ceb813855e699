"""Elementwise ops with the calling conventions of NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray

from minigrad._base.channels_last import elementwise
from minigrad._base.devices import activate, is_gpu_array
from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, DTypeLike
from minigrad._base.interrupts import import_module
from minigrad._base.large_arrays import LARGE, SLOW, SLOWNESS, broadcast_size, call_large, compute_into
from minigrad._core.modes import recording
from minigrad._core.mutation import begin_write, end_write
from minigrad._core.op import AmpClass, Op, explain
from minigrad._core.operands import as_operands, as_tensor, common_device
from minigrad._core.sparse_fallback import is_sparse, try_kernel
from minigrad._core.tape import Edge, Node, Saved
from minigrad._core.tensor import ArrayLike, Tensor, raw, wrap, wrap_result
from minigrad._core.watching import trace_as_one_step, watchers
from minigrad._ops._assignment import as_destination, deliver
from minigrad._ops._conversion import asarray, check_cast
from minigrad._ops._indexing import where as choose
from minigrad._ops._ufunc_methods import UfuncMethods

_NUMBERS = frozenset({bool, int, float, complex})
# Saving a copy of this many elements costs less than protecting them from writes.
_TINY = 256
_NOTHING: dict[str, Any] = {}
_ABSENT: Any = object()


def _result_size(x: Any, y: Any) -> int:
    return broadcast_size(x.shape if type(x) is ndarray else (), y.shape if type(y) is ndarray else ())


class Ufunc(UfuncMethods):
    """One of NumPy's ufuncs as the forward pass. Its rules read `x`, or `x1` and `x2`, and `out`."""

    def __init__(self, ufunc: Any, doc: str, amp: AmpClass | None = None) -> None:
        self.nin: int = ufunc.nin
        inputs = ("x",) if self.nin == 1 else ("x1", "x2")
        amp = amp or ("unchanged" if self.nin == 1 else "widest")
        super().__init__(ufunc, amp=amp, inputs=inputs, pattern="elementwise")
        self.float_options = False
        self.__name__, self.__doc__, self.__module__ = self.name, doc, "minigrad._ops"
        self._large, self._least = partial(call_large, ufunc), LARGE // SLOWNESS if ufunc in SLOW else LARGE
        self.plain_call = self.as_function(self.apply if self.nin == 2 else lambda a, _: self.apply(a))

    def __repr__(self) -> str:
        return f"<minigrad ufunc {self.name!r}>"

    def __reduce__(self) -> str:
        return self.name

    def __call__(self, *args: ArrayLike, **keywords: Any) -> Tensor:
        """Takes NumPy's `out`, `where`, `dtype`, `casting` and `order`."""
        if not keywords and len(args) == self.nin:
            return self.plain_call(*args)  # type: ignore[no-any-return]
        if not self.nin <= len(args) <= self.nin + 1:
            raise TypeError(f"{self.name}: takes {self.nin} operand(s) and an optional out, got {len(args)}")
        return self._general(args[: self.nin], *args[self.nin :], **keywords)

    def apply(self, *inputs: Any, **options: Any) -> Tensor:
        if not options and any(map(is_sparse, inputs)):
            result = try_kernel("elementwise", Op.apply, (self, *inputs), {})
            if isinstance(result, Tensor):
                return result
        return super().apply(*inputs, **options)

    def forward_for(self, arrays: Sequence[Array]) -> Callable[..., Any]:
        return self._large if _result_size(arrays[0], arrays[-1]) >= self._least else self.forward

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        if forward is self.forward and not options:
            forward = self.forward_for(arrays)
        return super().execute(inputs, arrays, options, forward)

    def compute(self, *arrays: Array, **options: Any) -> Array:
        """`forward`, with NumPy's answer on either device."""
        return (self.gpu_forward if any(map(is_gpu_array, arrays)) else self.forward)(*arrays, **options)

    @cached_property
    def gpu_forward(self) -> Callable[..., Array]:
        if not isinstance(self.forward, np.ufunc):
            return self.forward  # type: ignore[no-any-return]
        return partial(import_module("minigrad._ops._gpu_ufuncs").call, self.forward)

    def as_function(self, otherwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        """`apply` for CPU tensors and Python's numbers, where its loops would cost more than the op.

        Everything else, errors included, goes to `otherwise`.
        """
        forward, rules, reads, first = self.forward, self.rules, self.reads, self.inputs[0]
        least = self._least

        def call(a: Any, b: Any = _ABSENT, /) -> Any:
            if found := watchers.get():
                return found[0].on_ufunc(self, a, b, otherwise)
            x, y, size, records = a, b, 1, recording.get()
            edges: tuple[Edge, ...] = ()
            names: tuple[str, ...] = ()
            if isinstance(a, Tensor) and type(x := a._array) is ndarray:
                size = x.size
                if records and first in rules and (node := a._node if a._view is None else a._current_node()):
                    edges, names = ((node, rules[first], first),), reads[first]
            elif type(a) not in _NUMBERS:
                return otherwise(a, b)
            if isinstance(b, Tensor) and type(y := b._array) is ndarray:
                size *= y.size  # the most that they can broadcast to
                if records and "x2" in rules and (node := b._node if b._view is None else b._current_node()):
                    edges += ((node, rules["x2"], "x2"),)
                    names += reads["x2"]
            elif b is not _ABSENT and type(b) not in _NUMBERS:
                return otherwise(a, b)
            try:
                run = forward if size < least or _result_size(x, y) < least else self._large
                out = run(x) if b is _ABSENT else run(x, y)
            except (TypeError, ValueError):
                return otherwise(a, b)
            result = wrap(out) if type(out) is ndarray else wrap_result(out)
            if not edges:
                return result
            saved: Saved = {}
            storages: dict[str, Any] = {}
            if (dtype := out.dtype) is FLOAT32 or dtype is FLOAT64:
                copying = not names or out.size <= _TINY
                for name in names:
                    value = a if name == first else b if name == "x2" else result if name == "out" else None
                    if not isinstance(value, Tensor):
                        saved[name] = value
                    elif (array := value._array).dtype is not dtype:
                        break
                    elif copying:
                        saved[name], storages[name], value._storage.guarded = array.copy(), None, True
                    elif (storage := value._storage).exposed:
                        break
                    else:
                        saved[name], storages[name], storage.guarded = array, storage, True
                else:
                    result._node = node = Node(
                        self, edges, saved, _NOTHING if copying else storages, out.shape, dtype
                    )
                    node.storages = storages
                    return result
            self._record(edges, (a, b), (result,), {})
            return result

        return call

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
                arrays = [target._array, *map(raw, operands)]
                if is_gpu_array(arrays[0]):
                    elementwise(lambda out, *given: self.gpu_forward(*given, out=out, **options), *arrays)
                elif not options:
                    compute_into(arrays[0], self.forward, *arrays[1:])
                else:
                    self.forward(*arrays[1:], out=arrays[0], **options)
        except (TypeError, ValueError) as error:
            raise explain(error, self.name, operands) from None
        except (FloatingPointError, RuntimeWarning):  # these are raised after the values are written
            end_write(target)
            raise
        end_write(target)
