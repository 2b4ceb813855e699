"""A graph made ready to run again: simplified, fused and cut into subgraphs."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad._base.devices import activate
from minigrad._base.trees import map_tree
from minigrad._compiler import passes
from minigrad._compiler.fusion import Fused, fuse
from minigrad._core.modes import GradMode, recording
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import Watcher, watching
from minigrad._graph import Graph, Step, Subgraph, Value, remove_writes
from minigrad._graph.interpreter import run_step
from minigrad.nn._linear.embedding import _sparse_embedding


def _parts(units: Sequence[Step | Fused], outputs: Sequence[Value]) -> list[Step]:
    """The steps to replay. Each pure stretch becomes one, whose op is a `Subgraph`."""
    written = {x for unit in units for x in unit.writes}

    def fits(unit: Step | Fused) -> bool:
        if isinstance(unit, Fused):
            return True
        # A view of what is written to stays outside, so that a subgraph saves no more of it than it reads.
        device = unit.results[0].device if unit.pure else None
        return (
            unit.pure
            and unit.function is not _sparse_embedding  # a traced gradient is dense
            and unit.results[0].base not in written
            and all(x.device == device for x in unit.operands)
        )

    def joins(unit: Step | Fused, members: list[Step | Fused]) -> bool:
        # Only a tensor can say what it is a view of, so a view ends no subgraph.
        last = members[0]
        return fits(unit) and fits(last) and len(last.results) == 1 and last.results[0].base is None

    found: list[Step] = []
    for members in passes.group(units, outputs, joins):
        if len(members) == 1 and isinstance(members[0], Step):
            found.append(members[0])
            continue
        steps = [step for x in members for step in (x.differentiable if isinstance(x, Fused) else [x])]
        op = Subgraph("mg.compile", steps, [x.kernel if isinstance(x, Fused) else x for x in members])
        found.append(Step(op, tuple(op.operands), {}, True, frozenset(), (op.result,)))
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
        remove_writes(graph)
        passes.remove_repeats(graph)
        steps, outputs = graph.live_steps(), graph.outputs
        self.inputs, self.result, self.live = graph.inputs, graph.result, len(steps)
        self.repeatable = not any(step.writes or step.draws for step in steps)
        units = fuse(steps, outputs)
        self.fused = [unit for unit in units if isinstance(unit, Fused)]
        self.parts = _parts(units, outputs)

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
                if type(op := part.function) is Subgraph:  # its residuals need no tensors
                    recording.set(True)
                    with activate(op.result.device):
                        tensors[op.result] = op.run([tensors[x] for x in part.args])[0]
                else:
                    run_step(part, tensors)
                for x in drops:
                    del tensors[x]
        return map_tree(lambda x: tensors[x] if type(x) is Value else x, self.result)
