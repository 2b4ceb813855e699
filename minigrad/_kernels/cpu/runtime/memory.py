"""Aligned buffers for results. Big ones are recycled, because fresh pages cost more than most kernels do."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape

CACHE_LINE, _BYTE = 64, np.dtype(np.uint8)
SMALLEST_RECYCLED = 128 << 10  # malloc already reuses smaller blocks
# Blocks in use and idle together stay within this much of the most that were ever in use at once.
SLACK, SMALLEST_SLACK = 0.125, 128 << 20


def _eighth_of_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8
    except (AttributeError, ValueError, OSError):
        return 0


MOST_RECYCLED = max(512 << 20, _eighth_of_memory())  # in use and idle together


class _BufferPool:
    """Blocks by size. Each step takes constant time, however many a long tape holds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        # Every view keeps its block's array alive. When that array dies, its weak reference is put in
        # `released`, without any Python code running.
        self.active: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
        self.released: deque[weakref.ref[Array]] = deque()
        self.idle: dict[int, deque[memoryview]] = {}  # sizes and blocks alike have the latest last
        self.held = self.in_use = self.peak = 0

    def acquire(self, size: int) -> Array:
        if self.lock.locked():  # perhaps by this very thread, under a signal handler or a finalizer
            return allocate(size)
        step = 1 << (size.bit_length() - 4)  # so that nearly equal sizes share their blocks
        rounded = -(-size // step) * step
        with self.lock:
            self._collect_released()
            if rounded in self.idle:
                block = self._pop_idle(rounded, newest=True)  # the likeliest to be in the CPU's cache
            elif self._make_room(rounded):
                block = memoryview(allocate(rounded))
                self.held += rounded
            else:
                return allocate(size)
            array = np.frombuffer(block, np.uint8, size)
            reference = weakref.ref(array, self.released.append)
            self.active[id(reference)] = reference, block
            self.in_use += rounded
            return array

    def _collect_released(self) -> None:
        while self.released:
            if (entry := self.active.pop(id(self.released.popleft()), None)) is not None:
                size = len(entry[1])
                free_list = self.idle.pop(size, None) or deque()
                free_list.append(entry[1])
                self.idle[size] = free_list
                self.in_use -= size

    def _pop_idle(self, size: int, newest: bool) -> memoryview:
        free_list = self.idle.pop(size) if len(self.idle[size]) == 1 else self.idle[size]
        return free_list.pop() if newest else free_list.popleft()

    def _make_room(self, size: int) -> bool:
        """Free idle blocks, oldest first, until `size` more bytes fit. Say whether they do."""
        self.peak = max(self.peak, self.in_use + size)
        limit = min(MOST_RECYCLED, self.peak + max(self.peak * SLACK, SMALLEST_SLACK))
        while self.held + size > limit and self.idle:
            self.held -= len(self._pop_idle(next(iter(self.idle)), newest=False))
        return self.held + size <= limit


_pool = _BufferPool()


def empty(shape: Shape, dtype: DType) -> Array:
    """An uninitialised C-ordered array that starts on a cache line and shares memory with no other."""
    size = math.prod(shape) * dtype.itemsize
    if size >= SMALLEST_RECYCLED:
        return np.ndarray(shape, dtype, _pool.acquire(size))
    raw = np.empty(size + CACHE_LINE, _BYTE)
    return np.ndarray(shape, dtype, raw, _to_next_line(raw))


def allocator(shape: Shape, dtype: DType, strides: Shape | None = None) -> Callable[[], Array]:
    """Makes uninitialised arrays with these dense strides. Only large ones start on a cache line."""
    if (size := math.prod(shape) * dtype.itemsize) < SMALLEST_RECYCLED:
        return functools.partial(np.ndarray, shape, dtype, None, 0, strides)  # type: ignore[arg-type]
    return lambda: np.ndarray(shape, dtype, _pool.acquire(size), 0, strides)


def release() -> None:
    """Free the idle blocks now, and the others as their arrays die."""
    global _pool
    _pool = _BufferPool()


def allocate(size: int) -> Array:
    """Fresh bytes that start on a cache line."""
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = _to_next_line(raw)
    return raw[start : start + size]


def _to_next_line(raw: Array) -> int:
    """NumPy's own ways to an address take several times as long."""
    return -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % CACHE_LINE


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=release)
