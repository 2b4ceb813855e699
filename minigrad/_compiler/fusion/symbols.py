"""Stand-ins for arrays, which turn elementwise NumPy code into a formula for one element.

Forward functions and gradient rules are plain NumPy code, so running them on symbols is all that fusion knows
of an op. Code that does anything else, such as looking at a shape or a value, raises, and is left unfused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minigrad._base.dtypes import FLOATS, HALVES, DType
from minigrad._compiler.identities import EXACT, ROUNDED, is_small_exponent, kind_of, small_power

BOOL = np.dtype(bool)

ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "floor"})
FUNCTIONS = frozenset({"exp", "expm1", "log", "log1p", "tanh", "cosh", "sin", "cos", "erf", "ndtr"})
COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
LOGIC = {
    "logical_and": "logical_and", "logical_or": "logical_or", "logical_xor": "logical_xor",
    "logical_not": "logical_not", "bitwise_and": "logical_and", "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor", "invert": "logical_not", "not_equal": "logical_xor",
}  # fmt: skip
_IN_OTHER_WORDS: dict[str, Callable[..., Any]] = {
    **EXACT,
    "ceil": lambda x: -np.floor(-x),
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
}
_ON_INTEGERS = COMPARISONS | {"add", "subtract", "multiply", "greater", "greater_equal", "maximum", "minimum"}
# In 16 bits each product would be rounded, so other exponents are left to `pow`.
_HALF_EXPONENTS = (-1, 1, 2, 3)


class Unfusable(Exception):
    pass


class Term(NamedTuple):
    """An "input", a "number", a "cast", a "where" or a ufunc of the earlier terms `args`."""

    kind: str
    dtype: DType
    args: tuple[int, ...] = ()
    # An input's key, or a number's bytes, which tell 0 from -0 and make NaN equal itself.
    value: Any = None

    @property
    def number(self) -> Any:
        return np.frombuffer(self.value, self.dtype)[0]


class Formula(NamedTuple):
    """Terms in an order to compute them in, and the positions of those that are wanted."""

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]

    @property
    def inputs(self) -> list[Any]:
        return [term.value for term in self.terms if term.kind == "input"]

    @property
    def dtypes(self) -> frozenset[DType]:
        return frozenset(term.dtype for term in self.terms)


class Builder:
    """Collects terms. Equal terms are stored once, so repeated work is done once."""

    def __init__(self) -> None:
        self.positions: dict[Term, int] = {}
        self.negated: dict[int, int] = {}

    def term(self, kind: str, dtype: DType, *args: Symbol, value: Any = None) -> Symbol:
        if not (dtype in FLOATS or (dtype.kind in "biu" and dtype.isnative)):
            raise Unfusable
        places = [x.position for x in args]
        if kind == "absolute":  # so that `sigmoid(x)` and `sigmoid(-x)` share their exponential
            places = [self.negated.get(places[0], places[0])]
        position = self.positions.setdefault(Term(kind, dtype, tuple(places), value), len(self.positions))
        if kind == "negative":
            self.negated[position] = places[0]
        return Symbol(self, position, dtype)

    def input(self, key: Any, dtype: DType) -> Symbol:
        return self.term("input", dtype, value=key)

    def convert(self, x: Any, dtype: DType) -> Symbol:
        if isinstance(x, Symbol):
            return x.astype(dtype)
        if not isinstance(x, int | float | np.generic) or isinstance(x, np.complexfloating):
            raise Unfusable
        return self.term("number", dtype, value=dtype.type(x).tobytes())

    def apply(self, formula: Formula, operands: Sequence[Symbol]) -> Symbol:
        """The one output of a `formula` whose inputs are keyed by their places among `operands`."""
        found: list[Symbol] = []
        for kind, dtype, args, value in formula.terms:
            given = kind == "input"
            found.append(
                operands[value] if given else self.term(kind, dtype, *[found[i] for i in args], value=value)
            )
        return found[formula.outputs[0]]

    def formula(self, outputs: Sequence[Symbol]) -> Formula:
        """Just the terms that `outputs` need."""
        terms, needed = list(self.positions), {x.position for x in outputs}
        for position in reversed(range(len(terms))):
            if position in needed:
                needed.update(terms[position].args)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = (terms[i]._replace(args=tuple([renumbered[j] for j in terms[i].args])) for i in renumbered)
        return Formula(tuple(kept), tuple(renumbered[x.position] for x in outputs))


def _is_multiplied_out(exponent: Any, dtype: DType) -> bool:
    if exponent == 0.5:  # NumPy takes a square root for some dtypes, which shows at -inf
        return bool(np.isnan(np.power(np.full(2, -np.inf, dtype), exponent)).all())
    return exponent in _HALF_EXPONENTS if dtype in HALVES else is_small_exponent(exponent)


class Symbol(NDArrayOperatorsMixin):
    __slots__ = ("builder", "dtype", "position")

    def __init__(self, builder: Builder, position: int, dtype: DType) -> None:
        self.builder, self.position, self.dtype = builder, position, dtype

    def __bool__(self) -> bool:
        raise Unfusable

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise Unfusable

    @property
    def real(self) -> Symbol:
        return self

    def where(self, x: Any, y: Any) -> Any:
        return np.where(self, x, y)

    def copy(self, order: str = "C") -> Symbol:
        return Symbol(self.builder, self.position, self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self.copy()
        if dtype == BOOL:
            return self.builder.term("not_equal", BOOL, self, self.builder.convert(0, self.dtype))
        if dtype.kind in "iu" and self.dtype in FLOATS:  # out of range, that differs between machines
            raise Unfusable
        return self.builder.term("cast", dtype, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options not in ({}, {"casting": "same_kind"}):
            raise Unfusable
        result = self._apply(ufunc, operands)
        if out is None:
            return result.copy()
        out.position = result.astype(out.dtype).position
        return out

    def _apply(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
        name, builder = ufunc.__name__, self.builder
        *dtypes, dtype = ufunc.resolve_dtypes((*map(kind_of, operands), None))
        if dtypes[0].kind in "iu" and (name not in _ON_INTEGERS or Weak in map(type, operands)):
            raise Unfusable
        if len(set(dtypes)) > 1:
            raise Unfusable
        exponent = operands[1] if name == "power" and not isinstance(operands[1], Symbol) else None
        if exponent == 0:
            return builder.convert(1, dtype)
        if _is_multiplied_out(exponent, dtype):
            return small_power(builder.convert(operands[0], dtype), float(exponent or 0))
        args = [builder.convert(x, wanted) for x, wanted in zip(operands, dtypes, strict=True)]
        if name.startswith("logical") or dtypes[0] == BOOL:
            if name == "equal":
                return ~(args[0] ^ args[1])
            if name in LOGIC:
                return builder.term(LOGIC[name], BOOL, *(x.astype(BOOL) for x in args))
        elif name in _IN_OTHER_WORDS:
            return _IN_OTHER_WORDS[name](*args)
        elif name in ROUNDED and dtype not in HALVES:
            return ROUNDED[name](*args)
        elif name in ARITHMETIC or name in FUNCTIONS or name in COMPARISONS or name == "power":
            return builder.term(name, dtype, *args)
        raise Unfusable

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        builder = self.builder
        if function is np.where and len(args) == 3:
            dtype = np.result_type(*(getattr(x, "dtype", x) for x in args[1:]))
            choices = (builder.convert(x, dtype) for x in args[1:])
            return builder.term("where", dtype, builder.convert(args[0], BOOL), *choices)
        if function is np.clip and len(args) == 3 and not kwargs:
            return np.minimum(np.maximum(args[0], args[1]), args[2])
        if function in (np.zeros_like, np.ones_like) and len(args) <= 2 and not kwargs:
            return builder.convert(function is np.ones_like, np.dtype(args[1]) if args[1:] else self.dtype)
        raise Unfusable


class Weak(Symbol):
    """One of Python's numbers, which takes the dtype of what it meets in a ufunc."""

    __slots__ = ()
    weak = True
