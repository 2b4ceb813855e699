"""Any float32 kernel as a 16-bit one: widen the arguments, go through the table again, and round.

This module has a function of every name, since the table finds its kernels by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad._base import dispatch
from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import FLOAT32, Array


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in dispatch.references:
        raise AttributeError(f"there is no reference named {name!r}")
    in_float32 = dispatch.overridable(dispatch.references[name])

    def kernel(*arrays: Array, **options: Any) -> Any:
        result = in_float32(*(None if x is None else widen(x) for x in arrays), **options)
        # A reference gives its first result in its input's dtype, and any others in float32.
        first, *others = result if isinstance(result, tuple) else (result,)
        if first is not None and first.dtype == FLOAT32:
            first = cast(first, arrays[0].dtype)
        return (first, *others) if isinstance(result, tuple) else first

    return kernel
