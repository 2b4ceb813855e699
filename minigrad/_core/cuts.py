"""Conversions that cut a gradient, such as `math.sin(x)` and `np.array([a, b])`.

Nothing can follow a float or an ndarray, so a conversion leaves a mark on the nodes that its tensor came
from. A backward pass that reaches a mark raises, if its loss took in a constant after the conversion. Marks
live on the nodes and refer to nothing, so they keep nothing alive.
"""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from minigrad._base.callers import Line, is_displaying, users_line
from minigrad._base.interrupts import contextmanager
from minigrad._core.deferral import run_waiting
from minigrad._core.journal import replaying
from minigrad._core.storage import tick
from minigrad._core.tape import Leaf, Node, Operation, history, time_of

# What a line may have said, and the version that keeps the gradient.
_REMEDIES = {
    r"\bc?math\.": "np.sin(x) and the like for math.sin(x)",
    r"\b(float\d*|complex)\(": "x itself, or x.astype(dtype), for float(x)",
    r"[(,=*@]\s*\[|\bfor\b": "np.stack([a, b]) for np.array([a, b]), or for a list given to NumPy",
    r"array\(": "mg.asarray(x) for np.asarray(x)",
    r"\.dot\(": "A @ x for A.dot(x)",
    r"\]\s*[-+*/]?=[^=]|\.fill\(": "out = np.zeros(shape, like=x) before out[i] = x",
    r"\b[rc]_\[": "np.hstack or np.column_stack for np.r_ and np.c_",
    r"\bfull\(": "mg.full for np.full",
    r"scipy|stats|special|linalg": "np.* and mg.* functions, or an mg.Function, for SciPy's",
}
# How many marks a node keeps. Older ones belong to losses from several backward passes ago.
_KEPT = 4
# When the loss of the latest backward pass was finished.
_latest_loss = 0


@dataclass(eq=False)
class Cut:
    """One conversion. It concerns the ops recorded between `time` and `until`."""

    what: str
    line: Line
    time: int
    until: float = math.inf
    harmless: bool = False  # a backward pass has reached it, and was not fed by it

    def end(self, node: Node) -> float:
        """Once a leaf is updated, what was computed from its old values is a constant."""
        written_at = node.storage.written_at if isinstance(node, Leaf) else 0
        return min(self.until, written_at) if written_at > self.time else self.until

    def explain(self, caller: str, consequence: str) -> str:
        source = self.line.source()
        remedies = [fix for form, fix in _REMEDIES.items() if re.search(form, source)]
        return (
            f"{caller}: {self.what}, {consequence}:\n{self.line}\n"
            f"To keep the gradient, write {'; '.join(remedies or _REMEDIES.values())}.\n"
            "If the value is only logged, or is meant as a constant, convert x.item() or x.detach()."
        )


class CutError(TypeError):
    """A conversion inside a transform, refused on the spot."""


class Arguments(Operation):
    """Makes the nodes of a transform's arguments. While it runs, no thread may convert their results."""

    def __init__(self, caller: str, *, running: bool = True, needs_tape: bool = True) -> None:
        super().__init__("argument")
        run_waiting()  # so that no node from before the transform looks like one of its own
        self.caller, self.running, self.time = caller, running, tick()
        self.needs_tape = needs_tape  # a backward pass to these nodes may be still to come

    def start(self) -> None:
        """Its nodes are those from now on. Under `compile`, that may be well after it was made."""
        self.time = tick()


class Read(NamedTuple):
    node: Node
    implicit: bool


_collector: ContextVar[tuple[list[Read], bool] | None] = ContextVar("minigrad.reads", default=None)


@contextmanager
def collecting_reads(*, instead_of_marks: bool) -> Iterator[list[Read]]:
    """List the tracked tensors whose values leave the tape in this block, by any way."""
    reads: list[Read] = []
    token = _collector.set((reads, instead_of_marks))
    try:
        yield reads
    finally:
        _collector.reset(token)


def note_read(node: Node, converted_to: str | None, *, mark: bool = True) -> None:
    """The values at `node` leave the tape: on request, or implicitly, as they are `converted_to` a type."""
    if converted_to is not None and is_displaying():
        return
    if (collector := _collector.get()) is not None:
        reads, instead_of_marks = collector
        reads.append(Read(node, converted_to is not None))
        if instead_of_marks:
            return
    if converted_to is None or replaying.get() or not (sources := _unmarked_sources(node)):
        return
    cut = Cut(f"a tensor ({node.dtype}{list(node.shape)}) became {converted_to}", users_line(), tick())
    for source in sources:
        if isinstance(source.op, Arguments) and source.op.running:
            raise CutError(cut.explain(source.op.caller, "which cuts it from the derivative being taken"))
    for source in sources if mark else ():
        source.cuts = (*source.cuts[1 - _KEPT :], cut)


def _is_marked(node: Node) -> bool:
    return bool(node.cuts) and node.cuts[-1].end(node) == math.inf


def _unmarked_sources(start: Node) -> list[Node]:
    """`start` and what it depends on, short of earlier marks: a loop of conversions stays linear."""
    found, seen = [] if _is_marked(start) else [start], {start}
    for node in found:
        lasting = node.op.view  # a view of a leaf follows its updates
        if not lasting and (node.finished or (node.cuts and node.cuts[-1].harmless)):
            continue  # it belongs to an earlier step
        for parent, _, _ in node.edges:
            outdated = isinstance(parent, Leaf) and parent.storage.written_at > node.time and not lasting
            if parent not in seen and not outdated and not _is_marked(parent):
                seen.add(parent)
                found.append(parent)
    return found


def check_cuts(caller: str, roots: Sequence[Node], nodes: Iterable[Node]) -> None:
    """Raise if a conversion of something computed from `nodes` could have fed `roots`."""
    global _latest_loss
    _latest_loss = max(map(time_of, roots))
    if not (marks := [(cut, node) for node in nodes if node.cuts for cut in node.cuts]):
        return
    spans = sorted({(cut, cut.end(node)) for cut, node in marks}, key=lambda span: span[0].time)
    recent = history(roots, spans[0][0].time)
    entries = [node.time for node in reversed(recent) if node.op.takes_constants(node)]
    feeding = [cut for cut, end in spans if bisect.bisect(entries, cut.time) < bisect.bisect(entries, end)]
    # A later loss has a fresh start, after an error or after the logging of this one's parts. What was
    # computed straight from a leaf may be meant for that later loss.
    now = tick()
    for cut, node in marks:
        if feeding or node.edges:
            cut.until = min(cut.until, now)
        cut.harmless |= not feeding and cut.until >= now
    if feeding:
        consequence = "which has no gradient, before the loss was finished, and may have fed it"
        raise RuntimeError(feeding[0].explain(caller, consequence))


def check_unreached(caller: str, leaf: Node) -> None:
    """Raise if a conversion may have been a parameter's only way into the latest loss."""
    if _is_marked(leaf) and not (cut := leaf.cuts[-1]).harmless and cut.time < _latest_loss:
        cut.until = tick()
        raise RuntimeError(cut.explain(caller, "and a parameter behind it has got no gradient"))
