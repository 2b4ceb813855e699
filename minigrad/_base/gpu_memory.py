"""What CuPy's memory lacks: a record of its peak, advice when it runs out, and safe copies between GPUs."""

from __future__ import annotations

import weakref
from collections import defaultdict
from typing import Any

from minigrad._base.tables import byte_size

# The CUDA graphs of compiled functions, whose `release` gives back memory that they can do without.
holders: weakref.WeakSet[Any] = weakref.WeakSet()


def release_held() -> None:
    for holder in list(holders):
        holder.release()


class Meter:
    """An allocator that passes every request on to `pool`."""

    def __init__(self, cupy: Any) -> None:
        self.pool, self.runtime = cupy.get_default_memory_pool(), cupy.cuda.runtime
        self.peaks: defaultdict[int, int] = defaultdict(int)
        # At least what is in use. CuPy 13 adds up every block when asked, so it is asked only near the peak.
        self.bounds: defaultdict[int, int] = defaultdict(int)

    def __call__(self, size: int) -> Any:
        device = self.runtime.getDevice()
        try:
            memory = self.pool.malloc(size)
        except MemoryError:
            memory = None
        if memory is None:
            memory = self._try_again(device, size)
        self.bounds[device] += size + 511  # the pool rounds up
        if self.bounds[device] > self.peaks[device]:
            self.measure(device)
        return memory

    def _try_again(self, device: int, size: int) -> Any:
        release_held()
        try:
            return self.pool.malloc(size)
        except MemoryError as error:  # it keeps its type, which CuPy itself catches
            error.args = (self._shortage(device, size),)
            raise

    def measure(self, device: int) -> int:
        """The peak on `device`, which must be current."""
        self.bounds[device] = used = self.pool.used_bytes()
        self.peaks[device] = peak = max(self.peaks[device], used)
        return peak

    def _shortage(self, device: int, size: int) -> str:
        used, limit = self.pool.used_bytes(), self.pool.get_limit()
        sizes = size, used, self.pool.total_bytes() - used, *self.runtime.memGetInfo()
        asked, held, cached, free, total = map(byte_size, sizes)
        limited = f", and the pool is limited to {byte_size(limit)}" if limit else ""
        return (
            f"cuda:{device} is out of memory: asked for {asked} while arrays hold {held} and the cache "
            f"{cached}. The GPU has {free} free of {total}{limited}. Use a smaller batch, mg.checkpoint or "
            "amp.autocast, and detach() any loss that you keep."
        )


def meter(cupy: Any) -> Meter | None:
    """The meter, put in front of CuPy's pool if need be. None if the user has chosen another allocator."""
    allocator = cupy.cuda.get_allocator()
    if allocator == cupy.get_default_memory_pool().malloc:
        try:
            cupy.cuda.set_allocator(allocator := Meter(cupy))
        except ValueError:  # inside `using_allocator`
            return None
    return allocator if isinstance(allocator, Meter) else None


def copy_from_peer(cupy: Any, x: Any) -> Any:
    """A copy on the current GPU of `x`, which is on another. The host does not wait.

    CuPy queues the copy on this GPU's stream and tells the other's nothing. Left at that, it could read `x`
    before it is written, or after it is changed or freed.
    """
    with x.device:
        x = x if x.flags.c_contiguous else x.copy("C")  # or CuPy would, too late for the event
        written = cupy.cuda.get_current_stream().record()
    cupy.cuda.get_current_stream().wait_event(written)
    copy = x.copy()
    read = cupy.cuda.get_current_stream().record()
    with x.device:
        cupy.cuda.get_current_stream().wait_event(read)
    return copy
