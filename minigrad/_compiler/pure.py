"""`pure=True`: a function is traced once for each kind of call, and its Python is skipped after that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from operator import is_
from typing import Any

from minigrad._base import dispatch
from minigrad._base.trees import containers, flatten
from minigrad._base.warn_once import warn
from minigrad._compiler import keys, report
from minigrad._compiler.checking import require_same, signature
from minigrad._compiler.plan import Plan
from minigrad._compiler.pure_tracer import PureTracer
from minigrad._core.modes import recording
from minigrad._core.storage import tick
from minigrad._core.tensor import Tensor
from minigrad._core.watching import watchers
from minigrad._graph import Value
from minigrad._graph.interpreter import Diverged
from minigrad.nn import Module

MOST_TRACES = 32


class Trace:
    """A plan, and all that it counts on besides the forms of the arguments."""

    def __init__(self, tracer: PureTracer, structure: Any, tensors: Sequence[Tensor]) -> None:
        graph = tracer.graph
        self.title, self.calls, self.used_at = report.describe_call(tensors), 1, tick()
        self.signature = signature(graph) if dispatch.current().check else None
        self.captured = list(graph.captured.values())
        self.forms = list(map(keys.form, self.captured))
        positions = {x: i for i, x in enumerate(tensors)}
        self.pinned = [(positions[x], x) for x in self.captured if x in positions]
        self.had_grad: list[tuple[Any, bool]] = [
            (positions.get(x, x), had) for x, had in tracer.had_grad.items()
        ]
        self.modes = [(vars(module), mode) for module, mode in tracer.modes.values()]
        # Also of the modules that were never called, such as a `ParameterList`, or an argument.
        roots = (*tracer.modules.values(), *tracer.given_modules)
        self.owners = list({id(vars(x)): vars(x) for root in roots for x in root.modules()}.values())
        for attributes in self.owners:
            attributes.setdefault("training", True)  # so that `train()` adds no attribute
        self.sizes = list(map(len, self.owners))
        members = [
            (attributes, name, x)
            for attributes in self.owners
            for name, x in attributes.items()
            if x is None or isinstance(x, Tensor | Module)
        ]
        self.members = tuple(zip(*members, strict=True))
        self.hookless = [vars(module) for module in tracer.modules.values()]
        writes = any(step.writes for step in graph.steps if not hasattr(step.function, "stateful"))
        self.sharing = keys.sharing([*tensors, *self.captured]) if writes else None
        self.unconditional = not (self.captured or self.had_grad or self.modes or self.owners or writes)

        self.plan, self.structure = Plan(tracer), structure
        self.run = self.plan.direct or self.plan
        # The result's leaves, with None for each tensor.
        self.leaves = [None if type(x) is Value else x for x in graph.result]
        self.build: Callable[[list[Tensor]], Any] = self._build
        if not any(x is not None for x in self.leaves):
            if structure.kind == "leaf":
                self.build = list.pop
            elif structure.model is tuple and all(x.kind == "leaf" for x in structure.children.values()):
                self.build = tuple
            else:
                self.build = structure.unflatten

    def _build(self, tensors: list[Tensor]) -> Any:
        found = iter(tensors)
        return self.structure.unflatten([next(found) if x is None else x for x in self.leaves])

    def holds(self, tensors: list[Tensor]) -> bool:
        if list(map(keys.form, self.captured)) != self.forms:
            return False
        if list(map(len, self.owners)) != self.sizes:
            return False
        if self.members and not all(map(is_, map(dict.get, *self.members[:2]), self.members[2])):
            return False
        for attributes, mode in self.modes:
            if attributes.get("training", True) != mode:
                return False
        for attributes in self.hookless:
            if (hooks := attributes.get("_call_hooks")) is not None and any(hooks.slots):
                return False
        for x, had in self.had_grad:
            if ((tensors[x] if type(x) is int else x)._grad is not None) != had:
                return False
        for position, x in self.pinned:
            if tensors[position] is not x:
                return False
        return self.sharing is None or keys.sharing([*tensors, *self.captured]) == self.sharing


class Pure:
    """Readers need no lock, since the table is replaced and never changed."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.table: dict[Hashable, tuple[Trace, ...]] = {}
        self.misses = 0
        self.kept_a_tensor = False

    def traces(self) -> list[Trace]:
        return [trace for traces in self.table.values() for trace in traces]

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        settings = dispatch.current()
        key: list[Any] = [recording.get(), settings, watchers.get()]  # only autocast is watching
        tensors: list[Tensor] = []
        keys.describe((args, kwargs) if kwargs else args, key, tensors)
        if kwargs:
            key.append(None)
        every = tensors
        if len(tensors) > 1 and len({*tensors}) < len(tensors):  # one tensor may be several arguments
            positions = {x: i for i, x in enumerate(dict.fromkeys(tensors))}
            key += map(positions.__getitem__, tensors)
            tensors = list(positions)
        for trace in self.table.get(tuple(key), ()):
            if trace.unconditional or trace.holds(tensors):
                trace.calls, trace.used_at, self.misses = trace.calls + 1, tick(), 0
                if settings.check:
                    return self._checked(trace, args, kwargs, every, tensors)
                try:
                    return trace.build(copy_context().run(trace.run, tensors))
                except Diverged as error:
                    self.table = {}
                    raise RuntimeError(report.refusal(self.name, str(error))) from None
        tracer, structure, leaves = self._trace(args, kwargs, every, tensors)
        if tracer.graph.problem is None:
            self._add(tuple(key), Trace(tracer, structure, tensors))
        return structure.unflatten(leaves)

    def _trace(self, args: Any, kwargs: Any, every: list[Tensor], tensors: list[Tensor]) -> Any:
        tracer, structures = PureTracer(tensors), []
        leaves, structure = flatten((args, kwargs))
        owner = getattr(self.function, "__self__", None)
        tracer.given_modules = [x for x in (owner, *leaves) if isinstance(x, Module)]
        stand_ins = (tracer.stand_ins[x] for x in every)
        given = structure.unflatten(
            [next(stand_ins) if isinstance(x, Tensor) or keys.is_numeric_array(x) else x for x in leaves]
        )

        def call(*_: Tensor) -> list[Any]:
            before = _contents(given)
            leaves, structure = flatten(self.function(*given[0], **given[1]))
            if _contents(given) != before:
                tracer.give_up("it changes a list or dict that it was given")
            structures.append(structure)
            return leaves

        results = tracer.trace(call)
        # A table that is filled on first use is kept only once.
        if (problem := tracer.graph.problem) is not None and (
            self.kept_a_tensor or not tracer.worth_retrying
        ):
            raise TypeError(report.refusal(self.name, problem))
        self.kept_a_tensor = problem is not None
        return tracer, structures[0], results

    def _checked(self, trace: Trace, args: Any, kwargs: Any, every: Any, tensors: list[Tensor]) -> Any:
        """Run the Python after all, and raise if it does not do what the trace does."""
        replayed = copy_context().run(trace.plan, tensors) if trace.plan.repeatable else None
        tracer, structure, leaves = self._trace(args, kwargs, every, tensors)
        if tracer.graph.problem is None:
            require_same(self.name, trace.signature, signature(tracer.graph), replayed, leaves)
        return structure.unflatten(leaves)

    def _add(self, key: Hashable, trace: Trace) -> None:
        self.misses += 1
        if self.misses == MOST_TRACES:
            warn(
                f"mg.compile({self.name}, pure=True) was traced in each of its last {MOST_TRACES} calls. "
                "Pass numbers that change as 0-d tensors, and the same objects and shapes each time."
            )
        pairs = sorted(
            ((k, old) for k, olds in self.table.items() for old in olds), key=lambda p: -p[1].used_at
        )
        table: dict[Hashable, tuple[Trace, ...]] = {}
        for k, kept in [(key, trace), *pairs[: MOST_TRACES - 1]]:
            table[k] = (*table.get(k, ()), kept)
        self.table = table


def _contents(tree: Any) -> list[list[int]]:
    return [list(map(id, (*x, *x.values()) if isinstance(x, dict) else x)) for x in containers(tree)]
