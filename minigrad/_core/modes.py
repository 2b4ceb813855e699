"""Whether ops are recorded. The mode is a context variable, so each thread and asyncio task has its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

from minigrad._base.interrupts import guarded_exit

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

recording = ContextVar("minigrad.recording", default=True)
# The modes to go back to. They are kept here, not on the manager, so that threads can share a manager.
_outer: ContextVar[tuple[bool, ...]] = ContextVar("minigrad.outer_modes", default=())


def is_grad_enabled() -> bool:
    """Whether ops on tensors that require gradients are being recorded."""
    return recording.get()


def call_in_mode(enabled: bool, function: Callable[..., object], *args: Any) -> None:
    """`with GradMode(enabled): function(*args)`, at a fraction of the cost, and as safe from Ctrl-C."""
    before = recording.get()
    try:
        recording.set(enabled)
        function(*args)
        recording.set(before)
    except BaseException:  # `finally` could itself be cut short
        recording.set(before)
        raise


class Mode:
    """A reusable `with` block that also decorates functions, coroutines and generators."""

    def __enter__(self) -> object:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def __call__(self, function: Decorated) -> Decorated:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._drive(function(*args, **kwargs)))

        if inspect.isasyncgenfunction(function):
            raise TypeError("a mode cannot decorate an async generator; use a `with` block inside it")
        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = call_async
        elif inspect.isgeneratorfunction(function):
            wrapper = iterate
        return cast(Decorated, functools.wraps(function)(wrapper))

    def _drive(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run `generator` in this mode, and its consumer in the consumer's own."""
        resume: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                with self:
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:
                resume, message = generator.throw, error


class GradMode(Mode):
    """Turns recording on or off in a `with` block or a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        _outer.set((*_outer.get(), recording.get()))
        recording.set(self._enabled)

    @guarded_exit
    def __exit__(self, *exception: object) -> None:
        # An abandoned generator can be closed from a context that never entered.
        if outer := _outer.get():
            recording.set(outer[-1])
            _outer.set(outer[:-1])


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(function: Decorated) -> Decorated: ...
def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Stop recording, as `with mg.no_grad():` or as a decorator."""
    return GradMode(False) if function is None else GradMode(False)(function)


@overload
def enable_grad() -> GradMode: ...
@overload
def enable_grad(function: Decorated) -> Decorated: ...
def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record again inside `no_grad`, as `with mg.enable_grad():` or as a decorator."""
    return GradMode(True) if function is None else GradMode(True)(function)
