"""One captured CUDA graph, with the memory that it reads and writes.

A graph freezes every address and number. So each input is either read where it lay at the capture, or copied
to a buffer first, and the numbers that change are uploaded together. Each result is either copied out, or
lent as it is, and then there is no replay until the last array on it has gone.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import cupy, is_gpu_array
from minigrad._base.dispatch import Postponed
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._base.interrupts import setting, uninterrupted
from minigrad._core.storage import extent
from minigrad._kernels.capturing import Capture, capture
from minigrad._kernels.cuda import constants
from minigrad._kernels.cuda.optimizers import CapturedUpdate

Function = Callable[[list[Array]], list[Array]]

_capturing = threading.Lock()


@functools.cache
def _capture_stream(device: int) -> Any:
    """The default stream cannot be captured, and must stay usable meanwhile."""
    return cupy().cuda.Stream(non_blocking=True)


def address(x: Array) -> int:
    """Where an input lies. A seed is on the host, and has no place."""
    return 0 if type(x) is np.ndarray else int(x.data.ptr)


def is_lent(x: Array) -> bool:
    return is_gpu_array(x) and type(x.data.mem) is cupy().cuda.UnownedMemory


def distinct(x: Array) -> Array:
    """`x` without the repeats that broadcasting has added."""
    return x[tuple([slice(None if stride else 1) for stride in x.strides])] if 0 in x.strides else x


def _buffer_for(x: Array) -> Array:
    """It is broadcast as `x` is. A dense mask could be far larger, and would take other kernels."""
    buffer = cupy().empty_like(distinct(x))
    return buffer if buffer.shape == x.shape else cupy().broadcast_to(buffer, x.shape)


class _Loan:
    """The owner of a lent result's memory. It lives as long as any array on that does."""

    __slots__ = ("__weakref__", "memory")

    def __init__(self, memory: Any) -> None:
        self.memory = memory


class _Result(NamedTuple):
    array: Array
    form: tuple[Shape, DType]
    strides: Shape
    start: Any  # a pointer to its lowest byte
    offset: int  # from there to its first element
    size: int


def _result(x: Array, blocks: Sequence[Any]) -> _Result:
    """`x`, on a pointer that holds the one of `blocks` that it lies in, and nothing of the graph's pool."""
    form, (low, first, high) = (x.shape, x.dtype), extent(x)
    if not x.size:
        return _Result(None, form, x.strides, None, 0, 0)
    block = next((block for block in blocks if 0 <= low - block.ptr < block.mem.size), None)
    if block is None:
        raise RuntimeError("a result lies in an input's memory")
    start = block + (low - block.ptr)
    array = cupy().ndarray(*form, start + (first - low), x.strides)
    return _Result(array, form, x.strides, start, first - low, high + x.itemsize - low)


