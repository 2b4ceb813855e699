"""Choosing between one op and plain Python, which is also the way to run a body that cannot be traced."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad._base.trees import is_data
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watchers
from minigrad._graph.batching import BatchingError
from minigrad._graph.control.tracing import Untraceable

Function: TypeAlias = Callable[..., Any]


def staged_or_plain(caller: str, staged: Callable[[], Any], plain: Function, always: bool = False) -> Any:
    """`staged()` if a watcher wants one op and the bodies can be traced, and otherwise `plain(why not)`."""
    if not always and not any(watcher.stages_control_flow for watcher in watchers.get()):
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
    try:
        return bool(predicate)
    except (BatchingError, Untraceable) as error:
        if reason is None:
            raise
        inside_a_body = isinstance(error, Untraceable)
    if inside_a_body:
        raise reason
    return refuse(
        f"{caller}: the examples of vmap decide differently, so each function", reason, BatchingError
    )


def refuse(subject: str, reason: Untraceable, kind: type[Exception]) -> Any:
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
