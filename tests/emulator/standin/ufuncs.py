"""CuPy's ufuncs, the few ufunc methods it has, and the operators built on them."""

import numpy as np

from tests.emulator.standin import indexing
from tests.emulator.standin.array import BFLOAT16, SCALARS, array, ndarray, operand, wrap
from tests.emulator.standin.device import counts, synchronize

NAMES = """
abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide divmod equal exp exp2 expm1 fabs
float_power floor floor_divide fmax fmin fmod frexp gcd greater greater_equal heaviside hypot invert isfinite
isinf isnan lcm ldexp left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and
logical_not logical_or logical_xor maximum minimum mod modf multiply negative nextafter not_equal positive pow
power rad2deg radians reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan
tanh true_divide trunc
"""

SPECIAL_NAMES = """
beta betainc betaln binom digamma entr erf erfc erfcinv erfcx erfinv expit exprel gamma gammainc gammaincc
gammaln gammasgn huber i0 i0e i1 i1e j0 j1 kl_div log_expit log_ndtr logit ndtr ndtri psi rel_entr rgamma
xlog1py xlogy
"""

COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder", "divmod": "divmod", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}

_ATOMIC_DTYPES = {
    name: frozenset(map(np.dtype, codes))
    for name, codes in {
        "add": "ilILefd",
        "subtract": "iI",
        "maximum": "ilILfd",
        "minimum": "ilILfd",
        "bitwise_and": "ilIL",
        "bitwise_or": "ilIL",
        "bitwise_xor": "ilIL",
    }.items()
}


class ufunc:
    def __init__(self, host):
        self._host = host
        self.__name__ = host.__name__
        self.name = f"cupy_{host.__name__}"
        self.nin, self.nout = host.nin, host.nout

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if len(args) > self.nin:
            args, (out,) = args[: self.nin], args[self.nin :]
        operands = map(operand, args)
        counts["launch"] += 1
        with np.errstate(all="ignore"):
            if out is not None:
                self._compute(*operands, out=operand(out), dtype=dtype, casting=casting)
                return out
            # CuPy's results are C-contiguous, where NumPy's follow the operands' layout.
            result = self._compute(*operands, dtype=dtype, casting=casting, order="C")
        return wrap(result) if self.nout == 1 else tuple(map(wrap, result))

    def _compute(self, *operands, **options):
        return self._host(*operands, **options)

    def outer(self, A, B, **kwargs):
        A, B = array(A), array(B)
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **kwargs)

    def at(self, a, indices, b=None):
        indexing.scatter(self._host, self._pick("at", _ATOMIC_DTYPES), a, indices, b)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        method = self._pick("reduce", {"add": array.sum, "multiply": array.prod})
        return method(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return self._pick("accumulate", {"add": array.cumsum, "multiply": array.cumprod})(axis, dtype, out)

    def reduceat(self, array, indices, axis=0, dtype=None, out=None):
        method = self._pick("reduceat", {"add": np.add.reduceat})
        synchronize()
        counts["launch"] += 1
        indices = operand(indices) if isinstance(indices, ndarray) else indices
        result = method(operand(array), indices, axis, dtype, None if out is None else operand(out))
        return wrap(result) if out is None else out

    def _pick(self, method, choices):
        if self.__name__ not in choices:
            raise NotImplementedError(f"`{self.name}.{method}` is not supported yet")
        return choices[self.__name__]


class special_ufunc(ufunc):
    """These have no 16-bit loops: float16 gives float64 (float32 for a few) and bfloat16 float32."""

    def _compute(self, *operands, **options):
        widened = {BFLOAT16: np.float32, np.dtype(np.float16): np.float64}
        if self.__name__ in ("erfinv", "erfcinv", "ndtri"):
            widened[np.dtype(np.float16)] = np.float32
        operands = [
            x.astype(widened[x.dtype]) if getattr(x, "dtype", None) in widened else x for x in operands
        ]
        return self._host(*operands, **options)


def ElementwiseKernel(in_params, out_params, operation, name):
    """minigrad's are named for the ufunc whose answers they give. Only the real CuPy runs their source."""
    return ufunc(getattr(np, name.removeprefix("minigrad_")))


def product(host_function, a, b, out=None, dtype=None):
    """A BLAS product of NumPy arrays: 16-bit floats add up in float32 and keep their dtype."""
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    wide = np.float32 if dtype in (BFLOAT16, np.float16) else dtype
    result = np.asarray(host_function(np.asarray(a, wide), np.asarray(b, wide)), dtype, order="C")
    if out is None:
        return result
    np.copyto(out, result)
    return out


def matmul(x1, x2, /, out=None, *, dtype=None):
    a, b = operand(x1), operand(x2)
    if max(np.ndim(a), np.ndim(b)) > 2 and np.result_type(a, b) == BFLOAT16:
        raise TypeError("CuPy has no bfloat16 matmul above two dimensions: flatten or upcast the operands")
    counts["launch"] += 1
    with np.errstate(all="ignore"):
        result = product(np.matmul, a, b, None if out is None else operand(out), dtype)
    return wrap(result) if out is None else out


UFUNCS = {name: ufunc(getattr(np, name)) for name in NAMES.split()} | {"matmul": matmul}


def operators():
    """The special methods of `ndarray`, by name."""
    methods = {f"__{symbol}__": _unary(name) for symbol, name in _UNARY.items()}
    methods |= {f"__{symbol}__": _binary(name) for symbol, name in (_BINARY | COMPARISONS).items()}
    methods |= {f"__r{symbol}__": _reflected(name) for symbol, name in _BINARY.items()}
    for symbol in _BINARY.keys() - {"divmod", "matmul"}:
        methods[f"__i{symbol}__"] = _in_place(_BINARY[symbol])
    return methods


def _unary(name):
    return lambda self: UFUNCS[name](self)


def _binary(name):
    ours, numpys = UFUNCS[name], getattr(np, name)

    def method(self, other):
        if isinstance(other, ndarray) or type(other) in SCALARS:
            return ours(self, other)
        if other is None and name in ("equal", "not_equal"):
            return wrap(np.full(self.shape, name == "not_equal"))
        # Going through NumPy gives the other operand's `__array_ufunc__` its turn.
        return NotImplemented if _defers_to(other) else numpys(self, other)

    return method


def _reflected(name):
    return lambda self, other: UFUNCS[name](other, self)


def _in_place(name):
    return lambda self, other: UFUNCS[name](self, other, out=self)


def _defers_to(other):
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > ndarray.__array_priority__
