"""The singular value decomposition. `_ties` says what happens where it is not unique."""

from __future__ import annotations

from typing import Any, NamedTuple

from minigrad._base.devices import namespace
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._core.backward import conjugate
from minigrad._core.op import op
from minigrad._core.operands import is_tracked
from minigrad._core.rules import constant
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.linalg._algebra import adjoint, diagonal_mask, embed, hermitian_from_lower, skew
from minigrad.linalg._lapack import as_matrices, factorisation, lapack, untracked
from minigrad.linalg._ties import (
    MARKERS,
    Ties,
    differences,
    fold_complement,
    incoming,
    share_among_equals,
    watch,
)


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _watched(u: Array, s: Array, vh: Array, value_marker: Array, vector_marker: Array) -> tuple[Array, ...]:
    columns, rows = vector_marker[..., None, : u.shape[-1]], vector_marker[..., : vh.shape[-2], None]
    return watch(u, columns), watch(s, value_marker), watch(vh, rows)


@op(amp="full", outputs=("u", "s", "vh", *MARKERS), checks=True)
def _svd(a: Array, *, settings: dict[str, bool]) -> tuple[Array, ...]:
    u, s, vh = lapack("svd", a, **settings)
    zeros = namespace(a).zeros
    return u, s, vh, zeros(s.shape, s.dtype), zeros((*s.shape[:-1], max(a.shape[-2:])), s.dtype)


_svd.markers = MARKERS


@_svd.gradient("a")
def _(
    g: tuple[Array, ...], u: Array, s: Array, vh: Array, value_marker: Array, vector_marker: Array
) -> Array:
    u, s, vh = _watched(u, s, vh, value_marker, vector_marker)
    count, g_s = s.shape[-1], share_among_equals(incoming(g[1], s), s)
    if g[0] is None and g[2] is None:
        return conjugate((u[..., :count] * g_s[..., None, :]) @ vh[..., :count, :])
    g_u, g_v = incoming(g[0], u), adjoint(incoming(g[2], vh))
    ties = Ties.of(s, [u, adjoint(constant(vh))], g[3:], g_u, g_v)
    (u, g_u), (v, g_v) = fold_complement(u, g_u, count), fold_complement(adjoint(vh), g_v, count)

    # The left and right vectors can turn together, or against each other. A real vector has no phase to turn.
    left, right = adjoint(u) @ g_u, adjoint(v) @ g_v
    both = ties.both_read()
    distinct = both & ~diagonal_mask(s)
    sums = s[..., None, :] + s[..., :, None]
    together = ties.divide(skew(left + right) / 2, differences(s), distinct)
    against = ties.divide(skew(left - right) / 2, sums, both if u.dtype in COMPLEXES else distinct)
    grad = u @ (embed(g_s) + together + against)

    # The longer vectors can also leave the space that they span.
    own = (ties.values_read & ties.vectors_read)[..., None, :]
    if u.shape[-2] > count:
        grad = grad + ties.divide(g_u - u @ left, s[..., None, :], own)
    grad = grad @ adjoint(v)
    if v.shape[-2] > count:
        grad = grad + u @ adjoint(ties.divide(g_v - v @ right, s[..., None, :], own))
    return conjugate(grad)


def prepare(caller: str, a: ArrayLike, hermitian: bool) -> tuple[Tensor, dict[str, bool]]:
    """The matrices, and the `hermitian` option if their device has it. It reads just the lower triangle."""
    x = as_matrices(caller, a, square=hermitian)
    on_gpu = x.device.type == "cuda"
    if hermitian and (on_gpu or is_tracked(x)):
        x = hermitian_from_lower.apply(x)
    return x, {"hermitian": True} if hermitian and not on_gpu else {}


@factorisation
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """`U`, the descending singular values `S` and `Vh`, with `a == U * S @ Vh`; or just `S`."""
    x, settings = prepare("svd", a, hermitian)
    settings["full_matrices"] = full_matrices and compute_uv
    if is_tracked(x):
        u, s, vh, value_marker, vector_marker = _svd.apply_many(x, settings=settings)
        if not compute_uv:
            return watch(s, value_marker)
        return SVDResult(*_watched(u, s, vh, value_marker, vector_marker))
    results = untracked.apply_many(x, routine="svd", compute_uv=compute_uv, **settings)
    return SVDResult(*results) if compute_uv else results[0]


@factorisation
def svdvals(x: ArrayLike, /) -> Tensor:
    """The descending singular values of each matrix."""
    values: Tensor = svd(as_matrices("svdvals", x), compute_uv=False)
    return values
