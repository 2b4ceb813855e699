"""Statements and their buffers: dropping copies, and laying the rest out in one workspace."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigrad._base.dtypes import DType
from minigrad._compiler.native.nodes import Block

ALIGNMENT = 64


@dataclass(eq=False, slots=True)
class Buffer:
    """A temporary of `block`, one of the call's arguments, or part of the constants."""

    dtype: DType
    size: int
    block: Block | None = None
    argument: int | None = None
    start: int | None = None  # in bytes, among the constants or in the workspace
    merged: Buffer | None = None

    @property
    def home(self) -> Buffer:
        """The buffer whose memory it uses."""
        home = self
        while home.merged is not None:
            home = home.merged
        if home is not self:
            self.merged = home
        return home

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False, slots=True)
class Statement:
    """A "kernel" or a "copy" writes to its first pointer. The other kinds test theirs."""

    kind: str
    pointers: list[tuple[Buffer, int]]
    writes: set[Buffer]
    detail: Any = None
    bodies: Sequence[list[Statement]] = ()
    # The buffers that a kernel reads only at the element that it writes.
    in_step: Collection[Any] = ()
    uses: set[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.uses = {buffer for buffer, _ in self.pointers}
        self.uses.update(*(statement.uses for body in self.bodies for statement in body))

    @classmethod
    def around(cls, kind: str, flags: Sequence[Buffer], bodies: dict[Block, list[Statement]]) -> Statement:
        writes = {buffer for body in bodies.values() for statement in body for buffer in statement.writes}
        return cls(kind, [(x, 0) for x in flags], writes, list(bodies), list(bodies.values()))


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        for body in statement.bodies:
            yield from walk(body)


def _padded(nbytes: int) -> int:
    unit = ALIGNMENT if nbytes > 32 else 8
    return -(-nbytes // unit) * unit


class Pool:
    """The program's constants, numbers included, as one block of bytes."""

    def __init__(self) -> None:
        self.content = bytearray()
        self._known: dict[tuple[bytes, DType], Buffer] = {}

    def add(self, array: Any) -> Buffer:
        content = array.tobytes()
        if (key := (content, array.dtype)) not in self._known:
            self.content += bytes(-len(self.content) % (ALIGNMENT if len(content) > 32 else 8))
            self._known[key] = Buffer(array.dtype, array.size, start=len(self.content))
            self.content += content
        return self._known[key]


def aligned_bytes(count: int) -> Any:
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def remove_copies(
    statements: list[Statement], block: Block, carries: Sequence[Buffer] = ()
) -> list[Statement]:
    """Let the two buffers of a copy share memory, where no other statement of `block` could tell."""
    uses: dict[Buffer, list[int]] = {}
    last_write: dict[Buffer, int] = {}
    for time, statement in enumerate(statements):
        for buffer in {x.home for x in statement.uses}:
            uses.setdefault(buffer, []).append(time)
        last_write |= {x.home: time for x in statement.writes}

    def takes_over(target: Buffer, source: Buffer, time: int) -> bool:
        """Whether `target` can go on in the memory of `source`, which is not needed again."""
        later = uses[source][bisect.bisect_right(uses[source], time) :]
        if source.block is block:
            return not later
        if source not in carries or len(later) > 1 or uses[target][-1] > later[0]:
            return False
        # All that is left is the copy that sets the carry for the next round, which must not pass it on.
        return statements[later[0]].pointers[1][0].home is not source

    def made_in_place(source: Buffer, target: Buffer, time: int) -> bool:
        """Whether `source` can be computed in the memory of `target`."""
        first, position = uses[source][0], bisect.bisect_left(uses[target], time)
        if uses[source][-1] > time and max(last_write.get(source, 0), last_write[target]) > time:
            return False
        before = uses[target][position - 1] if position else -1
        making = statements[first]
        return before < first or (
            before == first and all(x in making.in_step for x in making.uses if x.home is target)
        )

    kept = []
    for time, statement in enumerate(statements):
        if statement.kind == "copy":
            target, source = (buffer.home for buffer, _ in statement.pointers)
            if target is source:
                continue
            if target.block is block and takes_over(target, source, time):
                gone, stays = target, source
            elif source.block is block and made_in_place(source, target, time):
                gone, stays = source, target
            else:
                kept.append(statement)
                continue
            gone.merged = stays
            times = sorted({*uses[stays], *uses[gone]})
            uses[stays] = times[:1] + [t for t in times[1:] if t >= time]  # the rest no longer matter
            last_write[stays] = max(last_write.get(stays, 0), last_write.get(gone, 0))
        else:
            kept.append(statement)
    return kept


class Workspace:
    """Gives each temporary a place. One that is no longer needed leaves it to the next of its size."""

    def __init__(self, reserved: int) -> None:
        self.size = reserved
        self._free: dict[int, list[Any]] = {}

    def place(self, statements: Sequence[Statement], block: Block) -> None:
        # In a fixed order, since the places are part of the cached code.
        used = [dict.fromkeys([x.home for each in walk([s]) for x, _ in each.pointers]) for s in statements]
        last = {x: time for time, buffers in enumerate(used) for x in buffers if x.block is block}
        for time, statement in enumerate(statements):
            for x in used[time]:
                if x in last and x.start is None:
                    x.start = self._take(_padded(x.nbytes))
            for body, inner in zip(
                statement.bodies, statement.detail if statement.bodies else (), strict=True
            ):
                self.place(body, inner)
            for x in used[time]:
                if last.get(x) == time:
                    self._free.setdefault(_padded(x.nbytes), []).append(x.start)

    def _take(self, nbytes: int) -> int:
        if self._free.get(nbytes):
            return int(self._free[nbytes].pop())
        start = self.size + -self.size % (ALIGNMENT if nbytes > 32 else 8)
        self.size = start + nbytes
        return start