class Graph:
    """What `function` launches for arrays like `inputs`, and then the optimizer's `updates`.

    It reads the inputs at the positions `in_place` where they lie, and lends all results but the `copied`.
    """

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Array],
        in_place: Collection[int],
        written: Collection[int],
        copied: Collection[int],
        updates: Sequence[CapturedUpdate],
    ) -> None:
        xp = cupy()
        self.device, self.stream = xp.cuda.runtime.getDevice(), xp.cuda.get_current_stream()
        self.strides = [x.strides for x in inputs]
        self.addresses = [(i, address(inputs[i])) for i in in_place]
        self.seeds = [i for i, x in enumerate(inputs) if not is_gpu_array(x)]
        self.buffers = {
            i: _buffer_for(x) for i, x in enumerate(inputs) if is_gpu_array(x) and i not in in_place
        }
        self.written, self.copied, self.updates = written, frozenset(copied), updates
        self.loans: list[tuple[int, weakref.ref[_Loan]]] = []

        # The seeds, and then each update's options as float64.
        self.numbers = np.zeros(len(self.seeds) + sum(update.size for update in updates), np.int64)
        self.stored = xp.empty(self.numbers.shape, np.int64)
        self.options = self.numbers[len(self.seeds) :].view(np.float64)
        given = dict(enumerate(inputs)) | self.buffers | {i: self.stored[k] for k, i in enumerate(self.seeds)}

        def work() -> list[Array]:
            results, start = function(list(given.values())), len(self.seeds)
            for update in updates:
                update.capture(self.stored[start : start + update.size].view(np.float64))
                start += update.size
            return results

        self._capture(work)

    def _capture(self, work: Callable[[], list[Array]]) -> None:
        """`work` allocates from a pool of its own, whose blocks nothing else gets while the graph lives."""
        xp, stream = cupy(), self.stream
        allocate, blocks, kept = xp.cuda.get_allocator(), list[Any](), list[Any]()

        def new_block(size: int) -> Any:
            with stream:  # so that it comes from that stream's cache, and goes back there
                blocks.append(block := allocate(size))
            return block

        def upload(x: Array) -> Array:
            with stream, xp.cuda.using_allocator(allocate):
                return xp.asarray(x)

        pool = xp.cuda.MemoryPool(new_block)
        try:
            with (
                setting(capture, Capture(stream, upload, kept)),
                xp.cuda.using_allocator(pool.malloc),
            ):
                self.graph, arrays = _record(_capture_stream(self.device), work)
            self.results, self.kept = [_result(x, blocks) for x in arrays], [*blocks, *kept]
            arrays.clear()
            spans = sorted((x.start.ptr, x.start.ptr + x.size) for x in self.results if x.size)
            if any(end > start for (_, end), (start, _) in itertools.pairwise(spans)):
                raise RuntimeError("two results share memory")  # which nothing would know once they are lent
        finally:  # the pool is in a cycle, so it would hold on to the blocks until the next collection
            blocks.clear()
            pool.free_all_blocks()

    def moved(self, inputs: Sequence[Array]) -> list[int]:
        """The inputs that are no longer where the graph reads them."""
        return [i for i, place in self.addresses if inputs[i].data.ptr != place]

    def still_lent(self) -> list[int]:
        return [i for i, loan in self.loans if loan() is not None]

    def hides_a_write(self, inputs: Sequence[Array]) -> bool:
        """Whether an input that is copied shares memory with another, and one of the two is written."""
        if not (self.written and self.buffers):
            return False
        blocks = {i: inputs[i].data.mem.ptr for i in (*self.written, *self.buffers, *dict(self.addresses))}
        pairs = ((i, j) for i in self.buffers for j in (blocks if i in self.written else self.written))
        return any(i != j and blocks[i] == blocks[j] for i, j in pairs)

    def new_results(self) -> list[Array]:
        """Arrays that the next `launch` fills."""
        xp, arrays, loans = cupy(), [], []
        cuda = xp.cuda
        for i, (_, form, strides, start, offset, size) in enumerate(self.results):
            if i in self.copied or not size:
                pointer = cuda.alloc(size) + offset
            else:
                loans.append((i, weakref.ref(loan := _Loan(start))))
                pointer = cuda.MemoryPointer(cuda.UnownedMemory(start.ptr, size, loan, self.device), offset)
            arrays.append(xp.ndarray(*form, pointer, strides))
        self.loans = loans
        return arrays

    def launch(self, inputs: Sequence[Array], results: Sequence[Array], updates: Sequence[Postponed]) -> bool:
        """Queue a replay, and say whether it includes the `updates`."""
        # An update runs before a gradient is copied out.
        sources = {id(results[i]): self.results[i].array for i in self.copied if self.results[i].size}
        options = CapturedUpdate.prepare_all(self.updates, updates, sources)
        if options:
            self.options[:] = options
        if self.seeds or options:
            self.numbers[: len(self.seeds)] = [inputs[i] for i in self.seeds]
            constants.overwrite(self.stored, self.numbers)
        for i, buffer in self.buffers.items():
            _copy(buffer, inputs[i])
        self.graph.launch()
        for i in self.buffers.keys() & self.written:
            _copy(inputs[i], self.buffers[i])
        for i in self.copied:
            if (result := self.results[i]).size:
                (results[i].data - result.offset).copy_from_device_async(result.start, result.size)
        return bool(options)


def _copy(target: Array, source: Array) -> None:
    target, source = distinct(target), distinct(source)
    if target.strides == source.strides:  # one of them is a buffer, so neither has gaps
        target.data.copy_from_device_async(source.data, source.nbytes)
    else:
        target[...] = source


def _record(stream: Any, work: Callable[[], list[Array]]) -> tuple[Any, list[Array]]:
    """CuPy's graph of what `work` queues, and its results."""
    with _capturing, uninterrupted(), stream:
        collecting = gc.isenabled()
        stream.begin_capture()  # in the relaxed mode, which lets a pool grow
        gc.disable()  # a finalizer might wait for the GPU
        try:
            results = work()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # CUDA may have noticed too
                stream.end_capture()
            raise
        finally:
            if collecting:
                gc.enable()
        return stream.end_capture(), results
