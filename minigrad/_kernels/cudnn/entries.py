"""cuDNN's kernels, under the names by which the table loads them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigrad._kernels.cudnn import guarded


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in guarded.FAMILIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return functools.partial(guarded.run, name)
