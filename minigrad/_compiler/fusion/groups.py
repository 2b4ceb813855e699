"""Stages that run as one CPU kernel.

A kernel cuts all its stages into the same number of rows, and takes a few rows at a time through all of them.
So what one stage stores is still in the cache for the next, and a row's sum can be used on that row at once.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from minigrad._base.large_arrays import LARGE
from minigrad._compiler.fusion.epilogues import ProductKernel, Products
from minigrad._compiler.fusion.kernel import Kernel
from minigrad._compiler.fusion.lowering import Stage
from minigrad._compiler.fusion.reductions import expanded
from minigrad._compiler.fusion.schedule import Schedule
from minigrad._compiler.fusion.stages import RECOMPUTED, Node, fusable, size_of, stored
from minigrad._compiler.fusion.symbols import Unfusable
from minigrad._graph.graph import Step, Value

# Rows of up to this many elements stay in the cache. With fewer rows than this, threads would stand idle.
LONGEST_ROW, FEWEST_ROWS = 8192, 8
MOST_TERMS, MOST_ARRAYS = 600, 24


def _best_rows(counts: Collection[int], size: int) -> int:
    return min((n for n in counts if size <= n * LONGEST_ROW), default=max(counts))


class Group:
    def __init__(self, stage: Stage) -> None:
        self.stages = {stage.value: stage}
        self.operands, self.counts, self.size, self.terms = (
            dict(stage.operands),
            stage.rows,
            stage.size,
            stage.terms,
        )

    @property
    def rows(self) -> int:
        return _best_rows(self.counts, self.size)

    def take(self, stage: Stage) -> bool:
        """Add `stage` if it fits."""
        operands = self.operands | {x: None for x in stage.operands if x not in self.stages}
        size = max(self.size, stage.size)
        if self.terms + stage.terms > MOST_TERMS or sum(size_of(x) == size for x in operands) > MOST_ARRAYS:
            return False
        sources = [self.stages[x] for x in stage.operands if x in self.stages]
        counts = frozenset(
            n for n in self.counts & stage.rows if all(stage.reads_own_rows(x, n) for x in sources)
        )
        alone = _best_rows(stage.rows if stage.size > self.size else self.counts, size)
        if not counts or _best_rows(counts, size) < min(alone, FEWEST_ROWS):
            return False
        self.stages[stage.value] = stage
        self.operands, self.counts, self.size, self.terms = operands, counts, size, self.terms + stage.terms
        return True


def _repays(group: Group, nodes: Sequence[Node], large: int) -> bool:
    working = [node for node in nodes if not node.view]
    # An activation's own kernel is quicker than its formula, by more than a sum's pass over memory costs.
    if any(node.served and node.formula and node.cost > RECOMPUTED for node in working):
        working = [node for node in working if not node.reduction]
    if len(working) != 1:
        return bool(working) and group.size >= large
    # A lone step gains only threads and recycled memory.
    return not working[0].served and group.size >= (LARGE if large > 1 else 0)


def fuse(steps: Sequence[Step], outputs: Sequence[Value], large: int) -> list[Step]:
    """`steps`, with kernels in place of those that work on at least `large` elements on the CPU."""
    steps = [part for step in steps for part in expanded(step, large)]
    nodes = fusable(steps, large)
    roots = stored(steps, nodes, outputs, large)
    schedule = Schedule[Step | Group]()

    def run(step: Step) -> None:
        require(step.operands)
        schedule.add(step, step.operands, step.results)

    def require(values: Sequence[Value]) -> None:
        for x in values:
            if x in nodes and x not in schedule.makers:
                run(nodes[x].step)

    def place(stage: Stage) -> None:
        operands = list(stage.operands)
        shared = [x for x in operands if size_of(x) >= max(large, stage.size // 2)]
        # Neighbours of one size share a kernel too, since a later stage may read both.
        keys = [*shared, (stage.size, len(schedule.units))]
        unit = schedule.join(operands, keys, stage.value, lambda x: isinstance(x, Group) and x.take(stage))
        unit = unit or schedule.add(Group(stage), operands, [stage.value])
        schedule.readers.update(dict.fromkeys([*shared, (stage.size, len(schedule.units))], unit))

    for step in steps:
        if not step.results or step.results[0] not in nodes:
            run(step)
        elif step.results[0] in roots:
            try:
                place(Stage(step.results[0], nodes, roots))
            except Unfusable:
                run(step)
    require(outputs)
    return _as_steps(list(schedule), nodes, outputs, large)


def _as_steps(
    units: Sequence[Step | Group], nodes: Mapping[Value, Node], outputs: Sequence[Value], large: int
) -> list[Step]:
    """Each group becomes a kernel, or a product's epilogue, or its own steps again."""
    ranks = {x: rank for rank, x in enumerate(nodes)}
    plan: dict[Step | Group, tuple[list[Step], list[Step]]] = {}  # with a group's product and its steps
    products = Products()
    for unit in units:
        if isinstance(unit, Step):
            plan.setdefault(unit, ([], []))
            products.note(unit)
            continue
        stages = list(unit.stages.values())
        members = [
            nodes[x] for x in sorted({x for stage in stages for x in stage.computed}, key=ranks.__getitem__)
        ]
        for step in (path := products.take(stages, unit.operands)):
            del plan[step]
        if path or _repays(unit, members, large):
            plan[unit] = path, [node.step for node in members]
        else:
            plan |= {node.step: ([], []) for node in members}

    used = set(outputs)
    for unit, (path, _) in plan.items():
        read = {*unit.operands, *(x for step in path for x in step.operands)}
        used |= read.difference(step.results[0] for step in path)

    def as_step(unit: Step | Group, path: list[Step], steps: list[Step]) -> Step:
        if isinstance(unit, Step):
            return unit
        stages = list(unit.stages.values())
        return (
            ProductKernel(path, stages, steps, used) if path else Kernel(stages, unit.rows, steps, used)
        ).step

    return [as_step(unit, *parts) for unit, parts in plan.items()]
