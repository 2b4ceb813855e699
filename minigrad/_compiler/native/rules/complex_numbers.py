"""Steps on complex arrays, from the rules for real ones."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import FLOAT64
from minigrad._compiler.identities import is_small_exponent, kind_of, whole_power
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.indexing import get
from minigrad._compiler.native.lowering import COMPLEX_RULES, RULES, lowers
from minigrad._compiler.native.nodes import Unsupported
from minigrad._compiler.native.pairs import PART_DTYPES, Pair
from minigrad._compiler.native.rules import moves, products, reductions  # noqa: F401  (they fill RULES)
from minigrad._compiler.native.windows import inverse
from minigrad._core import accumulate
from minigrad._graph import writes
from minigrad._graph.graph import Value
from minigrad._ops import (
    _complex,
    _conversion,
    _cumulative,
    _einsum,
    _fourier,
    _gathering,
    _indexing,
    _joining,
    _matmul,
    _matrices,
    _moments,
    _padding,
    _reductions,
    _repeating,
    _shape,
)

# A Fourier transform is a matrix product, up to as many multiplications as cost about one call to NumPy's.
MOST_FOURIER_PRODUCTS = 1 << 17


def _like(args: Any) -> Any:
    return next(x.real if isinstance(x, Pair) else x for x in args if isinstance(x, Pair | Staged))


def _part_of(out: Value) -> Value:
    """A result's real part."""
    part = copy.copy(out)
    part.dtype = PART_DTYPES.get(out.dtype, out.dtype)
    if part.dtype.kind != "f":
        raise Unsupported
    return part


# Ufuncs


def _divide(x: Pair, y: Pair) -> Pair:
    """Smith's method, as in NumPy."""
    wide = abs(y.real) >= abs(y.imag)
    large, small = wide.where(y.real, y.imag), wide.where(y.imag, y.real)
    ratio = small / large
    scale, zero = 1 / (large + small * ratio), (large == 0) & wide
    real = wide.where(x.real + x.imag * ratio, x.real * ratio + x.imag) * scale
    imag = wide.where(x.imag - x.real * ratio, x.imag * ratio - x.real) * scale
    return Pair(zero.where(x.real / 0, real), zero.where(x.imag / 0, imag))


def _power(x: Pair, y: Pair) -> Pair:
    if y.imag.number != 0 or not is_small_exponent(n := y.real.number) or n % 1:
        raise Unsupported
    power: Pair = whole_power(x, int(abs(n)))
    return (power if n > 0 else _divide(Pair.of(x.real, 1, x.real.dtype), power)).finite()


def _exp(x: Pair) -> Pair:
    """C has its own rules for infinities, and scales where only `size` overflows."""
    size = np.exp(x.real)
    return Pair(size * np.cos(x.imag), size * np.sin(x.imag)).finite()


_UFUNCS: dict[Any, Callable[..., Any]] = {
    _ops.add: lambda x, y: Pair(x.real + y.real, x.imag + y.imag),
    _ops.subtract: lambda x, y: Pair(x.real - y.real, x.imag - y.imag),
    _ops.multiply: lambda x, y: x * y,
    _ops.divide: _divide,
    _ops.power: _power,
    _ops.square: lambda x: x * x,
    _ops.positive: lambda x: x,
    _ops.negative: lambda x: Pair(-x.real, -x.imag),
    _ops.conjugate: lambda x: Pair(x.real, -x.imag),
    _ops.absolute: lambda x: np.hypot(x.real, x.imag),
    _ops.exp: _exp,
    _ops.equal: lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    _ops.not_equal: lambda x, y: (x.real != y.real) | (x.imag != y.imag),
    _ops.isnan: lambda x: np.isnan(x.real) | np.isnan(x.imag),
    _ops.isinf: lambda x: np.isinf(x.real) | np.isinf(x.imag),
    _ops.isfinite: lambda x: np.isfinite(x.real) & np.isfinite(x.imag),
}


