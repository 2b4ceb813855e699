"""Stepping in around ops, gradient rules and modules, as autocast, tracing and profiling do.

Watchers are a context variable, so with none at work an op pays for one lookup.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar, cast

from minigrad._base.interrupts import setting

Function = TypeVar("Function", bound=Callable[..., Any])
# A tensor was written to, one's `requires_grad` is about to change, random numbers were drawn, or something
# happened that a trace cannot repeat.
Event: TypeAlias = Literal["write", "tracking", "draw", "untraceable"]


class Watcher:
    """Each method is given `proceed`, which takes the remaining arguments and does the work."""

    # Lower ranks run further out, so that a tracer sees what autocast made of an op.
    rank: ClassVar[int] = 0
    # Whether it only takes note of ops and passes them on, so that `compile` can still put them off.
    passive: ClassVar[bool] = False
    # Whether `checkpoint` can run ops again. Not if there is no tape, or they are batched or rerun anyway.
    allows_checkpoints: ClassVar[bool] = True
    # Whether staged control flow must do just what it does eagerly, down to the numbers that it draws.
    exact = False

    @property
    def traces_rules(self) -> bool:
        """Whether backward passes must run their rules on Tensors, so that `on_op` sees what those do."""
        return False

    @property
    def stages_control_flow(self) -> bool:
        """Whether `on_op` should see `scan`, `cond` and `while_loop` as one op each, and not their steps."""
        return False

    def known_all(self, flags: Any, wait: bool) -> bool:
        """Whether a rule that this watcher traces may count on all of `flags`."""
        return False

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        """An op on tensors. It gives a tuple of tensors: the outputs, then the residuals."""
        return proceed(op, inputs, options)

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Work on raw arrays that users know by `name`: a `Function`, or an optimizer's step."""
        return proceed(name, args, kwargs)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        """The backward pass `walk` at `node`, whose result has the gradient `g`."""
        proceed(walk, node, g, *state)

    def on_saved(self, node: Any, tensors: dict[Any, Any]) -> None:
        """A traced pass is about to run `node`'s rules, with these tensors for the arrays that it saved."""

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """A call of a module, with its hooks."""
        return proceed(module, args, kwargs)

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """A call of a function marked `trace_as_one_step`."""
        return proceed(function, args, kwargs)

    def on_stateful(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """A call of a function marked `stateful`."""
        return proceed(function, args, kwargs)

    def on_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call of a `per_signature` function. Only one watcher is asked, so that it can take a shortcut."""
        return function(*args, **kwargs)

    def on_ufunc(self, op: Any, a: Any, b: Any, otherwise: Callable[[Any, Any], Any]) -> Any:
        """Likewise for an operator or a plain call of a ufunc. `otherwise` leads to `on_op`."""
        return otherwise(a, b)

    def on_unplanned(self) -> None:
        """The running call does something that repeating its ops would leave out, such as warning."""

    def on_loop(self, proceed: Callable[..., Any], name: str) -> Any:
        """`vmap` applies the op `name` to one example at a time, for want of a rule."""
        return proceed(name)

    def on_read(self) -> None:
        """A tensor's values become a number or a NumPy array."""

    def on_event(self, event: Event, detail: Any) -> None:
        """What `announce` was told."""


watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("minigrad.watchers", default=())


def watching(*added: Watcher, without: type[Watcher] | tuple[type[Watcher], ...] = ()) -> setting:
    """Put watchers to work in this thread or task, in place of any of the classes `without`."""
    kept = (watcher for watcher in watchers.get() if not isinstance(watcher, without))
    return setting(watchers, tuple(sorted((*kept, *added), key=lambda watcher: watcher.rank)))


class MethodName(str):
    """The name that `on_method` gets, with the class whose method it is."""

    owner: Any

    def __new__(cls, name: str, owner: Any = None) -> Self:
        made = super().__new__(cls, name)
        made.owner = owner
        return made


def reported(suffix: str = "") -> Callable[[Function], Function]:
    """Show a method to watchers, under the name of its class and `suffix`."""

    def decorate(method: Function) -> Function:
        @functools.wraps(method)
        def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not watchers.get():
                return method(owner, *args, **kwargs)
            kind = owner if isinstance(owner, type) else type(owner)
            name = MethodName(kind.__name__ + suffix, kind)
            return watched("on_method", lambda _, a, k: method(owner, *a, **k))(name, args, kwargs)

        return cast(Function, call)

    return decorate


def watched(event: str, work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, inside the method `event` of every watcher."""
    for watcher in reversed(watchers.get()):
        work = functools.partial(getattr(watcher, event), work)
    return work


def is_traced() -> bool:
    """Whether a backward pass would be traced here."""
    return any(watcher.traces_rules for watcher in watchers.get())


def is_exact() -> bool:
    """Whether control flow that is staged here must do just what it does eagerly."""
    return any(watcher.exact for watcher in watchers.get())


def announce(event: Event, detail: Any = None) -> None:
    for watcher in watchers.get():
        watcher.on_event(event, detail)


def trace_as_one_step(function: Function) -> Function:
    """Mark a function of tensors that works on their raw arrays, to check, draw or write.

    A trace cannot see into it, so it keeps the call and makes it again. Apart from the values in the tensors
    that it returns, nothing in its result may depend on its arguments' values. A node that it leaves on the
    tape can be traced only if the arrays that it saves are those of tensors that the function returns.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if watchers.get():
            return watched("on_call", _invoke)(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)


def _invoke(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
