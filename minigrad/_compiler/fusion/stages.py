"""Which values are stored, and which are computed wherever they are read.

A stage is one stored value with all the steps that are computed on the way to it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from minigrad._base.dtypes import HALVES, Shape
from minigrad._compiler.fusion import moves
from minigrad._compiler.fusion.formulas import Formulas
from minigrad._compiler.fusion.reductions import Reduction, reduction_of
from minigrad._compiler.fusion.symbols import FUNCTIONS, Formula
from minigrad._core.rules import Opaque
from minigrad._graph.graph import Step, Value
from minigrad._ops._conversion import _copy
from minigrad._ops._shape import _broadcast_to, _reshape

# A stage's limits. Its arrays all have to stay alive until it runs, and pieces of pieces multiply its loops.
MOST_STEPS, MOST_ARRAYS, MOST_NESTING = 64, 10, 2
# Storing a value and reading it back costs about as much as this many terms.
RECOMPUTED = 8
# A step that would free memory is not put off past more large steps than this.
MOST_DELAY = 6
# A loop may go across this many rows of several arrays, and still find them in the cache the next time.
MOST_ROWS_ACROSS = 32


def size_of(x: Value) -> int:
    return math.prod(x.shape)


def memory_order(x: Value) -> Shape:
    """The axes longer than 1, outermost first, as the trace laid them out."""
    strides = x.strides or (1,) * len(x.shape)
    axes = [axis for axis, n in enumerate(x.shape) if n > 1]
    return tuple(sorted(axes, key=lambda axis: -abs(strides[axis] or math.inf)))


class Node(NamedTuple):
    """A step that a kernel can do, and how."""

    step: Step
    formula: Formula | None
    move: moves.Rule | None
    reduction: Reduction | None
    view: bool

    @property
    def served(self) -> bool:
        """Whether the step has a kernel of its own."""
        op = self.step.function
        return (
            type(op) is Opaque
            or op in (_reshape, _copy)
            or hasattr(getattr(op, "forward", None), "__wrapped__")
        )

    @property
    def cost(self) -> int:
        if self.formula is None:
            return 0 if moves.function_of(self.step) in moves.VIEWS else RECOMPUTED + 1
        # Only exact terms are ever computed twice, so a value is sure to equal itself.
        kinds = [term.kind for term in self.formula.terms if term.args]
        return len(kinds) + 20 * (self.step.name == "power" or not FUNCTIONS.isdisjoint(kinds))


def fusable(steps: Sequence[Step], large: int) -> dict[Value, Node]:
    """The large steps that a kernel can do, and small ones that follow from those, like a row's scale."""
    nodes: dict[Value, Node] = {}
    formulas, computed = Formulas(), set[Value]()
    for step in steps:
        if len(step.results) != 1 or not step.pure:
            continue
        result, operands = step.results[0], step.operands
        sizes = [size_of(x) for x in (result, *operands)]
        follows = not computed.isdisjoint(operands)
        if not (max(sizes) >= large or (follows and sizes[0] > 1)) or 0 in sizes or not operands:
            continue
        if not all(map(_is_plain, (result, *operands))):
            continue
        move, reduction = moves.rule_of(step), reduction_of(step)
        formula = None if move or reduction else formulas.of(step)
        if formula and not formula.dtypes.isdisjoint(HALVES):
            continue
        view = bool(move) and moves.is_view(step)
        if view and step.function is _reshape and not follows:  # strides say it more simply than indices
            continue
        if move or reduction or formula:
            nodes[result] = Node(step, formula, move, reduction, view)
            if follows or not view:
                computed.add(result)
    return nodes


def _is_plain(x: Value) -> bool:
    return x.device.type == "cpu" and x.dtype.char in "?bBhHiIlLqQfd" and x.dtype.isnative


