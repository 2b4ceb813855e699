"""Whether and how cuDNN is used. Assign to a switch for the whole process, or use `flags` for a block."""

from __future__ import annotations

import contextlib as _contextlib
import numbers as _numbers
import sys as _sys
import types as _types
import typing as _typing

import numpy as _np

from minigrad._kernels.cudnn import library as _library
from minigrad._kernels.cudnn import settings as _settings

__all__ = [
    "allow_tf32",
    "benchmark",
    "deterministic",
    "enabled",
    "flags",
    "is_available",
    "version",
    "workspace_limit",
]

enabled: bool
"""Use cuDNN for the calls that it can take."""
benchmark: bool
"""Time the convolution algorithms on the first call with each set of shapes, and keep the fastest."""
deterministic: bool
"""Use only convolution algorithms that give the same bits on every run."""
allow_tf32: bool
"""Let tensor cores round float32 operands to 10 bits of mantissa, in convolutions and recurrent layers."""
workspace_limit: int
"""The most scratch memory, in bytes, that one convolution may ask for."""

_SWITCHES = _settings.Settings._fields


def is_available() -> bool:
    """Whether cuDNN is installed and loads. That takes no GPU."""
    return _library.status().missing is None


def version() -> int | None:
    """cuDNN's own version number, such as 91900 for 9.19.0, or None if it is not available."""
    return _library.status().version


@_contextlib.contextmanager
def flags(
    enabled: bool | None = None,
    benchmark: bool | None = None,
    *,
    deterministic: bool | None = None,
    allow_tf32: bool | None = None,
    workspace_limit: int | None = None,
) -> _typing.Iterator[None]:
    """Change the switches that are given, inside a `with` block and for this thread or task only."""
    given = zip(_SWITCHES, (enabled, benchmark, deterministic, allow_tf32, workspace_limit), strict=True)
    changes = {name: _checked(name, value) for name, value in given if value is not None}
    with _settings.scoped(changes):
        yield


def _checked(name: str, value: _typing.Any) -> bool | int:
    if name != "workspace_limit":
        if not isinstance(value, bool | _np.bool_):
            raise TypeError(f"backends.cudnn.{name} must be True or False, got {value!r}")
        return bool(value)
    if isinstance(value, bool) or not isinstance(value, _numbers.Integral):
        raise TypeError(f"backends.cudnn.{name} must be a whole number of bytes, got {value!r}")
    if value < 0:
        raise ValueError(f"backends.cudnn.{name} must not be negative, got {value}")
    return int(value)


def _switch(name: str) -> property:
    return property(
        lambda module: getattr(_settings.current(), name),
        lambda module, value: _settings.change(name, _checked(name, value)),
    )


class _ModuleWithProperties(_types.ModuleType):
    """This module's class, which gives it properties and refuses a misspelt switch."""

    def __setattr__(self, name: str, value: _typing.Any) -> None:
        if not name.startswith("_") and name not in __all__:
            raise AttributeError(f"backends.cudnn has no switch {name!r}, only {', '.join(_SWITCHES)}")
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(__all__)


for _name in _SWITCHES:
    setattr(_ModuleWithProperties, _name, _switch(_name))
_sys.modules[__name__].__class__ = _ModuleWithProperties
