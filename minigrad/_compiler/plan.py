"""A traced graph, made ready to run again."""

from __future__ import annotations

import contextvars
import dataclasses
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from minigrad._base.devices import activate
from minigrad._base.dtypes import Array
from minigrad._base.trees import map_tree
from minigrad._compiler.partition import (
    Group,
    detach_as_view,
    is_view,
    partition,
    simplify_writes,
    taped_steps,
)
from minigrad._compiler.speculation import build
from minigrad._compiler.tracing import PlanTracer
from minigrad._core.modes import recording
from minigrad._core.operands import tensors_in
from minigrad._core.overflow import guarded
from minigrad._core.tape import Node, dead_end, refusal
from minigrad._core.tensor import Tensor, wrap
from minigrad._core.watching import watchers
from minigrad._graph import Step, Subgraph, Value
from minigrad._graph.graph import needed
from minigrad._graph.interpreter import Diverged, check_form, run_step

Tensors: TypeAlias = dict[Value, Tensor]
Part: TypeAlias = Callable[[Tensors], None]

_STEP_COST = 3.0  # microseconds to run a step on tensors
_NO_RULE = refusal("a backward pass has been here")


def _ignoring_errors() -> tuple[contextvars.ContextVar[Any], Any]:
    with np.errstate(all="ignore"):
        (pair,) = contextvars.copy_context().items()
    return pair


# NumPy's context variable for `errstate`, which is far quicker to read and set than through its functions.
ERRSTATE, IGNORE = contextvars.Context().run(_ignoring_errors)


class Block:
    """Steps that need no tape, as one executable. The `views` are taken of its results afterwards."""

    def __init__(
        self, steps: list[Step], results: list[Value], views: list[Step], constants: dict[Value, Array]
    ) -> None:
        self.steps = steps = needed(steps, results)
        made = {x for step in steps for x in step.results}
        operands = dict.fromkeys(x for step in steps for x in step.operands if x not in made)
        self.operands = [x for x in operands if x not in constants]
        self.results, self.views, self.device = results, views, results[0].device
        self.scalars = [x for x in (*results, *(step.results[0] for step in views)) if x.scalar]
        with activate(self.device):
            known = {x: constants[x] for x in operands if x in constants}
            self.executable: Any = build(self.operands, steps, results, known)
        self.saves = self.executable.saves

    def __call__(self, tensors: Tensors) -> None:
        arrays = [tensors[x]._array for x in self.operands]
        if self.device.index is None:
            tensors.update(zip(self.results, map(wrap, self.executable(arrays)), strict=True))
        else:
            with activate(self.device):
                tensors.update(zip(self.results, map(wrap, self.executable(arrays)), strict=True))
        for step in self.views:
            with activate(self.device):
                view = step.function.forward(tensors[step.args[0]]._array, **step.options)  # type: ignore[union-attr]
            tensors[step.results[0]] = wrap(np.asarray(view) if isinstance(view, np.generic) else view)
        for x in self.scalars:
            tensors[x]._storage.scalar = True


class Taped:
    """Steps that leave one node on the tape."""

    def __init__(self, op: Subgraph) -> None:
        self.op, self.operands, self.results = op, op.operands, [op.result]
        with activate(op.result.device):
            program: Any = op.program
        self.executable, self.forward_saves = program, program.saves

    @property
    def saves(self) -> float:
        """A second derivative runs the steps again, and then the run before this one was all for nothing."""
        wasted, self.op.unfolded = self.op.unfolded, False
        if wasted:
            return -_STEP_COST * len(self.op.steps)
        return self.forward_saves * (1 + bool(self.op.backward))  # type: ignore[no-any-return]

    def __call__(self, tensors: Tensors) -> None:
        op = self.op
        recording.set(True)
        with activate(op.result.device):
            tensors[op.result] = op.run([tensors[x] for x in self.operands])[0]


