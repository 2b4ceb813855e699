"""The dtypes that safetensors lacks, as float64 along new last axes."""

from __future__ import annotations

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import Array

# The last axes that each adds.
AXES = {"complex128": (2,), "longdouble": (4,), "clongdouble": (2, 4)}
# By character code, since NumPy's names for the long types depend on the machine.
NAMES = {"D": "complex128", "g": "longdouble", "G": "clongdouble"}


def split(array: Array) -> Array:
    """Real and imaginary parts; and for a long double, three terms of its mantissa, then its exponent."""
    values = to_host(array)
    long = values.dtype.char != "D"
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    if not long:
        return values
    rest, exponent = np.frexp(values)
    terms = []
    for _ in range(3):
        terms.append(rest.astype(np.float64))
        with np.errstate(invalid="ignore"):
            rest = np.where(np.isfinite(rest), rest - terms[-1], 0)
    return np.stack([*terms, exponent], -1)


def join(stored: Array, name: str) -> Array:
    """The inverse of `split`."""
    if stored.dtype != np.float64 or stored.shape[-len(AXES[name]) :] != AXES[name]:
        raise ValueError(f"{stored.dtype}{list(stored.shape)} cannot hold {name}")
    if name != "complex128":
        mantissa = np.copysign(stored[..., :3].astype(np.longdouble).sum(-1), stored[..., 0])
        stored = np.asarray(np.ldexp(mantissa, stored[..., 3].astype(np.int32)))
    return stored if name == "longdouble" else stored.view(name)[..., 0]
