"""TorchScript's annotations. Scripted code means what its Python does, so here the Python runs."""

from __future__ import annotations

import typing
from typing import Any, Final

from minigrad.torch._missing import add_file, module_getattr, unsupported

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


class ScriptModule:
    """Programs ask whether a module is one. None is."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise unsupported("ScriptModule", "TorchScript's classes", "subclass nn.Module")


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

__path__: list[str] = []  # so that `import torch.jit.annotations` takes this for a package
add_file(
    __name__, "annotations", {name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Tuple")}
)
