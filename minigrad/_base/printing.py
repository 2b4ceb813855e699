"""An array's values as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.devices import activate, device_of, to_host
from minigrad._base.dtypes import Array, is_bfloat16


def plain(x: Array) -> Array:
    """`x` on the host, in a dtype that NumPy itself has."""
    x = to_host(x)
    return x.astype(np.float32) if is_bfloat16(x.dtype) else x


def is_abridged(x: Array) -> bool:
    """Whether NumPy's print options leave out some of `x`."""
    options = np.get_printoptions()
    return bool(x.size > options["threshold"] and max(x.shape, default=0) > 2 * options["edgeitems"])


def values_text(x: Array, prefix: str = "", spec: str = "") -> str:
    """`x` as NumPy prints it, or with each element formatted by `spec`. A GPU sends only what is shown."""
    options: dict[str, Any] = {"formatter": {"all": lambda v: format(v.item(), spec)}} if spec else {}
    if is_abridged(x) and not isinstance(x, np.ndarray):
        edge, options["threshold"] = np.get_printoptions()["edgeitems"], 0
        with activate(device_of(x)):
            for axis in sorted(range(x.ndim), key=lambda axis: -x.shape[axis]):
                if (length := x.shape[axis]) > 2 * edge + 1:  # the extra element stands for the dots
                    before = (slice(None),) * axis
                    ends = [x[(*before, slice(edge + 1))], x[(*before, slice(length - edge, None))]]
                    x = np.concatenate(ends, axis)
    return np.array2string(to_host(x), separator=", ", prefix=prefix, **options)
