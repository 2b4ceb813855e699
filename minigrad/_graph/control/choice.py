"""Choosing between one op and plain Python, which is also the way to run a body that cannot be traced."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from minigrad._base.trees import is_data
from minigrad._core.deferral import Deferring
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watchers
from minigrad._graph.batching import BatchingError, is_batched
from minigrad._graph.control.body_tracer import Untraceable
from minigrad._graph.tracer import Tracer, active_tracer

Function: TypeAlias = Callable[..., Any]


def _is_staged(caller: str) -> bool:
    """The default mode of `compile` keeps side effects, and which of them happen may be up to the data."""
    return any(
        watcher.stages_control_flow and (caller == "scan" or not isinstance(watcher, Deferring))
        for watcher in watchers.get()
    )


def staged_or_plain(caller: str, staged: Callable[[], Any], plain: Function, always: bool = False) -> Any:
    """`staged()` if a watcher wants one op and the bodies can be traced, and otherwise `plain(why not)`."""
    if not always and not _is_staged(caller):
        return plain(None)
    try:
        return staged()
    except Untraceable as error:
        reason = error.with_traceback(None)
    result = plain(reason)
    # A tensor that the body stored in a variable has been replaced by now, but one in a list has not.
    if any(kept() is not None for kept in reason.kept):
        gc.collect()
        if any(kept() is not None for kept in reason.kept):
            raise RuntimeError(
                f"{caller}: under vmap or compile a function is traced on stand-in values, and this one kept "
                "some of them, in a list, an attribute or a closure. Return what you want to keep."
            )
    return result


def decide(caller: str, predicate: Tensor, reason: Untraceable | None) -> bool:
    """The predicate's value. Where that cannot be had, the error gives the `reason` why it was needed."""
    if reason is None:
        return bool(predicate)
    if is_batched(predicate):
        refuse(f"{caller}: the examples of vmap decide differently, so each function", reason, BatchingError)
    tracer = active_tracer()
    graph = tracer.graph if isinstance(tracer, Tracer) and tracer.graph.problem is None else None
    try:
        taken = bool(predicate)
    except Untraceable:  # from the tracer of a body around this call
        raise reason from reason.__cause__
    if graph is not None and graph.problem is not None:
        graph.problem = f"in {caller}, {reason}"
    return taken


def refuse(subject: str, reason: Untraceable, kind: type[Exception]) -> NoReturn:
    if reason.__cause__ is not None:
        raise reason.__cause__
    raise kind(f"{subject} has to be traced, but {reason}")


def require_functions(caller: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{caller}: {name} must be a function, got {describe(function)}")


def as_predicate(caller: str, subject: str, value: Any) -> Tensor:
    if not is_data(value) or (x := as_tensor(value, caller)).shape:
        raise TypeError(
            f"{caller}: {subject} one boolean, got {describe(value)}. Reduce it with any() or all(), or use "
            "mg.where or mg.vmap to decide for each element."
        )
    return x if x.dtype == bool else x != 0
