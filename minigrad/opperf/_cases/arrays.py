"""Cases for NumPy's functions and the elementwise activations, mostly of a million elements.

Each category's table has the names of some ops, and the case or cases that they share.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Array, Shape
from minigrad.opperf._cases.notation import Drawn, case, floats, labels, size, sized
from minigrad.opperf._draw import Call, Case, Draw

Table = dict[str, Case | list[Case]]


def _array(*shape: int, kind: str = "f", low: float = -2, high: float = 2, most: int = 4) -> Drawn:
    """Of 1000 by 1000 unless told. A small draw has at most `most` along each axis."""
    return Drawn(lambda d: d.array(sized(d, *shape or (1000, 1000), most=most), kind, low, high))


def _indices(*shape: int, length: int = 1000, negative: bool = True) -> Drawn:
    def draw(d: Draw) -> Array:
        stop = d.size(large=length)
        return d.rng.integers(-stop if negative else 0, stop, sized(d, *shape, most=4))

    return Drawn(draw)


def _with_values(x: Drawn, *values: float) -> Drawn:
    """`x` with each of `values` in about a fifth of its elements."""

    def draw(d: Draw) -> Array:
        array = x.make(d)
        for value in values:
            array[d.rng.random(array.shape) < 0.2] = value
        return array

    return Drawn(draw)


def _equal_pair(d: Draw) -> Call:
    x = _with_values(_X, np.nan, np.inf).make(d)
    return Call(x, x.copy())


def _symmetric(d: Draw) -> Array:
    x = d.array(sized(d, 256, 256), "f")
    return x + x.T


def _well_conditioned(d: Draw, n: int) -> Array:
    return d.array((n, n), "f", -1, 1) + np.diag(4 * np.arange(1, n + 1))


def _tensorinv(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    return Call(_well_conditioned(d, 2 * n).reshape(2, n, 2 * n))


def _tensorsolve(d: Draw) -> Call:
    n = d.size(1, 2, 500)
    return Call(_well_conditioned(d, 2 * n).reshape(2 * n, n, 2), d.array((2 * n,)))


def _interp(d: Draw) -> Call:
    count = d.size(1, 5)
    rising = d.array((count,), "f", 0.5, 1).cumsum() * 3 / count - 2
    return Call(_X.make(d), rising, d.array((count,)))


def _unravel_index(d: Draw) -> Call:
    shape: Shape = (d.size(), d.size())
    return Call(d.rng.integers(0, math.prod(shape), shape), shape)


def _padded(*mode: str, **options: Any) -> Case:
    return case(_X, [(2, 1), (2, 1)], *mode, **options)


_X, _ROW, _MASK, _INTEGERS = _array(), _array(1000), _array(kind="b"), _array(kind="i")
_SIDE, _MILLION = size(1000, most=4), size(10**6, most=4)
_POSITIVE, _NEAR_ONE, _WIDE = _array(low=0.3, high=3), _array(low=0.8, high=1.2), _array(low=-7, high=7)
_WITH_NAN, _SORTED = _with_values(_X, np.nan), Drawn(lambda d: np.sort(_ROW.make(d)))
_ROWS, _VECTORS = _indices(1000, negative=False), _array(333_333, 3)
_SQUARE, _SHAPE, _MATRIX = floats(1000, 1000), (size(1000), size(1000)), floats(256, 256)
_FACTOR, _REGULAR = _array(most=3), Drawn(lambda d: _well_conditioned(d, d.size(most=3)))
_HEADS, _SCORES = floats(8, 128, 12, 64), _array(low=0, high=9)

_ACTIVATION: Table = {
    "F.relu": case(_X),
    "F.sigmoid F.tanh F.silu F.mish F.elu F.celu F.selu F.logsigmoid F.softplus F.softsign": case(_WIDE),
    "F.tanhshrink F.leaky_relu F.relu6 F.hardsigmoid F.hardswish F.hardshrink F.softshrink": case(_WIDE),
    "F.hardtanh": case(_WIDE, -1, 1),
    "F.threshold": case(_WIDE, 1, 0),
    "F.glu": lambda d: Call(d.array((d.size(), 2 * d.size()))),
    "F.softmin": case(_X, -1),
}

# Where a case says `float`, the op gets the dtype that is being timed.
_CREATION: Table = {
    "zeros ones empty": case(_SHAPE, dtype=float),
    "zeros_like ones_like empty_like": case(_SQUARE),
    "full": case(_SHAPE, 2.5, dtype=float),
    "full_like": case(_X, 2.5),
    "eye identity tri": case(size(1000), dtype=float),
    "arange": case(0, _MILLION),
    "linspace logspace geomspace": case(1, 2, size(1_000_000), dtype=float),
    "meshgrid": case(_ROW, _ROW),
    "indices": case((_SIDE, _SIDE)),
    "vander": case(_array(100_000), 10),
}

_ELEMENTWISE: Table = {
    "add multiply": [case(_SQUARE, _SQUARE), case(_SQUARE, floats(1000))],  # the second is a bias or a scale
    "negative positive square conjugate absolute fabs sign signbit real imag angle": case(_X),
    "exp exp2 expm1 sin cos sinh cosh sinc cbrt deg2rad rad2deg": case(_X),
    "ceil floor trunc rint round frexp modf logical_not isfinite isinf isnan": case(_X),
    "reciprocal sqrt log log2 log10 log1p": case(_POSITIVE),
    "tan tanh arctan arcsinh arcsin arccos arctanh": case(_array(low=-0.8, high=0.8)),
    "arccosh": case(_array(low=1.2, high=4)),
    "subtract hypot arctan2 logaddexp logaddexp2 copysign heaviside nextafter": case(_X, _X),
    "maximum minimum fmax fmin logical_and logical_or logical_xor": case(_X, _X),
    "equal not_equal less less_equal greater greater_equal": case(_X, _X),
    "divide power float_power scipy.special.xlogy": case(_POSITIVE, _POSITIVE),
    "divide:out": case(_X, _X, _array(low=0.5)),
    "floor_divide remainder fmod divmod": case(*[_array(low=0.4, high=5)] * 2),
    "bitwise_and bitwise_or bitwise_xor": case(*[_array(kind="i", low=-9, high=9)] * 2),
    "invert": case(_array(kind="i", low=-9, high=9)),
    "left_shift right_shift gcd lcm": case(*[_array(kind="i", low=0, high=6)] * 2),
    "ldexp": case(_X, _INTEGERS),
    "clip": case(_X, -0.5, 0.5),
    "where": case(_MASK, _X, _X),
    "nan_to_num": case(_WITH_NAN),
    "isclose": _equal_pair,
    "isposinf isneginf": case(_with_values(_X, np.nan, np.inf, -np.inf)),
    "erf scipy.special.erfc scipy.special.ndtr": case(_X),
    "gammaln": case(_array(low=0.2, high=6)),
    "scipy.special.expit scipy.special.log_expit": case(_array(low=-4, high=4)),
    "scipy.special.erfinv scipy.special.logit": case(_array(low=0.1, high=0.9)),
    "scipy.special.gamma scipy.special.digamma": case(_array(low=0.3, high=4)),
}

_FFT: Table = {
    "fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft": case(_X),
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftshift fft.ifftshift": case(_X),
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn": case(_X, axes=(-2, -1)),
    "fft.fftfreq fft.rfftfreq": case(size(10**6, most=7), 0.1),
}

_GEMM: Table = {
    "matmul": [case(_SQUARE, _SQUARE), case(floats(96, 128, 64), floats(96, 64, 128))],
    "einsum": case("ij,jk->ik", _FACTOR, _FACTOR),
    "einsum:sublists": case(_X, [30, 0], _ROW, [0, ...], [..., 30]),
    "dot inner vdot vecdot": case(_X, _X),
    "tensordot": case(*[_array(100, 100, 100, most=3)] * 2),
    "matvec": case(_X, _ROW),
    "vecmat": case(_ROW, _X),
    "outer": case(floats(1000), floats(1000)),
    "kron": case(*[_array(32, 32, most=3)] * 2),
}

_INDEXING: Table = {
    "getitem": case(_X, _ROWS),
    "setitem add.at multiply.at maximum.at": case(_X, _ROWS, _X),
    "setitem:views": case(_X, Drawn(lambda d: d.array(()))),
    "take": case(_X, _indices(1000), -1),
    "take_along_axis": case(_X, _indices(1000, 1000)),
    "put": case(_X, _indices(10**6, length=10**6), _array(10**6), "raise"),
    "put_along_axis": case(_X, _indices(1000, 1000), _X, -1),
    "putmask place": case(_X, _MASK, _X),
    "copyto": case(_X, _X, "same_kind", _MASK),
    "compress": case(_array(1000, kind="b"), _X, -1),
    "extract": case(_MASK, _X),
    "choose": case(_array(kind="i", low=0), [_X] * 3),
    "select": case([_MASK] * 2, [_X] * 2),
    "piecewise": case(_X, [_MASK] * 2, [np.sin, 2.0, np.square]),
    "nonzero argwhere flatnonzero": case(_MASK),
    "tril_indices triu_indices": case(_SIDE),
    "diag_indices": case(_MILLION),
    "tril_indices_from triu_indices_from diag_indices_from": case(_X),
    "unravel_index": _unravel_index,
    "ravel_multi_index": case((_indices(1000, 1000, negative=False),) * 2, (_SIDE, _SIDE)),
    "ix_": case(_array(10**6, kind="b"), [0, 1]),
}

_LINALG: Table = {
    "linalg.inv linalg.slogdet linalg.cholesky linalg.matrix_rank linalg.matrix_norm": case(_REGULAR),
    "linalg.solve linalg.lstsq": case(_REGULAR, _array(1000, most=3)),
    "linalg.tensorinv": _tensorinv,
    "linalg.tensorsolve": _tensorsolve,
    "linalg.det": case(floats(10_000, 10, 10)),
    "linalg.qr linalg.eig linalg.eigvals linalg.svdvals linalg.pinv linalg.cond": case(_MATRIX),
    "linalg.eigh linalg.eigvalsh": case(Drawn(_symmetric)),
    "linalg.svd": case(_MATRIX, full_matrices=False),
    "linalg.norm linalg.diagonal linalg.trace": case(_X),
    "linalg.vector_norm": case(_array(high=-0.3), axis=-1),
    "linalg.matrix_power": case(_REGULAR, n=3),
    "linalg.multi_dot": case([_FACTOR] * 3),
    "linalg.cross": case(_VECTORS, _VECTORS),
    "linalg.outer": case(_ROW, _ROW),
}

_NUMERICAL: Table = {
    "diff ediff1d": case(_X),
    "gradient": case(_X, axis=-1),
    "trapezoid": case(_array(low=0, high=3), dx=0.5),
    "interp": _interp,
    "unwrap": case(_array(low=-9, high=9)),
    "polyval": case(_array(5), _X),
    "convolve correlate": case(_array(10**6, most=9), _array(16)),
}

_REDUCTION: Table = {
    "sum mean max": [case(_SQUARE, axis=-1), case(_SQUARE, axis=0), case(_SQUARE)],
    "min var std argmax argmin cumsum": case(_X, axis=-1),
    "prod cumprod": case(_array(low=0.9, high=1.1), axis=-1),
    "cumulative_sum cumulative_prod": case(_NEAR_ONE, axis=-1),
    "logsumexp": case(_array(low=-1, high=1), -1),
    "all any": case(_MASK, axis=-1),
    "count_nonzero logical_xor.reduce": case(_MASK, -1),
    "nansum nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nancumsum": case(_WITH_NAN, axis=-1),
    "nanprod nancumprod": case(_with_values(_NEAR_ONE, np.nan), axis=-1),
    "add.reduce minimum.reduce logaddexp.reduce subtract.reduce": case(_array(low=0.5, high=1.5), -1),
    "multiply.accumulate maximum.accumulate subtract.accumulate": case(_array(low=0.5, high=1.5), -1),
    "add.reduceat hypot.reduceat": case(_array(low=0.5, high=1.5), [0, 0, 0], -1),
    "subtract.outer": case(_ROW, _ROW),
}

_SHAPING: Table = {
    "reshape": case(_HEADS, (size(8), size(128), -1)),
    "swapaxes moveaxis": case(_HEADS, 1, 2),
    "rollaxis": case(_X, -1, -2),
    "ravel transpose matrix_transpose copy shape ndim size atleast_1d atleast_2d atleast_3d": case(_X),
    "fliplr flipud rot90 diagonal trace tril triu": case(_X),
    "expand_dims flip": case(_X, -1),
    "squeeze": case(_array(1, 1000, 1000, 1)),
    "broadcast_to": case(floats(1000), _SHAPE),
    "broadcast_arrays": case(_X, _X, _X),
    "astype": case(_SQUARE, np.float16),
    "asarray array tensor": case(_X, np.complex128),
    "tensor:nested": lambda d: Call([[d.array(()), 2.0], [d.array(()), d.array(())]]),
    "concatenate": case([_X, _X], axis=1),
    "stack": case([_X, _X], axis=-1),
    "vstack hstack dstack column_stack": case([_X, _X]),
    "block": case([[_array(500, 500)] * 2] * 2),
    "append": case(_X, _X, -1),
    "insert": case(_X, _indices(100), _array(1000, 100), -1),
    "delete": case(_X, _indices(100), -1),
    "unstack": case(_X, axis=-1),
    "split array_split repeat": case(_X, 2, -1),
    "hsplit vsplit tile": case(_X, 2),
    "dsplit": case(_array(100, 100, 100), 2),
    "pad": _padded(constant_values=0),
    "pad:copies": _padded("reflect"),
    "pad:odd": _padded("reflect", reflect_type="odd"),
    "pad:ramp": _padded("linear_ramp", end_values=0),
    "pad:statistics": _padded("mean", stat_length=None),
    "resize": case(_X, (size(1500, most=7), _SIDE)),
    "roll": case(_X, 1, -1),
    "trim_zeros": lambda d: Call(np.pad(_array(kind="i", low=0).make(d), 1), "fb", -1),
    "apply_along_axis": case(np.cumsum, -1, _X),
    "sliding_window_view": case(_X, (2, 1), (0, -1)),
    "diag diagflat": case(floats(1000)),
    "fill_diagonal": case(_X, _ROW, wrap=False),
    "cross": case(_VECTORS, _VECTORS),
}

_SORTING: Table = {
    "sort argsort unique unique_all unique_counts unique_inverse unique_values": case(_X),
    "sort:descending argsort:descending": case(_X, -1),
    "partition argpartition": case(_X, size(500, most=2)),
    "topk": case(_X, size(10, most=4)),
    "lexsort": case((_X, _INTEGERS)),
    "searchsorted": case(_SORTED, _X),
    "digitize": case(_X, _SORTED),
    "isin": case(_INTEGERS, _INTEGERS),
}

_STATISTICS: Table = {
    "allclose array_equal": _equal_pair,
    "median ptp": case(_X, axis=-1),
    "nanmedian": case(_WITH_NAN, axis=-1),
    "quantile": case(_SCORES, 0.3, axis=-1),
    "percentile": case(_SCORES, 30.0, axis=-1),
    "nanquantile": case(_with_values(_SCORES, np.nan), 0.3, axis=-1),
    "nanpercentile": case(_with_values(_SCORES, np.nan), 30.0, axis=-1),
    "average": case(_X, axis=-1, weights=_array(low=1, high=3)),
    "cov corrcoef": lambda d: Call(d.array((d.size(most=3), d.size(most=5)), "f", -9, 9)),
    "histogram": case(_X, density=False),
    "histogram_bin_edges": case(_X),
    "bincount": case(labels(1000, 1_000_000)),
}

CATEGORIES: dict[str, Table] = {
    "activation": _ACTIVATION,
    "creation": _CREATION,
    "elementwise": _ELEMENTWISE,
    "fft": _FFT,
    "gemm": _GEMM,
    "indexing": _INDEXING,
    "linalg": _LINALG,
    "numerical": _NUMERICAL,
    "reduction": _REDUCTION,
    "shape": _SHAPING,
    "sorting": _SORTING,
    "statistics": _STATISTICS,
}
