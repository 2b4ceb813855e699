"""Any elementwise function of arrays, in one pass over memory.

The function is called on symbols, which note NumPy's calls as steps. Whatever a symbol cannot do sends the
whole function back to NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.mixins import NDArrayOperatorsMixin

from minigrad._base.caches import BoundedCache
from minigrad._base.dispatch import Placeholder
from minigrad._base.dtypes import Array, DType
from minigrad._kernels.cpu.arrays import functions, numpy_loops
from minigrad._kernels.cpu.arrays.elementwise import MOST_STEPS, Step, plan
from minigrad._kernels.cpu.arrays.interpreter import FAILED, MOST_ARRAYS
from minigrad._kernels.cpu.arrays.program import (
    Program,
    can_write,
    corner,
    dense_strides,
    is_distinct,
    outermost_first,
)
from minigrad._kernels.cpu.llvm.code import BOOL, ELEMENTS
from minigrad._kernels.cpu.runtime.memory import allocator


class _Unsupported(Exception):
    pass


_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)


def can_cast(source: DType, target: DType) -> bool:
    """From floats to integers, what happens out of range is NumPy's to say."""
    return source in ELEMENTS and target in ELEMENTS and not (source.kind == "f" and target.kind in "iu")


def _dtype_of(x: Any) -> Any:
    if (kind := type(x)) is Symbol or isinstance(x, np.generic):
        return x.dtype
    if kind is float or kind is int:
        return kind
    if kind is bool:
        return BOOL
    raise _Unsupported


@functools.cache
def _resolve(function: Any, given: tuple[Any, ...]) -> tuple[DType, ...] | None:
    """The dtypes that a function computes in, and its result's."""
    try:
        if function == "where":
            dtype = np.result_type(*[x() if isinstance(x, type) else x for x in given[1:]])
            return (BOOL, dtype, dtype, dtype) if dtype.itemsize <= 8 else None
        dtypes: tuple[DType, ...] = function.resolve_dtypes((*given, None))
    except (TypeError, ValueError):
        return None
    return dtypes if all(x in ELEMENTS for x in dtypes) else None


class _Trace:
    """Its arrays are those among the call's operands, and then its constants."""

    def __init__(self, operands: Sequence[Any], vectorizes: bool) -> None:
        self.vectorizes = vectorizes
        self.arrays: list[Array] = []
        self.steps: list[Step] = []
        self.symbols = [self.operand(x) if type(x) is ndarray else x for x in operands]
        self.given = len(self.arrays)

    def operand(self, x: Array) -> Symbol:
        self.arrays.append(x)
        return Symbol(self, -len(self.arrays), x.dtype)

    def step(self, function: Any, inputs: tuple[int, ...], dtypes: tuple[DType, ...]) -> Symbol:
        self.steps.append(Step(function, inputs, dtypes))
        return Symbol(self, len(self.steps) - 1, dtypes[-1])

    def converted(self, x: Any, dtype: DType) -> Symbol:
        if type(x) is not Symbol:
            with np.errstate(over="raise"):
                return self.operand(np.array(x, dtype))
        if x.dtype == dtype:
            return x
        if not can_cast(x.dtype, dtype):
            raise _Unsupported
        return self.step("cast", (x.value,), (x.dtype, dtype))

    def apply(self, function: Any, inputs: Sequence[Any]) -> Symbol:
        if function in _LOGICAL and all(
            type(x) is Symbol for x in inputs
        ):  # NumPy's is quick only on booleans
            inputs = [self.converted(x, BOOL) for x in inputs]
        elif function is np.fabs and inputs[0].dtype.kind == "f":
            function = np.absolute
        # A dtype equals the Python type that it stands for, but their hashes differ.
        if (dtypes := _resolve(function, tuple(map(_dtype_of, inputs)))) is None:
            raise _Unsupported
        if self.vectorizes and (formula := functions.find(function, dtypes)):
            function = formula
        elif function != "where" and not numpy_loops.find(function, dtypes):
            raise _Unsupported
        return self.step(function, tuple([x.value for x in map(self.converted, inputs, dtypes)]), dtypes)


