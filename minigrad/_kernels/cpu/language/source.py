"""The decorators that mark a function for translation. Any other function runs while translating."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def _mark(function: Any, how: str) -> Any:
    # The source is read on import, since the file may be replaced before the first call.
    lines = linecache.getlines(function.__code__.co_filename, function.__globals__)
    if not lines:
        raise ImportError(f"the source of {function.__module__} is missing, and kernels are compiled from it")
    function.translation, function.lines = how, lines
    return function


def inline(function: Function) -> Function:
    """A helper that dissolves into the kernel that calls it. To Python it is still a plain function."""
    return _mark(function, "inline")  # type: ignore[no-any-return]


def subroutine(function: Function) -> Function:
    """A helper too large to repeat, which kernels call. It returns nothing."""
    return _mark(function, "subroutine")  # type: ignore[no-any-return]


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that writes instructions. It gets the `Blocks`, and then the kernel's arguments."""
    function.translation = "intrinsic"  # type: ignore[attr-defined]
    return function


@functools.cache
def syntax(function: Any) -> ast.FunctionDef:
    start = function.__code__.co_firstlineno - 1
    tree = ast.parse(textwrap.dedent("".join(inspect.getblock(function.lines[start:]))))
    return ast.increment_lineno(tree, start).body[0]  # type: ignore[return-value]
