"""The switches of `mg.backends.cudnn`."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from minigrad._base import dispatch
from minigrad._base.interrupts import setting


class Settings(NamedTuple):
    enabled: bool = True
    benchmark: bool = False
    deterministic: bool = False
    allow_tf32: bool = False
    workspace_limit: int = 1 << 30


_process = Settings()


@functools.lru_cache
def _changed(process: Settings, changes: tuple[tuple[str, Any], ...]) -> Settings:
    return process._replace(**dict(changes))


def current() -> Settings:
    changes = dispatch.current().cudnn
    return _changed(_process, changes) if changes else _process


def scoped(changes: dict[str, Any]) -> setting:
    """A block for this thread or task. It is among the dispatch settings, which `mg.compile` follows."""
    return dispatch.settings(cudnn=tuple((dict(dispatch.current().cudnn) | changes).items()))


def change(name: str, value: Any) -> None:
    """Set a switch for the whole process, unless an enclosing block has taken it over."""
    global _process
    if name in dict(dispatch.current().cudnn):
        scoped({name: value}).__enter__()  # the end of that block undoes this too
    else:
        dispatch.announce_switch()
        _process = _process._replace(**{name: value})
