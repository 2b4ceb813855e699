"""`save` and `load`, in PyTorch's own format. Loading imports nothing, and runs nothing that a file names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from minigrad.torch._missing import module_getattr, unsupported

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]
__getattr__ = module_getattr(__name__)

_safe: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` rebuild instances of these classes, and refer to these functions."""
    _safe.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    return list(_safe)


def clear_safe_globals() -> None:
    _safe.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for a `with` block."""
    _safe.extend(added := list(safe_globals))
    try:
        yield
    finally:
        for each in added:
            _safe.remove(each)


def _opened(f: Any, mode: str) -> Any:
    return open(f, mode) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f)


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write `obj` to a path or a binary file. PyTorch reads it too, unless it holds whole modules."""
    from minigrad.torch._saving import Writer

    if getattr(pickle_module, "__name__", "pickle") != "pickle":
        raise unsupported("save", "another pickle_module")
    writer = Writer(obj)  # first, so that an object that cannot be saved leaves an older file alone
    with _opened(f, "wb") as file:
        writer.write_archive(file)


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """What `save` wrote, here or in PyTorch. `weights_only=False` also allows modules and simple records."""
    from minigrad.torch._loading import Reader

    if pickle_module is not None:
        raise unsupported("load", "pickle_module, which could run code")
    with _opened(f, "rb") as file:
        return Reader(file, map_location, _safe, records=weights_only is False).load()
