"""`torch.compile`, which is `mg.compile`: the Python runs in every call, and its ops run together."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad._core.deferral import undeferred
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._wrapping import quietly

__all__ = ["allow_in_graph", "compile", "disable", "is_compiling", "is_dynamo_compiling", "is_exporting"]
__getattr__ = module_getattr(__name__)


def compiled_function(function: Callable[..., Any]) -> Callable[..., Any]:
    native = mg.compile(function)

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return quietly(native, *args, **kwargs)

    vars(call)["explain"] = native.explain
    return call


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: Any = None,
    disable: bool = False,
) -> Any:
    """A faster version of a function or a module, with the same results. The other arguments are hints."""
    if not isinstance(backend, str):
        raise unsupported("compile", "a backend of your own")
    if model is None:
        return functools.partial(compile, disable=disable)
    if disable:
        return model
    # A module makes the wrapper that shares its parameters.
    return (
        model._optimized(compiled_function(model))
        if hasattr(model, "_optimized")
        else compiled_function(model)
    )


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Any:
    """Keep a function eager inside a compiled one."""
    if fn is None:
        return disable
    return functools.wraps(fn)(lambda *args, **kwargs: undeferred(functools.partial(fn, *args, **kwargs)))


def allow_in_graph(fn: Any) -> Any:
    """Any function may be called from a compiled one."""
    return fn


def is_compiling() -> bool:
    """False, since compiled code is never traced in place of being run."""
    return False


is_dynamo_compiling = is_exporting = is_compiling
