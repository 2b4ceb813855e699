"""Turning one trace into ONNX nodes, with the sizes that it ran at."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import FLOAT16, HALVES
from minigrad._base.trees import map_tree
from minigrad._core.checks import Check
from minigrad._graph import Step, Value
from minigrad._graph.graph import needed
from minigrad.onnx._builder import Builder, Symbol, wide
from minigrad.onnx._errors import ExportError, Unsupported
from minigrad.onnx._recording import Recording
from minigrad.onnx._rules import RULES
from minigrad.onnx._rules.pointwise import apply_ufunc


def needed_steps(recording: Recording) -> list[Step]:
    for step in recording.graph.steps:
        if isinstance(step.function, Check):  # ONNX cannot raise, so what is only checked is not needed
            step.args = step.args[:1]
    return needed(recording.graph.steps, recording.graph.outputs)


def _check_dtype(value: Value) -> None:
    if value.dtype.kind == "c" or value.dtype in (np.uint64, np.longdouble):
        raise Unsupported(f"ONNX engines do not compute with {value.dtype}")


class Lowering:
    """Gives each value of a graph without writes its symbol."""

    def __init__(self, recording: Recording, builder: Builder, input_names: Sequence[str]) -> None:
        self.recording, self.builder = recording, builder
        self.symbols: dict[Value, Symbol] = {}
        self.peers: dict[Step, Sequence[Step]] = {}
        for value, name in zip(recording.graph.inputs, input_names, strict=True):
            self._define(value, Symbol(builder, name, value.dtype))

    def run(self, peers: dict[Step, Sequence[Step]]) -> list[Symbol]:
        """The outputs, after the steps that are the keys of `peers`."""
        self.peers = peers
        try:
            for step in peers:
                self._step(step)
            self.builder.origin = "an input or output"
            for value in (*self.recording.graph.inputs, *self.recording.graph.outputs):
                _check_dtype(value)
            return [self._symbol(value) for value in self.recording.graph.outputs]
        except Unsupported as reason:
            raise ExportError(f"onnx.export: cannot export {self.builder.origin}: {reason}") from None

    def _define(self, value: Value, symbol: Symbol) -> None:
        symbol = self.builder.cast(symbol, value.dtype)
        self.symbols[value] = dataclasses.replace(symbol, shape=value.shape)
        self.builder.shapes[symbol.name] = value.shape

    def _symbol(self, value: Value) -> Symbol:
        if value in self.symbols:
            return self.symbols[value]
        graph = self.recording.graph
        if value.step is None:
            tensor = graph.captured[value] if value in graph.captured else graph.constants[value]
            name = self.recording.names.get(id(tensor))
            self.symbols[value] = self.builder.constant(to_host(tensor._array), name=name)
        else:
            raise Unsupported(f"it needs a by-product of {value.step.name}, such as the indices of maxima")
        return self.symbols[value]

    def _convert(self, tree: Any) -> Any:
        return map_tree(lambda x: self._symbol(x) if type(x) is Value else x, tree)

    def _step(self, step: Step) -> None:
        builder = self.builder
        builder.origin = step.name + step.place
        for value in (*step.operands, *step.results):
            _check_dtype(value)
        for value, symbol in zip(step.results, self._apply(step, self._convert(step.args)), strict=False):
            self._define(value, symbol)

    def _apply(self, step: Step, args: Sequence[Any]) -> Sequence[Symbol]:
        builder, options = self.builder, step.options if step.pure else self._convert(step.options)
        if step.results:
            builder.dtype, builder.shape = step.results[0].dtype, step.results[0].shape
        builder.peers = self.peers[step]
        if isinstance(ufunc := getattr(step.function, "forward", None), np.ufunc):
            return [apply_ufunc(builder, ufunc, args, options)]
        if isinstance(step.function, Check):
            return args
        if (rule := RULES.get(step.function)) is None:
            raise Unsupported("it has no ONNX translation")

        def widened(x: Any) -> Any:
            if not isinstance(x, Symbol) or rule.takes == "any":
                return x
            if x.dtype in HALVES and (x.dtype != FLOAT16 or rule.takes == "wide"):
                return builder.cast(x, wide(x.dtype))
            return x

        try:
            inspect.signature(rule.translate).bind(builder, *args, **options)
        except TypeError:
            raise Unsupported("this form of it has no ONNX translation") from None
        results = rule.translate(builder, *map(widened, args), **options)
        return [results] if isinstance(results, Symbol) else list(results)
