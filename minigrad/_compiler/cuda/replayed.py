"""A function of arrays on a GPU that is replayed as a CUDA graph wherever that is sure to be the same.

The first call shows which inputs last and which results the caller keeps. The second captures, and the third
compares a replay with an ordinary run. A call that does not fit the graph runs as usual, and starts over.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad._base import comparing, dispatch, gpu_memory
from minigrad._base.casting import widen
from minigrad._base.devices import activate, cupy, device_of, is_gpu_array
from minigrad._base.dispatch import Postponed
from minigrad._base.dtypes import DIFFERENTIABLE, Array
from minigrad._base.interrupts import setting, uninterrupted
from minigrad._base.warn_once import warn_once
from minigrad._compiler.cuda.graph import Function, Graph, address, distinct, is_lent
from minigrad._core.storage import owner
from minigrad._kernels import switches
from minigrad._kernels.cuda.optimizers import CapturedUpdate

MOST_CAPTURES = 8
FEWEST_LAUNCHES = 3  # a replay costs the host about as much as two
# Roughly the microseconds that the host spends on a launch, and the bytes that a GPU copies in that time.
LAUNCH_COST, BYTES_PER_LAUNCH = 10.0, 8 << 20
# Takes the results, perhaps before they are computed, and adds the optimizer's updates to a list.
Afterwards = Callable[[list[Array], list[Postponed]], None]

# Whether a function further out may be captured, which then takes this one in.
_enclosed = ContextVar("minigrad.replayed", default=False)


class Replayed:
    """`function` launches about `launches` kernels, and writes to the inputs at the positions `written`.

    Its results are fresh memory. Like it, a call empties the list of inputs.
    """

    def __init__(self, function: Function, launches: int, written: Collection[int] = ()) -> None:
        self.function, self.launches, self.written = function, launches, frozenset(written)
        self.graph: Graph | None = None
        self.checked, self.waited, self.captures, self.replays = False, False, 0, 0
        self.problem: str | None = None
        self.lock = threading.Lock()
        # What the latest ordinary call was like, with weak references to the owners of its arrays.
        self.conditions: Any = None
        self.inputs: list[tuple[int, weakref.ref[Any]]] = []
        self.results: list[tuple[int, weakref.ref[Any]]] = []
        self.updates: list[Any] = []
        # How often each input has moved from under a graph, and the results that have outlived a call.
        self.moves, self.kept = Counter[int](), set[int]()
        gpu_memory.holders.add(self)

    def release(self) -> None:
        """Give the graph's memory back."""
        self.graph, self.conditions = None, None

    def describe(self) -> list[str]:
        if self.problem is not None:
            return [f"no CUDA graph, since {self.problem}"]
        return [f"replayed as a CUDA graph {self.replays} times"] * (self.replays > 0)

    def is_active(self) -> bool:
        current = dispatch.current()
        plain = current.kernels and not current.check and current.log is None
        worthwhile = self.problem is None and self.launches >= FEWEST_LAUNCHES
        return worthwhile and plain and switches.current().graphs and not _enclosed.get()

    def __call__(self, inputs: list[Array], afterwards: Afterwards | None = None) -> list[Array]:
        """It runs `afterwards`, and then the updates that this has listed."""
        if not (self.is_active() and self.lock.acquire(blocking=False)):
            return self._finish(self.function(inputs), afterwards)
        try:
            with setting(_enclosed, True):
                return self._call(inputs, afterwards)
        finally:
            self.lock.release()

    def _call(self, inputs: list[Array], afterwards: Afterwards | None) -> list[Array]:
        stream = cupy().cuda.get_current_stream()
        conditions = stream.ptr, [x.strides for x in inputs], *map(operator.call, dispatch.gpu_switches)
        if (graph := self.graph) is not None:
            moved, lent = graph.moved(inputs), graph.still_lent()
            if moved or lent or conditions != self.conditions or graph.hides_a_write(inputs):
                self.moves.update(moved)
                self.kept.update(lent)
                self.release()
            elif self.checked:
                return self._replay(graph, inputs, afterwards)
            else:
                return self._finish(self._check(graph, inputs), afterwards)
            del graph
        if conditions == self.conditions:
            self._capture(inputs)
        if self.graph is not None or self.problem is not None:
            return self._finish(self.function(inputs), afterwards)
        self.conditions, self.inputs = None, [(address(x), weakref.ref(owner(x))) for x in inputs]
        results = self.function(inputs)
        self.conditions, self.results = conditions, [(x.nbytes, weakref.ref(owner(x))) for x in results]
        return self._finish(results, afterwards)

    def _finish(self, results: list[Array], afterwards: Afterwards | None) -> list[Array]:
        if afterwards is not None:
            updates: list[Postponed] = []
            with uninterrupted():
                try:
                    afterwards(results, updates)
                finally:
                    _run(updates)
            self.updates = list(map(CapturedUpdate.kind_of, updates))
        return results

    def _replay(self, graph: Graph, inputs: list[Array], afterwards: Afterwards | None) -> list[Array]:
        results, updates = graph.new_results(), list[Postponed]()
        self.replays += 1
        with uninterrupted():
            try:
                if afterwards is not None:
                    afterwards(results, updates)
            finally:
                if not graph.launch(inputs, results, updates):
                    _run(updates)
        inputs.clear()
        return results

    def _capture(self, inputs: list[Array]) -> None:
        in_place, copied = set(), []
        for i, (x, (before, lasting)) in enumerate(zip(inputs, self.inputs, strict=True)):
            stays = is_gpu_array(x) and address(x) == before and (lasting() is owner(x) or is_lent(x))
            if stays and self.moves[i] < 2:
                in_place.add(i)
            else:
                copied.append(x)
        # A backward pass reads what the forward pass's graph makes, which has only now begun to stay put.
        self.waited = not self.waited and any(map(is_lent, copied))
        if self.waited:
            return
        copied_bytes = sum(distinct(x).nbytes for x in copied)
        self.kept.update(i for i, (_, result) in enumerate(self.results) if result() is not None)
        self.captures += 1
        if copied_bytes + sum(self.results[i][0] for i in self.kept) > self.launches * BYTES_PER_LAUNCH:
            self.problem = "copying its arrays would take longer than launching its kernels"
        elif self.captures > MOST_CAPTURES:
            self.problem = "its tensors, stream or settings keep changing"
        else:
            try:
                updates = [] if None in self.updates else [CapturedUpdate(*kind) for kind in self.updates]
                self.graph = Graph(self.function, inputs, in_place, self.written, self.kept, updates)
                self.checked = False
            except Exception as error:  # nothing has run, so a real error will come again
                self.problem = f"capturing it failed with {type(error).__name__}: {error}"

    def _check(self, graph: Graph, inputs: list[Array]) -> list[Array]:
        """Run both ways, on other values than the capture saw. This waits for the GPU."""
        written = [inputs[i] for i in self.written]
        before = [x.copy("K") for x in written]
        with uninterrupted():
            try:
                graph.launch(inputs, results := graph.new_results(), ())
                replayed = [*results, *(x.copy("K") for x in written)]
                _assign(written, before)
                expected = self.function(list(inputs))
                if _agree(replayed, [*expected, *written]):
                    self.checked = True
                    inputs.clear()
                    return results
                self.problem = "its first replay differed from an ordinary run"
            except (MemoryError, RuntimeError) as error:
                self.problem = f"its first replay failed with {type(error).__name__}: {error}"
            _assign(written, before)
        self.release()
        warn_once(
            f"mg.compile is running some steps without a CUDA graph, since {self.problem}. Results are "
            "right, but may come more slowly. To opt out, set mg.backends.cuda.graphs.enabled = False.",
            RuntimeWarning,
        )
        return self.function(inputs)


def _run(updates: Sequence[Postponed]) -> None:
    for function, lists, options in updates:
        with activate(device_of(lists[0][0])):
            function(*lists, **options)


def _assign(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[...] = source


def _largest(x: Array) -> Array:
    return np.where(np.isfinite(x), abs(x), 0).max()


def _agree(got: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Up to the order of atomic sums. It reads without `to_host`, which would consume a pending fault."""
    # A library's own scratch memory, which is kept as bytes, need not be written in full.
    pairs = [
        (a, b) for a, b in zip(got, expected, strict=True) if b.size and (b.ndim, b.dtype) != (1, np.uint8)
    ]
    sizes = {id(b): float(_largest(widen(b))) for _, b in pairs if b.dtype in DIFFERENTIABLE}
    floor = max(sizes.values(), default=0) / 100  # for results that cancel to rounding noise
    for a, b in pairs:
        tolerance = comparing.CHECK_TOLERANCE.get(b.real.dtype.name, 0) * max(sizes.get(id(b), 0), floor)
        a, b = widen(a), widen(b)
        same = (a == b) | ((a != a) & (b != b)) | (abs(a - b) <= tolerance) if tolerance else a == b
        if not same.all():
            return False
    return True
