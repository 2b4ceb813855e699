"""Running a function that nobody asked to run, for the form of its result, until it might have an effect.

Eagerly, the branch not taken and the body of a loop with no trips must do nothing that can be seen. Our own
code is covered by `tracing`. Anyone else's is stopped before it stores anything or calls a builtin.
"""

from __future__ import annotations

import dis
import functools
import gc
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from minigrad._graph.control.body_tracer import Untraceable

# A weak reference's callback may run in anyone's frame.
_OURS = ("minigrad", "numpy", "weakref")
_STORES = ("STORE_", "DELETE_", "IMPORT_")
_HARMLESS = (abs, isinstance, len, max, min, sum)


@functools.lru_cache(1024)
def _stores(code: CodeType) -> bool:
    """Whether it can change anything but its own variables."""
    return any(
        x.opname.startswith(_STORES) and "FAST" not in x.opname and x.argval not in code.co_cellvars
        for x in dis.get_instructions(code)
    )


def _is_ours(frame: FrameType | None) -> bool:
    """Whether it is our code, or the standard library's at our call."""
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _OURS or package.startswith("namedtuple_"):
            return True
        if package not in sys.stdlib_module_names:
            return False
        frame = frame.f_back
    return False


def _stop_effects(frame: FrameType, event: str, function: Any) -> None:
    risky = (event == "call" and _stores(frame.f_code)) or (event == "c_call" and function not in _HARMLESS)
    if risky and not _is_ours(frame):
        raise Untraceable("it may have side effects")


def without_effects(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which raises `Untraceable` where it might have an effect."""

    def guarded(*args: Any) -> Any:
        if sys.getprofile() is not None:
            raise Untraceable("a profiler is running")
        collecting = gc.isenabled()
        try:
            gc.disable()  # or someone's finalizer would be stopped in its place
            sys.setprofile(_stop_effects)
            return _called(function, args)
        finally:
            sys.setprofile(None)
            if collecting:
                gc.enable()

    guarded.__wrapped__ = function  # type: ignore[attr-defined]
    return guarded


def _called(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """A builtin, such as `print` or `log.append`, has no frame of its own to be stopped in."""
    inner = function.func if isinstance(function, functools.partial) else function
    if isinstance(inner, type(print)):
        raise Untraceable("it may have side effects")
    return function(*args)
