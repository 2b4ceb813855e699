"""What kernels may need to know of a CUDA graph that is being captured."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from minigrad._base.dtypes import Array

Kept = TypeVar("Kept")


class Capture(NamedTuple):
    """A graph holds addresses and no arrays, so it needs others to keep them."""

    stream: Any  # that it will be launched on
    upload: Callable[[Array], Array]  # which works now, and not in each replay
    kept: list[Any]


capture: ContextVar[Capture | None] = ContextVar("minigrad.capture", default=None)


def keep(x: Kept) -> Kept:
    """`x`, a cached array, plan or handle. A graph that is being captured needs it as long as it lives."""
    if (current := capture.get()) is not None:
        current.kept.append(x)
    return x
