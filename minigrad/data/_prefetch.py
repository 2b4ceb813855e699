"""Making batches ahead of time on a thread."""

from __future__ import annotations

import math
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from minigrad._base.devices import share_streams
from minigrad._base.trees import map_tree
from minigrad._core.modes import recording
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor
from minigrad.data._epoch import Epoch


class NeedsThread(BaseException):
    """Why a worker process cannot make a batch. The loader then makes it on a thread."""


class Switching:
    """The batches of `first` until it raises `signal`, and then those of `second()`."""

    def __init__(
        self, first: Iterator[Any], signal: type[BaseException], second: Callable[[], Iterator[Any]]
    ) -> None:
        self._batches, self._signal, self._second = first, signal, second

    def __iter__(self) -> Switching:
        return self

    def __next__(self) -> Any:
        with suppress(self._signal):
            return next(self._batches)
        self._batches = self._second()
        return next(self._batches)


class Prefetcher:
    """The batches of `epoch`, made up to `depth` ahead by a thread that ends when this is dropped.

    The thread first calls `init`, which says whether it may work ahead. `at_end` may be called twice.
    """

    def __init__(
        self,
        dataset: Any,
        epoch: Epoch,
        init: Callable[[], object] | None,
        depth: int,
        timeout: float,
        at_end: Callable[[], None] = lambda: None,
    ) -> None:
        # The thread must not refer to this object, or it would never be dropped.
        self._worker, self._timeout = _Worker(dataset, epoch, init, depth, at_end), timeout
        self._stop = weakref.finalize(self, self._worker.stop)
        self._worker.start()
        if init is not None:
            self._result()  # the caller must not draw while it may be seeding

    def __iter__(self) -> Prefetcher:
        return self

    def __next__(self) -> Any:
        if not self._stop.alive:
            raise StopIteration
        self._worker.requests.put(None)
        batch = self._result()
        # The thread always records, since it cannot know in which mode a batch will be asked for.
        if recording.get() or not _has_history(batch):
            return batch
        return map_tree(lambda x: x.detach() if isinstance(x, Tensor) else x, batch)

    def _result(self) -> Any:
        try:
            item, error = self._worker.results.get(timeout=self._timeout or None)
        except queue.Empty:
            item, error = None, RuntimeError(f"DataLoader: no batch came within {self._timeout} seconds")
        if error is not None:
            self._stop()
            try:
                raise error
            finally:
                del error  # or a cycle would keep the epoch, and its workers' sockets, until it is collected
        return item


class _Worker(threading.Thread):
    def __init__(
        self,
        dataset: Any,
        epoch: Epoch,
        init: Callable[[], object] | None,
        depth: int,
        at_end: Callable[[], None],
    ) -> None:
        super().__init__(name="minigrad-loader", daemon=True)
        self.dataset, self.epoch, self.init, self.depth = dataset, epoch, init, depth
        self.adopt_streams, self.stopped, self.at_end = share_streams(), False, at_end
        # None asks for a batch, and an event asks to be set once there is nothing to do.
        self.requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        self.results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def stop(self) -> None:
        self.stopped = True
        self.requests.put(None)
        self.at_end()

    def run(self) -> None:
        try:
            self.adopt_streams()  # uploads are then ordered before the work that reads them
            if self.init is not None:
                if not self.epoch.run(self.init):
                    self.depth = 0
                self.results.put((None, None))
            self._produce()
        except BaseException as error:  # StopIteration too
            self.at_end()
            self.results.put((None, error))

    def _produce(self) -> None:
        ahead = 0
        while not self.stopped:
            if ahead < self.depth:
                batch, ahead = next(self.epoch), ahead + 1
                if _has_history(batch):  # the next must see its parameters as this step leaves them
                    self.depth = 0
                self.results.put((batch, None))
            elif (idle := self.requests.get()) is None:
                ahead -= 1
            else:
                idle.set()


def _has_history(batch: Any) -> bool:
    return any(x.requires_grad for x in tensors_in(batch))


def wait_for_readers(dataset: Any, timeout: float) -> None:
    """Let earlier epochs' threads become idle, or they would take samples from a stream that restarts."""
    deadline = time.monotonic() + (timeout or math.inf)
    for thread in threading.enumerate():
        if (
            isinstance(thread, _Worker)
            and thread.dataset is dataset
            and thread is not threading.current_thread()
        ):
            thread.requests.put(idle := threading.Event())
            while thread.is_alive() and not idle.wait(0.001) and time.monotonic() < deadline:
                pass
