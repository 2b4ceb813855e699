"""Stretches of a graph that run on raw arrays, and leave one node on the tape.

The backward pass inside a region is the engine's own, over nodes that were made once, when compiling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.casting import cast
from minigrad._base.devices import CPU, activate
from minigrad._base.dtypes import DIFFERENTIABLE, Array
from minigrad._base.large_arrays import LARGE
from minigrad._compiler import passes, saving
from minigrad._compiler.fusion import Fused
from minigrad._core.backward import Pass
from minigrad._core.modes import GradMode
from minigrad._core.op import explain
from minigrad._core.storage import keep, owner, tick
from minigrad._core.tape import Edge, Node, Operation, Saved, history, output_node
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import Watcher, watching
from minigrad._graph import Step, Value
from minigrad._graph.interpreter import check_form, run_step
from minigrad._ops._ufunc import Ufunc

_OUTSIDE = Operation("input")


class _Call(NamedTuple):
    """One line of the forward pass. Arrays live in numbered slots, as do the numbers among the arguments."""

    forward: Callable[..., Any]
    slots: tuple[int, ...]
    options: dict[str, Any]
    results: tuple[tuple[int, Value], ...]
    name: str


class _Reads(NamedTuple):
    plain: dict[str, Any]
    arrays: list[tuple[Any, int, Any]]  # a name, its slot and the dtype to give it in
    last_of: list[int]  # the slots that nothing reads afterwards


def _unused(g: Any, saved: Saved) -> Any:
    raise AssertionError("a composite operation sends its own gradients")


class Region(Operation):
    composite = True
    writes = ()

    def __init__(self, units: Sequence[Step | Fused]) -> None:
        super().__init__("mg.compile")
        self.units, self.results = units, units[-1].results
        self.steps = [step for unit in units for step in (unit.steps if isinstance(unit, Fused) else [unit])]
        made = {x for unit in units for x in unit.results}
        self.operands = list(dict.fromkeys(x for unit in units for x in unit.operands if x not in made))
        self.slots = {x: slot for slot, x in enumerate(self.operands)}
        self.template: list[Any] = [None] * len(self.operands)
        self.calls: list[_Call] = []
        self.kept: list[int]  # the saved slots that only the region can reach
        self.sources: dict[int, int]
        self._plan_forward()
        self._plan_backward()
        self.outputs = (self.slots[self.results[0]],)
        self.pattern = self.order[0].op.pattern if self.order else None
        spared = {*self.kept, *self.sources, self.slots[self.results[0]]}
        last_uses = {
            slot: i for i, call in enumerate(self.calls) for slot in (*call.slots, *dict(call.results))
        }
        self.drops: list[list[int]] = [[] for _ in self.calls]
        for slot, i in last_uses.items():
            if slot not in spared:
                self.drops[i].append(slot)

    def _slot(self, x: Any) -> int:
        if type(x) is Value:
            return self.slots[x]
        self.template.append(x)
        return len(self.template) - 1

    def _plan_forward(self) -> None:
        known: dict[Hashable, _Call] = {}
        for unit in self.units:
            op: Any = unit if isinstance(unit, Fused) else unit.function
            args, options = (unit.inputs, {}) if isinstance(unit, Fused) else (unit.args, unit.options)
            key = op, passes.frozen(([[self.slots[x]] if type(x) is Value else x for x in args], options))
            if key not in known:
                results = tuple((self._slot(None), x) for x in unit.results)
                large = isinstance(op, Ufunc) and not options and math.prod(unit.results[0].shape) >= LARGE
                forward = op._large if large else op.forward
                known[key] = _Call(forward, tuple(map(self._slot, args)), options, results, op.name)
                self.calls.append(known[key])
            self.slots.update(zip(unit.results, dict(known[key].results), strict=True))

    def _plan_backward(self) -> None:
        nodes = {x: Node(_OUTSIDE, (), {}, {}, x.shape, x.dtype) for x in self.operands}
        outside = {node: self.slots[x] for x, node in nodes.items()}
        reads: dict[Node, _Reads] = {}

        def add(op: Any, links: Sequence[Any], results: Sequence[Value], plain: Any, arrays: Any) -> None:
            if edges := tuple((nodes[x], rule, name) for x, rule, name in links if x in nodes):
                node = nodes[results[0]] = Node(op, edges, {}, {}, results[0].shape, results[0].dtype)
                reads[node] = _Reads(
                    plain, [(n, self.slots[x], dtype) for n, (x, dtype) in arrays.items()], []
                )
                for position, x in enumerate(results[: len(op.outputs)] if len(op.outputs) > 1 else ()):
                    if x.dtype in DIFFERENTIABLE:
                        nodes[x] = output_node(node, position, x)

        for unit in self.units:
            if isinstance(unit, Fused):
                arrays = {x: (x, x.dtype) for x in unit.reads}
                add(unit, [(x, _unused, x) for x in unit.tracked], [unit.root], {}, arrays)
            if (step := unit.reduction if isinstance(unit, Fused) else unit) is not None:
                add(step.function, saving.links(step), step.results, *saving.saved(step))

        root = nodes.get(self.results[0])
        reached = history([root]) if root else []
        self.order = [node for node in reached if node not in outside]
        self.outside = {node: outside[node] for node in reached if node in outside}
        self.reads = {node: reads[node] for node in self.order if node in reads}
        last_readers = {slot: node for node in self.reads for _, slot, _ in self.reads[node].arrays}
        for slot, node in last_readers.items():
            self.reads[node].last_of.append(slot)
        # A tape that saves nothing, as that of a sum, can be walked again.
        self.frees = any(saving.saved(step)[1] for step in self.steps)

        # The slots whose memory the caller can write to, each with the operand or result that it looks into.
        sources = {slot: slot for slot in (*range(len(self.operands)), self.slots[self.results[0]])}
        for step in self.steps:
            if getattr(step.function, "view", False) and self.slots[step.args[0]] in sources:
                sources[self.slots[step.results[0]]] = sources[self.slots[step.args[0]]]
        needed = {*last_readers, *range(len(self.operands))} if root else set()
        self.sources = {slot: source for slot, source in sources.items() if slot in needed}
        self.kept = [slot for slot in last_readers if slot not in self.sources]

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        slots = self.template.copy()
        slots[: len(tensors)] = [x._array for x in tensors]
        value = self.results[0]
        if value.device is CPU:
            return self._run(tensors, slots, value)
        with activate(value.device):
            return self._run(tensors, slots, value)

    def _run(self, tensors: Sequence[Tensor], slots: list[Any], value: Value) -> Tensor:
        for (forward, args, options, results, name), drops in zip(self.calls, self.drops, strict=True):
            arrays = [slots[slot] for slot in args]
            try:
                found = forward(*arrays, **options)
            except (ValueError, TypeError, IndexError) as error:
                raise explain(error, name, arrays) from None
            for (slot, form), array in zip(
                results, found if isinstance(found, tuple) else (found,), strict=True
            ):
                slots[slot] = array = (
                    np.asarray(array) if isinstance(array, np.generic | int | float) else array
                )
                check_form(name, array, form)
            for slot in drops:
                slots[slot] = None
        result = wrap(slots[self.slots[value]])
        if value.scalar:
            result._storage.scalar = True
        if self.order:
            self._record(tensors, slots, result)
        return result

    def _record(self, tensors: Sequence[Tensor], slots: list[Any], result: Tensor) -> None:
        saved, storages = {slot: slots[slot] for slot in self.kept}, {}
        for slot, source in self.sources.items():
            tensor, array = tensors[source] if source < len(tensors) else result, slots[slot]
            if slot != source and owner(array) is not owner(tensor._array):
                saved[slot] = array
            else:
                saved[slot], storages[slot] = keep(array, tensor._storage)
        edges: Any = tuple([(tensors[slot]._current_node(), _unused, slot) for slot in self.outside.values()])
        result._node = Node(self, edges, saved, storages, result._array.shape, result._array.dtype)

    def send_back(
        self, walk: Any, node: Node, edges: tuple[Edge, ...], saved: Any, g: Any, mask: Any
    ) -> None:
        inner = _Walk(self, walk, {slot: parent for parent, _, slot in edges}, dict(saved))
        if self.frees and not walk.retain_graph:
            node.saved = None
            node.storages.clear()
            saved.clear()  # the caller still holds it
        inner._visit(self.order[0], g, mask, False)
        inner.run(self.order[1:])

    def unfold(self, node: Node) -> bool:
        """Run the steps again on the tape, and make `node` the last of them."""
        saved, storages = node.saved, node.storages
        if not isinstance(saved, dict):
            return False
        parents = {slot: parent for parent, _, slot in node.edges}
        tensors = {x: wrap(saved[i], parents.get(i), storages.get(i)) for i, x in enumerate(self.operands)}
        start = tick()
        with watching(without=Watcher), GradMode(True), np.errstate(all="ignore"):
            for step in self.steps:
                run_step(step, tensors)
        last: Any = tensors[self.results[0]]._node
        earlier = history([last], start)
        # They take their places on the clock between `node` and whatever came before it.
        for position, other in enumerate(earlier):
            other.time = node.time - position / len(earlier)  # type: ignore[assignment]
        node.op, node.edges, node.saved, node.storages = last.op, last.edges, last.saved, last.storages
        return True


class _Walk(Pass):
    """The pass through one region. Gradients that leave it go to the pass that it is part of."""

    def __init__(
        self, region: Region, outer: Pass, parents: dict[int, Node], slots: dict[int, Array]
    ) -> None:
        self.outer, self.reads, self.slots = outer, region.reads, slots
        self.parents = {node: parents[slot] for node, slot in region.outside.items() if slot in parents}
        self.retain_graph, self.create_graph, self.on_tensors = True, False, False
        self.pending, self.targets, self.needed = {}, set(), None
        if len(parents) < len(region.outside):
            self.order, self.targets = region.order, set(self.parents)
            self.needed, self.targets = self._leading_to_targets(), set()

    def takes_masks(self, node: Node) -> bool:
        return self.parents.get(node, node).op.pattern is not None

    def run(self, nodes: Any) -> None:
        for node in nodes:
            g = self.pending.pop(node, None)
            if type(g) is np.ndarray:
                self._visit(node, g, None, False)
            elif g is not None:
                self._finish_and_visit(_Walk._visit, node, g)

    def _visit(self, node: Node, g: Any, mask: Array, owned: bool) -> None:
        if (reads := self.reads.get(node)) is not None:
            slots, saved = self.slots, reads.plain.copy()
            for name, slot, dtype in reads.arrays:
                saved[name] = cast(slots[slot], dtype)
            for slot in reads.last_of:
                del slots[slot]
            node = Node(node.op, node.edges, saved, {}, node.shape, node.dtype)
        super()._visit(node, g, mask, owned)

    def _deposit(self, node: Node, grad: Any, mask: Array = None, made_from: Array = None) -> None:
        if node in self.parents:
            self.outer._deposit(self.parents[node], grad, mask, made_from)
        else:
            super()._deposit(node, grad, mask, made_from)
