"""An epoch's random numbers, kept apart from the training loop's whatever the workers' timing or seeding."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.interrupts import contextmanager, setting
from minigrad._base.trees import map_tree
from minigrad.random._streams import Draw, Seeding, Stream, _directly, _global, _RankStream, _route, rank_seed

# The state of each of the modules `np.random` and `random`.
States: TypeAlias = dict[str, Any]
# What a seed that is derived from the epoch's is for.
_ORDER, _BATCH, _WORKER = range(3)


class EpochRandomState:
    """What stands in for the global stream during an epoch over a dataset that `streams`, or does not.

    A sampler or a stream draws the same on every rank, since it may be sharding the data. What is done to
    the samples does not. On one process the two begin as one stream. A batch of indices after the first is
    fetched with a stream of its own, so that it does not matter which worker fetches it.
    """

    def __init__(self, seed: Any, streams: bool, worker: int = 0) -> None:
        self._seed, self._streams, self._worker = seed, streams, worker
        if streams and worker:
            seed = self.worker_seed
        self._order, own = Stream(seed), rank_seed(seed)
        self._samples = self._order if own is None else Stream(own)
        self._instead: Callable[[], Stream] | None = None  # of `_samples`, made when it is first drawn from
        self._seedings, self._seeded_by_worker = 0, False
        self._states: States = {}  # of the generators that the worker has seeded

    def _derived(self, *key: int, per_rank: bool = True) -> Any:
        seed = rank_seed(self._seed) if per_rank else None
        return np.random.SeedSequence(self._seed if seed is None else seed, spawn_key=key)

    @functools.cached_property
    def worker_seed(self) -> Any:
        return self._derived(_WORKER, self._worker, per_rank=not self._streams).generate_state(2, np.uint64)

    def route(self, stream: Stream, draw: Draw) -> Any:
        return _directly(self._order, draw) if stream is _global() else self._route_samples(stream, draw)

    def _route_samples(self, stream: Stream, draw: Draw) -> Any:
        if isinstance(draw, Seeding) and stream is _global():
            self._seedings += 1
            if self._samples is self._order and self._instead is None:
                self._samples = Stream()
        samples = self._samples if self._instead is None else self._instead()
        if isinstance(stream, _RankStream):
            return _directly(samples, lambda rng: draw(stream.seeded(rng.integers(2**63))))
        return _directly(samples if stream is _global() else stream, draw)

    def separate_order(self) -> None:
        """Give a sampler its own stream from now on, since workers make it run ahead of the samples."""
        if self._samples is self._order:
            self._order = Stream(self._derived(_ORDER))

    def position(self) -> Any:
        """Where the samples' stream is. The first batch takes that to its worker, and back."""
        return self._samples.bit_generator.state

    def move_to(self, position: Any) -> None:
        if not self._seeded_by_worker:
            self._samples.bit_generator.state = position

    def start(self, worker_init_fn: Callable[[int], object]) -> bool:
        """Call it as if in a new process. Say whether batches can be made while the training loop runs.

        They cannot if it seeds NumPy's or Python's global generator, which threads can only take turns with.
        """
        outer, own, seedings = global_states(), Stream(self.worker_seed), self._seedings
        try:
            seed_globals(self.worker_seed)
            fresh, self._instead = global_states(), None if self._streams else lambda: own
            with setting(_route, self.route if self._streams else self._route_samples):
                worker_init_fn(self._worker)
        finally:
            found, self._instead = _exchange(outer), None
        if self._seedings > seedings and not self._streams:
            self._samples, self._seeded_by_worker = own, True
        self._states = {name: state for name, state in found.items() if state != fresh[name]}
        return not self._states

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

    def for_samples(self, make: Callable[[Any], Any], part: Any) -> Any:
        with self._as_worker() if self._states else nullcontext(), setting(_route, self._route_samples):
            return make(part)

    def for_batch(self, number: int, make: Callable[[Any], Any], indices: Any) -> Any:
        if number and not self._seeded_by_worker:
            self._instead = functools.cache(lambda: Stream(self._derived(_BATCH, number)))
        try:
            return self.for_samples(make, indices)
        finally:
            self._instead = None

    @contextmanager
    def _as_worker(self) -> Iterator[None]:
        outer = _exchange(self._states)
        try:
            yield
        finally:
            self._states = _exchange(outer)


def global_states(names: Iterable[str] = ("numpy", "python")) -> States:
    return {name: _numpy_state() if name == "numpy" else random.getstate() for name in names}


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)  # noqa: NPY002
    if state["bit_generator"] == "MT19937":  # a list can be compared, and is quicker to set
        state["state"]["key"] = state["state"]["key"].tolist()
        return state
    return map_tree(lambda x: x.tolist() if isinstance(x, np.ndarray) else x, state)


def set_global_states(states: States) -> None:
    for name, state in states.items():
        (np.random.set_state if name == "numpy" else random.setstate)(state)


def seed_globals(seed: Any) -> None:
    np.random.seed(seed.view(np.uint32))  # noqa: NPY002
    random.seed(seed.tobytes())


def _exchange(states: States) -> States:
    """Put the generators in `states`, and return those that they were in."""
    before = global_states(states)
    set_global_states(states)
    return before
