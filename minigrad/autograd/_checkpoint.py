"""Trading time for memory: drop what a function saved, and compute it again during backward.

The function's nodes stay on the tape, and only their saved values come from the second run. So parameters
that it closes over, `autograd.grad`, `stream_grads` and higher orders all work as usual.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from minigrad._base.devices import is_array
from minigrad._base.trees import map_tree
from minigrad._core.copy_on_write import protect
from minigrad._core.deferral import run_waiting, undeferred
from minigrad._core.journal import Journal, open_journals, replaying
from minigrad._core.modes import recording
from minigrad._core.operands import tensors_in
from minigrad._core.storage import keep, tick
from minigrad._core.tape import Deferred, Leaf, Node, Saved, history
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import watchers
from minigrad.autograd._fingerprint import Fingerprint
from minigrad.random import _streams


def checkpoint(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for backward and recomputing the rest.

    The second run draws the same random numbers, and leaves buffers as it found them. With no arguments
    this is a decorator, and a module that it wraps is still that module, with the same parameters and mode.
    """
    if not callable(function):
        raise TypeError(f"checkpoint: takes a function or module first, got {type(function).__name__}")
    if args or kwargs:
        return _run(function, args, kwargs)
    if hasattr(type(function), "_called_through"):
        return function._called_through(checkpoint, lambda *a, **k: _run(function, a, k))  # type: ignore[attr-defined]
    return functools.wraps(function, updated=())(lambda *a, **k: _run(function, a, k))


def _run(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    # Forward mode would have to drop the same nodes in both runs, and keeps no more than it must anyway.
    # Batched tensors do not last until a second run.
    if not recording.get() or not all(w.allows_checkpoints for w in watchers.get()):
        return function(*args, **kwargs)
    run_waiting()  # both runs have to leave the same nodes on the tape
    return undeferred(_run_first, function, args, kwargs)


def _run_first(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    segment, start = _Segment(function, args, kwargs), tick()
    with segment.journal.open(), _streams._recording() as segment.draws:
        result = function(*args, **kwargs)
    segment.take_over(result, start)
    return result


def _nodes(result: Any, start: int) -> list[Node]:
    roots = filter(None, map(Tensor._current_node, tensors_in(result)))
    return [node for node in history(roots, start) if node.time > start]


def _saves(node: Node) -> bool:
    """Whether the node holds arrays, or belongs to a checkpoint inside this one."""
    return bool(node.storages) or isinstance(node.saved, Deferred)


def _frozen(value: Any) -> Any:
    """An argument as it is now: later changes give it no other history."""
    if isinstance(value, Tensor):
        array, storage = keep(value._array, value._storage)
        return wrap(array, value._current_node(), storage)
    return value.copy() if is_array(value) else value


class _Segment:
    """One call. Its nodes point here and nothing here points at them, so there is no cycle."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.function, self.arguments = function, map_tree(_frozen, (args, kwargs))
        self.context, self.journal = contextvars.copy_context(), Journal()
        self.draws: _streams.Record = {}
        self.recomputed: dict[int, Any] | None = None

    def take_over(self, result: Any, start: int) -> None:
        nodes = _nodes(result, start)
        saving = list(filter(_saves, nodes))
        self.fingerprint, self.finished_at = Fingerprint(result, saving), tick()
        changed = self.journal.changed()
        given = [x for x in tensors_in(self.arguments) if x._storage not in changed]
        self.given = protect({x: x._array for x in given}, {x: x._storage for x in given})
        self.reads = [edge[0].storage for node in nodes for edge in node.edges if isinstance(edge[0], Leaf)]
        # Any node sets off the second run, so it comes before `stream_grads` gives out a parameter. Views are
        # left alone, since one that catches up with its base makes nodes in the first run only.
        for node in nodes if saving else ():
            if node.saved is not None and node.edges and not _saves(node) and not getattr(node.op, "view", 0):
                node.saved = Deferred(functools.partial(self._after_recomputing, node.saved))
        for position, node in enumerate(saving):
            node.saved = Deferred(functools.partial(self._saved, position))
        self.journal.forget_dead()

    def _after_recomputing(self, saved: Saved | Deferred) -> Saved | Deferred:
        self._recompute_once()
        return saved

    def _saved(self, position: int) -> Any:
        return self._recompute_once().pop(position)

    def _recompute_once(self) -> dict[int, Any]:
        if self.recomputed is None:
            self.recomputed = self.context.copy().run(self._recompute)
            del self.function, self.arguments, self.given, self.journal
        return self.recomputed

    def _recompute(self) -> dict[int, Any]:
        if any(s.written_at > self.finished_at for s in set(self.reads) - self.journal.changed()):
            raise RuntimeError(
                f"backward: a parameter of checkpoint({self.name}) was changed in place after the call, so "
                "it cannot be run again. Change a copy instead, or run backward before the change."
            )
        for x, array in self.given.items():
            x._array, x._storage = array, self.given.storages[x]
        open_journals.set(())
        replaying.set(True)
        args, kwargs = map_tree(_frozen, self.arguments)
        with self.journal.rewound(), _streams._replaying(self.draws):
            start = tick()
            result = self.function(*args, **kwargs)
            saving = list(filter(_saves, _nodes(result, start)))
            if not self.fingerprint.matches(Fingerprint(result, saving)):
                raise RuntimeError(
                    f"backward: checkpoint({self.name}) gave another result when it was run again. It must "
                    "depend only on its arguments, parameters and buffers, and use mg.random for chance."
                )
        return {position: node.saved for position, node in enumerate(saving)}
