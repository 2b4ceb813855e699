"""`mg.compile`, and the callables that it returns."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from minigrad._base.trees import containers, leaves, map_tree
from minigrad._compiler import keys, report
from minigrad._compiler.cache import MOST_TRACES, RETRIES, Cache, Entry, GuardingTracer, describe_call
from minigrad._core.autocast import Autocast
from minigrad._core.journal import open_journals, replaying
from minigrad._core.modes import recording
from minigrad._core.tape import module_call
from minigrad._core.watching import watchers
from minigrad._graph import active_tracer
from minigrad._graph.interpreter import Diverged
from minigrad.nn import Module
from minigrad.nn._module.wrappers import Wrapper

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Model = TypeVar("Model", bound=Module)


def _reason_to_wait() -> str | None:
    """Why calls have to be eager for now, whatever the function."""
    for watcher in watchers.get():
        if not isinstance(watcher, Autocast):
            return f"{type(watcher).__name__} was watching each op"
    if open_journals.get() or replaying.get():
        return "checkpoint needs both of its runs to record the same ops"
    if "raise" in np.geterr().values():
        return "np.errstate was set to raise"
    return None


def _call_with_tensors(call: Callable[..., Any], given: Any) -> Any:
    """`call(*given)` with tensors for arrays. What it does to the containers is done to the caller's own."""
    made: dict[int, Any] = {}
    converted = map_tree(lambda x: made.setdefault(id(x), keys.arrays_as_tensors(x)), given)
    copies, originals = keys.snapshot(converted), containers(given)
    try:
        return call(*converted)
    finally:
        for original, (twin, items) in zip(originals, copies, strict=False):
            if keys.differs(twin, items):
                before = dict(zip(map(id, items), keys.items_of(original), strict=False))
                if isinstance(twin, dict):
                    original.clear()
                    original.update({name: before.get(id(x), x) for name, x in twin.items()})
                else:
                    original[:] = [before.get(id(x), x) for x in twin]


class Compiled(Generic[Parameters, Result]):
    """A function that is traced in its first call with each kind of arguments, and replayed after that."""

    # Kept out of the attributes, where a function that names this one would take them for its own state.
    __slots__ = ("__dict__", "__weakref__", "_cache", "_eager", "_misses")

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._cache, self._misses = Cache(), 0
        self._eager: Counter[str] = Counter()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        home: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        found: Any = functools.reduce(lambda scope, part: getattr(scope, part, None), name.split("."), home)
        return name if found is self else (Compiled, (self._function,))

    def __repr__(self) -> str:
        return f"mg.compile({self._function!r})"

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if any(keys.arrays_as_tensors(x) is not x for x in leaves((args, kwargs))):
            return _call_with_tensors(self._call, (args, kwargs))  # type: ignore[no-any-return]
        return self._call(args, kwargs)  # type: ignore[no-any-return]

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (tracer := active_tracer()) is not None:  # it becomes part of the caller's trace
            if isinstance(tracer, GuardingTracer):
                tracer.watch(self._function)
            return self._function(*args, **kwargs)
        if (reason := _reason_to_wait()) is not None:
            return self._run_eagerly(reason, args, kwargs)
        try:
            arguments = keys.Arguments(args, kwargs)
        except keys.Unkeyable as error:
            reason = str(error)
        if reason is not None:
            return self._run_eagerly(reason, args, kwargs)
        key = arguments.key, recording.get(), tuple([state.key for state in watchers.get()])  # type: ignore[attr-defined]
        entry = self._cache.find(key, arguments.tensors)
        if entry is None or entry.retries:
            return self._trace(key, arguments, entry, args, kwargs)
        self._misses = 0
        entry.calls += 1
        if entry.problem is None:
            try:
                return self._replay(entry, arguments.tensors)
            except Diverged as error:
                entry.problem = str(error)
                if not entry.plan.repeatable:
                    error.add_note("mg.compile could not finish this call. Such calls will now run eagerly.")
                    raise
        return self._function(*args, **kwargs)

    def _replay(self, entry: Entry, tensors: Any) -> Any:
        if not isinstance(module := self._function, Module):
            return entry.plan(tensors)
        token = module_call.set((weakref.ref(module), type(module), module_call.get()))  # for `mg.draw`
        try:
            return entry.plan(tensors)
        finally:
            module_call.reset(token)

    def _run_eagerly(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._eager[reason] += 1
        return self._function(*args, **kwargs)

    def _trace(
        self, key: Any, arguments: keys.Arguments, failed: Entry | None, args: Any, kwargs: Any
    ) -> Any:
        self._misses += 1
        if self._misses > MOST_TRACES and self._misses % MOST_TRACES:
            reason = "its arguments, or the attributes and globals that it names, were new in every call"
            return self._run_eagerly(reason, args, kwargs)
        forms = describe_call(arguments.tensors, recording.get())
        given = keys.snapshot((args, kwargs))
        tracer = GuardingTracer([self._function, *arguments.objects])
        result = tracer.run(self._function, args, kwargs)
        if any(keys.differs(container, items) for container, items in given):
            tracer.give_up("it changes a list, dict or set that it was given")
        retries = RETRIES if failed is None else failed.retries - 1
        self._cache.add(key, Entry(tracer, arguments, forms, retries), failed)
        return result

    def explain(self) -> str:
        """For each trace: why it runs eagerly, or what was fused and the source of its kernels."""
        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        return report.explain(name, self._cache.entries(), self._eager)


@overload
def compile(function_or_module: Model, /) -> Model: ...  # type: ignore[overload-overlap]
@overload
def compile(function_or_module: Callable[Parameters, Result], /) -> Compiled[Parameters, Result]: ...
def compile(function_or_module: Any, /) -> Any:
    """A faster version of a function or module, with the same values, dtypes and gradients.

    The first call with each kind of arguments runs eagerly and is traced. Later ones skip the Python code and
    any dead or repeated work, and run each chain of elementwise ops as one generated kernel. What cannot be
    traced keeps running eagerly, and `.explain()` on the result says why.

    A compiled module shares its parameters, buffers and mode with the original.
    """
    target = function_or_module
    if isinstance(target._wrapping.call if isinstance(target, Wrapper) else target, Compiled):
        return target
    if isinstance(target, type) or not callable(target):
        got = f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
        raise TypeError(f"compile: expected a function or an instance of nn.Module, got {got}")
    if not isinstance(target, Module):
        return Compiled(target)
    return target._called_through(compile, Compiled(target), "explain")