class Single:
    """A step that runs on tensors, as it did in the trace."""

    saves = -_STEP_COST

    def __init__(self, step: Step, captured: Tensors) -> None:
        self.step, self.operands, self.results = step, step.operands, step.results
        self.arguments = None
        if hasattr(step.function, "stateful") and all(x in captured for x in self.operands):
            self.arguments = self._filled(captured)

    def _filled(self, tensors: Tensors) -> Any:
        return map_tree(lambda x: tensors[x] if type(x) is Value else x, (self.step.args, self.step.options))

    def __call__(self, tensors: Tensors) -> None:
        step = self.step
        if not hasattr(step.function, "stateful"):
            return run_step(step, tensors)
        recording.set(step.recording)
        args, options = self.arguments or self._filled(tensors)
        result = step.function(*args, **options)
        if result is not None or step.results:
            if len(found := list(tensors_in(result))) != len(step.results):
                raise Diverged(f"{step.name} gave {len(step.results)} tensors at first, and {len(found)} now")
            for x, tensor in zip(step.results, found, strict=True):
                check_form(step.name, tensor, x)
                tensors[x] = tensor


class Assignment(Single):
    """An assignment whose traced gradient reads its indices. It gives those only when it is recorded."""

    def __call__(self, tensors: Tensors) -> None:
        target, _, value = self.step.args
        changed = [tensors[x]._root() for x in (target, value) if type(x) is Value and x in self.step.tracked]
        before = [(x, x._node) for x in (*changed, tensors[target]._root())]
        try:
            for x in changed:
                x._node = dead_end("", [], x._array)
            run_step(self.step, tensors)
        finally:
            for x, node in before:
                x._node = node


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
    """Takes tensors for the graph's inputs, and gives those for its outputs. It uses the graph up."""

    @_without_collections()
    def __init__(self, tracer: PlanTracer) -> None:
        graph = tracer.graph
        self.traced, before = len(graph.steps), graph.outputs
        simplify_writes(graph, tracer.on_tape | tracer.spent.keys())
        self.inputs, self.outputs = graph.inputs, graph.outputs
        renamed = dict(zip(before, self.outputs, strict=True))
        self.spent = [(renamed[x], spent) for x, spent in tracer.spent.items()]

        views = [detach_as_view(step) for step in graph.steps]
        originals = dict(zip(views, graph.steps, strict=True))
        steps = needed(views, self.outputs)
        self.steps = [originals[step] for step in steps]
        self.repeatable = all(step.pure or not (step.writes or step.draws) for step in steps)
        taped = taped_steps(steps, tracer.tracked, [renamed[x] for x in tracer.on_tape])
        groups = partition(steps, self.outputs, taped)

        # A constant that is written to or handed out has to be new in every call.
        visible = {x.root for x in self.outputs} | {x for step in steps for x in step.writes}
        visible.update(x.root for step in steps if hasattr(step.function, "stateful") for x in step.operands)
        constants = {
            x: tensor._array
            for x, tensor in graph.constants.items()
            if x not in visible and not tensor._storage.exposed  # a NumPy array is read afresh
        }

        def single(step: Step) -> Single:
            on_tape, step = step in taped, originals[step]
            if step in tracer.guarded:
                step = dataclasses.replace(step, function=guarded(step.function))
            elif not on_tape and (step.pure or not step.results) and not hasattr(step.function, "stateful"):
                step = dataclasses.replace(step, recording=False)
            elif not on_tape and step.name == "assign":
                return Assignment(step, graph.captured)
            return Single(step, graph.captured)

        shared = _shared(groups, self.outputs)
        self.parts: list[Any] = []
        for group in groups:
            if isinstance(group, Step):
                self.parts.append(single(group))
            elif group.taped:
                op = Subgraph("mg.compile", group.steps, build, tracer.guarded, tracer.closed)
                self.parts.append(Taped(op))
            else:
                results, private, linked = _exports(group.steps, shared)
                self.parts += [Block(group.steps, results, private, constants)] if results else []
                self.parts += map(single, linked)

        kept = {*self.outputs, *(x for _, spent in self.spent for x in spent.sources)}
        if len(self.parts) > 1 and any(x.device.index is not None for step in steps for x in step.results):
            from minigrad._compiler.cuda import segments  # which loads the GPU's kernels

            self.parts = segments.join(self.parts, kept)
        last_uses = {x: i for i, part in enumerate(self.parts) for x in (*part.operands, *part.results)}
        drops: list[list[Value]] = [[] for _ in self.parts]
        for x in last_uses.keys() - kept:
            drops[last_uses[x]].append(x)
        self.schedule = list(zip(self.parts, [*drops[:-1], []], strict=False))
        used = {*last_uses, *kept}
        self.given = {x: tensor for x, tensor in (graph.captured | graph.constants).items() if x in used}
        self.renewed = [x for x in graph.constants if x in used and x in visible]
        self.direct = self._direct()

    def _direct(self) -> Callable[[list[Tensor]], list[Tensor]] | None:
        """A quicker way to run a plan that is one executable on the CPU, as that of a gradient is."""
        if (
            len(self.parts) != 1
            or self.spent
            or self.renewed
            or not isinstance(block := self.parts[0], Block)
        ):
            return None
        made = {x: i for i, x in enumerate((*block.results, *(step.results[0] for step in block.views)))}
        if block.device.index is not None or len(made.keys() & self.outputs) < len(self.outputs):
            return None
        given, executable = list(self.given.values()), block.executable
        positions = {x: i for i, x in enumerate((*self.inputs, *self.given))}
        operands = [positions[x] for x in block.operands]
        views = [(step.function.forward, made[step.args[0]], step.options) for step in block.views]  # type: ignore[union-attr]
        outputs = [(made[x], x.scalar) for x in self.outputs]

        def run(inputs: list[Tensor]) -> list[Tensor]:
            ERRSTATE.set(IGNORE)
            if given:
                inputs = inputs + given
            arrays, results = [], []
            for i in operands:
                arrays.append(inputs[i]._array)
            found = executable(arrays)
            for forward, i, options in views:
                found.append(np.asarray(forward(found[i], **options)))
            for i, scalar in outputs:
                results.append(tensor := wrap(found[i]))
                if scalar:
                    tensor._storage.scalar = True
            return results

        return run

    @property
    def saves(self) -> float:
        """Roughly how many microseconds less it takes than its steps would one by one."""
        return sum([part.saves for part in self.parts])

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """It changes modes, so run it in a context of its own."""
        ERRSTATE.set(IGNORE)  # rules are among the steps, and the slopes that they discard may be infinite
        if watchers.get():  # autocast's casts are among the steps too
            watchers.set(())
        tensors = self.given.copy()
        tensors.update(zip(self.inputs, inputs, strict=True))
        for x in self.renewed:
            with activate(x.device):
                tensors[x] = wrap(tensors[x]._array.copy(order="K"))
            tensors[x]._storage.scalar = x.scalar
        for part, drops in self.schedule:
            part(tensors)
            for x in drops:
                del tensors[x]
        for x, (op, sources) in self.spent:
            if (tensor := tensors[x])._node is None:
                edges = tuple([(node, _NO_RULE, None) for y in sources if (node := tensors[y]._node)])
                node = tensor._node = Node(op, edges, {}, {}, x.shape, x.dtype)
                node.saved, node.finished = None, True
                if tensor._view is not None:
                    tensor._view = tensor._view._replace(base_node=tensor._view.base._node, recorded=False)
        return [tensors[x] for x in self.outputs]


def _shared(groups: Sequence[Group | Step], outputs: Sequence[Value]) -> set[Value]:
    """The values that are used outside the group that makes them."""
    found = set(outputs)
    for group in groups:
        steps = [group] if isinstance(group, Step) else group.steps
        made = {x for step in steps for x in step.results}
        found.update(x for step in steps for x in step.operands if x not in made)
    return found


def _exports(steps: list[Step], shared: set[Value]) -> tuple[list[Value], list[Step], list[Step]]:
    """What a block's executable has to give, and the views to take afterwards: of arrays, and of tensors.

    A view has to be taken of a tensor if there is another way to reach its memory.
    """
    makers = {x: step for step in steps for x in step.results}
    chains: list[tuple[Value, list[Step]]] = []
    for x in filter(shared.__contains__, makers):
        chain = []
        while x in makers and is_view(makers[x]):
            chain.append(makers[x])
            x = makers[x].args[0]
        chains.append((x, chain[::-1]))
    ways = Counter(x for x, _ in chains)
    private, linked = dict[Step, None](), dict[Step, None]()
    for x, chain in chains:
        (private if x in makers and ways[x] == 1 else linked).update(dict.fromkeys(chain))
    return [x for x in ways if x in makers], list(private), list(linked)
