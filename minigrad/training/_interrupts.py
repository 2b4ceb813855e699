"""Letting Ctrl-C, or a notebook's stop button, take effect only where the state is consistent."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupts:
    """The first interrupt waits for `check`. Another raises at once, but only where `allowed`."""

    def __init__(self) -> None:
        self.received = 0
        self._allowed = False

    def __enter__(self) -> Self:
        # Signals reach only the main thread, and a program with a handler of its own knows best.
        self._installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._installed:
            signal.signal(signal.SIGINT, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _receive(self, *_: object) -> None:
        self.received += 1
        if self.received > 1 and self._allowed:
            self._allowed = False
            raise KeyboardInterrupt

    def check(self) -> None:
        if self.received:
            raise KeyboardInterrupt

    def between(self, batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            self.check()
            yield batch

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For work that may take long, and can be abandoned."""
        self._allowed = True
        try:
            yield
        finally:
            self._allowed = False
