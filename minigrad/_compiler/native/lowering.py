"""Steps as nodes: by an op's rule if it has one, and else by tracing its forward pass into smaller ops."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.devices import CPU
from minigrad._base.large_arrays import LARGE
from minigrad._compiler import parts
from minigrad._compiler.identities import kind_of
from minigrad._compiler.native.arrays import Staged
from minigrad._compiler.native.nodes import Builder, Unsupported
from minigrad._compiler.native.pairs import Pair, constant, is_pair, staged_form
from minigrad._core.op import Function, Op
from minigrad._core.rules import Opaque
from minigrad._graph.control.body import Body
from minigrad._graph.control.ops import Control
from minigrad._graph.graph import Graph, Step, Value, frozen
from minigrad._graph.writes import assigned
from minigrad._kernels.cpu.llvm.code import ELEMENTS
from minigrad._ops._conversion import _astype, _copy
from minigrad._ops._indexing import Gathering
from minigrad._ops._ufunc import Ufunc

# The most elements in any array of a native step. Larger ones are worth sharing among threads.
LARGEST = 2 * LARGE
# A layer's own kernel does better than its parts on more elements, or where its parts are an unrolled loop.
LARGEST_LAYER, MOST_PARTS = 1 << 15, 100
# By op, by the function of an `Opaque` op, or by the class of a `Control` op.
RULES: dict[Any, Callable[..., Any]] = {}
# For steps with a complex operand or result. These rules get and give a `Pair` for each.
COMPLEX_RULES: dict[Any, Callable[..., Any]] = {}


def lowers(*ops: Any) -> Callable[[Function], Function]:
    """Register `rule(out, *inputs, **options)`, where `out` is the step's first result."""

    def register(rule: Function) -> Function:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _signature(step: Step) -> Any:
    op: Any = step.function
    forms = [(x.shape, x.dtype, x.weak) if type(x) is Value else x for x in (*step.args, *step.results)]
    return frozen(((op.function, op.places, op.args) if type(op) is Opaque else op, forms, step.options))


def _is_small(x: Value) -> bool:
    shape, dtype = staged_form(x)
    return x.device == CPU and dtype in ELEMENTS and 0 < math.prod(shape) <= LARGEST