def _ufunc(op: Any, out: Value, *args: Any, **options: Any) -> Any:
    dtype = op.forward.resolve_dtypes((*map(kind_of, args), None))[0]
    if options or dtype not in PART_DTYPES:
        raise Unsupported
    return _UFUNCS[op](*[Pair.of(_like(args), x, PART_DTYPES[dtype]) for x in args])


# Linear ops, which treat each part alike. Their other operands are indices or masks.

_DATA: dict[Any, slice] = {
    **dict.fromkeys((
        _shape._reshape, _shape._transpose, _shape._broadcast_to, _conversion._copy, _conversion._astype,
        _indexing._getitem, _indexing._gather, _gathering._take, _gathering._take_along_axis,
        _repeating._repeat, _repeating._tile, _repeating._roll, _padding._extend, _matrices.last_diagonal,
        _matrices._triangle, _matrices._diag, _reductions._sum, _einsum._sum_out, _cumulative._cumsum,
        _moments._mean, accumulate._mask,
    ), slice(1)),
    **dict.fromkeys((_joining._concatenate, _joining._stack, _padding._frame), slice(None)),
    _indexing._where: slice(1, None),
    writes.assigned: slice(2),
}  # fmt: skip


def _linear(op: Any, out: Value, *args: Any, **options: Any) -> Any:
    data = slice(len(options["keys"])) if op is accumulate._scatter_add else _DATA[op]
    part, real, imag = _part_of(out), list(args), list(args)
    pairs = [Pair.of(_like(args), x, part.dtype) for x in args[data]]
    real[data], imag[data] = [x.real for x in pairs], [x.imag for x in pairs]
    if any(isinstance(x, Pair | complex) for x in real):  # as a mask
        raise Unsupported
    found = Pair(RULES[op](part, *real, **options), RULES[op](part, *imag, **options))
    return found if out.dtype in PART_DTYPES else found.real


def _bilinear(op: Any, out: Value, *args: Any, **options: Any) -> Pair:
    part = _part_of(out)
    x, y = (Pair.of(_like(args), each, part.dtype) for each in args)
    times = functools.partial(RULES[op], part, **options)
    return Pair(times(x.real, y.real) - times(x.imag, y.imag), times(x.real, y.imag) + times(x.imag, y.real))


@lowers(_fourier._transform)
def _transform(out: Value, x: Any, *, axis: int, **options: Any) -> Any:
    """The rows of its matrix are the transforms of the unit vectors."""
    parts = {1: x.real, 1j: x.imag} if isinstance(x, Pair) else {1: x}
    length, is_complex = parts[1].shape[axis], out.dtype in PART_DTYPES
    if math.prod(out.shape) * length * len(parts) * (1 + is_complex) > MOST_FOURIER_PRODUCTS:
        raise Unsupported
    order = [*(i for i in range(len(out.shape)) if i != axis), axis]
    rows = moves.concatenate([part.transpose(order) for part in parts.values()], -1, FLOAT64)
    matrix = np.concatenate(
        [_fourier._transform.forward(unit * np.eye(length), axis=1, **options) for unit in parts]
    )
    real, imag = (
        get(rows, ..., None, slice(None)).dot(rows.lift(part).mT).transpose(inverse(order))
        for part in (matrix.real, matrix.imag)
    )
    found = Pair.of(rows, Pair(real, imag if is_complex else real), _part_of(out).dtype).finite()
    return found if is_complex else found.real


COMPLEX_RULES.update({
    **{op: functools.partial(_ufunc, op) for op in _UFUNCS},
    **{op: functools.partial(_linear, op) for op in (*_DATA, accumulate._scatter_add)},
    **{op: functools.partial(_bilinear, op) for op in (_matmul.product, _einsum._contract)},
    _complex._real: lambda out, x: x.real,
    _complex._imag: lambda out, x: x.imag,
    _fourier._transform: _transform,
})  # fmt: skip
