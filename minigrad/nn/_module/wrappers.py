"""Wrapping a module's call, as `mg.compile` and `mg.checkpoint` do, without hiding the module."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from minigrad._base.trees import map_tree
from minigrad.nn._module.hooks import Hookable
from minigrad.nn._module.parameter import Parameter


class Wrapping(NamedTuple):
    module: Any
    # The public function that made the wrapper, which a copy is made with too.
    wrap: Callable[[Any], Any]
    call: Callable[..., Any]


class Wrapper:
    """The first base of a wrapped module's class. The second is the class of the module."""

    __slots__ = ()
    _wrapping: Wrapping

    def __init_subclass__(cls) -> None:
        """A user's own, which may fill a registry, must not run."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapping.call(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._wrapping.wrap, (self._wrapping.module,)

    def __copy__(self) -> Any:
        return self._wrapping.wrap(copy.copy(self._wrapping.module))

    def __deepcopy__(self, memo: Any) -> Any:
        return self._wrapping.wrap(copy.deepcopy(self._wrapping.module, memo))


@functools.cache
def _wrapper_class(base: Any, methods: tuple[str, ...]) -> Any:
    members = {
        "__slots__": ("_wrapping",),
        "__module__": base.__module__,
        "__new__": lambda cls, *args, **kwargs: base(*args, **kwargs),  # as in `type(model)(...)`
        **{name: property(lambda self, name=name: getattr(self._wrapping.call, name)) for name in methods},  # type: ignore[misc]
    }
    return type(base)(base.__name__, (Wrapper, base), members)


def wrapped(wrapping: Wrapping, *methods: str) -> Any:
    """An instance of the module's class that shares its attributes, and has the call's `methods` too."""
    inner = wrapping.module
    while isinstance(inner, Wrapper):
        inner = inner._wrapping.module
    wrapper = object.__new__(_wrapper_class(inner.__class__, methods))
    object.__setattr__(wrapper, "__dict__", vars(inner))
    object.__setattr__(wrapper, "_wrapping", wrapping)
    return wrapper


def identity(module: Any) -> int:
    """What a module and its wrappers have in common."""
    return id(vars(module))


def module_behind(function: Any) -> Any:
    """The module that a `partial` or a decorated function calls, as `mg.no_grad()(module)` does, or None."""
    decorated = False
    while not isinstance(function, Hookable | None):
        if isinstance(function, MethodType):  # on its own it is a callback, and its module is someone else's
            return function.__self__ if decorated and isinstance(function.__self__, Hookable) else None
        inner = getattr(function, "__dict__", {}).get("__wrapped__")
        if inner is function:
            return None
        decorated = decorated or inner is not None
        function = function.func if isinstance(function, functools.partial) else inner
    return function


def with_closures(state: Any, members: Iterable[tuple[str, Any]]) -> Any:
    """A module's state for copying. `deepcopy` shares functions, which would keep the original's weights."""
    if isinstance(state, tuple):  # with slots
        return with_closures(state[0], members), state[1]

    def marked(x: Any) -> Any:
        return _Closure(x) if isinstance(x, FunctionType) and _has_weights(x) else x

    names = {name.partition(".")[0] for name, x in members if marked(x) is not x}
    return state and state | {name: map_tree(marked, state[name]) for name in names & state.keys()}


class _Closure(functools.partial[Any]):
    def __deepcopy__(self, memo: Any) -> Any:
        return _rebound(self.func, memo)


def _cells(function: FunctionType) -> dict[int, Any]:
    filled = {}
    for number, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):
            filled[number] = cell.cell_contents
    return filled


def _has_weights(x: Any, inside: tuple[Any, ...] = ()) -> bool:
    if isinstance(x, FunctionType) and x not in inside:
        held = [*_cells(x).values(), *(x.__defaults__ or ()), *(x.__kwdefaults__ or {}).values()]
        return any(_has_weights(item, (*inside, x)) for item in held)
    return isinstance(x, Parameter) or module_behind(x.__self__ if type(x) is MethodType else x) is not None


def _rebound(x: Any, memo: Any) -> Any:
    """`x`, referring to the copies of its modules and parameters."""
    if id(x) in memo or not _has_weights(x):
        return memo.get(id(x), x)
    if not isinstance(x, FunctionType):
        return copy.deepcopy(x, memo)
    cells, changing = list(x.__closure__ or ()), {n: v for n, v in _cells(x).items() if _has_weights(v)}
    closure = tuple(CellType() if n in changing else cell for n, cell in enumerate(cells))
    twin = memo[id(x)] = FunctionType(x.__code__, x.__globals__, closure=closure)
    functools.update_wrapper(twin, x)
    for number, value in changing.items():
        closure[number].cell_contents = _rebound(value, memo)
    held = x.__defaults__, x.__kwdefaults__, vars(x)
    twin.__defaults__, twin.__kwdefaults__, twin.__dict__ = map_tree(lambda v: _rebound(v, memo), held)
    return twin
