"""TorchScript's annotations. Scripted code means what its Python does, so here the Python runs."""

from __future__ import annotations

from typing import Any, Final

from minigrad.torch._missing import module_getattr

__all__ = [
    "Final",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "unused",
]
__getattr__ = module_getattr(__name__)


def script(obj: Any) -> Any:
    """`obj` itself. It cannot be saved as TorchScript."""
    return obj


export = unused = script_if_tracing = _script_if_tracing = _overload_method = script


def ignore(drop: Any = False) -> Any:
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting
