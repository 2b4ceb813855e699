"""One pass over a loader."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import Any

from minigrad._core import autocast
from minigrad._core.modes import recording
from minigrad._core.watching import watchers
from minigrad.data._worker_info import Worker, current
from minigrad.random._streams import Route, _route


class Epoch:
    """Runs `batches` with its draws sent to `route`, in the grad mode and autocast of whoever asks for one.

    It has a context of its own, so a stream that yields inside `no_grad` keeps that to itself.
    """

    def __init__(self, batches: Iterator[Any], route: Route, worker: Worker | None) -> None:
        self._batches, self._context = batches, copy_context()
        self._context.run(_route.set, route)
        if worker is not None:
            self._context.run(current.set, worker)
        self._given: dict[ContextVar[Any], Any] = {recording: recording.get(), watchers: watchers.get()}

    def __iter__(self) -> Epoch:
        return self

    def __next__(self) -> Any:
        return self.run(self._batches.__next__)

    def run(self, work: Callable[[], Any]) -> Any:
        casting = autocast.current()
        self._follow(recording, recording.get())
        self._follow(watchers, (casting,) if casting else ())
        return self._context.run(work)

    def _follow(self, mode: ContextVar[Any], value: Any) -> None:
        if self._context.run(mode.get) == self._given[mode]:  # or else the stream is in a block of its own
            self._context.run(mode.set, value)
            self._given[mode] = value
