"""The random numbers of one epoch, which neither timing nor seeding lets into the training loop's."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.devices import is_array
from minigrad._base.interrupts import contextmanager
from minigrad._base.trees import map_tree
from minigrad.random._streams import Draw, Seeding, Stream, _directly, _global, _routed, rank_seed

# Of NumPy's global generator and of Python's.
_States: TypeAlias = tuple[Any, Any]


class Chance:
    """What stands in for the global stream during an epoch over a dataset that `streams`, or does not.

    A sampler or a stream draws the same on every rank, since it may be dealing the data out. What is done to
    the samples does not. On one process the two share a stream, until the samples' is seeded.
    """

    def __init__(self, seed: Any, streams: bool) -> None:
        self._seed, self._streams = seed, streams
        self._order, own = Stream(seed), rank_seed(seed)
        self._samples = self._order if own is None else Stream(own)
        self._states: _States | None = None  # the worker's, if it has seeded those generators

    def route(self, stream: Stream, draw: Draw) -> Any:
        return _directly(self._order if stream is _global() else stream, draw)

    def _route_samples(self, stream: Stream, draw: Draw) -> Any:
        if isinstance(draw, Seeding) and self._samples is self._order:
            self._samples = Stream()
        return _directly(self._samples if stream is _global() else stream, draw)

    def start(self, worker_init_fn: Callable[[int], object]) -> bool:
        """Call it as if in a new process. Say whether batches can be made while the training loop runs.

        They cannot if it seeds NumPy's or Python's global generator, which threads can only take turns with.
        """
        outer = _states()
        try:
            np.random.seed(self._seed.view(np.uint32))  # noqa: NPY002
            random.seed(self._seed.tobytes())
            fresh = _states()
            with _routed(self.route if self._streams else self._route_samples):
                worker_init_fn(0)
        finally:
            found = _exchange(outer)
        self._states = None if found == fresh else found
        return self._states is None

    def reading(self, parts: Iterable[Any]) -> Iterable[Any]:
        """`parts`, which are the worker's to read if they come from a stream, but not from a sampler."""
        return self._read_as_worker(iter(parts)) if self._streams and self._states else parts

    def _read_as_worker(self, remaining: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self._as_worker():
                try:
                    part = next(remaining)
                except StopIteration:
                    return
            yield part

    @contextmanager
    def for_samples(self) -> Iterator[None]:
        with self._as_worker(), _routed(self._route_samples):
            yield

    @contextmanager
    def _as_worker(self) -> Iterator[None]:
        outer = self._states and _exchange(self._states)
        try:
            yield
        finally:
            self._states = outer and _exchange(outer)


def _states() -> _States:
    state = np.random.get_state(legacy=False)  # noqa: NPY002
    return map_tree(lambda x: x.tolist() if is_array(x) else x, state), random.getstate()  # lists, for ==


def _exchange(states: _States) -> _States:
    """Put the generators in `states`, and return those that they were in."""
    before = _states()
    np.random.set_state(states[0])  # noqa: NPY002
    random.setstate(states[1])
    return before
