"""Surviving Ctrl-C, which Python raises between any two steps of the main thread.

Work that must not stop halfway runs `uninterrupted`. A block that sets a mode has a `guarded_exit`.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, at several times the cost
import contextlib
import functools
import importlib
import operator
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from types import FrameType, ModuleType
from typing import Any, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])


class uninterrupted:
    """One `with` block, at whose end Ctrl-C reaches the handler that the program had.

    `insist` lets a second Ctrl-C through at once, for a user's code, which may never end.
    """

    def __init__(self, *, insist: bool = False) -> None:
        self._insist = insist
        self._handler: Any = None
        self._held: list[FrameType | None] = []

    def __enter__(self) -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if callable(handler) and (type(handler) is not uninterrupted or handler._insist):
            self._handler = handler
            try:
                _signal.signal(_signal.SIGINT, self)
            except ValueError:  # not the main thread, so signals never come here
                self._handler = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._held.append(frame)
        if self._insist and len(self._held) > 1:
            self.__exit__()

    def __exit__(self, *exception: object) -> None:
        if (handler := self._handler) is not None:
            _signal.signal(_signal.SIGINT, handler)
            self._handler = None
            while self._held:
                handler(_signal.SIGINT, self._held.pop(0))


def _release_in_child() -> None:
    """The thread that would end the block may not have come along."""
    while type(block := _signal.getsignal(_signal.SIGINT)) is uninterrupted:
        block._held.clear()
        block.__exit__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_in_child)


def atomic(function: Method, *, insist: bool = False) -> Method:
    """`function`, run `uninterrupted`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with uninterrupted(insist=insist):
            return function(*args, **kwargs)

    return cast(Method, call)


def import_module(name: str) -> ModuleType:
    """Import on first use. A package whose import was cut short often cannot be imported again."""
    with contextlib.nullcontext() if name in sys.modules else uninterrupted():
        return importlib.import_module(name)


class _Exit:
    """The end of one `with` block, and the modes from before it began."""

    def __init__(self, method: Callable[..., Any], manager: Any) -> None:
        self.method, self.manager, self.before = method, manager, copy_context()

    def __call__(self, *exception: Any) -> Any:
        # `tuple` does nothing, and runs no Python for an interrupt to be lost in.
        try:
            result = self.method(self.manager, *exception)
        except Exception:
            self.rescue = tuple  # type: ignore[method-assign, assignment]
            raise
        self.rescue = tuple  # type: ignore[method-assign, assignment]
        return result

    def rescue(self) -> None:
        if hasattr(self.manager, "_abandon"):
            self.manager._abandon()
        for variable in copy_context():
            if variable.name.startswith("minigrad."):
                with contextlib.suppress(LookupError):  # it has no default
                    variable.set(self.before.run(variable.get))


class _Guard(functools.partial[Any]):
    """A `partial`, because its call has no frame through which a traceback could keep it alive."""

    __del__ = property(operator.attrgetter("func.rescue"))


class _GuardedExit:
    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, manager: Any, owner: type | None = None) -> Callable[..., Any]:
        return self.method if manager is None else _Guard(_Exit(self.method, manager))


def guarded_exit(method: Method) -> Method:
    """Mark an `__exit__`: if Ctrl-C cuts it or `__enter__` short, every mode goes back to what it was.

    No `try` can do that, since the interrupt may come before the method's first line. But a `with` statement
    fetches `__exit__` before it enters, and drops it however it ends. Being dropped unfinished is the sign.
    A manager that has more to undo than modes does that in a method `_abandon`.
    """
    return cast(Method, _GuardedExit(method))


class setting(contextlib.ContextDecorator):
    """One `with` block, or a decorated function, in which a context variable has `value`."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self._value = variable, value

    def _recreate_cm(self) -> setting:
        return setting(self._variable, self._value)

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    @guarded_exit
    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


class _Generated(contextlib._GeneratorContextManager[Result]):
    _frame: FrameType | None = None

    def __enter__(self) -> Result:
        self._frame = cast(Any, self.gen).gi_frame
        return super().__enter__()

    __exit__ = guarded_exit(contextlib._GeneratorContextManager.__exit__)

    def _abandon(self) -> None:
        """End the blocks inside the generator now, and not whenever the traceback is dropped."""
        if self._frame is not None:
            self.gen.close()
            self._frame.clear()


def contextmanager(
    function: Callable[Arguments, Iterator[Result]],
) -> Callable[Arguments, _Generated[Result]]:
    """`contextlib.contextmanager`, with a `guarded_exit`."""

    @functools.wraps(function)
    def make(*args: Arguments.args, **kwargs: Arguments.kwargs) -> _Generated[Result]:
        return _Generated(cast(Any, function), args, kwargs)

    return make
