"""Samplers for `minigrad.linalg`."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw

_VECTOR_ORDERS = (2, 1, np.inf, -np.inf, 0, 3, 0.5, -1.5)
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def _batch(d: Draw) -> Shape:
    return tuple(d.size(most=2) for _ in range(d.choice(0, 1, 0, 2)))


def matrices(d: Draw, square: bool = True, batch: Shape | None = None, n: int | None = None) -> Array:
    """Matrices whose spectra are positive and well apart, as finite differences need."""
    rows = d.size(most=3) if n is None else n
    columns = rows if square else d.size(most=3)
    x = d.array((*(_batch(d) if batch is None else batch), rows, columns), "fci", -1, 1)
    return x + (np.eye(rows, columns) * 4 * np.arange(1, columns + 1)).astype(x.dtype)


def _square(**choices: tuple[Any, ...]) -> Case:
    return lambda d: Call(matrices(d), **{name: d.choice(*values) for name, values in choices.items()})


def _oblong(**choices: tuple[Any, ...]) -> Case:
    def sample(d: Draw) -> Call:
        options = {name: d.choice(*values) for name, values in choices.items()}
        return Call(matrices(d, square=options.get("hermitian", False)), **options)

    return sample


def _general(d: Draw) -> Call:
    """Sometimes with a pair of complex eigenvalues."""
    x = matrices(d)
    if x.shape[-1] > 1 and x.dtype.kind != "u" and d.flag():
        x[..., 0, 1], x[..., 1, 0] = 6, -6
    return Call(x)


def _solve(d: Draw) -> Call:
    left, right = d.broadcastable(2, _batch(d))
    a = matrices(d, batch=left)
    return Call(a, d.array(d.choice((a.shape[-1],), (*right, a.shape[-1], d.size()))))


def _lstsq(d: Draw) -> Call:
    a = matrices(d, square=False, batch=())
    return Call(a, d.array((len(a), *d.choice((), (2,), (0,)))), d.choice(None, -1, 0.8))


def _tensorinv(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    shape, ind = d.choice(((2, n, 2 * n), 2), ((2 * n, n, 2), 1))
    return Call(matrices(d, batch=(), n=2 * n).reshape(shape), ind)


def _tensorsolve(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    a, b = matrices(d, batch=(), n=2 * n).reshape(2 * n, n, 2), d.array((2 * n,))
    return Call(a.transpose(1, 2, 0), b, axes=(0, 1)) if d.flag() else Call(a, b)


def _for_norm(d: Draw, shape: Shape) -> Array:
    """Away from 0, where low orders have poles."""
    x = d.array(shape, low=0.3)
    return x if x.dtype.kind in "ub" or d.flag() else -x


def _vector_norm(d: Draw) -> Call:
    x = _for_norm(d, d.shape())
    axis = d.axis(x.ndim, multiple=True, allow_none=True)
    return Call(x, axis=axis, keepdims=d.flag(), ord=d.choice(*_VECTOR_ORDERS))


def _norm(d: Draw) -> Call:
    form = d.choice("whole", "vectors", "matrices")
    if form == "whole":
        return Call(d.array(), keepdims=d.flag())
    if form == "vectors":
        x = _for_norm(d, d.shape(1))
        return Call(x, d.choice(*_VECTOR_ORDERS), d.axis(x.ndim, allow_none=x.ndim == 1), d.flag())
    x = matrices(d, square=False)
    axes = d.choice((0, -1), (-1, 0))
    return Call(np.moveaxis(x, -2, 0), d.choice(*_MATRIX_ORDERS), axes, d.flag())


def _multi_dot(d: Draw) -> Call:
    sizes = [d.size(most=3) for _ in range(d.choice(4, 3, 5, 6))]
    shapes = list(itertools.pairwise(sizes))
    first, last = shapes[0][d.flag() :], shapes[-1][: 2 - d.flag()]
    return Call([d.array(shape, "fc") for shape in (first, *shapes[1:-1], last)])


def _cross(d: Draw) -> Call:
    n, axis = d.size(large=333_333), d.choice(-1, 0)
    return Call(*(d.array((n, 3) if axis else (3, n), "fci") for _ in range(2)), axis=axis)


_HERMITIAN, _TRIANGLES = (False, False, True), ("L", "U")


SAMPLES: dict[str, Case] = {
    "linalg.inv": _square(),
    "linalg.solve": _solve,
    "linalg.tensorinv": _tensorinv,
    "linalg.tensorsolve": _tensorsolve,
    "linalg.det": _square(),
    "linalg.slogdet": _square(),
    "linalg.cholesky": _square(upper=(False, True)),
    "linalg.qr": _oblong(mode=("reduced", "complete", "r")),
    "linalg.eigh": _square(UPLO=_TRIANGLES),
    "linalg.eigvalsh": _square(UPLO=_TRIANGLES),
    "linalg.eig": _general,
    "linalg.eigvals": _general,
    "linalg.svd": _oblong(full_matrices=(True, False), compute_uv=(True, True, False), hermitian=_HERMITIAN),
    "linalg.svdvals": _oblong(),
    "linalg.pinv": _oblong(rtol=(1e-6, 0.8), hermitian=_HERMITIAN),
    "linalg.lstsq": _lstsq,
    "linalg.matrix_rank": lambda d: Call(
        matrices(d, square=False), **d.choice({}, {"tol": 6.1}, {"rtol": np.array(0.77)})
    ),
    "linalg.norm": _norm,
    "linalg.vector_norm": _vector_norm,
    "linalg.matrix_norm": _oblong(ord=_MATRIX_ORDERS, keepdims=(False, True)),
    "linalg.cond": _square(p=(None, *_MATRIX_ORDERS)),
    "linalg.matrix_power": _square(n=(3, 0, 1, 2, -1, -5)),
    "linalg.multi_dot": _multi_dot,
    "linalg.cross": _cross,
    "linalg.outer": lambda d: Call(d.array((d.size(),)), d.array((d.size(),))),
    "linalg.diagonal": lambda d: Call(d.array(d.shape(2)), offset=d.choice(0, 1, -2)),
    "linalg.trace": lambda d: Call(
        d.array(d.shape(2)), offset=d.choice(0, -1), dtype=d.choice(None, complex)
    ),
}
