"""Formulas as CUDA kernels. The source holds only our own names and indices, and the numbers come apart."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT64, HALVES, Array, DType, Shape, accumulator
from minigrad._compiler.fusion.symbols import Formula
from minigrad._kernels.cuda import launch

BLOCK = 1024
# Eager ops round every product, so a kernel must not merge one with the sum that follows it.
OPTIONS = (*launch.OPTIONS, "--fmad=false")
_EXPRESSIONS = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negative": "-{}",
    "less": "{} < {}", "less_equal": "{} <= {}", "equal": "{} == {}", "not_equal": "{} != {}",
    "logical_and": "{} && {}", "logical_or": "{} || {}", "logical_xor": "{} != {}", "logical_not": "!{}",
    "where": "{} ? {} : {}", "absolute": "fabs({})", "power": "pow({}, {})",
    "cast": "{type}({})",
    "ndtr": "erfc({} * {type}(-0.70710678118654752)) / 2",
}  # fmt: skip
_ROUNDED = frozenset({"negative", "absolute", "where", "floor"})  # already, if their operands are

# For each loop, whether an array varies along it.
Spans = tuple[bool, ...]


class Nest(NamedTuple):
    """All that a kernel's source depends on, apart from its formula.

    A kernel cuts its innermost loop into blocks. It writes an output that spans that loop in full, and for
    any other the float64 sum of each block.
    """

    rank: int
    inputs: tuple[Spans, ...]
    summed: tuple[bool, ...]


def _working(dtype: DType) -> str:
    return launch.C_TYPES[accumulator(dtype)]


def _offset(spans: Sequence[bool]) -> str:
    """Where an element lies in a C-ordered array that has size 1 along the loops that it does not span."""
    offset = ""
    for axis in (axis for axis, varies in enumerate(spans) if varies):
        offset = f"({offset}) * n{axis} + i{axis}" if offset else f"i{axis}"
    return offset or "0"


def source(formula: Formula, nest: Nest) -> str:
    outputs: list[str] = []
    inputs: list[str] = []
    numbers: list[str] = []
    before, per_element, after = [], [], []
    for position, (kind, dtype, args, _) in enumerate(formula.terms):
        working, stored = _working(dtype), launch.C_TYPES[dtype]
        if kind == "number":
            numbers.append(f"{working} t{position}")
            continue
        if kind == "input":
            value = f"{working}(x{len(inputs)}[{_offset(nest.inputs[len(inputs)])}])"
            inputs.append(f"In<{stored}> x{len(inputs)}")
        else:
            value = _EXPRESSIONS.get(kind, kind + "({})").format(*(f"t{i}" for i in args), type=working)
            if dtype in HALVES and kind not in _ROUNDED:
                value = f"float({stored}({value}))"
        per_element.append(f"const {working} t{position} = {value};")
    for k, (position, summed) in enumerate(zip(formula.outputs, nest.summed, strict=True)):
        stored = "double" if summed else launch.C_TYPES[formula.terms[position].dtype]
        outputs.append(f"Out<{stored}> y{k}")
        if summed:
            before.append(f"double sum{k} = 0;")
            per_element.append(f"sum{k} += t{position};")
            after += [f"sum{k} = reduce_team(sum{k}, Sum());", f"if (threadIdx.x == 0) y{k}[item] = sum{k};"]
        else:
            per_element.append(f"y{k}[{_offset([True] * nest.rank)}] = {stored}(t{position});")

    last, i = f"n{nest.rank - 1}", f"i{nest.rank - 1}"
    parameters = [
        *outputs,
        *inputs,
        *numbers,
        *(f"Index n{axis}" for axis in range(nest.rank)),
        "Index items",
    ]
    indices, stride = [], "blocks"
    for axis in reversed(range(nest.rank - 1)):
        indices.append(
            f"[[maybe_unused]] const Index i{axis} = item / ({stride}){f' % n{axis}' * (axis > 0)};"
        )
        stride += f" * n{axis}"
    levels = [
        (0, [f'extern "C" __global__ void fused({", ".join(parameters)}) {{']),
        (1, [f"const Index blocks = ({last} + {BLOCK - 1}) / {BLOCK};"]),
        (1, ["for (Index item = first_row(); item < items; item += row_step()) {"]),
        (2, [*indices, f"const Index start = item % blocks * {BLOCK}, end = min(start + {BLOCK}, {last});"]),
        (2, [*before, f"for (Index {i} = start + threadIdx.x; {i} < end; {i} += blockDim.x) {{"]),
        (3, per_element),
        (2, ["}", *after]),
        (1, ["}"]),
        (0, ["}"]),
    ]
    return "\n".join("  " * depth + line for depth, lines in levels for line in lines)


def with_headers(text: str) -> str:
    return "\n".join([launch.source("common.cuh"), launch.source("rows.cuh"), '#line 1 "fused.cu"', text])


@functools.lru_cache(1024)
def _build(text: str) -> Any:
    return cupy().RawKernel(with_headers(text), "fused", OPTIONS)


class Kernel:
    def __init__(self, formula: Formula, nest: Nest) -> None:
        self.source = source(formula, nest)
        self.kernel = _build(self.source)
        self.numbers = [
            accumulator(term.dtype).type(term.number) for term in formula.terms if term.kind == "number"
        ]
        dtypes = (formula.terms[position].dtype for position in formula.outputs)
        self.outputs = list(zip(dtypes, nest.summed, strict=True))

    def __call__(self, inputs: Sequence[Array], sizes: Shape) -> list[Array]:
        per_block = (*sizes[:-1], -(-sizes[-1] // BLOCK))
        empty, items = cupy().empty, math.prod(per_block)
        results = [
            empty(per_block, FLOAT64) if summed else empty(sizes, dtype) for dtype, summed in self.outputs
        ]
        grid = launch.per_row(items, min(sizes[-1], BLOCK))
        arguments = (
            *results,
            *map(launch.contiguous, inputs),
            *self.numbers,
            *map(np.int64, (*sizes, items)),
        )
        self.kernel((grid.blocks,), grid.block_shape, arguments)
        return results
