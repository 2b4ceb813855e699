"""A graph made ready to run again: simplified, fused and cut into regions."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad._base.devices import activate
from minigrad._base.trees import map_tree
from minigrad._compiler import formulas, passes
from minigrad._compiler.fusion import Fused, fuse
from minigrad._compiler.regions import Region
from minigrad._core.modes import GradMode, recording
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import Watcher, watching
from minigrad._graph import Graph, Step, Value
from minigrad._graph.interpreter import run_step


def _regions(units: Sequence[Step | Fused], outputs: Sequence[Value]) -> list[Step | Region]:
    written = {x for unit in units for x in unit.writes}

    def fits(unit: Step | Fused) -> bool:
        if isinstance(unit, Fused):
            return True
        # A view of what is written to stays outside, so that a region saves no more of it than it reads.
        device = unit.results[0].device if unit.pure else None
        return (
            unit.pure
            and not any("indices" in reads for reads in unit.function.reads.values())  # type: ignore[union-attr]
            and unit.results[0].base not in written
            and all(x.device == device for x in unit.operands)
        )

    def joins(unit: Step | Fused, members: list[Step | Fused]) -> bool:
        # Only a tensor can say what it is a view of, so a view ends no region.
        last = members[0]
        return fits(unit) and fits(last) and len(last.results) == 1 and last.results[0].base is None

    found: list[Step | Region] = []
    for members in passes.group(units, outputs, joins):
        found.append(members[0] if len(members) == 1 and isinstance(members[0], Step) else Region(members))
    return found


@contextmanager
def _without_collections() -> Iterator[None]:
    """Planning makes many objects and no cycles, which the garbage collector would scan in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Plan:
    """It uses up its graph."""

    @_without_collections()
    def __init__(self, graph: Graph) -> None:
        self.traced = len(graph.steps)
        passes.remove_writes(graph)
        passes.remove_repeats(graph)
        steps, outputs = graph.live_steps(), graph.outputs
        self.inputs, self.result, self.live = graph.inputs, graph.result, len(steps)
        self.repeatable = not any(step.writes or step.draws for step in steps)
        formulas.guard_overflows(steps)
        units = fuse(steps, outputs)
        self.fused = [unit for unit in units if isinstance(unit, Fused)]
        self.parts = _regions(units, outputs)

        last_uses = {x: i for i, part in enumerate(self.parts) for x in (*part.operands, *part.results)}
        used = {*last_uses, *outputs}
        self.drops: list[list[Value]] = [[] for _ in self.parts]
        for x in last_uses.keys() - outputs:
            self.drops[last_uses[x]].append(x)
        # A constant that is written to or handed out has to be new in every call.
        visible = {x.root for x in outputs} | {x for step in steps for x in step.writes}
        self.given = {x: tensor for x, tensor in (graph.captured | graph.constants).items() if x in used}
        self.renewed = [x for x in graph.constants if x in used and x in visible]

    def __call__(self, inputs: Sequence[Tensor]) -> Any:
        tensors = self.given.copy()
        tensors.update(zip(self.inputs, inputs, strict=True))
        for x in self.renewed:
            with activate(x.device):
                tensors[x] = wrap(tensors[x]._array.copy(order="K"))
            tensors[x]._storage.scalar = x.scalar
        # Steps set the grad mode, and autocast's casts are among them.
        with GradMode(recording.get()), watching(without=Watcher), np.errstate(all="ignore"):
            for part, drops in zip(self.parts, self.drops, strict=True):
                if isinstance(part, Region):
                    tensors[part.results[0]] = part([tensors[x] for x in part.operands])
                else:
                    run_step(part, tensors)
                for x in drops:
                    del tensors[x]
        return map_tree(lambda x: tensors[x] if type(x) is Value else x, self.result)
