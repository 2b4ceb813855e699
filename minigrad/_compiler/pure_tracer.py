"""Tracing a function for `pure=True`: gradients in `.grad`, modules' modes and stateful calls included."""

from __future__ import annotations

import functools
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from minigrad._base.interrupts import contextmanager, setting
from minigrad._base.trees import map_tree
from minigrad._compiler import names, report
from minigrad._compiler.tracing import PlanTracer
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor
from minigrad._core.watching import Event
from minigrad._graph import raw_reads
from minigrad.autograd._gradients import accumulate
from minigrad.nn import Module


class Stateful:
    """A step's function, for a call that must keep its place among the others."""

    stateful = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, function.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def get_grad(tensor: Tensor) -> Tensor | None:
    return tensor._grad


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    tensor._grad = grad


def train(module: Module, mode: bool) -> None:
    vars(module)["training"] = mode


def _invoke(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _stand_in(x: Tensor) -> Tensor:
    """Another object for the same tensor, to tell the argument from a name that reaches it too."""
    twin: Any = object.__new__(type(x))
    twin._array, twin._node, twin._storage = x._array, x._current_node(), x._storage
    twin._view, twin._grad = x._view, x._grad
    if hasattr(x, "_leaf"):
        twin._leaf = x._leaf
    if hasattr(x, "__dict__"):
        twin.__dict__ = x.__dict__
    return twin  # type: ignore[no-any-return]


def _rebase(x: Tensor, bases: dict[Tensor, Tensor]) -> None:
    if x._view is not None and x._view.base in bases:
        x._view = x._view._replace(base=bases[x._view.base])


class PureTracer(PlanTracer):
    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.stand_ins = {x: _stand_in(x) for x in arguments}
        self.originals = {twin: x for x, twin in self.stand_ins.items()}
        for twin in self.originals:
            _rebase(twin, self.stand_ins)
        self.in_stateful = False
        self.handed: list[Tensor] = []  # given to stateful calls or returned by them, which may keep them
        # What the function read before it changed it: whether tensors have a `.grad`, and modules' modes.
        self.had_grad: dict[Tensor, bool] = {}
        self.modes: dict[int, tuple[Module, bool]] = {}
        self.changed: set[int] = set()
        self.modules: dict[int, Module] = {}  # those that it called
        self.given_modules: list[Module] = []

    def trace(self, function: Callable[..., Any]) -> list[Any]:
        """Call `function`, which takes the stand-ins and returns a list."""
        try:
            with _reporting_modes(self):
                result = self.run(function, list(self.originals), {})
        finally:
            for twin, x in self.originals.items():  # a recorded write gives a tensor another history
                x._node, x._view = twin._node, twin._view
                _rebase(x, self.originals)
        for x in tensors_in(result):
            _rebase(x, self.originals)
        for twin, x in self.originals.items():
            if id(twin) in (x._storage.aliases or ()):
                x._storage.add_aliases(x)
        return list(map(self._original, result))

    def _original(self, x: Any) -> Any:
        return self.originals.get(x, x) if isinstance(x, Tensor) else x

    def give_up(self, reason: str, *, retry: bool = False) -> None:
        if not self.in_stateful:
            super().give_up(report.without_internals(reason), retry=retry)

    def made(self, tensor: Tensor, here: bool) -> None:
        super().made(tensor, here)
        if self.in_stateful:  # such as an optimizer's state, which outlives the call
            self.new.pop(id(tensor), None)

    def origin(self, function: Any) -> tuple[str, str]:
        return report.place(), names.caller(function)

    def _kept(self, result: Any) -> bool:
        return False  # not while this holds the tape, whose nodes may hold tangents: see `_finish`

    def on_event(self, event: Event, detail: Any) -> None:
        if event == "tracking" and id(detail) in self.new:  # a leaf of its own, to take a gradient for
            if not self.inside:
                self.inside = True
                self._value(detail)
                self.inside = self.graph.problem is not None
        else:
            super().on_event(event, detail)

    def _finish(self, result: Any) -> None:
        if any(x.is_leaf and x.requires_grad and id(x) in self.new for x in tensors_in(result)):
            self.give_up("it returns a new leaf that requires gradients")
        super()._finish(result)
        self.nodes.clear()
        if super()._kept([result, self.handed]):
            gc.collect()
            if super()._kept([result, self.handed]):
                self.give_up("it keeps a tensor for later", retry=True)

    def on_module(self, proceed: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        self.modules[id(vars(module))] = module
        return super().on_module(proceed, module, args, kwargs)

    def on_stateful(self, proceed: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
        others = *args[1:], *kwargs.values()
        if not self.inside and any(callable(x) and not isinstance(x, Module) for x in others):
            self.give_up(f"it passes a closure to {function.__name__}")
        if self.inside:
            return proceed(function, args, kwargs)

        def run(_: Any, args: Any, kwargs: Any) -> Any:
            self.in_stateful = True
            try:
                return proceed(function, *map_tree(self._original, (args, kwargs)))
            finally:
                self.in_stateful = False
                for twin, x in self.originals.items():
                    raw_reads.GRAD.__set__(twin, raw_reads.GRAD.__get__(x))

        if function is accumulate.__wrapped__:  # type: ignore[attr-defined]
            # The tape knows a leaf's own tensor, and not its stand-in.
            args = [(self.stand_ins.get(leaf, leaf), g) for leaf, g in args[0]], *args[1:]
        result = self._record(run, Stateful(function), args, kwargs)
        if self.graph.problem is None:
            step = self.graph.steps[-1]
            step.draws = True  # which is to say that it gives something else each time
            self.fixed.difference_update(step.results)
            given = list(tensors_in((args, kwargs)))
            step.tracked = frozenset(self.values[id(x)] for x in given if x._node and not x._node.finished)
            self.handed += [*given, *tensors_in(result)]
        return result

    def grad_used(self, tensor: Tensor, grad: Tensor | None, assigned: bool) -> None:
        original = self._original(tensor)
        if assigned:
            self.changed.add(id(original))
        if self.inside:
            return
        if assigned:
            self.on_stateful(_invoke, set_grad, (tensor, grad), {})
            return
        if id(original) not in self.changed and id(tensor) not in self.new:
            self.had_grad.setdefault(original, grad is not None)
        self.on_stateful(_invoke, get_grad, (tensor,), {})


def _get_mode(module: Module) -> bool:
    mode: bool = vars(module).get("training", True)
    if (tracer := _current.get()) is not None and id(vars(module)) not in tracer.changed:
        tracer.modes.setdefault(id(vars(module)), (module, mode))
    return mode


def _set_mode(module: Module, mode: bool) -> None:
    if (tracer := _current.get()) is not None:
        tracer.changed.add(id(vars(module)))
        tracer.on_stateful(_invoke, functools.wraps(train)(functools.partial(train, module)), (mode,), {})
    train(module, mode)


_current: ContextVar[Any] = ContextVar("minigrad.pure_tracer", default=None)
_tracing: list[None] = []  # an item for each thread that is at it
_lock = threading.Lock()


@contextmanager
def _reporting_modes(tracer: PureTracer) -> Iterator[None]:
    """Any code may read a module's `training`, so for now that is a property, as in `raw_reads`."""
    with _lock:
        _tracing.append(None)
        Module.training = property(_get_mode, _set_mode)  # type: ignore[assignment]
    try:
        with setting(_current, tracer):
            yield
    finally:
        with _lock:
            _tracing.pop()
            if not _tracing:
                Module.training = True
