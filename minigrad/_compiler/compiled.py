"""`mg.compile`, and the callables that it returns."""

from __future__ import annotations

import functools
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from minigrad._base import dispatch
from minigrad._compiler import report
from minigrad._compiler.lazy.cache import Cache
from minigrad._compiler.lazy.eligible import reacts_to_floating_point
from minigrad._compiler.lazy.regions import Transforming
from minigrad._compiler.lazy.session import Session
from minigrad._compiler.plan import ERRSTATE
from minigrad._compiler.pure import Pure
from minigrad._core.autocast import Autocast
from minigrad._core.deferral import undeferred
from minigrad._core.journal import open_journals, replaying
from minigrad._core.tape import ModuleCall, module_call
from minigrad._core.tensor import Tensor
from minigrad._core.watching import watchers
from minigrad._graph import active_tracer
from minigrad.nn import Module
from minigrad.nn._module.wrappers import Wrapper

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Model = TypeVar("Model", bound=Module)

# The latest state of `np.errstate` that was found to ask for nothing but warnings.
_harmless: Any = None


def _reason_to_wait() -> str | None:
    """Why calls have to be eager for now, whatever the function."""
    global _harmless
    for watcher in watchers.get():
        if not isinstance(watcher, Autocast | Session):
            return "something, such as the profiler or a transform, was watching each op"
    if open_journals.get() or replaying.get():
        return "checkpoint needs both of its runs to record the same ops"
    if dispatch.current().log is not None:
        return "the choice of kernels was being logged"
    if (errstate := ERRSTATE.get()) is not _harmless:
        if reacts_to_floating_point():
            return "np.errstate was set to raise"
        _harmless = errstate
    return None


class Compiled(Generic[Parameters, Result]):
    """A function whose ops run together, as `mg.compile` describes."""

    def __init__(self, function: Callable[Parameters, Result], pure: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._pure, self._cache = Pure(function, self._name) if pure else None, Cache()
        self._is_module = isinstance(function, Module)
        self._is_pure_function = pure and not self._is_module
        self._eager: Counter[str] = Counter()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        home: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        found: Any = functools.reduce(lambda scope, part: getattr(scope, part, None), name.split("."), home)
        return name if found is self else (Compiled, (self._function, self._pure is not None))

    def __repr__(self) -> str:
        return f"mg.compile({self._function!r}{', pure=True' * (self._pure is not None)})"

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        outer, pure, size = watchers.get(), self._pure, 0
        if self._is_pure_function and not (outer or _reason_to_wait()):
            return pure.call(args, kwargs)  # type: ignore[no-any-return, union-attr]
        if outer and (active_tracer() is not None or (pure is None and isinstance(outer[-1], Session))):
            return self._function(*args, **kwargs)  # it becomes part of its caller's work
        if pure is None:
            for x in args:
                if isinstance(x, Tensor):
                    size += x.size
            size = size.bit_length()
        paused = pure is None and self._cache.is_paused(size)
        if reason := "compiling would gain nothing" if paused else _reason_to_wait():
            self._eager[reason] += 1
            return self._function(*args, **kwargs)
        if pure is None:
            return self._defer(outer, size, args, kwargs)  # type: ignore[no-any-return]
        return self._call_pure(pure, args, kwargs)  # type: ignore[no-any-return]

    def _module_call(self) -> ModuleCall | None:
        """For `mg.draw`, which shows each node inside its module."""
        module, outer = self._function, module_call.get()
        return (weakref.ref(module), type(module), outer) if self._is_module else outer

    def _call_pure(self, pure: Pure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        token = module_call.set(self._module_call())
        try:
            return undeferred(pure.call, args, kwargs)
        finally:
            module_call.reset(token)

    def _defer(self, outer: tuple[Any, ...], size: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        session = Transforming(self._cache, self._module_call())
        try:
            watchers.set(session.alone if session.alone and not outer else (*outer, session))
            result = self._function(*args, **kwargs)
            returned = True  # noqa: F841  (`report` looks for it)
            session.pending.run()
            session.close()
        except BaseException as error:  # `finally` could itself be cut short
            pending = session.pending
            session.close()
            if isinstance(error, Exception):  # after Ctrl-C the ops go on waiting, until something needs them
                pending.run()
            raise
        self._cache.note_call(session, size)
        return result

    def explain(self) -> str:
        """Which lines were compiled and into what, and where and why the work was split."""
        if self._pure is not None:
            return report.explain_traces(self._name, self._pure.traces(), self._eager)
        cache = self._cache
        return report.explain_stretches(self._name, list(cache.stretches), cache.calls, self._eager)


class _Decorator(Protocol):
    @overload
    def __call__(self, target: Model, /) -> Model: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[Parameters, Result], /) -> Compiled[Parameters, Result]: ...


_ABSENT: Any = object()


@overload
def compile(function_or_module: Model, /, *, pure: bool = False) -> Model: ...  # type: ignore[overload-overlap]
@overload
def compile(
    function_or_module: Callable[Parameters, Result], /, *, pure: bool = False
) -> Compiled[Parameters, Result]: ...
@overload
def compile(*, pure: bool = False) -> _Decorator: ...
def compile(function_or_module: Any = _ABSENT, /, *, pure: bool = False) -> Any:
    """A faster version of a function or module, with the same values, dtypes, gradients and side effects.

    Its Python runs in every call, but its ops wait until a value is needed, and then run as one program with
    fused kernels. That takes in `backward()` and `mg.grad`, so it can be a whole training step. The body of a
    `scan` runs only once a call.

    With `pure=True` you vouch that the ops depend only on the arguments, the tensors that the function reads
    and its modules' modes. Later calls then skip the Python, and what cannot be traced raises a TypeError.

    `.explain()` on the result says what was compiled. A compiled module shares its parameters, buffers and
    mode with the original.
    """
    if not isinstance(pure, bool):
        raise TypeError(f"compile: pure must be True or False, got {pure!r}")
    again = functools.partial(compile, pure=True) if pure else compile
    if (target := function_or_module) is _ABSENT:
        return again
    wrapping = target._wrapping if isinstance(target, Wrapper) else None
    if isinstance(compiled := wrapping.call if wrapping else target, Compiled):
        return target if compiled._pure is not None or not pure else again(compiled._function)
    if isinstance(target, type) or not callable(target):
        got = f"the class {target.__name__}" if isinstance(target, type) else type(target).__name__
        raise TypeError(f"compile: expected a function or an instance of nn.Module, got {got}")
    if not isinstance(target, Module):
        return Compiled(target, pure)
    return target._called_through(again, Compiled(target, pure), "explain")
