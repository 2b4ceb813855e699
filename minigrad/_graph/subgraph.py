"""Pure steps as one op. It runs them on raw arrays, and its rule is their traced backward pass."""

from __future__ import annotations

import functools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad._base.devices import activate
from minigrad._base.dtypes import Array
from minigrad._core.accumulate import Key, Scattered
from minigrad._core.backward import Pass
from minigrad._core.modes import GradMode, recording
from minigrad._core.op import Op
from minigrad._core.overflow import (
    COMPOSITE,
    FLATTENING,
    OVERFLOWING,
    POWERS,
    QUOTIENTS,
    guard,
    may_have_overflowed,
)
from minigrad._core.rules import run_as_one_step
from minigrad._core.storage import keep, owner, tick
from minigrad._core.tape import Edge, Node, Operation, Saved, history, refusal
from minigrad._core.tensor import Tensor, metadata, wrap, wrap_result
from minigrad._core.watching import Watcher, watching
from minigrad._graph.graph import Graph, Step, Value, needed
from minigrad._graph.program import Program
from minigrad._graph.tracer import RuleTracer
from minigrad._graph.writes import remove_writes

# For each input whose gradient is wanted: its position, and whether a mask is wanted too.
Wanted: TypeAlias = tuple[tuple[int, bool], ...]
# Positions of inputs, with their gradients and masks.
Terms: TypeAlias = list[tuple[int, Any, Array]]
# Takes what was saved, the gradient and its mask if any.
Backward: TypeAlias = Callable[[list[Array]], Terms]
# Takes `Program`'s arguments, and gives what runs the steps.
Build: TypeAlias = Callable[..., Callable[[list[Array]], list[Array]]]

# An elementwise result is computed again, and not saved, from this many elements and up to this many steps.
_FEWEST_ELEMENTS, _MOST_STEPS = 4096, 4
_INPUT, _MASKED_INPUT = Operation("input"), Operation("masked input")
_MASKED_INPUT.pattern = "moves"
_NO_RULE = refusal("a subgraph sends its own gradients")


class Share(NamedTuple):
    """One term of an input's gradient. Its arrays are the values, then any mask, then the key's indices."""

    position: int
    masked: bool
    key: Key | None  # if it is `Scattered`


def _terms(shares: list[Share], arrays: list[Array]) -> Terms:
    found, terms = iter(arrays), []
    for position, has_mask, key in shares:
        grad, selected = next(found), next(found) if has_mask else None
        terms.append((position, grad if key is None else Scattered(grad, key.filled(found)), selected))
    return terms


