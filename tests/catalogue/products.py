"""Rows for einsum, the dot products, diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.opperf._cases.functions import on_a_copy
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

_M, _V = np.ones((2, 3)), np.ones(4)


def _long_vector(d: Draw) -> Call:
    return Call(d.array((1000,)))


def _bad(pattern: str, *args: Any, error: type[Exception] = ValueError, **options: Any) -> Bad:
    return Bad(Call(*args, **options), error, pattern)


_MISMATCH = [_bad("must agree in size", _M, _V)]


ROWS = [
    Row(
        "einsum",
        bad=[
            _bad("one term for each operand", "ij,jk", _M),
            _bad("one letter for each axis", "i", _M),
            _bad("made of letters", "i.j", _M),
            _bad("under 'j' must agree", "ij,j", _M, _V),
            _bad("under 'i' must agree", "ii", np.ones((1, 3))),
            _bad("come from an operand", "ij->k", _M),
            _bad("appear once", "ij->ii", _M),
            _bad("output needs '...'", "...j->j", _M),
            _bad("from 0 to 51", _M, [0, 52]),
            _bad("optimize must be", "ij", _M, optimize="best"),
            _bad("does not reduce", "i,i,i", _V, _V, _V, optimize=["einsum_path", (0, 1)]),
            _bad("cannot cast", "ij", _M, dtype=np.float32, error=TypeError),
        ],
    ),
    Row("dot", bad=_MISMATCH),
    Row("inner", bad=_MISMATCH),
    Row("tensordot", bad=[_bad("must agree in size", _M, _M.T)]),
    Row("vdot", bad=[_bad("equally many", _M, _V)]),
    Row("vecdot", bad=[*_MISMATCH, _bad("must agree in size", _M, np.ones(1))]),
    Row("matvec", bad=[*_MISMATCH, _bad("at least 2 and 1", _V, _V)]),
    Row("vecmat", bad=[_bad("must agree in size", _V, _M)]),
    Row("cross", bad=[_bad("3 elements", _V, _V)]),
    Row("diagonal", bad=[_bad("at least 2", _V), _bad("different axes", _M, 0, 0, -2)]),
    Row("trace", bad=[_bad("at least 2", _V)]),
    Row("diag", bad=[_bad("vector or a matrix", _M[None])], bench=_long_vector),
    Row("diagflat", bench=_long_vector),
    Row(
        "fill_diagonal",
        reference=on_a_copy(np.fill_diagonal),
        bad=[_bad("all of one size", _M[None], 0, False), _bad("at least 2", _V, 0, False)],
    ),
    Row("tril_indices_from", bad=[_bad("needs a matrix", _V)]),
    Row("triu_indices_from", bad=[_bad("needs a matrix", _V)]),
    Row("diag_indices_from", bad=[_bad("all of one size", _M)]),
    Row("vander", bad=[_bad("needs a vector", _M)]),
]
