"""Filling tensors with starting values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from minigrad._core.modes import GradMode
from minigrad.nn import init as _native
from minigrad.nn.init import calculate_gain
from minigrad.torch._generators import Generator, default_generator
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor
from minigrad.torch._wrapping import quietly, unwrap, writable

__all__ = ["calculate_gain"]
__getattr__ = module_getattr(__name__)


def _argument(value: Any) -> Any:
    if isinstance(value, Generator):
        return None if value is default_generator else value.native
    return value.item() if isinstance(value, Tensor) else unwrap(value)


def _filler(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def fill(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{function.__name__}: expected a Tensor to fill, got {type(tensor).__name__}")
        options = {key: _argument(value) for key, value in kwargs.items()}
        with GradMode(False):
            quietly(function, writable(tensor.native), *map(_argument, args), **options)
        return tensor

    fill.__module__ = __name__
    return fill


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    fans = _native._fans("init", tensor.native)
    return fans["fan_in"], fans["fan_out"]


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    return _native._fans("init", tensor.native)[mode.lower()]


for _name, _function in inspect.getmembers(_native, inspect.isfunction):
    if _name.endswith("_") and not _name.startswith("_"):
        # Older programs leave out the underscore.
        _names = [_name] if _name in ("ones_", "zeros_", "trunc_normal_") else [_name, _name[:-1]]
        globals().update(dict.fromkeys(_names, _filler(_function)))
        __all__ += _names

_no_grad_trunc_normal_ = globals()["trunc_normal_"]
