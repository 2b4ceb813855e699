"""CuPy's ufuncs, the few ufunc methods it has, and the operators built on them."""

import numpy as np

from tests.emulator.standin import indexing
from tests.emulator.standin.array import BFLOAT16, SCALARS, array, ndarray, operand, wrap
from tests.emulator.standin.device import counts

COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
COMPARISONS |= {"gt": "greater", "ge": "greater_equal"}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_BINARY |= {"floordiv": "floor_divide", "mod": "remainder", "divmod": "divmod", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_BINARY |= {"lshift": "left_shift", "rshift": "right_shift"}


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
                self._host(*operands, out=operand(out), dtype=dtype, casting=casting)
                return out
            # CuPy's results are C-contiguous, where NumPy's follow the operands' layout.
            result = self._host(*operands, dtype=dtype, casting=casting, order="C")
        return wrap(result) if self.nout == 1 else tuple(map(wrap, result))

    def outer(self, A, B, **kwargs):
        A, B = array(A), array(B)
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **kwargs)

    def at(self, a, indices, b=None):
        indexing.scatter(self._host, a, indices, b)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        method = self._pick("reduce", {"add": array.sum, "multiply": array.prod})
        return method(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        return self._pick("accumulate", {"add": array.cumsum, "multiply": array.cumprod})(axis, dtype, out)

    def _pick(self, method, choices):
        if self.__name__ not in choices:
            raise NotImplementedError(f"`{self.name}.{method}` is not supported yet")
        return choices[self.__name__]


def ElementwiseKernel(in_params, out_params, operation, name):
    """minigrad's are named for the ufunc whose answers they give. Only the real CuPy runs their source."""
    return ufunc(getattr(np, name.removeprefix("minigrad_")))


def matmul(x1, x2, /, out=None, *, dtype=None):
    """16-bit floats add up in float32 and keep their dtype."""
    a, b = operand(x1), operand(x2)
    dtype = np.result_type(a, b) if dtype is None else np.dtype(dtype)
    wide = np.float32 if dtype in (BFLOAT16, np.float16) else dtype
    counts["launch"] += 1
    with np.errstate(all="ignore"):
        result = np.asarray(np.asarray(a, wide) @ np.asarray(b, wide), dtype, order="C")
    if out is not None:
        np.copyto(operand(out), result)
    return wrap(result) if out is None else out


UFUNCS = {name: ufunc(x) for name, x in vars(np).items() if isinstance(x, np.ufunc)} | {"matmul": matmul}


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
