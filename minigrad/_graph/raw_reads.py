"""Noticing every use of a tensor's raw array, so that nothing computed from one passes for a constant.

Values leave the tape in too many ways to list: `bool(x)`, `x.item()`, `x.numpy()`, and any of our own
functions that works on `x._array`. But all of them read that slot. So while any thread is tracing, the slot
is a property that reports to that thread's tracer, and at other times it costs nothing.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, Protocol

from minigrad import _ops
from minigrad._base.interrupts import contextmanager
from minigrad._core import linked_copies, operands, sparse_fallback
from minigrad._core.autocast import Autocast
from minigrad._core.tensor import Tensor, metadata, raw
from minigrad._core.watching import Watcher


class Listener(Protocol):
    # True while an op, an opaque call or the tracer itself is at work, whose reads are accounted for.
    inside: bool

    def made(self, tensor: Tensor, here: bool) -> None: ...
    def read(self, tensor: Tensor, frame: FrameType) -> None: ...
    def grad_used(self, tensor: Tensor, grad: Tensor | None, assigned: bool) -> None: ...
    def give_up(self, reason: str) -> None: ...


class Listening(Watcher):
    """A watcher that is a listener too. A trace that starts inside one suspends it."""


listener: ContextVar[Any] = ContextVar("minigrad.tracer", default=None)

DATA, GRAD = vars(Tensor)["_array"], vars(Tensor)["_grad"]
_PROPERTIES = ("shape", "dtype", "ndim", "size", "nbytes", "strides", "device", "stype", "__class__")
_FUNCTIONS = (
    operands.as_tensor, operands.as_tensors, operands.as_operands, operands.common_device,
    sparse_fallback.is_sparse, linked_copies.link_if_layout_forced, _ops.asarray, _ops.zeros_like,
    metadata, operands.device_if_ready, Autocast.dtype_for,
)  # fmt: skip


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


# The code that looks at an array's type, shape or layout, and never at its values.
BLIND = frozenset(
    code
    for function in (*_FUNCTIONS, *(vars(Tensor)[name].fget for name in _PROPERTIES))
    for code in with_nested(function.__code__)
)
# The code that only fetches the array for its caller.
FORWARDING = {raw.__code__}

_listeners: tuple[Listener, ...] = ()  # of every thread
_lock = threading.Lock()


def _get_data(tensor: Tensor) -> Any:
    tracer = listener.get()
    if tracer is not None and not tracer.inside:
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_code is raw.__code__ else frame
        if frame.f_code not in BLIND:
            tracer.read(tensor, frame)
    return DATA.__get__(tensor)


def _is_set(slot: Any, tensor: Tensor) -> bool:
    try:
        slot.__get__(tensor)
    except AttributeError:
        return False
    return True


def _set_data(tensor: Tensor, array: Any) -> None:
    tracer = listener.get()
    if not _is_set(DATA, tensor):
        for other in _listeners:
            other.made(tensor, other is tracer)
    elif tracer is not None:
        tracer.give_up("it replaces the array in a tensor")
    DATA.__set__(tensor, array)


def _get_grad(tensor: Tensor) -> Any:
    if (tracer := listener.get()) is not None:
        tracer.grad_used(tensor, GRAD.__get__(tensor), False)
    return GRAD.__get__(tensor)


def _set_grad(tensor: Tensor, grad: Any) -> None:
    if (tracer := listener.get()) is not None and _is_set(GRAD, tensor):
        tracer.grad_used(tensor, grad, True)
    GRAD.__set__(tensor, grad)


def _listen(listeners: tuple[Listener, ...]) -> None:
    global _listeners
    _listeners = listeners
    Tensor._array = property(_get_data, _set_data) if listeners else DATA  # type: ignore[misc]
    Tensor._grad = property(_get_grad, _set_grad) if listeners else GRAD  # type: ignore[assignment, misc]


@contextmanager
def reporting_to(tracer: Listener) -> Iterator[None]:
    token = listener.set(tracer)
    with _lock:
        _listen((*_listeners, tracer))
    try:
        yield
    finally:
        with _lock:
            _listen(tuple(other for other in _listeners if other is not tracer))
        listener.reset(token)


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _listen(tuple(other for other in _listeners if other is listener.get()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
