"""Mixed precision: casting each op's inputs to the dtype that its class asks for.

An op states its class with `@op(amp=...)`, and a composition of ops with `@amp_class(...)`. The switch that
users see is `minigrad.amp.autocast`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from minigrad._base.casting import convert, widen
from minigrad._base.devices import device_of, is_array
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType
from minigrad._base.trees import leaves, map_tree
from minigrad._core.op import AmpClass, Op
from minigrad._core.operands import as_tensor
from minigrad._core.sparse_fallback import is_sparse
from minigrad._core.storage import Storage, extent
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import Watcher, watchers, watching

Function = TypeVar("Function", bound=Callable[..., Any])


class WeightCache:
    """The 16-bit copies of weights and of their views, each good until its weight is written to.

    It holds arrays and no history. So one copy serves with and without recording, and every use sends its
    own gradient to the weight, where they add up in float32.
    """

    def __init__(self) -> None:
        self.copies: WeakKeyDictionary[Storage, tuple[int, dict[Any, Array]]] | None = WeakKeyDictionary()

    def close(self) -> None:
        """Keep nothing from now on. Checkpoints and tasks can hold this long after its block has ended."""
        self.copies = None

    def get(self, x: Tensor, dtype: DType) -> Array:
        storage, copies = x._storage, self.copies
        if copies is None or storage.exposed or not x.size or not hasattr(x._root(), "_leaf"):
            return _converted(x._array, dtype=dtype)
        written_at, views = copies.get(storage, (-1, {}))
        if written_at != storage.written_at:
            views = {}
            copies[storage] = storage.written_at, views
        key = (extent(x._array), x.shape, x.strides, x.dtype, dtype)
        if key not in views:
            views[key] = _converted(x._array, dtype=dtype)
        return views[key]


def _converted(x: Array, *, dtype: DType) -> Array:
    with np.errstate(over="ignore"):  # as on a GPU: the infinity is what a GradScaler looks for
        return convert(widen(x), dtype)


class _Lower(Op):
    """`astype` to 16 bits. The cache sits inside the op, so that a tracer never mistakes a copy for data."""

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        if (state := current()) is not None and (cache := state.cache) is not None:
            return super().execute(inputs, arrays, options, lambda _, dtype: cache.get(inputs[0], dtype))
        return super().execute(inputs, arrays, options, forward)


_lower = _Lower(_converted, amp="unchanged", name="autocast", pattern="moves")
_lower.gradient("x")(lambda g: g)


@dataclass(frozen=True)
class Autocast(Watcher):
    """The 16-bit dtype for each type of device, or None. States that give the same results are equal."""

    rank: ClassVar[int] = -10

    cpu: DType | None = None
    cuda: DType | None = None
    cache: WeightCache | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> tuple[str, str]:
        return str(self.cpu), str(self.cuda)

    def dtype_for(self, amp: AmpClass, operands: Sequence[Any]) -> DType | None:
        """What the floats among `operands` are to become, or None to leave them alone."""
        arrays = [raw(x) for x in operands if isinstance(x, Tensor) or is_array(x)]
        if amp == "unchanged" or not arrays or (amp == "low" and any(map(is_sparse, operands))):
            return None
        low: DType | None = getattr(self, device_of(arrays[0]).type)
        floats = {x.dtype for x in arrays if _is_narrow(x.dtype)}
        if low is None or not floats:
            return None
        if amp == "low":  # beside float64, complex or integers, rounding an operand would gain nothing
            return low if all(x.dtype in floats or x.dtype == bool for x in arrays) else None
        return FLOAT32 if amp == "full" or len(floats) > 1 else None

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if op.amp == "unchanged" or options.get("dtype") is not None or "casting" in options:
            return proceed(op, inputs, options)
        spared = [op.inputs.index(name) for name in op.uncast]
        dtype = self.dtype_for(op.amp, [x for i, x in enumerate(inputs) if i not in spared])
        if dtype is not None:
            inputs = tuple([x if i in spared else _cast(x, dtype) for i, x in enumerate(inputs)])
        return proceed(op, inputs, options)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        with watching(without=Autocast):  # a rule runs in the dtypes that its op did
            proceed(walk, node, g, *state)


def current() -> Autocast | None:
    """The state of this thread or task, or None if autocast is off on every device."""
    for watcher in watchers.get():
        if isinstance(watcher, Autocast):
            return watcher
    return None


def will_cast(*operands: Any) -> bool:
    """Whether autocast will give these operands one dtype, so that promoting them first would be wasted."""
    return (state := current()) is not None and state.dtype_for("low", operands) is not None


def _is_narrow(dtype: DType) -> bool:
    return dtype == FLOAT32 or dtype in HALVES


def _cast(x: Any, dtype: DType) -> Any:
    if not (isinstance(x, Tensor) or is_array(x)) or x.dtype == dtype or not _is_narrow(x.dtype):
        return x
    tensor = x if isinstance(x, Tensor) else as_tensor(x)  # a sparse one stays sparse
    return tensor.astype(dtype) if dtype == FLOAT32 else _lower.apply(tensor, dtype=dtype)


def amp_class(amp: AmpClass) -> Callable[[Function], Function]:
    """Make autocast treat a composition as one op: cast its arguments, and leave the ops inside alone.

    A call that fixes its result's dtype, with `dtype` or `out`, is not cast at all.
    """

    def decorate(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not watchers.get() or (state := current()) is None:
                return function(*args, **kwargs)
            named = dict(zip(positional, args, strict=False)) | kwargs
            if named.get("dtype") is None and named.get("out") is None:
                dtype = state.dtype_for(amp, leaves((args, kwargs)))
                if dtype is not None:
                    args, kwargs = map_tree(lambda x: _cast(x, dtype), (args, kwargs))
            with watching(without=Autocast):
                return function(*args, **kwargs)

        return cast(Function, call)

    return decorate
