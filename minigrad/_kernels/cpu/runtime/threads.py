"""The one thread pool. Its threads run code that has released the GIL.

The caller works on its own job and the pool only helps. So a job finishes however busy the pool is, and any
number of threads can submit at once. After a kernel the threads poll for the next one, which they then
join at once. If none comes for about a millisecond, they sleep.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._kernels.cpu.runtime import memory, quota

# Costs are rough counts of CPU cycles. Less work than this does not repay waking a thread.
SMALLEST_PIECE = 200_000
# Several pieces each, so that a thread that starts late or shares its core holds nobody up.
PIECES_PER_THREAD = 8
# A kernel's pieces are handed over without waking anyone, so they may be this many times smaller.
FINER = 16
# A program may give its threads less stack than BLAS and LLVM need.
STACK_BYTES = 8 << 20
# Winograd's convolution uses the most, 0.6 MiB with the widest vectors.
WORKSPACE_BYTES = 1 << 20

# The shared integers, by cache line: the job, a count of Python tasks submitted, and each thread's counter of
# pieces left. A thread stops polling when the count of tasks changes, to look in its inbox.
LINE, MOST_THREADS = 16, 256
TASK_COUNT, COUNTERS = 3 * LINE, 4 * LINE

Poll: TypeAlias = Callable[[Array, Array, int, int], None]
Result = TypeVar("Result")


class _PerThread(threading.local):
    def __init__(self) -> None:
        # For a kernel's large temporaries, which would overflow a small stack.
        self.workspace = memory.allocate(WORKSPACE_BYTES)


own = _PerThread()


class _Job:
    def __init__(self, task: Callable[[int, int], object], count: int, pieces: int) -> None:
        self.task = task
        self.todo = deque(pairwise(count * piece // pieces for piece in range(pieces + 1)))
        self.outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def claim(self) -> tuple[int, int] | None:
        try:
            return self.todo.popleft()
        except IndexError:
            return None

    def help(self) -> None:
        while piece := self.claim():
            try:
                self.task(*piece)
            except BaseException as error:
                self.outcomes.put(error)
            else:
                self.outcomes.put(None)


def _start(task: Callable[[], object]) -> None:
    """Run `task` in a new thread. The stack size is the whole process's setting, so hold the pool's lock."""
    usual = threading.stack_size(STACK_BYTES)
    try:
        threading.Thread(target=task, name="minigrad", daemon=True).start()
    finally:
        threading.stack_size(usual)


class _Worker:
    def __init__(self, shared: Array, index: int) -> None:
        self.inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.shared, self.index, self.polling = shared, index, False
        _start(self.serve)

    def serve(self) -> None:
        while True:
            self.inbox.get()()

    def wake(self, poll: Poll) -> None:
        def poll_until_idle() -> None:
            # Read before looking in the inbox, so that no task is missed.
            task_count = int(self.shared[TASK_COUNT])
            if self.inbox.empty():
                poll(self.shared, own.workspace, self.index, task_count)
            self.polling = False

        self.polling = True
        self.inbox.put(poll_until_idle)


class _Pool:
    def __init__(self) -> None:
        self.shared = memory.empty((COUNTERS + MOST_THREADS * LINE,), np.dtype(np.int64))
        self.shared.fill(0)
        self.workers: list[_Worker] = []
        self.lock = threading.Lock()

    def start_workers(self, helpers: int) -> list[_Worker]:
        if len(self.workers) < helpers:
            # Starting fails at a limit on threads, or when the interpreter is exiting.
            with self.lock, contextlib.suppress(RuntimeError):
                while len(self.workers) < helpers:
                    self.workers.append(_Worker(self.shared, len(self.workers) + 1))
        return self.workers[:helpers]

    def submit(self, job: _Job, helpers: int) -> None:
        for worker in self.start_workers(helpers):
            worker.inbox.put(job.help)
        self.shared[TASK_COUNT] += 1


def _environment_limit() -> int:
    """Launchers and schedulers say in this variable how many threads each process may have."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and int(outermost) else MOST_THREADS


_FROM_ENVIRONMENT = _environment_limit()
_pool = _Pool()
_chosen: int | None = None


def get_num_threads() -> int:
    """How many threads share the work of a CPU kernel, the calling one included."""
    if _chosen is not None:
        return _chosen
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _FROM_ENVIRONMENT, quota.cpus() or allowed)


def recent_num_threads() -> int:
    """`get_num_threads`, but it asks the system for the affinity only every few milliseconds."""
    return _chosen or _num_threads_in(time.monotonic_ns() >> 22)


@functools.lru_cache(maxsize=1)
def _num_threads_in(period: int) -> int:
    return get_num_threads()


def set_num_threads(count: int | None) -> None:
    """Run CPU kernels on `count` threads. Their results do not depend on it.

    None restores the default: as many as the CPU affinity and a container's CPU quota allow, up to
    `OMP_NUM_THREADS` if that is set. NumPy's own BLAS is shared with the rest of the program, and keeps
    its setting.
    """
    global _chosen
    if count is not None:
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"set_num_threads: needs a whole number of threads or None, got {count!r}")
        if (count := operator.index(count)) < 1:
            raise ValueError(f"set_num_threads: needs at least 1 thread, got {count}")
    _chosen = count
    dispatch.choices.clear()  # prepared kernels have cut their work for the old number


def wake_workers(poll: Poll, count: int, cost: int) -> tuple[Array, int, int]:
    """Have threads `poll` for a kernel. Return the shared array, their number, and the pieces of each."""
    pool, pieces = _pool, min(count, cost * FINER // SMALLEST_PIECE)
    if pieces < 2:
        return pool.shared, 1, 1
    helpers = pool.start_workers(min(recent_num_threads(), pieces, MOST_THREADS) - 1)
    for worker in helpers:
        if not worker.polling:
            worker.wake(poll)
    return pool.shared, len(helpers) + 1, min(-(-pieces // (len(helpers) + 1)), PIECES_PER_THREAD)


def share(task: Callable[[int, int], object], count: int, cost: int) -> None:
    """Call `task(start, stop)` on ranges that tile `range(count)`. `cost` is that of the whole job.

    Which thread gets which range varies, so no result may depend on where the ranges are cut.
    """
    pieces = min(count, cost // SMALLEST_PIECE)
    if pieces < 2 or (threads := get_num_threads()) == 1:
        task(0, count)
        return
    pieces = min(pieces, threads * PIECES_PER_THREAD)
    job = _Job(task, count, pieces)
    try:
        _pool.submit(job, min(threads, pieces) - 1)
        while piece := job.claim():
            task(*piece)
            pieces -= 1
        for _ in range(pieces):
            if (error := job.outcomes.get()) is not None:
                raise error
    finally:
        # The job may sit in the queue a while yet, and must not keep the arrays alive. After an error or
        # an interrupt, a helper that is in mid-piece holds its own reference to them.
        job.todo.clear()
        del job.task


def on_large_stack(task: Callable[[], Result]) -> Result:
    """`task()`, in a thread of its own unless this is the main one. Any other may have little stack."""
    if threading.current_thread() is threading.main_thread():
        return task()
    results: list[Result] = []
    job = _Job(lambda *_: results.append(task()), 1, 1)
    try:
        with _pool.lock:
            _start(job.help)
    except RuntimeError:  # as in `start_workers`
        return task()
    if (error := job.outcomes.get()) is not None:
        raise error
    return results[0]


def _forget_workers() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
