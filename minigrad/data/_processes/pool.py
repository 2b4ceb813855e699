"""The parent's side of an epoch's worker processes."""

from __future__ import annotations

import copy
import itertools
import os
import re
import signal
import socket
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from minigrad.data._fetching import Task
from minigrad.data._prefetch import NeedsThread
from minigrad.data._processes.messages import Failure, encode, receive
from minigrad.data._processes.worker import serve
from minigrad.data._random_state import EpochRandomState


class Pool:
    """Workers take batches in turn, so what each of them draws does not depend on timing."""

    def __init__(self, loader: Any, seed: Any, context: Any) -> None:
        self._owner, self._depth = os.getpid(), loader.num_workers * loader.prefetch_factor
        self._processes: list[Any] = []
        self._channels: list[socket.socket] = []
        self.unfinished: deque[Task] = deque()
        # Not in `stop`, since a thread may still be reading from them.
        weakref.finalize(self, _close, self._channels)
        job = copy.copy(loader)  # without what the parent alone uses, which `spawn` would have to pickle
        job.sampler = job.transform = job.generator = job.multiprocessing_context = None
        job.batch_sampler = None if loader.batch_sampler is None else ()
        tied = context.get_start_method() == "fork" and threading.current_thread() is threading.main_thread()
        try:
            for number in range(loader.num_workers):
                ours, theirs = socket.socketpair()
                self._channels.append(ours)
                ours.settimeout(None)  # whatever the program's default is
                with theirs:
                    process = context.Process(
                        target=serve, args=(theirs, job, seed, number, tied), daemon=True
                    )
                    process.start()
                self._processes.append(process)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if os.getpid() == self._owner:  # a forked child may drop its copy of an iterator
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()

    def fetched(self, tasks: Iterable[Task], random: EpochRandomState) -> Iterator[Any]:
        """The batches of `tasks`. After `NeedsThread`, those taken and not given are `unfinished`."""
        count = len(self._processes)

        def oldest() -> Any:
            batch, position = self._receive(self.unfinished[0].number % count)
            if position is not None:
                random.move_to(position)
            self.unfinished.popleft()
            return batch

        for task in tasks:
            self.unfinished.append(task)
            self._send(task.number % count, (task, None if task.number else random.position()))
            if len(self.unfinished) == self._depth:
                yield oldest()
        while self.unfinished:
            yield oldest()

    def streamed(self) -> Iterator[Any]:
        """A batch from each worker's stream in turn, until all have ended."""
        turns, begun = deque(range(len(self._processes))), False
        for number in itertools.islice(itertools.cycle(turns), self._depth):
            self._send(number, None)
        while turns:
            try:
                found = self._receive(number := turns.popleft())
            except NeedsThread as reason:
                if begun:
                    raise RuntimeError(f"DataLoader: {reason}, so use num_workers=0") from None
                raise
            for batch in found:  # there is none at the end
                turns.append(number)
                self._send(number, None)
                begun = True
                yield batch

    def _send(self, number: int, request: Any) -> None:
        with suppress(ConnectionError):  # reported when its batch is due
            self._channels[number].sendall(encode(request))

    def _receive(self, number: int) -> Any:
        channel, process = self._channels[number], self._processes[number]
        try:
            # A dead worker's own children may be keeping its end open.
            while not wait([channel], 0.5):
                if not process.is_alive() and not wait([channel], 0):
                    raise ConnectionResetError
            reply = receive(channel)
        except ConnectionError:
            process.join(5)
            raise RuntimeError(
                f"DataLoader: worker {number} (pid {process.pid}) {_fate(process.exitcode)}"
            ) from None
        if not isinstance(reply, Failure):
            return reply
        # CUDA does not work after a fork. If the error has another cause, the thread will meet it too.
        if "cupy" in sys.modules and re.search("cuda|cupy", reply.text, re.IGNORECASE):
            raise NeedsThread(f"the dataset uses a GPU ({reply.text.splitlines()[-1]})")
        raise reply.error(number)


def _close(channels: list[socket.socket]) -> None:
    for channel in channels:
        channel.close()


def _fate(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited unexpectedly, with code {code}. Use num_workers=0 to find out why."
    name = next((each.name for each in signal.Signals if each == -code), -code)
    if name == "SIGKILL":
        return "was killed by signal SIGKILL. If memory ran out, lower num_workers or the batch size."
    return f"was killed by signal {name}. Use num_workers=0 to find out why."
