"""Where random numbers come from, and how a block of code gets the same ones twice.

All state lives on the host, in NumPy's bit generators. A draw on a GPU takes its seed from there, so one
saved state covers every device.
"""

from __future__ import annotations

import copy
import functools
import operator
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from minigrad._base import dispatch
from minigrad._base.interrupts import contextmanager
from minigrad._core.watching import announce

State: TypeAlias = dict[str, Any]
# Something to do with a NumPy generator.
Draw: TypeAlias = Callable[[Any], Any]
# For each bit generator, its state before each draw.
Record: TypeAlias = dict[Any, list[State]]
Route: TypeAlias = Callable[["Stream", Draw], Any]


@functools.cache
def _numpy_random() -> Any:
    with dispatch.loading:  # a child forked in mid-import would wait for its end forever
        import numpy.random  # slow, so not before the first draw

    return numpy.random


class Stream:
    """A NumPy generator, with its methods, whose draws can be recorded and replayed."""

    def __init__(self, seed: Any = None) -> None:
        if seed is not None:
            announce("untraceable", "it seeds a random generator")
        self.rng = _numpy_random().default_rng(seed)
        self.bit_generator = self.rng.bit_generator
        self.lock = threading.RLock()
        _all_streams.add(self)

    def run(self, draw: Draw) -> Any:
        announce("draw")
        return _route.get()(self, draw)

    def next_rng(self) -> Any:
        return self.rng

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(self.rng, name):
            raise AttributeError(f"a generator has no method {name!r}")
        return lambda *args, **kwargs: self.run(operator.methodcaller(name, *args, **kwargs))


class _RankStream(Stream):
    """Numbers that no other rank gets. They follow from the global stream's position, and do not move it.

    So that stream stays equal on all ranks, however much noise each of them draws.
    """

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.draws: dict[int, int] = {}  # how many there were at the latest position

    def next_rng(self) -> Any:
        position = _position(_global().rng)
        self.draws = {position: (count := self.draws.get(position, 0) + 1)}
        return self.seeded(position, count)

    def seeded(self, *seed: int) -> Any:
        return _numpy_random().default_rng([self.rank, *seed])


def _position(rng: Any) -> int:
    return int(rng.bit_generator.state["state"]["state"])


@dataclass
class Seeding:
    """The draw that moves a generator to `state`."""

    state: State

    def __call__(self, rng: Any) -> None:
        rng.bit_generator.state = self.state
        if rng is _global().rng:
            _children.clear()
            if isinstance(noise := _noise(), _RankStream):
                noise.draws = {_position(rng): self.state.get("rank_draws", 0)}


def _state_of(rng: Any) -> State:
    noise = _noise()
    count = isinstance(noise, _RankStream) and rng is _global().rng and noise.draws.get(_position(rng))
    return dict(rng.bit_generator.state, **{"rank_draws": count} if count else {})


def _directly(stream: Stream, draw: Draw) -> Any:
    with stream.lock:
        return draw(stream.next_rng())


_route: ContextVar[Route] = ContextVar("minigrad.random", default=_directly)
_in_replica = ContextVar("minigrad.random.in_replica", default=False)
_shared: dict[str, Stream] = {}
_all_streams: weakref.WeakSet[Stream] = weakref.WeakSet()


@functools.cache
def _global() -> Stream:
    """The global stream. Threads that race to make it all get the winner's."""
    return _shared.setdefault("global", Stream())


def _generator() -> Stream:
    """The stream behind the functions of `mg.random`."""
    return _noise() if _in_replica.get() else _global()


def _noise() -> Stream:
    """The stream for masks and augmentations, which must differ between ranks that have one seed."""
    return _shared.get("rank") or _global()


def set_rank(rank: int) -> None:
    """Say that this process is one of several."""
    _shared["rank"] = _RankStream(rank)


def rank_seed(seed: Any) -> list[int] | None:
    """A seed made of `seed` that no other rank gets, or None if there are no others."""
    return [*seed, noise.rank + 1] if isinstance(noise := _noise(), _RankStream) else None


@contextmanager
def in_replica() -> Iterator[None]:
    """Treat all that this block draws from `mg.random` as noise, up to any `manual_seed` in it."""
    token = _in_replica.set(True)
    try:
        yield
    finally:
        _in_replica.reset(token)


def manual_seed(seed: int) -> None:
    """Make what follows repeatable, on every device. NumPy's own global generator is left alone."""
    if operator.index(seed) < 0:
        raise ValueError(f"manual_seed: the seed must not be negative, got {seed}")
    set_state(dict(Stream(operator.index(seed)).bit_generator.state))
    _in_replica.set(False)


def get_state() -> State:
    """The global stream's position, for every device, as a dict that JSON can hold."""
    return dict(_global().run(_state_of))


def set_state(state: State) -> None:
    """Return the global stream to where `get_state` found it."""
    scratch = Stream(0).bit_generator
    try:
        scratch.state = state
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"set_state: needs a dict from get_state(), got {state!r}") from error
    _global().run(Seeding({**state, **scratch.state}))


@contextmanager
def _routed(route: Route) -> Iterator[None]:
    token = _route.set(route)
    try:
        yield
    finally:
        _route.reset(token)


@contextmanager
def _recording() -> Iterator[Record]:
    """Draw as usual, and note what `_replaying` needs to give this thread or task the same numbers again.

    The state is noted at every draw, since other threads may take numbers in between.
    """
    record: Record = {}
    outer = _route.get()

    def route(stream: Stream, draw: Draw) -> Any:
        def noted(rng: Any) -> Any:
            record.setdefault(stream.bit_generator, []).append(rng.bit_generator.state)
            return draw(rng)

        return outer(stream, noted)

    with _routed(route):
        yield record


def _replaying(saved: Record | State) -> AbstractContextManager[None]:
    """Repeat a `_recording`, or go on from a `get_state`, in this thread or task only. No stream moves."""
    record = {_global().bit_generator: [saved]} if "bit_generator" in saved else saved
    remaining = {source: iter(states) for source, states in record.items()}
    copies: dict[Any, Stream] = {}

    def route(stream: Stream, draw: Draw) -> Any:
        source = stream.bit_generator
        if source not in copies:
            copies[source] = Stream(copy.deepcopy(source))
        if source in remaining and (state := next(remaining[source], None)) is not None:
            copies[source].bit_generator.state = state
        return _directly(copies[source], draw)

    return _routed(route)


# The position of the global stream at the last fork, and how many children were forked there.
_children: Counter[int] = Counter()
_forking = threading.local()


def _before_fork() -> None:
    """Choose the child's seed, which is its own and yet follows from the parent's. No stream moves."""

    def seed(rng: Any) -> list[int]:
        position = _position(rng)
        if position not in _children:
            _children.clear()
        _children[position] += 1
        return [position, _children[position]]

    _forking.seed = _global().run(seed) if "global" in _shared else None


def _after_fork_in_child() -> None:
    for stream in _all_streams:  # threads that were drawing are gone, and hold our lock and NumPy's
        stream.lock = threading.RLock()
        stream.bit_generator.lock._at_fork_reinit()
    if "global" in _shared:
        _route.set(_directly)
        set_state(Stream(_forking.seed).bit_generator.state)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
