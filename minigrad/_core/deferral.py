"""What the engine knows of `mg.compile`, which runs ops later than Python reaches them.

Those ops must see their operands as they were. So whatever changes a tensor, or hands its memory out, first
looks at `waiting`, which is empty outside compiled functions.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar, cast

from minigrad._base import dispatch
from minigrad._core.storage import Storage
from minigrad._core.watching import Function, Watcher, watched, watchers

Result = TypeVar("Result")

# The lists of ops that have yet to run, in any thread.
waiting: set[weakref.ref[Any]] = set()


class Deferring(Watcher):
    """The watcher that puts ops off. It is the innermost, so the others see every op first."""

    rank: ClassVar[int] = 10

    def on_transform(self, name: str, driver: Callable[..., Any], function: Any, args: Any) -> Any:
        """A call of a function marked `transform`."""
        return driver(function, *args)

    def on_gradient(self, operands: Sequence[Any], allow_unused: bool) -> tuple[Any, ...] | None:
        """`autograd.grad` of `(output, seed, *inputs)` under `create_graph`, if it can wait."""
        return None


def transform(name: str) -> Callable[[Function], Function]:
    """Mark `driver(function, *args)`, which calls `function` once, on tensors that it makes with `entering`.

    Apart from the tensors that `function` returns, its results must depend only on `args`. Until it has
    them, it may look only at the shapes, dtypes and devices of tensors, except inside `entering`.
    """

    def decorate(driver: Function) -> Function:
        def call(function: Callable[..., Any], *args: Any) -> Any:
            for watcher in watchers.get():
                if isinstance(watcher, Deferring):
                    return watcher.on_transform(name, driver, function, args)
            return driver(function, *args)

        return cast(Function, call)

    return decorate


# What puts off the start of the transform that is being called. It is taken out when used.
entry: ContextVar[list[Any] | None] = ContextVar("minigrad.entry", default=None)


def entering(work: Callable[[], list[Any]]) -> list[Any]:
    """`work()`, which makes a transform's arguments; or tensors that wait for it."""
    return found.pop()(work) if (found := entry.get()) else work()


def run_readers(storage: Storage) -> None:
    """Run the waiting ops, if any of them reads `storage`."""
    for reference in waiting.copy():
        if (pending := reference()) is not None and storage in pending.storages:
            pending.run()


def run_waiting() -> None:
    """Put this thread's waiting ops on the tape, before something that goes by the tape's clock."""
    for watcher in watchers.get():
        if isinstance(watcher, Deferring):
            watcher.pending.run()  # type: ignore[attr-defined]


dispatch.before_switching.append(run_waiting)


def undeferred(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call `function`, whose ops run at once."""
    before = watchers.get()
    if not before or not isinstance(before[-1], Deferring):
        return function(*args, **kwargs)
    try:
        watchers.set(before[:-1])
        result = function(*args, **kwargs)
        watchers.set(before)
    except BaseException:  # `finally` could itself be cut short
        watchers.set(before)
        raise
    return result


def stateful(function: Function) -> Function:
    """Mark a part of a training step that keeps state in Python, as an optimizer's step does.

    A function compiled with `pure=True` calls it again in each call. Only the tensors in its result are
    passed on, so what else it returns must not change.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (found := watchers.get()):
            return function(*args, **kwargs)
        if isinstance(found[-1], Deferring):
            return undeferred(call, *args, **kwargs)
        return watched("on_stateful", lambda f, a, k: f(*a, **k))(function, args, kwargs)

    return cast(Function, call)
