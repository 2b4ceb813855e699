"""Samplers for einsum, the dot products, diagonals and triangles."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw

_EQUATIONS = (
    "ij,jk->ik", "ij,jk", "bij,bkj->bki", "ij,ij->i", "ij,j", "i,j", "ii->i", "ii", "ij->", "ji", "iji->j",
    "iij,jk->ki", "ij,k->i", ",ij", "ij,jk,kl->il", "i,ij,j", "ij,ik,il,i->jkl", "ij,jk,kl,lb,bi", "Ba,aA",
    "...ij,...jk->...ik", "i...,i...", "...ii->...i", "i...j, ...j -> j...",
)  # fmt: skip


def _einsum(d: Draw) -> Call:
    equation = d.choice(*_EQUATIONS)
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    sizes = {letter: d.size(most=3) for letter in sorted(set(equation)) if letter.isalpha()}
    batches = d.broadcastable(len(terms), d.shape(0, 2)) if "." in equation else [()] * len(terms)
    operands = []
    for term, batch in zip(terms, batches, strict=True):
        own = sizes | ({term[0]: 1} if term[:1].isalpha() and d.choice(False, False, False, True) else {})
        before, _, after = term.partition("...")
        operands.append(d.array((*(own[c] for c in before), *batch, *(own[c] for c in after))))
    # NumPy ignores dtype where one operand gives a view.
    options = d.choice({}, {}, {"dtype": np.complex128}) if len(terms) > 1 else {}
    return Call(equation, *operands, **options)


def _sublists(d: Draw) -> Call:
    i, j = d.size(), d.size()
    output = d.choice(([..., 30],), (), ([30, 0, ...],))
    return Call(d.array((i, j)), [30, 0], d.array((j, *d.choice((), (2,)))), [0, ...], *output)


def _dot(d: Draw) -> Call:
    n, k, m = d.size(), d.size(), d.size()
    return Call(
        d.array(d.choice((n, k), (k,), (2, n, k), ())), d.array(d.choice((k, m), (k,), (2, k, m), ()))
    )


def _inner(d: Draw) -> Call:
    k = d.size()
    return Call(*(d.array(d.choice((d.size(), k), (k,), (2, d.size(), k), ())) for _ in range(2)))


def _tensordot(d: Draw) -> Call:
    i, j, k = (d.size(most=3, large=100) for _ in range(3))
    axes, shape = d.choice(
        (2, (j, k, i)), (1, (k,)), (0, (j,)), (([2, 0], [0, -1]), (k, 2, i)), ((1, 0), (j, 2)), (([], []), ())
    )
    return Call(d.array((i, j, k)), d.array(shape), axes=axes)


def _vdot(d: Draw) -> Call:
    shape = d.shape()
    return Call(d.array(shape), d.array(shape[::-1]))


def _vecdot(d: Draw) -> Call:
    n, (left, right) = d.size(), d.broadcastable(2, (d.size(),))
    if d.flag():
        return Call(d.array((n, *left)), d.array((n, *right)), axis=0)
    return Call(d.array((*left, n)), d.array((*right, n)), keepdims=d.flag())


def _matrix_and_vector(vector_first: bool) -> Case:
    def sample(d: Draw) -> Call:
        n, m, (left, right) = d.size(), d.size(), d.choice(((), ()), ((2,), ()), ((), (2,)), ((2, 1), (3,)))
        matrix, vector = d.array((*left, n, m)), d.array((*right, n if vector_first else m))
        options = d.choice({}, {"dtype": np.complex128})
        return Call(vector, matrix, **options) if vector_first else Call(matrix, vector, **options)

    return sample


def _cross(d: Draw) -> Call:
    n, (p, q) = d.size(large=333_333), d.choice((3, 3), (3, 3), (2, 3), (3, 2), (2, 2))
    if d.flag():
        return Call(d.array((p, n), "fci"), d.array((n, q), "fci"), axisa=0, axisc=d.choice(0, -1))
    return Call(d.array((n, p), "fci"), d.array(d.choice((n, q), (q,), (2, 1, q)), "fci"))


def _small_pair(d: Draw) -> Call:
    shapes = [tuple(d.size(most=3, large=32) for _ in range(d.choice(2, 1, 0))) for _ in range(2)]
    return Call(*map(d.array, shapes))


def _offset(d: Draw) -> int:
    return int(d.choice(0, 1, -1, 2, -5))


def _across_axes(d: Draw) -> Call:
    x = d.array(d.shape(2))
    return Call(x, _offset(d), *d.choice((0, 1), (-1, -2), (-1, 0), (0, -2)))


def _with_offset(min_dims: int, max_dims: int) -> Case:
    return lambda d: Call(d.array(d.shape(min_dims, max_dims)), k=_offset(d))


def _fill(d: Draw) -> Call:
    n = d.size()
    x = d.array(d.choice((n, d.size()), (n + 4, 2), (n, n, n)), "fi")
    value = d.array(d.choice((n,), (), (2, 2), (1,)), "f").astype(x.dtype)
    return Call(x, d.choice(value, value, 3), wrap=d.flag())


def _triangle_size(d: Draw) -> Call:
    return Call(d.size(), k=_offset(d), m=d.choice(None, d.size()))


SAMPLES: dict[str, Case] = {
    "einsum": _einsum,
    "einsum:sublists": _sublists,
    "dot": _dot,
    "inner": _inner,
    "tensordot": _tensordot,
    "vdot": _vdot,
    "vecdot": _vecdot,
    "matvec": _matrix_and_vector(False),
    "vecmat": _matrix_and_vector(True),
    "outer": _small_pair,
    "kron": _small_pair,
    "cross": _cross,
    "diagonal": _across_axes,
    "trace": _across_axes,
    "diag": _with_offset(1, 2),
    "diagflat": _with_offset(0, 2),
    "fill_diagonal": _fill,
    "tril": _with_offset(0, 3),
    "triu": _with_offset(0, 3),
    "tri": lambda d: Call(d.size(), d.choice(None, d.size()), _offset(d), d.choice(float, bool)),
    "tril_indices": _triangle_size,
    "triu_indices": _triangle_size,
    "tril_indices_from": _with_offset(2, 2),
    "triu_indices_from": _with_offset(2, 2),
    "diag_indices": lambda d: Call(d.size(large=10**6), d.choice(2, 3)),
    "diag_indices_from": lambda d: Call(d.array((d.size(),) * d.choice(2, 3))),
    "vander": lambda d: Call(d.array((d.size(large=10**5),)), d.choice(10, None, 0, 1), d.flag()),
}
