"""The state that a block of code changes, kept so that it can run again as if for the first time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import TypeAlias

from minigrad._base.interrupts import contextmanager

# Looks at some state, and returns what puts it back that way; or None if the state no longer exists.
Snapshot: TypeAlias = Callable[[], Callable[[], object] | None]

open_journals: ContextVar[tuple[Journal, ...]] = ContextVar("minigrad.journals", default=())
replaying = ContextVar("minigrad.replaying", default=False)


def before_change(key: Hashable, snapshot: Snapshot, part: Hashable = None) -> None:
    """Tell the open journals that the state known as `key`, or one `part` of it, is about to change."""
    for journal in open_journals.get():
        if (key, part) not in journal.entries and (restore := snapshot()) is not None:
            journal.entries[key, part] = snapshot, restore


class Journal:
    def __init__(self) -> None:
        self.entries: dict[tuple[Hashable, Hashable], tuple[Snapshot, Callable[[], object]]] = {}

    def changed(self) -> set[Hashable]:
        return {key for key, _ in self.entries}

    def undo(self) -> None:
        for _, restore in reversed(self.entries.values()):
            restore()

    @contextmanager
    def open(self) -> Iterator[None]:
        token = open_journals.set((*open_journals.get(), self))
        try:
            yield
        finally:
            open_journals.reset(token)

    def forget_dead(self) -> None:
        """Drop the copies of temporaries."""
        self.entries = {key: entry for key, entry in self.entries.items() if entry[0]() is not None}

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Put the state back as it was before the block, and afterwards as it is now."""
        present = [now for snapshot, _ in self.entries.values() if (now := snapshot()) is not None]
        try:
            self.undo()
            yield
        finally:
            for now in present:
                now()
