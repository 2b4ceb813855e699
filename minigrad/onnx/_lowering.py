"""Turning one trace into ONNX nodes, with the sizes that it ran at."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import FLOAT16, HALVES
from minigrad._base.trees import map_tree
from minigrad._graph import Step, Value
from minigrad.onnx._builder import Builder, Symbol, wide
from minigrad.onnx._errors import ExportError, Unsupported
from minigrad.onnx._recording import Recording
from minigrad.onnx._rules import RULES
from minigrad.onnx._rules.indexing import select
from minigrad.onnx._rules.pointwise import apply_ufunc

# Steps that check their arguments or look after the tape, and compute nothing.
_CHECKS = {"begin_write", "warn_if_any", "check_labels", "check_values"}


def needed_steps(recording: Recording) -> list[Step]:
    steps = [step for step in recording.graph.steps if step.name not in _CHECKS]
    return dataclasses.replace(recording.graph, steps=steps).live_steps()


def _check_dtype(value: Value) -> None:
    if value.dtype.kind == "c" or value.dtype in (np.uint64, np.longdouble):
        raise Unsupported(f"ONNX engines do not compute with {value.dtype}")


class Lowering:
    """ONNX has no writes, so a write makes a new symbol for the memory's owner, and its views are redone."""

    def __init__(self, recording: Recording, builder: Builder, input_names: Sequence[str]) -> None:
        self.recording, self.builder = recording, builder
        self.symbols: dict[Value, Symbol] = {}
        self.views: dict[Value, list[Value]] = {}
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
        if (owner := self.recording.owners[value]) is not value and value.step is not None:
            self.views.setdefault(owner, []).append(value)

    def _symbol(self, value: Value) -> Symbol:
        if value in self.symbols:
            return self.symbols[value]
        graph = self.recording.graph
        if value.step is None:
            tensor = graph.captured[value] if value in graph.captured else graph.constants[value]
            name = self.recording.names.get(id(tensor))
            self.symbols[value] = self.builder.constant(to_host(tensor._array), name=name)
        elif self.recording.owners[value] is value:
            raise Unsupported(f"it needs a by-product of {value.step.name}, such as the indices of maxima")
        else:
            self._define(value, self._view(value, self._symbol(value.step.operands[0])))
        return self.symbols[value]

    def _view(self, value: Value, source: Symbol) -> Symbol:
        """The step that made the view `value`, on another source."""
        assert value.step is not None
        builder = self.builder
        before = builder.dtype, builder.shape, builder.peers
        (view,) = self._apply(value.step, (source, *self._convert(value.step.args[1:])))
        builder.dtype, builder.shape, builder.peers = before
        return dataclasses.replace(view, shape=value.shape)

    def _convert(self, tree: Any) -> Any:
        return map_tree(lambda x: self._symbol(x) if type(x) is Value else x, tree)

    def _step(self, step: Step) -> None:
        builder = self.builder
        builder.origin = step.name + self.recording.places[step]
        for value in (*step.operands, *step.results):
            _check_dtype(value)
        if step.name == "assign":
            target, index, source = step.args
            self._write(target, self._convert(index), self._convert(source))
        elif step.name == "overwrite":
            ufunc, target, operands, options = step.args
            builder.origin = ufunc.name + self.recording.places[step]
            self._write(target, ..., apply_ufunc(builder, ufunc.forward, self._convert(operands), options))
        else:
            results = self._apply(step, self._convert(step.args))
            for value, symbol in zip(step.results, results, strict=False):
                self._define(value, symbol)

    def _apply(self, step: Step, args: Sequence[Any]) -> Sequence[Symbol]:
        builder, options = self.builder, step.options if step.pure else self._convert(step.options)
        if step.results:
            builder.dtype, builder.shape = step.results[0].dtype, step.results[0].shape
        builder.peers = self.peers[step]
        if isinstance(ufunc := getattr(step.function, "forward", None), np.ufunc):
            return [apply_ufunc(builder, ufunc, args, options)]
        if (rule := RULES.get(step.name)) is None:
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

    def _write(self, target: Value, index: Any, source: Any) -> None:
        g, owner = self.builder, self.recording.owners[target]
        source = g.cast(source, target.dtype)
        if target is owner and index is ... and source.ndim <= len(owner.shape):
            new = g.node("Expand", source, owner.shape)
        elif isinstance(index, Symbol) and index.dtype == bool:
            if source.ndim:
                raise Unsupported("only one number can be assigned through a boolean mask")
            mask = g.unsqueeze(index, *range(index.ndim, len(target.shape)))
            kind = wide(target.dtype)
            return self._write(
                target, ..., g.where(mask, g.cast(source, kind), g.cast(self._symbol(target), kind))
            )
        else:
            places = select(g, self._places(target), index)
            values = g.node("Expand", source, g.node("Shape", places))
            flat = (g.reshape(x, [-1]) for x in (self._symbol(owner), places, values))
            new = g.reshape(g.node("ScatterElements", *flat), owner.shape)
        for view in self.views.pop(owner, []):
            self.symbols.pop(view, None)
        self._define(owner, new)

    def _places(self, value: Value) -> Symbol:
        """Where each of a value's elements lies among its owner's."""
        if self.recording.owners[value] is value:
            numbered = self.builder.reshape(self.builder.arange(math.prod(value.shape)), value.shape)
            return dataclasses.replace(numbered, shape=value.shape)
        assert value.step is not None
        return self._view(value, self._places(value.step.operands[0]))
