"""The switches of `mg.backends.cudnn`."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any, NamedTuple


class Settings(NamedTuple):
    enabled: bool = True
    benchmark: bool = False
    deterministic: bool = False
    allow_tf32: bool = False
    workspace_limit: int = 1 << 30


_process = Settings()
# What the `flags` blocks around this thread or task have changed.
scoped: ContextVar[dict[str, Any] | None] = ContextVar("minigrad.cudnn", default=None)


_changed = functools.lru_cache(Settings._replace)


def current() -> Settings:
    changes = scoped.get()
    return _changed(_process, **changes) if changes else _process


def change(name: str, value: Any) -> None:
    """Set a switch for the whole process, unless an enclosing block has taken it over."""
    global _process
    changes = scoped.get() or {}
    if name in changes:
        scoped.set(changes | {name: value})
    else:
        _process = _process._replace(**{name: value})
