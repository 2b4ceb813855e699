"""The switch for mixed precision. The casting itself is in `_core.autocast`."""

from __future__ import annotations

import dataclasses
from contextvars import ContextVar
from typing import NamedTuple, Self

from minigrad._base.dtypes import FLOAT16, HALVES, DType, DTypeLike, as_dtype, bfloat16
from minigrad._base.interrupts import guarded_exit
from minigrad._core.autocast import Autocast, WeightCache, current
from minigrad._core.modes import Mode
from minigrad._core.watching import watchers


class _Block(NamedTuple):
    """One open `autocast`, and the state to go back to."""

    device_type: str
    dtype: DType | None
    cache_enabled: bool
    cache: WeightCache
    outer: Autocast | None


# These are kept here, not on the manager, so that threads can share a manager.
_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("minigrad.autocast_blocks", default=())


def _checked(caller: str, device_type: str) -> str:
    kind = device_type.partition(":")[0] if isinstance(device_type, str) else None
    if kind not in ("cpu", "cuda"):
        raise (RuntimeError if kind is not None else ValueError)(
            f"{caller}: device_type must be 'cpu' or 'cuda', got {device_type!r}; "
            "for a tensor's, pass x.device.type"
        )
    return kind


def _install(state: Autocast | None) -> None:
    others = [watcher for watcher in watchers.get() if not isinstance(watcher, Autocast)]
    active = [] if state is None or state == Autocast() else [state]
    watchers.set(tuple(sorted((*active, *others), key=lambda watcher: watcher.rank)))


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether ops on this type of device are being autocast, in this thread or task."""
    return getattr(current(), _checked("is_autocast_enabled", device_type), None) is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype of the innermost `autocast` that named one: by default bfloat16 on CPU, float16 on GPU."""
    kind = _checked("get_autocast_dtype", device_type)
    for block in reversed(_blocks.get()):
        if block.device_type == kind and block.dtype is not None:
            return block.dtype
    return bfloat16() if kind == "cpu" else FLOAT16


class autocast(Mode):
    """Run matrix products and convolutions in 16 bits, and what needs range or precision in float32.

    Use it as a `with` block or a decorator, around the forward pass and the loss. `enabled=False` turns it
    off inside another. With `cache_enabled`, a weight is cast once until it changes or the outermost block
    ends. `dtype` and `cache_enabled` default to those of the enclosing block.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DTypeLike = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device_type = _checked("autocast", device_type)
        self._dtype = None if dtype is None else as_dtype(dtype)
        self._enabled, self._cache_enabled = bool(enabled), cache_enabled
        if self._dtype is not None and self._dtype not in HALVES:
            if enabled:
                raise ValueError(
                    f"autocast: dtype must be float16 or bfloat16, got {self._dtype}; "
                    "pass enabled=False to stay in float32"
                )
            self._dtype = None

    def __enter__(self) -> Self:
        blocks, outer = _blocks.get(), current()
        cache = blocks[-1].cache if blocks else WeightCache()
        caching = self._cache_enabled
        if caching is None:
            caching = blocks[-1].cache_enabled if blocks else True
        _blocks.set((*blocks, _Block(self._device_type, self._dtype, caching, cache, outer)))
        low = {self._device_type: get_autocast_dtype(self._device_type) if self._enabled else None}
        _install(dataclasses.replace(outer or Autocast(), **low, cache=cache if caching else None))
        return self

    @guarded_exit
    def __exit__(self, *exception: object) -> None:
        # An abandoned generator can be closed from a context that never entered.
        if blocks := _blocks.get():
            _blocks.set(blocks[:-1])
            _install(blocks[-1].outer)
            if len(blocks) == 1:
                blocks[0].cache.close()
