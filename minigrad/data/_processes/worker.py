"""A worker process."""

from __future__ import annotations

import contextvars
import ctypes
import gc
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad._kernels.cpu.runtime.threads import set_num_threads
from minigrad.data._epoch import Epoch
from minigrad.data._fetching import Fetcher
from minigrad.data._prefetch import NeedsThread
from minigrad.data._processes.messages import Failure, encode, receive
from minigrad.data._random_state import seed_globals

_PR_SET_PDEATHSIG = 1


def serve(channel: socket.socket, loader: Any, seed: Any, number: int, tied: bool) -> None:
    """Answer requests until killed. `tied` says that the parent forked this from its main thread."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    multiprocessing.current_process().daemon = False  # so that a dataset may start processes
    # One worker is enough to see whether the dataset draws from generators that they all have copies of.
    generators = _generators() if number == 0 and loader._watches_generators() else []
    gc.freeze()  # collecting would copy the parent's pages, and finalize its objects
    _end_with_parent(tied)
    _reopen_files()
    set_num_threads(1)
    channel.settimeout(None)
    # A thread sends, so that a large batch holds up neither the next one nor the parent's requests.
    replies: queue.SimpleQueue[memoryview] = queue.SimpleQueue()
    threading.Thread(target=_send_all, args=(replies, channel), daemon=True).start()

    def reply(message: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        replies.put(encode(message))

    def work() -> None:
        fetcher = Fetcher(loader, seed, number, loader.num_workers)
        answers = _answers(loader, fetcher, lambda: receive(channel), generators)
        for answer in Epoch(answers, fetcher.random.route, fetcher.worker):
            reply(answer)

    try:
        contextvars.Context().run(work)  # without the grad mode, autocast and tracers of the parent
    except BaseException as error:
        reply(Failure.of(error))
    with suppress(OSError):
        while channel.recv(2**16):  # the parent may have more requests before it reads that
            pass


def _answers(
    loader: Any, fetcher: Fetcher, request: Callable[[], Any], generators: list[Any]
) -> Iterator[Any]:
    seed_globals(fetcher.random.worker_seed)
    inherited = list(map(_state, generators))
    fetcher.start()
    watched = [(x, state) for x, state in zip(generators, inherited, strict=True) if _state(x) == state]
    fetcher.worker.guards_streams = loader._guards and not fetcher.worker.times_asked
    if loader._streams:
        for batch in fetcher.streamed():
            request()
            yield [batch]
        yield []
        return
    while True:
        task, position = request()
        if position is not None:
            fetcher.random.move_to(position)
        batch = fetcher.fetch(task)
        if any(_state(x) != state for x, state in watched):
            raise NeedsThread("every worker would draw the same numbers from the dataset's own generator")
        yield batch, position and fetcher.random.position()


def _send_all(replies: queue.SimpleQueue[memoryview], channel: socket.socket) -> None:
    with suppress(OSError):
        while True:
            channel.sendall(replies.get())


def _generators() -> list[Any]:
    """Every random generator in the process but NumPy's and Python's global ones, which get new seeds."""
    shared = (np.random.get_bit_generator(), random.random.__self__)  # type: ignore[attr-defined]
    kinds = (np.random.BitGenerator, random.Random)
    found = [x for x in gc.get_objects() if issubclass(type(x), kinds)]
    return [x for x in found if x not in shared and not isinstance(x, random.SystemRandom)]


def _state(generator: Any) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(generator.state)


def _end_with_parent(tied: bool) -> None:
    # Linux can do it even while a dataset holds the GIL, but does so when the forking thread ends.
    if tied and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    parent: Any = multiprocessing.parent_process()
    pid = os.getppid()

    def watch() -> None:
        while parent.is_alive() and os.getppid() == pid:  # its other children can make it seem alive
            parent.join(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _reopen_files() -> None:
    """Get a position of our own in each file open for reading. Shared, one worker's seek would move all."""
    if sys.platform != "linux" or not os.path.isdir(folder := "/proc/self/fd"):
        return
    import fcntl

    for file in map(int, os.listdir(folder)):
        with suppress(OSError):
            mode = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
            if mode == os.O_RDONLY and stat.S_ISREG(os.fstat(file).st_mode):
                with open(f"{folder}/{file}", "rb", buffering=0) as own:
                    own.seek(os.lseek(file, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), file, os.get_inheritable(file))
