"""The marks that model files leave for PyTorch's tracer. There is no tracer here."""

from __future__ import annotations

from typing import Any

from minigrad.torch._missing import module_getattr

__all__ = ["wrap"]
__getattr__ = module_getattr(__name__)


def wrap(fn_or_name: Any) -> Any:
    return fn_or_name
