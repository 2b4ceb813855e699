"""The traces of one function, each with the conditions under which it holds."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minigrad._base.trees import containers
from minigrad._compiler import keys
from minigrad._compiler.plan import Plan
from minigrad._compiler.surroundings import Surroundings
from minigrad._core.operands import tensors_in
from minigrad._core.overflow import guarded, needing_guards
from minigrad._core.storage import tick
from minigrad._core.tape import history
from minigrad._core.tensor import Tensor, describe
from minigrad._graph import Graph, Tracer, reasons

MOST_TRACES = 32
# How often to trace again a function that changed its surroundings, as filling a cache does only once.
RETRIES = 2

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class GuardingTracer(Tracer):
    """Also notes the state of every module that runs."""

    follows_backward = False

    def __init__(self, roots: list[Any]) -> None:
        super().__init__()
        self.watched, self.before = roots, Surroundings(roots)

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = super().run(function, args, kwargs)
        # A replay builds its own containers, so a write to one would never reach the original.
        outside = {id(x) for x in containers((args, kwargs))} | {key[0] for key in self.before.seen}
        if any(isinstance(x, list | dict) and id(x) in outside for x in containers(result)):
            self.give_up("it returns a list or dict that it did not make")
        return result

    def _finish(self, result: Any) -> None:
        super()._finish(result)
        # Overflow guards depend on the whole tape, of which each subgraph's backward pass sees only a part.
        roots = filter(None, map(Tensor._current_node, tensors_in(result)))
        for node in needing_guards(history(roots, self.started_at)):
            if node in self.nodes:
                self.nodes[node].function = guarded(node.op)

    def watch(self, x: Any) -> None:
        self.watched.append(x)
        self.before.add(x)

    def on_module(self, proceed: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        self.watch(module)
        return super().on_module(proceed, module, args, kwargs)


class Entry:
    """One trace. With a `problem`, it only records that such calls run eagerly."""

    def __init__(self, tracer: GuardingTracer, arguments: keys.Arguments, forms: str, retries: int) -> None:
        after, before = Surroundings(tracer.watched), tracer.before
        if any(reasons.random_state(generator) != state for generator, state in before.generators):
            tracer.give_up(reasons.FOREIGN_DRAW)
        if before.iterators:
            tracer.give_up(f"it may advance an iterator, a {type(before.iterators[0]).__name__}")
        if not before.unchanged() or after.size != before.size:
            tracer.give_up("it changes an attribute, a global, a closure variable or a container", retry=True)
        graph = tracer.graph
        self.problem, self.forms, self.calls, self.used_at = graph.problem, forms, 1, tick()
        self.graph: Graph | None = None if self.problem else graph
        self._plan: Plan | None = None
        self.retries = retries if tracer.worth_retrying else 0
        self.surroundings = Surroundings([]) if tracer.worth_retrying else after
        live = set() if self.problem else {x for step in graph.live_steps() for x in step.operands}
        captured = {id(tensor): tensor for x, tensor in graph.captured.items() if x in live}
        captured |= {id(graph.captured[x]): graph.captured[x] for x in graph.outputs if x in graph.captured}
        self.tensors = list((self.surroundings.tensors | captured).values())
        self.tensor_forms = list(map(keys.form, self.tensors))
        # The trace cannot tell an argument from the same tensor reached by another name.
        self.pinned = [(i, x) for i, x in enumerate(arguments.tensors) if id(x) in self.surroundings.tensors]
        writes = not self.problem and any(step.writes for step in graph.steps)
        self.sharing = keys.sharing([*arguments.tensors, *self.tensors]) if writes else None

    def holds(self, inputs: Sequence[Tensor]) -> bool:
        return (
            self.surroundings.unchanged()
            and list(map(keys.form, self.tensors)) == self.tensor_forms
            and all(inputs[i] is x for i, x in self.pinned)
            and (self.sharing is None or keys.sharing([*inputs, *self.tensors]) == self.sharing)
        )

    @property
    def plan(self) -> Plan:
        """Made when first wanted, since many traces are never used again."""
        if self._plan is None:
            with _lock:
                if self.graph is not None:
                    self._plan, self.graph = Plan(self.graph), None
        assert self._plan is not None
        return self._plan


class Cache:
    """Entries by key. Readers need no lock, since the table is replaced and never changed."""

    def __init__(self) -> None:
        self.table: dict[Hashable, tuple[Entry, ...]] = {}

    def find(self, key: Hashable, inputs: Sequence[Tensor]) -> Entry | None:
        for entry in self.table.get(key, ()):
            if entry.holds(inputs):
                entry.used_at = tick()
                return entry
        return None

    def entries(self) -> list[Entry]:
        return [entry for entries in self.table.values() for entry in entries]

    def add(self, key: Hashable, entry: Entry, replacing: Entry | None) -> None:
        with _lock:
            pairs = [(k, old) for k, entries in self.table.items() for old in entries if old is not replacing]
            pairs.sort(key=lambda pair: -pair[1].used_at)
            table: dict[Hashable, tuple[Entry, ...]] = {}
            for k, kept in [(key, entry), *pairs[: MOST_TRACES - 1]]:
                table[k] = (*table.get(k, ()), kept)
            self.table = table


def describe_call(tensors: Sequence[Tensor], recording: bool) -> str:
    shown = [f"{describe(x)} on {x.device}" + " with grad" * x.requires_grad for x in tensors[:6]]
    return f"({', '.join(shown + ['...'] * (len(tensors) > 6))})" + " under no_grad" * (not recording)