class Subgraph(Op):
    """The last of `steps`' results, which must be no view, as an op of the values that they do not make.

    Only the inputs that required gradients in the trace get them. `build` makes both passes ready to run.
    Under `create_graph` its node unfolds into those of the steps. The steps in `guarded` need guards against
    overflow, because of ops outside, and those in `closed` take no constants: see `takes_constants`.
    """

    composite = True

    def __init__(
        self,
        name: str,
        steps: Sequence[Step],
        build: Build = Program,
        guarded: Collection[Step] = (),
        closed: Collection[Step] = (),
    ) -> None:
        super().__init__(self._forward, amp="unchanged", name=name, inputs=())
        self.steps, self.build = steps, build
        self.guarded = {step for step in steps if step in guarded}
        self.closed = all(step in closed for step in steps if step.tracked)
        self.result, self.pattern = steps[-1].results[0], getattr(steps[-1].function, "pattern", None)
        made = {x for step in steps for x in step.results}
        self.operands = list(dict.fromkeys(x for step in steps for x in step.operands if x not in made))
        reached, read = {self.result}, dict[Value, None]()
        for step in reversed(steps):
            if not reached.isdisjoint(step.results):
                reached |= step.tracked
                read.update(dict.fromkeys(step.saved.values()))
        self.tracked = [i for i, x in enumerate(self.operands) if x in reached]
        self.frees = bool(read)  # a tape that saves nothing, as that of a sum, can be walked again
        self.kept = self._choose_kept(list(read)) if self.tracked else []
        self.made = [self.result, *(x for x in self.kept if x in made and x is not self.result)]
        positions = {x: i for i, x in enumerate((*self.operands, *self.made))}
        self.positions = [positions[x] for x in self.kept]
        self.backward: dict[Hashable, Backward] = {}
        self.backward_programs: list[Any] = []
        self.unfolded = False
        self.overflows = self._may_overflow()
        if self.overflows or any(
            step.function in kind for step in steps for kind in (FLATTENING, QUOTIENTS, POWERS)
        ):
            COMPOSITE.add(id(self))
            weakref.finalize(self, COMPOSITE.discard, id(self))

    def _may_overflow(self) -> bool:
        """Whether the result may hold an overflow, which an op outside may flatten."""
        unbounded: set[Value] = set()
        for step in self.steps:
            op: Any = step.function
            passed = () if op in FLATTENING else step.args[:1] if op in QUOTIENTS else step.args
            if op in OVERFLOWING or (op.pattern and any(type(x) is Value and x in unbounded for x in passed)):
                unbounded.update(step.results)
        return self.result in unbounded

    def _choose_kept(self, read: list[Value]) -> list[Value]:
        """What the node saves: the inputs, and what the rules read that is not cheap to get from the rest.

        Views are always taken again, so that writes cannot change them.
        """
        makers = {x: step for step in self.steps for x in step.results}
        wanted = set()
        for x in read:
            while x in makers and getattr(makers[x].function, "view", False):
                x = makers[x].args[0]
            wanted.add(x)
        kept, costs = list(self.operands), dict.fromkeys(self.operands, 0)
        for step in self.steps:
            op: Any = step.function
            cost = max([costs.get(x, math.inf) for x in step.operands], default=0) + (not op.view)
            cheap = op.pattern == "elementwise" and self.build is not Program and cost <= _MOST_STEPS
            for x in step.results:
                if op.view or (cheap and x is not self.result and math.prod(x.shape) >= _FEWEST_ELEMENTS):
                    costs[x] = cost  # type: ignore[assignment]
                elif x in wanted:
                    kept.append(x)
                    costs[x] = 0
        return kept

    @functools.cached_property
    def program(self) -> Callable[[list[Array]], list[Array]]:
        return self.build(self.operands, self.steps, self.made, {})

    @property
    def last_name(self) -> str:
        return self.steps[-1].name

    def takes_constants(self, node: Node) -> bool:
        return not self.closed

    def _forward(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(self.program(list(arrays)))

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        result, kept = self.run(inputs)
        residuals = list(map(wrap, kept))
        if result._node is not None:  # which makes them values to a tracer
            result._node.storages.update((i, x._storage) for i, x in enumerate(residuals, len(inputs) + 1))
        return result, *residuals

    def run(self, inputs: Sequence[Tensor]) -> tuple[Tensor, list[Array]]:
        """The result, on the tape if it belongs there, and the other arrays that were saved."""
        out, *residuals = self.program([x._array for x in inputs])
        result = wrap(out)
        if self.result.scalar:
            result._storage.scalar = True
        edges = [(node, _NO_RULE, i) for i in self.tracked if (node := inputs[i]._current_node())]
        if edges and recording.get():
            tensors, saved, storages = [*inputs, result], dict[Any, Any](), {}
            for i in self.positions:
                if i < len(tensors):
                    saved[i], storages[i] = keep(tensors[i]._array, tensors[i]._storage)
                else:
                    saved[i] = residuals[i - len(tensors)]
            if self.overflows and may_have_overflowed(out):
                saved["overflowed"] = True
            result._node = Node(self, tuple(edges), saved, storages, out.shape, out.dtype)
        return result, residuals

    def _apply_steps(self, inputs: Sequence[Tensor], inline: bool) -> dict[Value, Tensor]:
        """The result and the values that are kept, computed op by op on the tape."""
        tensors = dict(zip(self.operands, inputs, strict=True))
        last_uses = {x: step for step in self.steps for x in step.operands}
        last_uses.update(dict.fromkeys(self.kept, None))  # type: ignore[arg-type]
        with GradMode(True):
            for step in self.steps:
                recording.set(step.recording)
                op: Any = step.function
                args = [tensors[x] if type(x) is Value else x for x in step.args]
                if inline and isinstance(op, Subgraph):
                    results = list(map(op._apply_steps(args, inline).__getitem__, op.made))
                else:
                    results = op.apply_many(*args, **step.options)
                    if step in self.guarded and results[0]._node is not None:
                        guard(results[0]._node)
                tensors.update(zip(step.results, results, strict=True))
                for x in step.operands:
                    if last_uses[x] is step:
                        tensors.pop(x, None)
        return tensors

    def unfold(self, node: Node) -> bool:
        saved, storages = node.saved, node.storages
        if not isinstance(saved, dict):
            return False
        self.unfolded = True
        parents, start = {i: parent for parent, _, i in node.edges}, tick()
        inputs = [wrap(saved[i], parents.get(i), storages.get(i)) for i in range(len(self.operands))]
        with watching(without=Watcher), np.errstate(all="ignore"), activate(self.result.device):
            last: Any = self._apply_steps(inputs, inline=True)[self.result]._node
        earlier = history([last], start)
        # They take their places on the clock between `node` and whatever came before it.
        for position, other in enumerate(earlier):
            other.time = node.time - position / len(earlier)  # type: ignore[assignment]
        node.op, node.edges, node.saved, node.storages = last.op, last.edges, last.saved, last.storages
        node.options = getattr(last, "options", {})
        return True

    def send_back(
        self, walk: Any, node: Node, edges: tuple[Edge, ...], saved: Saved, g: Any, mask: Any
    ) -> None:
        parents = {i: parent for parent, _, i in edges}
        wanted = tuple([(i, parent.op.pattern is not None) for i, parent in parents.items()])
        key = mask is not None, wanted
        arrays = [saved[i] for i in self.positions] + ([g] if mask is None else [g, mask])
        if self.frees and not walk.retain_graph and len(edges) == len(node.edges):
            node.saved = None
            node.storages.clear()
            saved.clear()  # the caller still holds it

        def backward(arrays: list[Array]) -> Any:
            if key in self.backward:
                return self.backward[key](arrays)
            self.backward[key], terms = self._first_backward(arrays, *key)
            return terms

        def subgraph_backward(*arrays: Array) -> Any:
            return backward(list(arrays))

        terms = run_as_one_step(subgraph_backward, arrays, {}) if walk.traced else backward(arrays)
        memory = [id(owner(metadata(x.values if type(x) is Scattered else x))) for _, x, _ in terms]
        users = Counter(memory) if len(set(memory)) < len(memory) else None
        for (i, grad, selected), buffer in zip(terms, memory, strict=True):
            walk._deposit(parents[i], grad, selected, None if users and users[buffer] > 1 else g)

    def _pull(
        self, inputs: Sequence[Tensor], nodes: dict[int, Node], g: Any, mask: Any
    ) -> tuple[list[Tensor], Terms]:
        """Run the steps and then the engine's backward pass. Gives what is kept, and the gradients."""
        tensors = self._apply_steps(inputs, inline=False)
        root: Any = tensors[self.result]._node
        walk = Pass([(root, None)], None, retain_graph=False, create_graph=False)
        with GradMode(False):
            walk._deposit(root, g, mask)
        walk.run([node for node in walk.order if node.edges])
        totals = {i: walk.pending[node] for i, node in nodes.items() if node in walk.pending}
        terms = [(i, grad, selected) for i, total in totals.items() for grad, selected in total.parts()]
        return [tensors[x] for x in self.kept], terms

    def _leaves(self, arrays: Sequence[Array], wanted: Wanted) -> tuple[list[Tensor], dict[int, Node]]:
        nodes = {
            i: Node(_MASKED_INPUT if masked else _INPUT, (), {}, {}, arrays[i].shape, arrays[i].dtype)
            for i, masked in wanted
        }
        return [wrap(arrays[i], nodes.get(i)) for i in range(len(self.operands))], nodes

    def trace_backward(
        self, arrays: Sequence[Array], g: Array, mask: Array, wanted: Wanted
    ) -> tuple[Graph, list[Share], list[Array]]:
        """The backward pass at these inputs, as a graph from what is kept, `g` and `mask`, and its values.

        Its steps start with the forward pass, from which `needed` takes whatever was not kept.
        """
        inputs, nodes = self._leaves(arrays, wanted)
        shares: list[Share] = []

        def pull(inputs: list[Tensor], g: Tensor, mask: Tensor | None) -> Any:
            kept, terms = self._pull(inputs, nodes, g, mask)
            found = []
            for i, grad, selected in terms:
                key, indices = grad.key.split() if type(grad) is Scattered else (None, [])
                shares.append(Share(i, selected is not None, key))
                found += [grad if key is None else grad.values, *[selected] * shares[-1].masked, *indices]
            return [*kept, g, mask], [x if isinstance(x, Tensor) else wrap_result(x) for x in found]

        tracer = RuleTracer()
        with watching(without=Watcher), np.errstate(all="ignore"):
            _, found = tracer.run(
                pull, (inputs, wrap_result(g), None if mask is None else wrap_result(mask)), {}
            )
        graph = tracer.graph
        if graph.problem is None:
            remove_writes(graph)
            given, graph.result = graph.result
            graph.inputs = [x for x in given if x is not None]
            graph.steps = needed(graph.steps, graph.result, set(graph.inputs))
        return graph, shares, [x._array for x in found]

    def _first_backward(self, arrays: list[Array], masked: bool, wanted: Wanted) -> tuple[Backward, Terms]:
        """What later passes will run, and this one's gradients."""
        count, shapes = len(self.kept), [array.shape for array in arrays]
        g, mask = arrays[count], arrays[-1] if masked else None
        del arrays[len(self.operands) :]  # tracing computes the activations again, so free them first
        graph, shares, first = self.trace_backward(arrays, g, mask, wanted)
        # Other kernels than the forward pass had may have made other residuals.
        fits = [x.shape for x in graph.inputs] == shapes
        if graph.problem or graph.captured or not fits or not all(step.pure for step in graph.steps):
            return functools.partial(self._untraced, masked, wanted), _terms(shares, first)
        constants = {x: tensor._array for x, tensor in graph.constants.items()}
        program = self.build(graph.inputs, graph.steps, graph.result, constants)
        self.backward_programs.append(program)
        # The pass may add to a gradient in place, so a constant is handed out as a copy.
        renewed = [i for i, x in enumerate(graph.result) if x.root in constants]

        def as_terms(results: list[Array]) -> Terms:
            for i in renewed:
                results[i] = results[i].copy()
            return _terms(shares, results)

        return lambda arrays: as_terms(program(arrays)), as_terms(first)

    def _untraced(self, masked: bool, wanted: Wanted, arrays: list[Array]) -> Terms:
        """For rules that cannot be traced: run the steps again, and their backward pass as it is."""
        with watching(without=Watcher):
            g, mask = arrays[len(self.kept)], arrays[-1] if masked else None
            return self._pull(*self._leaves(arrays, wanted), g, mask)[1]