def _shared(
    steps: Sequence[Step], nodes: dict[Value, Node], outputs: Sequence[Value]
) -> tuple[set[Value], set[Value]]:
    """The values that have to be stored, and those that would otherwise be computed more than once."""
    required, shared = set(outputs), set()
    # A use is a reader, with the moves that lie between. Each element is read many times through a broadcast.
    uses: dict[Value, set[Hashable]] = {}
    spread: set[Value] = set()
    for step in reversed(steps):
        if not step.results or (node := nodes.get(result := step.results[0])) is None:
            required.update(step.operands)
            continue
        own = uses.pop(result, set())
        if node.view:
            required.update(step.operands if result in required else ())
            spread.update(step.operands if result in spread or step.function is _broadcast_to else ())
        elif node.reduction or result in spread:
            required.add(result)
        elif len(own) > 1:
            shared.add(result)
        if not node.view and (result in required or result in shared):
            own = {result}
        for place, x in enumerate(step.operands):
            uses.setdefault(x, set()).update(
                [(use, step, place) for use in list(own)[:2]] if node.move else own
            )
            if node.formula and size_of(x) < size_of(result):
                spread.add(x)
    return required, shared


def _transposed(nodes: dict[Value, Node]) -> set[Value]:
    """The values that a step reads across their rows, which takes a cache line for each element."""
    found = set()
    for result, node in nodes.items():
        for x in node.step.operands if node.formula else ():
            if x.shape != result.shape or memory_order(x)[-1:] == (inner := memory_order(result)[-1:]):
                continue
            if x.shape[inner[0]] > MOST_ROWS_ACROSS:
                while x in nodes and nodes[x].view:
                    x = nodes[x].step.operands[0]
                found.add(x)
    return found


class _Inline(NamedTuple):
    steps: frozenset[Value]
    reads: frozenset[
        tuple[int, Hashable]
    ]  # of arrays about as large as it: their sizes, and what tells them apart
    nesting: int


def stored(
    steps: Sequence[Step], nodes: dict[Value, Node], outputs: Sequence[Value], large: int
) -> set[Value]:
    """The values that are stages. Views are left out of `nodes` where a chain of them grows too long."""
    required, shared = _shared(steps, nodes, outputs)
    transposed, clock, made, last_read = _transposed(nodes), 0, {}, {}
    for step in steps:
        last_read.update(dict.fromkeys(step.operands, clock))
        if step.results and step.results[0] not in nodes:
            clock += size_of(step.results[0]) >= large and not getattr(step.function, "view", False)
        made.update(dict.fromkeys(step.results, clock))

    found: set[Value] = set()
    inlined: dict[Value, _Inline] = {}
    costs = {x: node.cost for x, node in nodes.items()}
    for result, node in list(nodes.items()):
        piecewise = moves.function_of(node.step) in moves.PIECEWISE
        own, reads, nesting = {result}, set(), 0
        for place, x in enumerate(node.step.operands):
            if piecewise and x in inlined and inlined[x].nesting >= MOST_NESTING and not nodes[x].view:
                del inlined[x]
                found.add(x)
            part = inlined.get(x) or _Inline(frozenset(), frozenset([(size_of(x), x)]), 0)
            own |= part.steps
            reads |= {
                (n, (result, place, key) if node.move else key)
                for n, key in part.reads
                if 4 * n > size_of(result)
            }
            nesting = max(nesting, part.nesting)
        cheap = len(reads) <= 1 and sum(map(costs.__getitem__, own)) <= RECOMPUTED
        late = len(reads) > 1 and last_read.get(result, 0) - made[result] > MOST_DELAY
        full = len(own) >= MOST_STEPS or len(reads) >= (2 if result in transposed else MOST_ARRAYS)
        if node.view and len(own) >= 2 * MOST_STEPS:
            del nodes[result]
        elif not node.view and (result in required or (result in shared and not cheap) or late or full):
            found.add(result)
        else:
            inlined[result] = _Inline(frozenset(own), frozenset(reads), nesting + piecewise)
    return found
