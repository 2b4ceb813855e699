"""Kernels for plain array ops. Their callers have checked the sizes, and they leave odd cases to NumPy."""

from __future__ import annotations

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import and_bfloat16
from minigrad._kernels.cpu.runtime.refusals import WIDE

_INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
_ANY = and_bfloat16(*WIDE, *_INTEGERS, np.float16, np.complex64, bool)

for _name, _target, _dtypes in (
    ("evaluate", "formulas:evaluate", _ANY),
    ("update", "formulas:update", _ANY),
    ("copied", "moves:copied", _ANY),
    ("overwrite", "moves:overwrite", _ANY),
    ("zeros", "moves:zeros", _ANY),
    ("joined", "moves:joined", _ANY),
    ("reduced", "reductions:reduced", WIDE),
    ("accumulated", "reductions:accumulated", WIDE),
    ("gathered", "indexing:gather", _ANY),
    ("added_at", "indexing:scatter_add", WIDE),
):
    dispatch.register(_name, "cpu", f"minigrad._kernels.cpu.arrays.{_target}", dtypes=_dtypes)

# Its function is often made for the call, and must not be kept in a signature.
dispatch.register(
    "by_rows", "cpu", "minigrad._kernels.cpu.arrays.rows:by_rows", dtypes=_ANY, reads_values=True
)
