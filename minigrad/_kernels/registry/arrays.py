"""Kernels for plain array ops. Their callers have checked the sizes, and they leave odd cases to NumPy."""

from __future__ import annotations

import numpy as np

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS
from minigrad._kernels.cpu.runtime.refusals import WIDE

_INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
_ANY = frozenset({*FLOATS, *_INTEGERS, np.dtype(bool), np.dtype(np.complex64)})

for _name, _target, _dtypes in (
    ("evaluate", "formulas:evaluate", _ANY),
    ("update", "formulas:update", _ANY),
    ("copied", "moves:copied", _ANY),
    ("overwrite", "moves:overwrite", _ANY),
    ("zeros", "moves:zeros", _ANY),
    ("joined", "moves:joined", _ANY),
    ("reduced", "reductions:reduced", WIDE),
    ("gathered", "indexing:gather", _ANY),
    ("scatter_add", "indexing:scatter_add", WIDE),
):
    dispatch.register(_name, "cpu", f"minigrad._kernels.cpu.arrays.{_target}", dtypes=_dtypes)
