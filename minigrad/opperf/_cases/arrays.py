"""Cases for the NumPy functions whose samplers would give a trivial or an unusual benchmark."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array
from minigrad.opperf._cases.notation import Drawn, case, floats, labels, size, sized
from minigrad.opperf._draw import Call, Case, Draw


def _symmetric(d: Draw) -> Array:
    x = d.array(sized(d, 256, 256), "f")
    return x + x.T


def near_one(d: Draw) -> Call:
    return Call(d.array(low=0.9, high=1.1), axis=-1)


_SQUARE, _SHAPE, _MATRIX = floats(1000, 1000), (size(1000), size(1000)), floats(256, 256)
_HEADS = floats(8, 128, 12, 64)

# Where a case says `float`, the op gets the dtype that is being timed.
CASES: dict[str, list[Case]] = {
    "matmul": [case(_SQUARE, _SQUARE), case(floats(96, 128, 64), floats(96, 64, 128))],
    **{
        name: [case(_SQUARE, _SQUARE), case(_SQUARE, floats(1000))]  # the second is a bias or a scale
        for name in ("add", "multiply")
    },
    **{
        name: [case(_SQUARE, axis=-1), case(_SQUARE, axis=0), case(_SQUARE)]
        for name in ("sum", "mean", "max")
    },
    **{name: [near_one] for name in ("prod", "cumprod")},
    "reshape": [case(_HEADS, (size(8), size(128), -1))],
    **{name: [case(_HEADS, 1, 2)] for name in ("swapaxes", "moveaxis")},
    "broadcast_to": [case(floats(1000), _SHAPE)],
    "astype": [case(_SQUARE, np.float16)],
    **{name: [case(_SHAPE, dtype=float)] for name in ("zeros", "ones", "empty")},
    **{name: [case(_SQUARE)] for name in ("zeros_like", "ones_like", "empty_like")},
    "full": [case(_SHAPE, 2.5, dtype=float)],
    **{name: [case(size(1000), dtype=float)] for name in ("eye", "identity", "tri")},
    **{name: [case(1, 2, size(1_000_000), dtype=float)] for name in ("linspace", "logspace", "geomspace")},
    "outer": [case(floats(1000), floats(1000))],
    **{name: [case(floats(1000))] for name in ("diag", "diagflat")},
    "linalg.det": [case(floats(10_000, 10, 10))],
    "bincount": [case(labels(1000, 1_000_000))],
    **{f"linalg.{name}": [case(_MATRIX)] for name in ("qr", "eig", "eigvals", "svdvals", "pinv", "cond")},
    **{f"linalg.{name}": [case(Drawn(_symmetric))] for name in ("eigh", "eigvalsh")},
    "linalg.svd": [case(_MATRIX, full_matrices=False)],
}