class Symbol(NDArrayOperatorsMixin, Placeholder):
    __slots__ = ("dtype", "trace", "value")

    def __init__(self, trace: _Trace, value: int, dtype: DType) -> None:
        self.trace, self.value, self.dtype = trace, value, dtype

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Symbol:
        if options or method != "__call__":
            raise _Unsupported
        return self.trace.apply(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Symbol:
        if function is not np.where or len(args) != 3:
            raise _Unsupported
        return self.trace.apply("where", args)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        return self.trace.converted(self, np.dtype(dtype))

    @property
    def real(self) -> Symbol:
        if self.dtype.kind == "c":
            raise _Unsupported
        return self

    def __bool__(self) -> bool:
        raise _Unsupported

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise _Unsupported


class _Plan(NamedTuple):
    program: Program
    allocators: list[Callable[[], Array]]


# Calls that differ only in their numbers share a plan.
_plans: BoundedCache[_Plan] = BoundedCache()


def _plan(trace: _Trace, results: tuple[int, ...], out: Array = None) -> _Plan:
    steps, operands = trace.steps, trace.arrays
    every = operands if out is None else [*operands, out]
    if (
        found := _plans.get(key := (*steps, results, len(operands), *[(x.shape, x.strides) for x in every]))
    ) is not None:
        return found
    shape, dtypes = np.broadcast(*every).shape, [steps[i].dtypes[-1] for i in results]
    if len(steps) > MOST_STEPS or len(operands) + len(results) > MOST_ARRAYS or 0 in shape or not shape:
        raise _Unsupported
    if out is None:
        walk = np.nditer([*map(corner, operands), None], op_dtypes=[None] * len(operands) + [BOOL])
        order = outermost_first(walk.operands[-1].strides)
        strides = [dense_strides(shape, order, dtype.itemsize) for dtype in dtypes]
    elif (out.shape, out.dtype) == (shape, dtypes[0]) and is_distinct(out):
        strides = [out.strides]
    else:
        raise _Unsupported
    allocators = [allocator(shape, *layout) for layout in zip(dtypes, strides, strict=True)]
    return _plans.add(key, _Plan(plan(steps, results, operands, shape, strides), allocators))


def evaluate(*operands: Any, function: Callable[..., Any]) -> Callable[..., Any] | None:
    trace, warns = _Trace(operands, True), type(function) is np.ufunc
    try:
        result = function(*trace.symbols)
        parts = result if isinstance(result, tuple) else (result,)
        values = [x.value for x in parts]
        wanted = tuple(dict.fromkeys([value for value in values if value >= 0]))
        if not wanted:
            return None
        program, allocators = _plan(trace, wanted)
    except Exception:  # if it is a real error, NumPy will meet it too
        return None
    constants, name = trace.arrays[trace.given :], function.__name__.encode()
    places = [~value if value < 0 else len(trace.arrays) + wanted.index(value) for value in values]
    vectorized = not isinstance(trace.steps[-1].function, np.ufunc)
    gather = getattr(type(result), "_make", tuple) if parts is result else None

    def run(*operands: Any) -> Any:
        arrays = [x for x in operands if type(x) is ndarray] + constants
        for allocate in allocators:
            arrays.append(allocate())
        errors = program.run(*arrays)
        if warns and vectorized:
            if errors & FAILED or np.geterr()["under"] != "ignore":
                function(*operands)  # only NumPy knows what to report
        elif warns and errors:
            numpy_loops.report_errors(name, errors)
        return arrays[-1] if gather is None else gather([arrays[place] for place in places])

    return run


def update(out: Array, *operands: Any, ufunc: Any) -> Callable[..., None] | None:
    trace = _Trace([out if x is None else x for x in operands], False)
    try:
        program, _ = _plan(trace, (ufunc(*trace.symbols).value,), out)
    except Exception:
        return None
    constants, name = trace.arrays[trace.given :], ufunc.__name__.encode()

    def run(out: Array, *operands: Any) -> None:
        inputs = [out if x is None else x for x in operands]
        if not can_write(out, *[x for x in operands if type(x) is ndarray]):
            ufunc(*inputs, out=out)
        elif errors := program.run(*[x for x in inputs if type(x) is ndarray], *constants, out):
            numpy_loops.report_errors(name, errors)

    return run
