"""What a function has learned of its ops, and the decisions to compile them or to leave them alone."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from minigrad._base.caches import BoundedCache
from minigrad._base.dispatch import Settings
from minigrad._compiler import report
from minigrad._compiler.lazy import eligible
from minigrad._compiler.lazy.pending import CLOSED, Pending
from minigrad._compiler.lazy.stretch import Stretch, Version
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.trie import Form, Link, form_of
from minigrad._core.modes import recording
from minigrad._core.storage import tick
from minigrad._core.tensor import Tensor

MOST_LINKS, MOST_STRETCHES = 200_000, 256
# This many calls may compile what they see for the first time. After them, a stretch has to recur first.
FREE_COMPILES = 8


# After this many calls in a row that gain nothing, calls are eager: for longer and longer between tries.
LOSSES, FIRST_PAUSE, LONGEST_PAUSE = 3, 128, 4096


class Call(Protocol):
    """What a session knows of its call so far."""

    number: int
    settings: Settings
    missed: bool
    settled: bool
    gain: float


@dataclass
class _Record:
    losses: float = 0
    pause: int = 0
    next_pause: int = FIRST_PAUSE


class Cache:
    """Threads share it without a lock. At worst, two of them work the same thing out."""

    def __init__(self) -> None:
        self.calls = self.compiles = self.latest_compile = 0
        self.results: BoundedCache[tuple[Form, ...]] = BoundedCache()
        self.first_numbers: set[Hashable] = set()
        self.records: dict[int, _Record] = {}
        # For each place that calls a transform, the call of the function from which it may wait.
        self.transforms: dict[Hashable, int] = {}
        self.forget()

    def forget(self) -> None:
        self.roots: dict[Settings, Link] = {}
        self.stretches: dict[Stretch, int] = {}  # with when each was last used
        self.links = 0

    def is_paused(self, size: int) -> bool:
        """Whether this call should be eager, since calls with arguments of about this `size` have lost."""
        if (record := self.records.get(size)) is None or record.pause <= 0:
            return False
        record.pause -= 1
        return True

    def note_call(self, call: Call, size: int) -> None:
        """This goes by estimates and not by the clock, so that a program rounds alike in every run."""
        if call.gain >= 0 or call.settings.any_size:
            self.records.pop(size, None)
        elif self.latest_compile != call.number:
            record = self.records.setdefault(size, _Record())
            record.losses += 1 if call.settled and not call.missed else 1 / 8
            if record.losses >= LOSSES:
                record.losses, record.pause = LOSSES - 1, record.next_pause
                record.next_pause = min(2 * record.next_pause, LONGEST_PAUSE)

    def root(self, settings: Settings) -> Link:
        if self.links > MOST_LINKS:
            self.forget()
        return self.roots.get(settings) or self.roots.setdefault(settings, Link())

    def key(self, op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Hashable:
        """What the forms of an op's results depend on, or None if that cannot be said."""
        key: list[Any] = [op, recording.get(), *options]
        plain = list(options.values())
        for x, varies in zip(inputs, eligible.may_vary(op, inputs), strict=True):
            if isinstance(x, Tensor):
                key.append(x._form if type(x) is Lazy else form_of(x))
                if key[-1] is None:
                    return None
            elif varies:
                key.append(eligible.number_kind(x))
            else:
                key.append(...)
                plain.append(x)
        tensors: list[Tensor] = []
        described = _NOTHING.describe(plain, key, [], tensors)
        return tuple(key) if described and not tensors else None

    def learn(
        self, key: Hashable, inputs: Sequence[Any], results: Sequence[Tensor], first_call: bool
    ) -> bool:
        """Note the forms of an op's results, and say whether that will let it wait next time."""
        if first_call:
            self.note_numbers(inputs)
        forms = list(map(form_of, results))
        if None in forms or key is None:
            return False
        self.results.add(key, tuple([Form(*form) for form in forms]))  # type: ignore[misc]
        return True

    def note_numbers(self, inputs: Sequence[Any]) -> None:
        """A plan takes the numbers that an op had at first for constants, until they change."""
        if len(self.first_numbers) < MOST_LINKS:
            self.first_numbers.update(x for x in inputs if eligible.number_kind(x))

    def stretch(
        self, call: Call, pending: Pending, live: tuple[int, ...], loss: int | None
    ) -> tuple[Stretch, Version | None]:
        """The stretch for these ops, and its plan for their numbers, which is made if it is time."""
        last: Any = pending.last
        if (stretch := last.stretches.get((live, loss))) is None:
            stretch = last.stretches[live, loss] = Stretch(last, live, loss, report.ending())
            if len(self.stretches) >= MOST_STRETCHES:
                self._drop_oldest()
        self.stretches[stretch] = tick()
        stretch.runs += 1
        if stretch.latest_call != call.number:
            stretch.calls, stretch.latest_call = stretch.calls + 1, call.number
        if (version := stretch.version) is None:
            due = stretch.problem is None and self._is_due(stretch, call)
        else:
            due = not version.fits(pending.numbers)
        if due:
            self.compiles += self.latest_compile != call.number
            self.latest_compile = call.number
            version = stretch.compile(pending.inputs, pending.numbers, self.first_numbers)
        return stretch, version

    def _is_due(self, stretch: Stretch, call: Call) -> bool:
        if stretch.is_one_op and not call.settings.any_size:
            return False
        earlier = self.compiles - (self.latest_compile == call.number)
        # The ops before a new one are only the start of what the next call will put off.
        return stretch.calls > (call.missed if earlier < FREE_COMPILES else min(earlier, 100))

    def _drop_oldest(self) -> None:
        used = self.stretches.copy()
        for stretch in sorted(used, key=used.__getitem__)[: MOST_STRETCHES // 4]:
            self.stretches.pop(stretch, None)
            stretch.links[-1].stretches.pop((stretch.live, stretch.loss), None)


_NOTHING = Pending(None, CLOSED)  # type: ignore[arg-type]
