"""Formulas as Numba kernels. The source holds only our own names and indices, and the numbers come apart."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.dtypes import FLOAT32, FLOAT64, Array, Shape
from minigrad._compiler.loops import Nest
from minigrad._compiler.symbols import BOOL, Formula
from minigrad._kernels.cpu.runtime import jit, memory, simd, vocabulary

BLOCK = 4096
_OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "less_equal": "<=",
    "equal": "==", "not_equal": "!=", "logical_and": "&", "logical_or": "|", "logical_xor": "^",
}  # fmt: skip


def _expression(kind: str, names: list[str], boolean: bool) -> str:
    if kind in _OPERATORS:
        return f" {_OPERATORS[kind]} ".join(names)
    if kind == "cast":  # from a boolean, since a kernel has one dtype of float
        return f"where({names[0]}, one, zero)"
    if kind == "where" and boolean:
        return "({0} & {1}) | (logical_not({0}) & {2})".format(*names)
    return f"{kind}({', '.join(names)})"


def source(formula: Formula, nest: Nest) -> str:
    outer = [f"i{axis}" for axis in range(nest.rank - 1)]
    top, per_item, per_step, after = [], [], [], []
    inputs, numbers = 0, 0
    for position, (kind, dtype, args, _) in enumerate(formula.terms):
        test = " != zero" * (dtype == BOOL)
        if kind == "number":
            top.append(f"t{position} = full(numbers, numbers[{numbers}]){test}")
            numbers += 1
        elif kind == "input":
            *spans, varies = nest.inputs[inputs]
            index = "".join(f"{i if span else 0}, " for i, span in zip(outer, spans, strict=True))
            if varies:
                per_item.append(f"from{inputs} = address(x{inputs}, ({index}0,))")
                per_step.append(f"t{position} = load(advance(from{inputs}, j), end - j, zero){test}")
            else:
                per_item.append(f"t{position} = full(numbers, x{inputs}[{index}0]){test}")
            inputs += 1
        else:
            per_step.append(f"t{position} = {_expression(kind, [f't{i}' for i in args], dtype == BOOL)}")
    row = "".join(f"{i}, " for i in outer)
    for k, (position, summed) in enumerate(zip(formula.outputs, nest.summed, strict=True)):
        value = f"where(t{position}, one, zero)" if formula.terms[position].dtype == BOOL else f"t{position}"
        if summed:
            per_item.append(f"sum{k} = first(zero, 0)")
            per_step.append(f"sum{k} = sum{k} + first({value}, end - j)")
            after.append(f"y{k}[{row}block] = sum_lanes(sum{k})")
        else:
            per_item.append(f"to{k} = address(y{k}, ({row}0,))")
            per_step.append(f"store(advance(to{k}, j), end - j, {value})")

    last = f"n{nest.rank - 1}"
    parameters = [f"y{k}" for k in range(len(formula.outputs))] + [f"x{k}" for k in range(inputs)]
    parameters += ["numbers", *(f"n{axis}" for axis in range(nest.rank))]
    indices = ["block = item % blocks", *["i0 = item // blocks"] * bool(outer)]
    indices += [f"i0, i{axis} = i0 // n{axis}, i0 % n{axis}" for axis in range(nest.rank - 2, 0, -1)]
    levels = [
        (0, [f"def fused(start, stop, {', '.join(parameters)}):"]),
        (1, ["zero, one = full(numbers, 0), full(numbers, 1)", *top]),
        (1, [f"blocks = ({last} + {BLOCK - 1}) // {BLOCK}", "for item in range(start, stop):"]),
        (2, [*indices, f"end = min(block * {BLOCK} + {BLOCK}, {last})", *per_item]),
        (2, [f"for j in range(block * {BLOCK}, end, lanes(numbers)):"]),
        (3, per_step),
        (2, after),
    ]
    return "\n".join("    " * depth + line for depth, lines in levels for line in lines)


@functools.lru_cache(1024)
def _build(text: str, outputs: int) -> jit.Kernel:
    scope: dict[str, Any] = vars(simd) | vars(vocabulary)
    # Numba's disk cache goes by a function's file and name, so the name has to stand for the source.
    exec(compile(text, vocabulary.__file__, "exec"), scope)
    name = f"fused_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    scope["fused"].__code__ = scope["fused"].__code__.replace(co_name=name, co_qualname=name)
    return jit.Kernel(scope["fused"], outputs)


class Kernel:
    def __init__(self, formula: Formula, nest: Nest) -> None:
        self.source = source(formula, nest)
        self.kernel = _build(self.source, len(formula.outputs))
        numbers = [float.fromhex(term.value) for term in formula.terms if term.kind == "number"]
        self.numbers = np.array(numbers, next(iter(formula.floats), FLOAT32))
        dtypes = (formula.terms[position].dtype for position in formula.outputs)
        self.outputs = list(zip(dtypes, nest.summed, strict=True))
        self.work = len(formula.terms)

    def __call__(self, inputs: Sequence[Array], sizes: Shape) -> list[Array]:
        size, blocks = math.prod(sizes), -(-sizes[-1] // BLOCK)
        empty = np.empty if size <= BLOCK else memory.empty
        results = [
            np.empty((*sizes[:-1], blocks), FLOAT64) if summed else empty(sizes, dtype)
            for dtype, summed in self.outputs
        ]
        arrays = [
            x.view(np.uint8) if x.dtype == BOOL else x if x.flags.aligned else x.copy()
            for x in (*results, *inputs)
        ]
        count = size // sizes[-1] * blocks
        self.kernel.run(*arrays, self.numbers, *sizes, count=count, cost=size * (8 + self.work) // 16)
        return results
