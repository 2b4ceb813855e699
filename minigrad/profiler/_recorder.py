"""Timing each op, gradient rule and module call as it runs."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from minigrad._base import dispatch
from minigrad._base.devices import CPU, Device, activate, cupy, device_of
from minigrad._core.operands import tensors_in
from minigrad._core.tape import Output, maker
from minigrad._core.tensor import Tensor, describe, metadata
from minigrad._core.watching import Watcher
from minigrad.nn._module.names import Names, Scope


@dataclass(slots=True)
class Event:
    """One call. Times are in seconds, and `start` counts from the start of the profile."""

    name: str
    phase: str  # "forward", "backward", "module" or "label"
    scope: Scope | None
    device: str
    start: float = 0.0
    host_time: float = 0.0
    # Between device events on a GPU, where the host only queues work. Otherwise the host's time.
    time: float = 0.0
    self_time: float = 0.0  # without the events inside it
    inputs: tuple[str, ...] = ()
    allocated: int = 0  # the bytes of new results, or of gradients
    saved: int = 0  # the bytes that the backward pass will need
    kernels: list[dispatch.Call] = field(default_factory=list)

    @property
    def module(self) -> str:
        return "" if self.scope is None else self.scope.path


class Recorder(Watcher):
    rank = 20  # inside autocast, so that its casts are timed as the ops they are

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.log: list[dispatch.Call] = []
        self.origin, self.thread = time.perf_counter(), threading.get_ident()
        self.stopped, self._last_device = False, CPU
        self._names = Names()
        self._open: list[Event] = []
        self._nesting: list[tuple[Event, Event]] = []
        self._marks: list[tuple[Event, Device, Any, Any]] = []

    @property
    def scope(self) -> Scope | None:
        return self._names.current_scope()

    def _rule(self) -> Event | None:
        """The gradient rule that is running. Under create_graph or checkpoint, it calls ops and modules."""
        return next((event for event in reversed(self._open) if event.phase == "backward"), None)

    def _place(self) -> tuple[str, Scope | None]:
        rule = self._rule()
        return ("forward", self.scope) if rule is None else ("backward", rule.scope)

    def _idle(self) -> bool:
        # A task or thread that copied the context may carry this watcher along.
        return self.stopped or threading.get_ident() != self.thread

    @contextmanager
    def timing(self, name: str, phase: str, scope: Scope | None, device: Device = CPU) -> Iterator[Event]:
        event = Event(name, phase, scope, str(device))
        if phase == "backward":
            self._last_device = device
        self._file_kernel_calls()
        if self._open:
            self._nesting.append((self._open[-1], event))
        self.events.append(event)
        self._open.append(event)
        before, start = _mark(device), time.perf_counter()
        try:
            yield event
        finally:
            event.host_time = event.time = time.perf_counter() - start
            event.start = start - self.origin
            if before is not None:
                self._marks.append((event, device, before, _mark(device)))
            self._file_kernel_calls()
            self._open.pop()

    def _file_kernel_calls(self) -> None:
        if self._open:
            self._open[-1].kernels += self.log
        self.log.clear()

    def stop(self) -> None:
        """Read the GPU's clocks, which is the only wait for it."""
        self.stopped = True
        for event, device, before, after in self._marks:
            with activate(device):
                after.synchronize()
                event.time = cupy().cuda.get_elapsed_time(before, after) / 1e3
        for event in self.events:
            event.self_time = event.time
        for outer, inner in self._nesting:
            outer.self_time = max(outer.self_time - inner.time, 0.0)
        self._marks, self._nesting, self._names = [], [], Names()

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if self._idle():
            return proceed(op, inputs, options)
        with self.timing(op.name, *self._place(), _device(inputs)) as event:
            results = proceed(op, inputs, options)
        event.inputs = tuple(describe(x) for x in inputs if x is not None)
        event.allocated = sum(y.nbytes for y in results if y._view is None)
        if (node := results[0]._node) is not None:
            node = maker(node)
            if isinstance(node.saved, dict):
                event.saved = sum(node.saved[name].nbytes for name in node.storages)
        return results

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        if self._idle() or not node.edges or type(node.op) is Output:
            proceed(walk, node, g, *state)
            return
        parts = [part for part in (g if isinstance(g, tuple) else (g,)) if part is not None]
        with self.timing(
            node.op.name, "backward", self._names.scope(node.call), device_of(metadata(parts[0]))
        ) as event:
            proceed(walk, node, g, *state)
        event.inputs = tuple(map(describe, parts))
        if not node.op.view:
            event.allocated = sum(math.prod(to.shape) * to.dtype.itemsize for to, _, _ in node.edges)

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._idle() or self._rule() is not None:
            return proceed(module, args, kwargs)
        with self.timing(type(module).__name__, "module", self.scope, _device((args, kwargs))):
            return proceed(module, args, kwargs)

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._idle():
            return proceed(name, args, kwargs)
        # A step has no tensors for arguments, and works where the backward pass did.
        with self.timing(name, *self._place(), _device(args, self._last_device)) as event:
            result = proceed(name, args, kwargs)
        event.allocated = sum(y.nbytes for y in tensors_in(result))
        return result

    def on_loop(self, proceed: Callable[..., Any], name: str) -> Any:
        if self._idle():
            return proceed(name)
        with self.timing(f"vmap loop over {name}", *self._place()):
            return proceed(name)


def _device(values: Any, default: Device = CPU) -> Device:
    first: Tensor | None = next(tensors_in(values), None)
    return default if first is None else first.device


def _mark(device: Device) -> Any:
    if device.index is None:
        return None
    with activate(device):
        mark = cupy().cuda.Event()
        mark.record()
    return mark
