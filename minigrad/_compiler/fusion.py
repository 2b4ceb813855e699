"""Chains of elementwise steps, with a closing sum or mean, that run as one kernel each way."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from minigrad._base import dispatch
from minigrad._base.casting import cast
from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, Array, DType, Shape, accumulator
from minigrad._compiler import passes
from minigrad._compiler.formulas import formula
from minigrad._compiler.loops import Loop
from minigrad._compiler.symbols import Formula, Unfusable
from minigrad._core.op import Op
from minigrad._graph import Step, Value
from minigrad._graph.graph import frozen, needed
from minigrad._graph.subgraph import Backward, Share, Subgraph, Terms, Wanted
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
        chain = Chain([step], keeps_result=False)
        floats = formula(chain.operands, [step], step.results, {}).floats
        if chain.tracked:
            floats |= chain.backward_formula(True, tuple((i, True) for i in chain.tracked))[0].floats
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
        key = op, frozen((args, step.options))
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


class Chain(Subgraph):
    """Elementwise steps whose gradients are one kernel. It computes the steps again, so as to store none."""

    def __init__(self, steps: list[Step], keeps_result: bool) -> None:
        self.keeps_result = keeps_result
        super().__init__("fused", steps)
        self.pattern = "elementwise"
        self.loops: list[Loop] = []

    def _choose_kept(self, read: list[Value]) -> list[Value]:
        # Reading the result is cheaper than computing it again.
        stored = [self.result] if self.keeps_result and self.result in read else []
        used = {*read, *(x for step in needed(self.steps, read, stored) for x in step.operands)}
        return [x for x in self.operands if x in used] + stored

    def _total_dtype(self, position: int) -> DType:
        x = self.operands[position]
        if x.shape == self.result.shape:
            return x.dtype
        # It is narrowed only after the sum over the broadcast.
        return np.promote_types(accumulator(x.dtype), accumulator(self.result.dtype))

    def backward_formula(self, masked: bool, wanted: Wanted) -> tuple[Formula, list[Share]]:
        """The backward pass, traced at one element."""
        *ones, g = (np.ones(1, x.dtype) for x in (*self.operands, self.result))
        with dispatch.settings(kernels=False, log=None):
            graph, shares, _ = self.trace_backward(ones, g, np.ones(1, bool) if masked else None, wanted)
        if graph.problem is not None or any(share.key for share in shares):
            raise Unfusable
        return formula(graph.inputs, graph.steps, graph.result, graph.constants), shares

    def _first_backward(self, arrays: list[Array], masked: bool, wanted: Wanted) -> tuple[Backward, Terms]:
        whole, shares = self.backward_formula(masked, wanted)
        shape, terms = self.result.shape, iter(whole.outputs)
        # Operands with the same gradient, as those of a sum have, share one array.
        distinct: dict[tuple[int, Shape], int] = {}

        def place(x: Value) -> int:
            padded = (1,) * (len(shape) - len(x.shape)) + x.shape
            return distinct.setdefault((next(terms), padded), len(distinct))

        operands = [self.operands[share.position] for share in shares]
        places = [
            (share.position, x, place(x), place(x) if share.masked else None)
            for share, x in zip(shares, operands, strict=True)
        ]
        merged = whole._replace(outputs=tuple(term for term, _ in distinct))
        loop = Loop(merged, shape, _memory_order(self.result), [s for _, s in distinct], self.result.device)
        self.loops.append(loop)
        inputs = merged.inputs

        def backward(arrays: list[Array]) -> Terms:
            found, terms = loop([arrays[i] for i in inputs]), []
            for position, x, i, j in places:
                grad = found[i] if x.shape == shape else cast(found[i].reshape(x.shape), accumulator(x.dtype))
                terms.append((position, grad, None if j is None else found[j].reshape(x.shape)))
            return terms

        return backward, backward(arrays)


class Fused:
    """A chain and any closing reduction: as one `kernel` step to run, and as `differentiable` steps."""

    writes = ()

    def __init__(self, steps: list[Step]) -> None:
        self.steps, self.results = steps, steps[-1].results
        self.reduction = steps[-1] if _closes(steps[-1]) else None
        self.chain = chain = Chain(steps[:-1] if self.reduction else steps, keeps_result=not self.reduction)
        self.operands, self.root = chain.operands, chain.result
        forward = formula(self.operands, chain.steps, [self.root], {})
        shape = self.root.shape
        kept = kept_shape(shape, self.reduction.options["axis"]) if self.reduction else shape
        self.loop = Loop(forward, shape, _memory_order(self.root), [kept], self.root.device)

        inputs = tuple(self.operands[i] for i in forward.inputs)
        kernel = Op(self._forward, amp="unchanged", name="fused", inputs=())
        self.kernel = Step(kernel, inputs, {}, False, frozenset(), self.results)
        tracked, saved = frozenset(self.operands[i] for i in chain.tracked), dict(enumerate(chain.kept))
        whole = Step(chain, tuple(self.operands), {}, True, tracked, (self.root,), saved=saved)
        self.differentiable = [whole, self.reduction] if self.reduction else [whole]

    def _forward(self, *arrays: Array) -> Array:
        (result,) = self.loop(arrays)
        if self.reduction is None:
            return result
        value = self.results[0]
        if self.reduction.function is _mean:
            result = result / (math.prod(self.root.shape) // math.prod(value.shape))
        return cast(result, value.dtype).reshape(value.shape)
