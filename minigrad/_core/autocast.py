"""Mixed precision: casting each op's inputs to the dtype that its class asks for.

An op states its class with `@op(amp=...)`, and a composition of ops with `@amp_class(...)`. The switch that
users see is `minigrad.amp.autocast`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary, ref

import numpy as np

from minigrad._base.casting import convert, copy_all, widen
from minigrad._base.channels_last import empty_images
from minigrad._base.devices import cupy, device_of, is_array, is_gpu_array
from minigrad._base.dtypes import FLOAT32, HALVES, Array, DType
from minigrad._base.pytorch_names import explain_keywords
from minigrad._base.trees import leaves, map_tree
from minigrad._core.op import AmpClass, Op
from minigrad._core.operands import as_tensor
from minigrad._core.sparse_fallback import is_sparse
from minigrad._core.storage import Storage, extent
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import Watcher, watchers, watching

Function = TypeVar("Function", bound=Callable[..., Any])


_Weights: TypeAlias = dict[int, "tuple[ref[Tensor], bool]"]  # each, and whether its copy is channels-last
# For each weight on a GPU, all those that the last block to use it used.
_companions: WeakKeyDictionary[Storage, _Weights] = WeakKeyDictionary()


class WeightCache:
    """The 16-bit copies of weights and of their views, each good until its weight is written to.

    It holds arrays and no history. So one copy serves with and without recording, and every use sends its
    own gradient to the weight, where they add up in float32.

    On a GPU, the weights that one block cast are likely to be needed together again. So when a later block
    first needs one of them, it casts them all, in one launch.
    """

    def __init__(self) -> None:
        self.copies: WeakKeyDictionary[Storage, tuple[int, dict[Any, Array]]] | None = WeakKeyDictionary()
        self.used: dict[Any, _Weights] = {}

    def close(self) -> None:
        """Keep nothing from now on. Checkpoints and tasks can hold this long after its block has ended."""
        self.copies = None

    def get(self, x: Tensor, dtype: DType, channels_last: bool) -> Array:
        rounded = _converted_images if channels_last else _converted
        if self.copies is None or x._storage.exposed or not x.size or not hasattr(x._root(), "_leaf"):
            return rounded(x._array, dtype=dtype)
        views, key = self._slot(x, dtype)
        whole_on_gpu = x._view is None and x.dtype == FLOAT32 and is_gpu_array(x._array)
        if key not in views and whole_on_gpu:
            self._cast_with_companions(x, dtype, channels_last)
        elif key not in views:
            views[key] = rounded(x._array, dtype=dtype)
        if whole_on_gpu:
            _companions[x._storage] = used = self.used.setdefault((x.device, dtype), {})
            used[id(x)] = ref(x), channels_last
        return views[key]

    def _slot(self, x: Tensor, dtype: DType) -> tuple[dict[Any, Array], Any]:
        """The copies that are still good of `x`'s buffer, and the key of its own among them."""
        assert self.copies is not None
        written_at, views = self.copies.get(storage := x._storage, (-1, {}))
        if written_at != storage.written_at:
            self.copies[storage] = storage.written_at, (views := {})
        return views, (extent(x._array), x.shape, x.strides, x.dtype, dtype)

    def _cast_with_companions(self, x: Tensor, dtype: DType, channels_last: bool) -> None:
        device, missing = x.device, {}
        others = [(each(), last) for each, last in list(_companions.get(x._storage, {}).values())]
        for weight, last in (*others, (x, channels_last)):
            if weight is None or weight._storage.exposed or not is_gpu_array(array := weight._array):
                continue
            if array.dtype == FLOAT32 and device_of(array) is device:
                views, key = self._slot(weight, dtype)
                if key not in views:
                    missing[id(weight)] = views, key, array, last and array.ndim > 2
        copies = [empty_images(cupy(), array.shape, dtype, last) for *_, array, last in missing.values()]
        copy_all(copies, [array for *_, array, _ in missing.values()])
        for (views, key, *_), copy in zip(missing.values(), copies, strict=True):
            views[key] = copy


def _converted(x: Array, *, dtype: DType) -> Array:
    with np.errstate(over="ignore"):  # as on a GPU: the infinity is what a GradScaler looks for
        return convert(widen(x), dtype)


def _converted_images(x: Array, *, dtype: DType) -> Array:
    """A convolution's operand on a GPU, whose tensor cores read channels-last memory."""
    if not is_gpu_array(x):
        return _converted(x, dtype=dtype)
    copy_all([copy := empty_images(cupy(), x.shape, dtype, channels_last=True)], [x])
    return copy


class _Lower(Op):
    """`astype` to 16 bits. The cache sits inside the op, so that a tracer never mistakes a copy for data."""

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        if (state := current()) is not None and (cache := state.cache) is not None:
            last = self is _lower_images
            return super().execute(
                inputs, arrays, options, lambda _, dtype: cache.get(inputs[0], dtype, last)
            )
        return super().execute(inputs, arrays, options, forward)


_lower = _Lower(_converted, amp="unchanged", name="autocast", pattern="moves")
_lower_images = _Lower(_converted_images, amp="unchanged", name="autocast_images", pattern="moves")
_lower.gradient("x")(lambda g: g)
_lower_images.gradient("x")(lambda g: g)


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
        if dtype is not None and not _converts_itself(op, inputs):
            images = op.name in ("conv", "conv_input_grad")
            inputs = tuple([x if i in spared else _cast(x, dtype, images) for i, x in enumerate(inputs)])
        return proceed(op, inputs, options)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        with watching(without=Autocast):  # a rule runs in the dtypes that its op did
            proceed(walk, node, g, *state)


def _converts_itself(op: Op, inputs: Sequence[Any]) -> bool:
    """Whether this is a GPU's sum of float32 and 16 bits, as in a residual. It needs no cast first."""
    return (
        op.name in ("add", "subtract")
        and all(isinstance(x, Tensor) and x.device.index is not None and _is_narrow(x.dtype) for x in inputs)
        and not any(map(is_sparse, inputs))
        and any(x.dtype == FLOAT32 for x in inputs)
    )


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


def _cast(x: Any, dtype: DType, images: bool = False) -> Any:
    if not (isinstance(x, Tensor) or is_array(x)) or x.dtype == dtype or not _is_narrow(x.dtype):
        return x
    tensor = x if isinstance(x, Tensor) else as_tensor(x)  # a sparse one stays sparse
    if dtype == FLOAT32:
        return tensor.astype(dtype)
    images = images and tensor.ndim > 2 and tensor.device.index is not None
    return (_lower_images if images else _lower).apply(tensor, dtype=dtype)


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
                try:
                    return function(*args, **kwargs)
                except TypeError as error:
                    explain_keywords(error, function, kwargs)
                    raise
            named = dict(zip(positional, args, strict=False)) | kwargs
            if named.get("dtype") is None and named.get("out") is None:
                dtype = state.dtype_for(amp, leaves((args, kwargs)))
                if dtype is not None:
                    args, kwargs = map_tree(lambda x: _cast(x, dtype), (args, kwargs))
            with watching(without=Autocast):
                return function(*args, **kwargs)

        return cast(Function, call)

    return decorate
