"""The questions that libraries ask about `__torch_function__`, which no tensor here has."""

from __future__ import annotations

from typing import Any

from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._tensor import Tensor

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]
__getattr__ = module_getattr(__name__)


def has_torch_function(*relevant_args: Any) -> bool:
    return False


has_torch_function_unary = has_torch_function_variadic = has_torch_function


def handle_torch_function(*args: Any, **kwargs: Any) -> Any:
    raise unsupported("handle_torch_function", "__torch_function__")


def is_tensor_like(inp: Any) -> bool:
    return isinstance(inp, Tensor)
