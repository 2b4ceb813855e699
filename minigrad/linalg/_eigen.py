"""Eigenvalues and eigenvectors. `_ties` says what happens where they are not unique."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.accumulate import Selected
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.linalg._algebra import (
    adjoint,
    diagonal_mask,
    embed,
    epsilon,
    largest,
    onto_triangle,
    skew,
    spoil,
)
from minigrad.linalg._lapack import as_matrices, factorisation, lapack, untracked
from minigrad.linalg._solving import inverse_or_nan
from minigrad.linalg._ties import MARKERS, Ties, differences, incoming, share_among_equals, watch


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _with_markers(w: Array, v: Array) -> tuple[Array, ...]:
    return w, v, np.zeros_like(w.real), np.zeros_like(w.real)


def _watched(w: Array, v: Array, value_marker: Array, vector_marker: Array) -> tuple[Array, Array]:
    return watch(w, value_marker), watch(v, vector_marker[..., None, :])


def _in_eigenbasis(g: tuple[Array, ...], w: Array, v: Array, turning: Array) -> Array:
    """The gradient in the basis of the eigenvectors. `turning` is None if they got no gradient."""
    core = embed(share_among_equals(incoming(g[0], w), w))
    if turning is None:
        return core
    ties = Ties.of(w, [v], g[2:], g[1])
    return core + ties.divide(turning, conjugate(differences(w)), ties.both_read() & ~diagonal_mask(w))


@op(amp="full", outputs=("w", "v", *MARKERS), checks=True)
def _eigh(a: Array, *, UPLO: str) -> tuple[Array, ...]:
    return _with_markers(*lapack("eigh", a, UPLO=UPLO))


_eigh.markers = MARKERS


@_eigh.gradient("a")
def _(
    g: tuple[Array, ...], w: Array, v: Array, value_marker: Array, vector_marker: Array, UPLO: str
) -> Selected:
    w, v = _watched(w, v, value_marker, vector_marker)
    turning = None if g[1] is None else skew(adjoint(v) @ conjugate(g[1])) / 2
    return onto_triangle(conjugate(v @ _in_eigenbasis(g, w, v, turning) @ adjoint(v)), lower=UPLO == "L")


def _triangle(caller: str, UPLO: Any) -> str:
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f"{caller}: UPLO must be 'L' or 'U', got {UPLO!r}")
    return str(UPLO).upper()


@factorisation
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, of Hermitian matrices read from one triangle."""
    x, UPLO = as_matrices("eigh", a, square=True), _triangle("eigh", UPLO)
    if is_tracked(x):
        return EighResult(*_watched(*_eigh.apply_many(x, UPLO=UPLO)))
    return EighResult(*untracked.apply_many(x, routine="eigh", UPLO=UPLO))


@factorisation
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Tensor:
    """Ascending eigenvalues of Hermitian matrices read from one triangle."""
    x, UPLO = as_matrices("eigvalsh", a, square=True), _triangle("eigvalsh", UPLO)
    return eigh(x, UPLO).eigenvalues if is_tracked(x) else untracked.apply(x, routine="eigvalsh", UPLO=UPLO)


@op(amp="full", outputs=("w", "v", *MARKERS), checks=True)
def _eig(a: Array) -> tuple[Array, ...]:
    return _with_markers(*lapack("eig", a))


_eig.markers = MARKERS


@_eig.gradient("a")
def _(g: tuple[Array, ...], w: Array, v: Array, value_marker: Array, vector_marker: Array) -> Array:
    w, v = _watched(w, v, value_marker, vector_marker)
    turning = None
    if g[1] is not None:
        g_v = conjugate(g[1])
        stretching = (conjugate(v) * g_v).real.sum(axis=-2, keepdims=True)  # which unit length rules out
        turning = adjoint(v) @ (g_v - v * stretching)
    inverse = inverse_or_nan(v)
    defective = largest(inverse, (-2, -1)) * epsilon(v) > 0.01  # the eigenvectors are no basis
    return spoil(conjugate(adjoint(inverse) @ _in_eigenbasis(g, w, v, turning) @ adjoint(v)), defective)


@factorisation
def eig(a: ArrayLike) -> EigResult:
    """Eigenvalues, and unit eigenvectors as columns. They are real if `a` and all its eigenvalues are."""
    x = as_matrices("eig", a, square=True)
    if is_tracked(x):
        return EigResult(*_watched(*_eig.apply_many(x)))
    return EigResult(*untracked.apply_many(x, routine="eig"))


@factorisation
def eigvals(a: ArrayLike) -> Tensor:
    """The eigenvalues of each matrix, in no particular order."""
    x = as_matrices("eigvals", a, square=True)
    return eig(x).eigenvalues if is_tracked(x) else untracked.apply(x, routine="eigvals")
