"""Chains of elementwise steps, with a closing sum or mean, that run as one kernel each way."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from minigrad._base import dispatch
from minigrad._base.casting import cast
from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, Array, DType, accumulator
from minigrad._compiler import formulas, passes, saving
from minigrad._compiler.loops import Loop
from minigrad._core.op import Op
from minigrad._core.tape import Edge, Node, Operation, Saved
from minigrad._graph import Step, Value
from minigrad._ops._conversion import _astype, _copy
from minigrad._ops._indexing import _where
from minigrad._ops._moments import _mean
from minigrad._ops._reductions import _sum, kept_shape

# Compile time grows faster than a kernel's length. Many periods divide this, so long chains repeat a kernel.
MOST_STEPS = 48
# On the CPU, a kernel takes as long to start as this many small ops, unless they have this many elements.
FEWEST_STEPS, FEWEST_ELEMENTS = 4, 4096


def _memory_order(value: Value) -> tuple[int, ...]:
    """The axes from outermost to innermost. Kernels keep the layout that the eager result had."""
    axes = range(len(value.shape))
    return tuple(sorted(axes, key=lambda i: (value.shape[i] > 1, -abs(value.strides[i]))))


def _closes(step: Step) -> bool:
    """Whether `step` is a reduction that a kernel can do as it goes."""
    if step.function is not _sum and step.function is not _mean:
        return False
    x, result = step.args[0], step.results[0]
    # A mean must not overflow on the way, and float64 has nothing wider to add up in.
    if x.dtype not in FLOATS or result.dtype != x.dtype or (step.function is _mean and x.dtype == FLOAT64):
        return False
    return math.prod(x.shape) > 1 and _memory_order(x)[-1] in step.options["axis"]


def _floats(step: Step) -> frozenset[DType] | None:
    """The float dtypes that an elementwise step and its rules compute in, or None if it cannot be fused."""
    try:
        floats = formulas.forward([step]).floats
        if operands := [link.operand for link in saving.links(step)]:
            floats |= formulas.backward([step], False, True, operands, operands)[0].floats
    except Exception:  # whatever a symbol lacks
        return None
    return floats


class _Chooser:
    def __init__(self) -> None:
        self.known: dict[Hashable, frozenset[DType] | None] = {}
        self.floats: dict[Step, frozenset[DType]] = {}  # of the group that each step closes

    def floats_of(self, step: Step) -> frozenset[DType] | None:
        op = step.function
        if not isinstance(op, Op) or not step.pure or op.view or op.joint or len(step.results) != 1:
            return None
        if (op.pattern != "elementwise" and op not in (_where, _astype, _copy)) or 0 in step.results[0].shape:
            return None
        shape = step.results[0].shape
        args = [(x.dtype, x in step.tracked, x.shape == shape) if type(x) is Value else x for x in step.args]
        key = op, passes.frozen((args, step.options))
        if key not in self.known:
            self.known[key] = _floats(step)
        return self.known[key]

    def joins(self, step: Step, members: list[Step]) -> bool:
        last = members[0]
        if last not in self.floats:
            if (found := frozenset() if _closes(last) else self.floats_of(last)) is None:
                return False
            self.floats[last] = found
        like = last.args[0] if _closes(last) else last.results[0]
        if len(members) >= MOST_STEPS or (own := self.floats_of(step)) is None:
            return False
        floats = self.floats[last] | own
        if like.device.type == "cpu":  # a vector's length goes with its dtype
            fits = floats <= {FLOAT32} or floats == {FLOAT64}
        else:  # there is no direct cast from float64 to 16 bits
            fits = FLOAT64 not in floats or not any(dtype in HALVES for dtype in floats)
        if fits and step.results[0].shape == like.shape:
            self.floats[last] = floats
            return True
        return False


def fuse(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step | Fused]:
    units: list[Step | Fused] = []
    for members in passes.group(steps, outputs, _Chooser().joins):
        units += [Fused(members)] if len(members) > 1 and _repays(members) else members
    return units


def _repays(members: list[Step]) -> bool:
    like = members[0].results[0]
    large = len(members) >= FEWEST_STEPS or math.prod(like.shape) >= FEWEST_ELEMENTS
    return large or like.device.type != "cpu" or dispatch.current().any_size


class Fused(Operation):
    """Some steps as one. Its backward kernel computes the chain again, so nothing in between is stored."""

    pattern, composite = "elementwise", True
    writes = ()

    def __init__(self, steps: list[Step]) -> None:
        super().__init__("fused")
        self.steps, self.results = steps, steps[-1].results
        self.reduction = steps[-1] if _closes(steps[-1]) else None
        self.chain = steps[:-1] if self.reduction else steps
        self.root = root = self.chain[-1].results[0]
        self.order = _memory_order(root)
        formula = formulas.forward(self.chain)
        self.inputs: list[Value] = formula.inputs
        made = {step.results[0] for step in steps}
        self.operands = list(dict.fromkeys(x for step in steps for x in step.operands if x not in made))
        kept = kept_shape(root.shape, self.reduction.options["axis"]) if self.reduction else root.shape
        self.loop = Loop(formula, root.shape, self.order, [kept], root.device)

        reached = {root}
        for step in reversed(self.chain):
            if step.results[0] in reached:
                reached.update(link.operand for link in saving.links(step))
        # The operands that get gradients, and the values that their kernel reads.
        self.tracked = [x for x in self.operands if x in reached]
        self.reads: list[Value] = []
        if self.tracked:
            formula, _ = formulas.backward(self.chain, not self.reduction, True, self.tracked, self.tracked)
            self.reads = [x for x in formula.inputs if type(x) is Value]
        self.backward_loops: dict[Hashable, tuple[Loop, list[Any], list[tuple[Value, bool, int]]]] = {}

    def forward(self, *arrays: Array) -> Array:
        (result,) = self.loop(arrays)
        if self.reduction is None:
            return result
        value = self.results[0]
        if self.reduction.function is _mean:
            result = result / (math.prod(self.root.shape) // math.prod(value.shape))
        return cast(result, value.dtype).reshape(value.shape)

    def _backward_loop(self, masked: bool, wanted: tuple[Value, ...], masks_wanted: tuple[Value, ...]) -> Any:
        formula, owners = formulas.backward(self.chain, not self.reduction, masked, wanted, masks_wanted)
        rank = len(self.root.shape)
        # Operands with the same gradient, as those of a sum have, share one array.
        distinct: dict[tuple[int, Any], int] = {}
        places = []
        for term, (x, is_mask) in zip(formula.outputs, owners, strict=True):
            shape = (1,) * (rank - len(x.shape)) + x.shape
            places.append((x, is_mask, distinct.setdefault((term, shape), len(distinct))))
        formula = formula._replace(outputs=tuple(term for term, _ in distinct))
        loop = Loop(formula, self.root.shape, self.order, [shape for _, shape in distinct], self.root.device)
        return loop, formula.inputs, places

    def send_back(
        self, walk: Any, node: Node, edges: tuple[Edge, ...], saved: Saved, g: Any, mask: Any
    ) -> None:
        parents = {x: parent for parent, _, x in edges}
        key = mask is not None, tuple(parents), tuple([x for x in parents if walk.takes_masks(parents[x])])
        if key not in self.backward_loops:
            self.backward_loops[key] = self._backward_loop(*key)
        loop, inputs, places = self.backward_loops[key]
        saved.update(g=g, mask=mask)
        arrays = loop([saved[name] for name in inputs])
        masks = {x: arrays[i].reshape(x.shape) for x, is_mask, i in places if is_mask}
        shared = len(arrays) < len(places)
        for x, is_mask, i in places:
            if not is_mask:
                grad = arrays[i] if arrays[i].shape == x.shape else arrays[i].reshape(x.shape)
                if x.shape != node.shape:
                    grad = cast(grad, accumulator(x.dtype))
                walk._deposit(parents[x], grad, masks.get(x), None if shared else g)
