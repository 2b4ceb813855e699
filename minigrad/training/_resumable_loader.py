"""Resuming a loader, and the random state behind it, where a checkpoint left off."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from minigrad import random
from minigrad._base.interrupts import contextmanager
from minigrad.data._datasets import is_stream
from minigrad.data._random_state import global_states, set_global_states
from minigrad.training._fingerprints import agree, check_facts, facts, fields

_REPLAYS = 8
# The loaders and streams of this process's runs. They may have state, which reading them again would move.
_sources: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class ResumableLoader:
    def __init__(self, loader: Any, validation: Any) -> None:
        self._loader, self._validation = loader, validation
        self._shuffler = getattr(getattr(loader, "generator", None), "bit_generator", None)
        generators = (getattr(sampler, "generator", None) for sampler in _with_samplers(loader)[1:])
        self._of_samplers = [x.bit_generator for x in generators if hasattr(x, "bit_generator")]  # type: ignore[union-attr]
        dataset = getattr(loader, "dataset", loader)
        self._source = dataset if is_stream(dataset) else loader
        # The first epoch, if `resume` had to begin it, and the random state after its first batch.
        self._begun: tuple[Iterator[Any], list[Any]] | None = None
        self._in_place = False  # whether the loader is a generator that is still where the checkpoint left it
        self.record: dict[str, Any] = {}  # what a checkpoint knows of the data

    def random_state(self) -> list[Any]:
        of_samplers = [generator.state for generator in self._of_samplers]
        return [random.get_state(), self._shuffler and self._shuffler.state, global_states(), *of_samplers]

    def set_random_state(self, state: list[Any]) -> None:
        random.set_state(state[0])
        if self._shuffler and state[1]:
            self._shuffler.state = state[1]
        set_global_states(state[2])
        for generator, position in zip(self._of_samplers, state[3:], strict=False):
            generator.state = position

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        before = self.random_state()
        try:
            yield
        finally:
            self.set_random_state(before)

    def epoch(self, number: int, used: int, at_start: list[Any]) -> tuple[Iterator[Any], int]:
        """An epoch's batches, and how many to skip. For the `used` ones, the random state is restored."""
        _set_epoch(self._loader, number)
        if used or self._begun:
            self.set_random_state(self._begun[1] if self._begun else at_start)
        batches, self._begun = self._begun[0] if self._begun else self._loader, None
        return iter(batches), 0 if self._in_place else used

    def record_start(self) -> None:
        with self.keeping_random_state():
            self.record = {"facts": facts(self._loader, self._validation), "source": "", "first batch": None}

    def checkpoint_record(self) -> dict[str, Any]:
        """The record for a checkpoint, by which the source is known again."""
        _sources.pop(self.record["source"], None)
        self.record["source"] = os.urandom(8).hex()
        with suppress(TypeError):  # a list, which has no state
            _sources[self.record["source"]] = self._source
        return self.record

    def mark_advanced(self) -> None:
        """An iterator that is read is not where the checkpoint left it."""
        if self.record and isinstance(self._source, Iterator):
            _sources.pop(self.record["source"], None)

    def record_first_batch(self, batch: Any, epoch: int, at_start: list[Any]) -> bool:
        """Call this with an epoch's first batch. It says whether a checkpoint must have that at once."""
        if not self.record or self.record["first batch"] is not None:
            return False
        self.record["first batch"] = {"epoch": epoch, "random": at_start, "fields": fields(batch)}
        return isinstance(self._source, Iterator)  # or nothing would show that it is half used

    def resume(self, saved: dict[str, Any], in_first_epoch: bool, in_mid_epoch: bool) -> None:
        """Raise ValueError unless this is the data of the record `saved`."""
        check_facts(saved["facts"], self.record["facts"])
        self.record["first batch"] = first = saved["first batch"]
        if first is None:
            return
        if _sources.get(saved["source"]) is self._source:
            self.record["source"], self._in_place = saved["source"], isinstance(self._loader, Generator)
            if self._in_place or not (in_mid_epoch and isinstance(self._source, Iterator)):
                return
        with self.keeping_random_state():
            batches = self._replay(first)
            self._begun = (batches, self.random_state()) if in_first_epoch else None

    def _replay(self, first: dict[str, Any]) -> Iterator[Any]:
        """Begin the first epoch again. That tests whatever makes a batch: files, streams, transforms."""
        expected, earlier = first["fields"], None
        mismatched = list(range(len(expected)))
        for _ in range(1 if isinstance(self._source, Iterator) else _REPLAYS):
            _set_epoch(self._loader, first["epoch"])
            self.set_random_state(first["random"])
            batch = next(batches := iter(self._loader), ())
            if len(found := fields(batch)) != len(expected):
                break
            # A field that varies between replays has random numbers of its own, and proves nothing.
            earlier = earlier or found
            mismatched = [
                i for i in mismatched if not agree(found[i], expected[i]) and agree(found[i], earlier[i])
            ]
            if not mismatched:
                return itertools.chain([batch], batches)
        used = ", or the iterator is partly used and must be made again" * isinstance(self._source, Iterator)
        raise ValueError(
            f"the loader does not give its run's first batch, so the data or its order has changed{used}"
        )


def _with_samplers(source: Any) -> list[Any]:
    """A loader or sampler, and then the samplers inside it."""
    inner = (getattr(source, name, None) for name in ("sampler", "batch_sampler"))
    return [source, *(each for sampler in inner if sampler is not None for each in _with_samplers(sampler))]


def _set_epoch(loader: Any, epoch: int) -> None:
    """Tell whatever orders the samples, which would otherwise repeat its first order."""
    for source in _with_samplers(loader):
        if hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
