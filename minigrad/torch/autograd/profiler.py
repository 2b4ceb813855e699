"""The labels that libraries put on their work. To profile a program, use `mg.profile`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from minigrad.torch._missing import module_getattr

__all__ = ["record_function"]
__getattr__ = module_getattr(__name__)


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    yield