class Lowering:
    """It remembers, for one graph, which kinds of step it takes and how it took them apart."""

    def __init__(self) -> None:
        self._taken: dict[Hashable, bool] = {}
        self._graphs: dict[Hashable, Graph | None] = {}
        self._open: list[Hashable] = []

    def takes(self, step: Step) -> bool:
        if not (step.pure and step.operands and self._fits(step)):
            return False
        if (key := _signature(step)) not in self._taken:
            builder = Builder()
            try:
                self.run(builder, [step], {x: placeholder(builder, x, 0) for x in step.operands})
                self._taken[key] = True
            except Unsupported:
                self._taken[key] = False
        return self._taken[key]

    def _fits(self, step: Step, in_loop: bool = False) -> bool:
        """A loop may work through arrays of any size, a small part at a time."""
        op, arrays = step.function, [*step.operands, *step.results]
        if isinstance(op, Control):
            return op.device == CPU and not op.draws
        same_elements = op in (_copy, _astype) and arrays[0].dtype == arrays[-1].dtype
        if in_loop and (same_elements or getattr(op, "view", False)):
            return True
        if in_loop and isinstance(op, Gathering):
            arrays = arrays[1:]
        elif in_loop and op is assigned:
            arrays = arrays[1:-1]
        return all(map(_is_small, arrays))

    def run(self, builder: Builder, steps: Sequence[Step], arrays: dict[Value, Staged]) -> None:
        """Add the results of `steps` to `arrays`."""
        for step in steps:
            args = [arrays[x] if type(x) is Value else x for x in step.args]
            try:
                with np.errstate(all="ignore"):
                    found = self._lower(builder, step, args)
            except (ArithmeticError, ValueError, IndexError, TypeError) as error:  # the interpreter will tell
                raise Unsupported from error
            for value, x in zip(
                step.results, found if isinstance(found, tuple | list) else [found], strict=True
            ):
                x = x if isinstance(x, Staged) else constant(builder, x)
                if (x.shape, x.dtype) != staged_form(value):
                    raise Unsupported
                arrays[value] = x.wrap(x.node) if x.weak else x

    def call(self, builder: Builder, body: Body, inputs: Sequence[Staged]) -> list[Staged]:
        if not all(step.pure and self._fits(step, True) for step in body.steps):
            raise Unsupported
        arrays = dict(zip(body.inputs, inputs, strict=True))
        self.run(builder, body.steps, arrays)
        return [arrays[x] for x in body.outputs]

    def _lower(self, builder: Builder, step: Step, args: list[Any]) -> Any:
        op: Any = step.function
        staged = [x for x in args if isinstance(x, Staged)]
        if isinstance(op, Control) and type(op) in RULES and staged:
            return RULES[type(op)](op, lambda body, inputs: self.call(builder, body, inputs), *args)
        if staged and any(map(_is_complex, (*step.args, *step.results))):
            return self._lower_complex(builder, step, args, staged)
        if all(x.is_known for x in staged) and not op.checks and not op.view and _is_ours(op):
            return op.forward(*[x.known if isinstance(x, Staged) else x for x in args], **step.options)
        if isinstance(op, Ufunc):
            return _ufunc(op, step, args, staged[0])
        if (rule := RULES.get(op.function if type(op) is Opaque else op)) is not None:
            if type(op) is Opaque:
                given = iter(args)
                args = [next(given) if i in op.places else x for i, x in enumerate(op.args)]
            return rule(step.results[0], *args, **step.options)
        return self._take_apart(builder, step, staged)

    def _lower_complex(self, builder: Builder, step: Step, args: list[Any], staged: list[Staged]) -> Any:
        op: Any = step.function
        if (rule := COMPLEX_RULES.get(op)) is None:
            if isinstance(op, Ufunc) or (op.function if type(op) is Opaque else op) in RULES:
                raise Unsupported
            return self._take_apart(builder, step, staged)
        given = zip(step.args, args, strict=True)
        args = [Pair.unpacked(x) if type(value) is Value and is_pair(value) else x for value, x in given]
        found = rule(out := step.results[0], *args, **step.options)
        return found.packed(out.shape) if isinstance(found, Pair) else found

    def _take_apart(self, builder: Builder, step: Step, operands: Sequence[Staged]) -> list[Staged]:
        op: Any = step.function
        key = _signature(step)
        if key in self._open or op.checks or not _is_ours(op) or any(x.weak for x in operands):
            raise Unsupported
        has_kernel = op.name in dispatch.table and op.pattern != "elementwise"
        if has_kernel and max([x.size for x in operands], default=0) > LARGEST_LAYER:
            raise Unsupported
        if key not in self._graphs:
            self._graphs[key] = parts.traced(step)
        if (graph := self._graphs[key]) is None or len(graph.steps) > MOST_PARTS:
            raise Unsupported
        arrays = dict(zip(graph.inputs, operands, strict=True))
        arrays |= {x: constant(builder, c._array) for x, c in graph.constants.items()}
        self._open.append(key)
        try:
            self.run(builder, graph.steps, arrays)
        finally:
            self._open.pop()
        return [arrays[x] for x in graph.outputs]


def placeholder(builder: Builder, x: Value, position: int, shape: Any = None) -> Staged:
    return Staged(builder, builder.new("input", (), *staged_form(x, shape), position), x.weak)


def _is_complex(x: Any) -> bool:
    return x.dtype.kind == "c" if type(x) is Value else isinstance(x, complex | np.complexfloating)


def _is_ours(op: Op) -> bool:
    """A user's function may count its calls, or read any state."""
    function = op.function if type(op) is Opaque else op.forward
    home = getattr(inspect.unwrap(function), "__module__", None) or ""
    return isinstance(op, Ufunc) or (inspect.isfunction(function) and home.startswith("minigrad."))


def _ufunc(op: Ufunc, step: Step, args: Sequence[Any], like: Staged) -> Staged:
    dtype = step.results[0].dtype
    if not isinstance(op.forward, np.ufunc):  # SciPy's
        return like.apply(op.name, [dtype] * (len(args) + 1), args)
    wanted: dict[str, Any] = {"signature": (*[None] * len(args), dtype)} if "dtype" in step.options else {}
    casting = step.options.get("casting", "same_kind")
    dtypes = op.forward.resolve_dtypes((*map(kind_of, args), None), casting=casting, **wanted)
    return like.apply(op.name, dtypes, args)
