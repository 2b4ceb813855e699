"""Square systems, through LAPACK and in float64 as NumPy solves them. The interpreter raises the errors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT64
from minigrad._compiler.llvm.code import BOOL, INDEX, Code, Register, literal
from minigrad._compiler.llvm.scalars import compute
from minigrad._compiler.native import foreign
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get, updated
from minigrad._compiler.native.lowering import lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._graph.graph import Value
from minigrad.linalg import _determinants, _factors, _solving

# From here on OpenBLAS starts its threads, and those of SciPy's copy would spin against NumPy's.
MOST_ROWS = 99
_INT32 = np.dtype(np.int32)


def _each_matrix(x: Staged, *others: Staged, write: Callable[..., None]) -> Staged:
    """A copy of `x`, after the code that `write(code, *pointers)` gives has run for each of its matrices."""
    if x.shape[-1] > MOST_ROWS:
        raise Unsupported
    code, arrays, builder = Code(), (x, *others), x.builder

    def body(i: Register, _: Any) -> None:
        sizes = enumerate(math.prod(each.shape[-2:]) for each in arrays)
        write(code, *(code.emit(f"getelementptr [{n} x double], ptr %p{k}, {i}", None, 1, i) for k, n in sizes))

    code.loop(0, math.prod(x.shape[:-2]), 1, body)
    text = code.define(f"internal void @NAME({', '.join(f'ptr %p{k}' for k in range(len(arrays)))}) nounwind")
    return x.wrap(builder.node("routine", [builder.stored(z.node) for z in arrays], x.shape, FLOAT64, text))


def _call(code: Code, routine: str, *arguments: Register | int | str) -> Register:
    """Fortran takes numbers and letters by reference. The result is its last argument, `info`."""
    pointers = []
    for i, x in enumerate((*arguments, 0)):
        if not isinstance(x, Register):
            slot = code.emit(f"alloca i32 ; {i}", None, 1)
            code.write(f"store i8 {ord(x)}, {slot}" if isinstance(x, str) else f"store i32 {x}, {slot}")
        pointers.append(x if isinstance(x, Register) else slot)
    code.write(f"call void @{foreign.lapack(routine)}({', '.join(map(str, pointers))})")
    return code.load(slot, _INT32, changes=True)


def _by_columns(a: Staged, spare_rows: int) -> Staged:
    """The transpose of each matrix, with room after it."""
    n, a = a.shape[-1], a.astype(FLOAT64)
    return updated(a.empty((*a.shape[:-2], n + spare_rows, n)), [((..., slice(n), slice(None)), a.mT)])


def _lu(a: Staged) -> Staged:
    """The factors, a row that holds the pivots as LAPACK has them, and a row of the signs that they give."""
    n, known = a.shape[-1], a.builder.block.known

    def write(code: Code, matrix: Register) -> None:
        pivots, signs = (code.advance(matrix, FLOAT64, row * n) for row in (n, n + 1))
        _call(code, "dgetrf", n, n, matrix, n, pivots)

        def sign(i: Register, _: Any) -> None:
            pivot = compute(code, "cast", INDEX, code.load(code.advance(pivots, _INT32, i), _INT32, changes=True))
            stays = compute(code, "equal", BOOL, pivot, compute(code, "add", INDEX, i, literal(1)))
            value = compute(code, "where", FLOAT64, stays, literal(1, FLOAT64), literal(-1, FLOAT64))
            code.store(code.advance(signs, FLOAT64, i), value)

        code.loop(0, n, 1, sign)

    if (key := ("lu", a.node)) not in known:
        known[key] = _each_matrix(_by_columns(a, 2), write=write).node
    return a.wrap(known[key])


def _solution(a: Staged, b: Staged) -> Staged:
    """Where `a` is singular it is not finite."""
    (n, count), lu = b.shape[-2:], _lu(a)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def write(code: Code, columns: Register, matrix: Register) -> None:
        _call(code, "dgetrs", "N", n, count, matrix, n, code.advance(matrix, FLOAT64, n * n), columns, n)

    columns = b.astype(FLOAT64).mT.broadcast_to((*batch, count, n))
    return _each_matrix(columns, lu.broadcast_to((*batch, n + 2, n)), write=write).mT


def _regular(a: Staged) -> Any:
    return _lu(a).diagonal() != 0


@lowers(_solving._solve)
def _solve(out: Value, a: Staged, b: Staged) -> Staged:
    _regular(a).require()
    return _solution(a, b).astype(out.dtype)


@lowers(_solving._inv, _solving.inverse_or_nan)
def _inverse(out: Value, a: Staged) -> Staged:
    return _solve(out, a, a.lift(np.eye(a.shape[-1])))


def _signed_log(a: Staged) -> tuple[Any, Any]:
    diagonal, regular = _lu(a).diagonal(), _regular(a).reduce("minimum", -1)
    sign = ((diagonal < 0).where(-1.0, 1.0) * get(_lu(a), ..., -1, slice(None))).reduce("multiply", -1)
    return regular.where(sign, 0), regular.where(np.log(abs(diagonal)).sum(-1), -math.inf)


lowers(_determinants._slogdet)(lambda out, a: [x.astype(out.dtype) for x in _signed_log(a)])


def _determinant(a: Staged) -> Any:
    sign, log = _signed_log(a)
    return sign * np.exp(log)


lowers(_determinants._det)(lambda out, a: _determinant(a).astype(out.dtype))


@lowers(_determinants._cofactors)
def _cofactors(out: Value, a: Staged) -> Any:
    determinant = get(_determinant(a), ..., None, None)
    found = determinant * _solution(a, a.lift(np.eye(a.shape[-1]))).mT
    ((abs(determinant) >= np.finfo(FLOAT64).tiny) & np.isfinite(found)).require()
    return found.astype(out.dtype)


@lowers(_factors._cholesky)
def _cholesky(out: Value, a: Staged) -> Staged:
    n = a.shape[-1]

    def write(code: Code, matrix: Register) -> None:
        info = _call(code, "dpotrf", "L", n, matrix, n)
        code.store(code.advance(matrix, FLOAT64, n * n), compute(code, "cast", FLOAT64, info))

    factor = _each_matrix(_by_columns(a, 1), write=write)
    (get(factor, ..., n, 0) == 0).require()
    return a.lift(np.tri(n, dtype=bool)).where(get(factor, ..., slice(n), slice(None)).mT, 0).astype(out.dtype)
