"""Running a function for real, and writing down what it does to tensors."""

from __future__ import annotations

import dataclasses
import gc
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, ClassVar

import numpy as np

from minigrad._base.devices import activate, to_host
from minigrad._base.interrupts import setting
from minigrad._base.trees import containers, leaves, map_tree
from minigrad._core import autocast
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.operands import SCALARS, as_operands, tensors_in
from minigrad._core.storage import Storage, tick
from minigrad._core.tape import Node, maker
from minigrad._core.tensor import Tensor, describe, wrap
from minigrad._core.watching import Event, watching
from minigrad._graph import raw_reads, reasons
from minigrad._graph.graph import Graph, Step, Value
from minigrad._ops._conversion import _astype
from minigrad._ops._indexing import _gather


class Tracer(raw_reads.Listening):
    """Records one call, with any backward passes in it. After `give_up` the call goes on eagerly.

    Inside another tracer, that one is suspended: its tensors are `captured` here, and it sees no step.
    """

    # Whether a backward pass is traced, or is a reason to give up.
    follows_backward: ClassVar[bool] = True
    # Whether to look for what only a user's code does: foreign random numbers, and keeping tensors.
    runs_user_code: ClassVar[bool] = True

    def __init__(self) -> None:
        self.graph = Graph()
        self.inside = False
        # The problem may be a cache that was being filled, and so not come up again.
        self.worth_retrying = False
        self.step: Step | None = None
        # By id. An id is only reused by a new tensor, and `made` hears of those.
        self.values: dict[int, Value] = {}
        self.new: dict[int, weakref.ref[Tensor]] = {}
        self.new_elsewhere: set[int] = set()
        self.roots: dict[Storage, Value] = {}
        # The roots that are the same in every call, whose values may therefore be read.
        self.fixed: set[Value] = set()
        # Constants in memory that NumPy arrays share, as they are now.
        self.shared: dict[Value, Tensor] = {}
        # The step that left each node on the tape, and the last step that wrote to each root.
        self.nodes: dict[Node, Step] = {}
        self.last_writes: dict[Value, Step] = {}
        self.started_at = tick()

    @property
    def traces_rules(self) -> bool:
        return self.follows_backward and not self.inside

    @property
    def stages_control_flow(self) -> bool:
        return self.traces_rules

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for tensor in tensors_in((args, kwargs)):
            if id(tensor) not in self.values:
                self.graph.inputs.append(self._add(tensor))
        outer, before = active_tracer(), self.runs_user_code and reasons.foreign_random_state()
        with raw_reads.reporting_to(self), watching(self, without=raw_reads.Listening):
            result = function(*args, **kwargs)
        if before and reasons.foreign_random_state() != before:
            self.give_up(reasons.FOREIGN_DRAW)
        if self.graph.problem is None:
            with setting(raw_reads.listener, None):  # or the outer tracer would hear of our own reads
                self._finish(result)
        if outer is not None and not outer.inside and (effect := self._effect_outside()):
            outer.give_up(f"in a nested trace {effect}")
        return result

    def _effect_outside(self) -> str | None:
        """What this call did that the tracer around it has missed."""
        if any(step.draws for step in self.graph.steps):
            return "it draws random numbers"
        if any(x.step is None and x not in self.graph.constants for x in self.last_writes):
            return "it writes to a tensor from outside"
        return self.graph.problem

    def give_up(self, reason: str, *, retry: bool = False) -> None:
        if self.graph.problem is None:
            self.graph.problem, self.worth_retrying = reason + reasons.place(), retry
        self.inside = True

    # What `raw_reads` reports

    def made(self, tensor: Tensor, here: bool) -> None:
        key = id(tensor)
        self.values.pop(key, None)
        if not here:
            self.new.pop(key, None)
            self.new_elsewhere.add(key)
        elif self.graph.problem is None:
            self.new_elsewhere.discard(key)
            self.new[key] = weakref.ref(tensor)

    def read(self, tensor: Tensor, frame: FrameType) -> None:
        value = self.values.get(id(tensor))
        if value is None and id(tensor) in self.new and tensor._storage not in self.roots:
            return  # a constant that no step has used yet
        if value is None or value.root not in self.fixed or frame.f_code.co_name in ("_on_host", "to_dlpack"):
            self.give_up(reasons.of_read(frame))

    def grad_used(self, tensor: Tensor, grad: Tensor | None, assigned: bool) -> None:
        self.give_up("it sets .grad" if assigned else "it reads .grad")

    def _is_constant(self, tensor: Tensor) -> bool:
        if (value := self.values.get(id(tensor))) is None:
            return id(tensor) in self.new and tensor._storage not in self.roots
        return value.root in self.fixed

    # What a watcher sees

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if not self.inside:
            if not all(x is None or isinstance(x, (Tensor, *SCALARS)) for x in inputs):
                inputs = as_operands(op.name, *inputs)
            deciding = [inputs[i] for i in reasons.deciding_inputs(op, inputs, options)]
            if any(isinstance(x, Tensor) and not self._is_constant(x) for x in deciding):
                what = "that a boolean index" if op is _gather else f"or dtype that {op.name}"
                self.give_up(f"the shape {what} gives depends on the data")
            elif options and next(tensors_in(options), None) is not None:
                self.give_up(f"{op.name} was given a tensor where it takes a plain value")
        return self._record(proceed, op, inputs, options)

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self._record(proceed, function, args, kwargs)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        if not walk.traced:
            self.give_up("it runs a backward pass")
        elif node.hooks:
            self.give_up("its backward pass runs a gradient hook")
        proceed(walk, node, g, *state)

    def on_saved(self, node: Node, tensors: dict[Any, Tensor]) -> None:
        if self.inside:
            return
        step = self.nodes.get(node)
        if node.time < self.started_at:
            self.give_up("its backward pass goes back to before the call")
        elif step is not None and tensors.keys() == step.saved.keys():
            for name, tensor in tensors.items():
                self.values[id(tensor)] = self._as_saved(step, name, tensor)
        elif node.saved and not node.op.view:  # views are taken again unseen, and save only options
            self.give_up(f"{node.op.name} saved values out of the tracer's sight")

    def _as_saved(self, step: Step, name: Any, tensor: Tensor) -> Value:
        """The value for `tensor`. The tape may hold a copy: in another dtype, or from before a write."""
        value, steps = step.saved[name], self.graph.steps
        write = self.last_writes.get(value.root)
        overwritten = write is not None and steps.index(write) > steps.index(step)
        if not overwritten and value.dtype == tensor.dtype:
            return value
        tracked = frozenset({value}) & step.tracked
        copying = Step(_astype, (value,), {"dtype": tensor.dtype}, step.recording, tracked)
        copying.results = (Value(tensor, copying),)
        steps.insert(steps.index(step) + 1 if overwritten else len(steps), copying)
        return copying.results[0]

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if module._call_hooks is not None and any(module._call_hooks.slots):
            self.give_up(f"{type(module).__name__} has hooks")
        return proceed(module, args, kwargs)

    def on_event(self, event: Event, detail: Any) -> None:
        step = self.step
        if event == "untraceable":
            self.give_up(detail)
        elif event == "tracking":
            self.give_up("it changes requires_grad")
        elif step is None:
            self.give_up(f"it makes a {'random draw' if event == 'draw' else event} that cannot be repeated")
        elif event == "draw":
            step.draws = True
        elif (root := self.roots.get(detail._storage)) is not None:
            step.writes = (*step.writes, root)
            self.fixed.discard(root)
            self.last_writes[root] = step

    # Keeping the books

    def _record(
        self, proceed: Callable[..., Any], function: Any, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if self.inside:
            return proceed(function, args, options)
        self.inside = True
        try:
            step = self.step = self._begin(function, args, options)
            start = tick()
            result = proceed(function, args, options)
            if self.graph.problem is None:
                self._end(step, result)
                self._note_nodes(step, args, list(tensors_in(result)), start)
            return result
        except Exception as error:  # if the function catches it, that is a branch on the data
            self.give_up(f"it catches an error, {type(error).__name__}")
            raise
        finally:
            self.step, self.inside = None, self.graph.problem is not None

    def _begin(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Step:
        tracked, records = set(), recording.get()

        def convert(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            value = self._value(x)
            if records and x.requires_grad:
                tracked.add(value)
            return value

        if "raise" in np.geterr().values():
            self.give_up("np.errstate is set to raise")
        if isinstance(function, Op):
            return Step(function, tuple(map(convert, args)), options, records, frozenset(tracked))
        args, options = map_tree(convert, (tuple(args), options))
        if any(isinstance(x, slice) and _has_tensor_bound(x) for x in leaves((args, options))):
            self.give_up("the shape of a slice depends on the data")
        state = (found := autocast.current()) and dataclasses.replace(found, cache=None)
        return Step(function, tuple(args), options, records, frozenset(tracked), autocast=state)

    def _end(self, step: Step, result: Any) -> None:
        operands = step.operands
        base = operands[0].root if operands and getattr(step.function, "view", False) else None
        step.results = tuple(self._add(tensor, step, base) for tensor in tensors_in(result))
        if not step.draws and all(x.root in self.fixed for x in operands):
            self.fixed.update(x for x in step.results if x.base is None)
        self.graph.steps.append(step)

    def _note_nodes(self, step: Step, args: Sequence[Any], results: list[Tensor], start: int) -> None:
        """Find the node that `step` left on the tape, and the values that it saved."""
        op = step.function
        changed = results if isinstance(op, Op) else [x._root() for x in tensors_in(args)]
        node = next((maker(x._node) for x in changed if x._node and x._node.time > start), None)
        if isinstance(op, Op):
            parents = {parent for parent, _, _ in node.edges} if node else ()
            step.tracked = frozenset(
                value
                for x, value in zip(args, step.args, strict=True)
                if getattr(x, "_node", None) in parents
            )
        if node is None:
            return
        if isinstance(op, Op):  # it saves by name or by position
            values: dict[Any, Value] = dict(enumerate((*step.args, *step.results)))
            values.update(zip(op.inputs, step.args, strict=False))
            values.update(zip((*op.outputs, *op.residuals), step.results, strict=False))
            step.saved = {name: values[name] for name in node.storages}
        elif isinstance(node.saved, dict):
            returned = {id(x._array): value for x, value in zip(results, step.results, strict=True)}
            step.saved = {name: returned[id(x)] for name, x in node.saved.items() if id(x) in returned}
        self.nodes[node] = step

    def _add(self, tensor: Tensor, step: Step | None = None, base: Value | None = None) -> Value:
        if tensor.stype != "dense":
            self.give_up("it uses a sparse tensor")
        value = self.values[id(tensor)] = Value(tensor, step, self.roots.get(tensor._storage, base))
        value.shares = tensor._storage in self.roots
        self.roots.setdefault(tensor._storage, value.root)
        return value

    def _value(self, tensor: Tensor) -> Value:
        if (value := self.values.get(id(tensor))) is not None:
            return value
        value = self._add(tensor)
        if id(tensor) in self.new_elsewhere:
            self.give_up("it uses a tensor that another thread or a nested trace has just made", retry=True)
        elif id(tensor) not in self.new:
            self.graph.captured[value] = tensor
        elif value.base is not None or tensor._node is not None:
            self.give_up(f"it uses a {describe(tensor)} that was made out of the tracer's sight")
        elif self.graph.problem is None:
            with activate(tensor.device):
                constant = self.graph.constants[value] = wrap(tensor._array.copy(order="K"))
            constant._storage.scalar = value.scalar
            self.fixed.add(value)
            if tensor._storage.exposed:
                self.shared[value] = wrap(tensor._array, None, tensor._storage)
        return value

    def _finish(self, result: Any) -> None:
        def convert(x: Any) -> Any:
            if not isinstance(x, (Tensor, *reasons.PLAIN)):
                self.give_up(f"it returns a {type(x).__name__}, and not tensors in tuples, lists and dicts")
            return self._value(x) if isinstance(x, Tensor) else x

        for container in filter(reasons.has_attributes, containers(result)):
            return self.give_up(f"it returns a {type(container).__name__}, which has attributes of its own")
        graph = self.graph
        graph.result = map_tree(convert, result)
        escaped = {x.root for x in graph.outputs} | {x for step in graph.steps for x in step.writes}
        for value, now in self.shared.items():
            if value in escaped or _bytes(now) != _bytes(graph.constants[value]):
                self.give_up("it changes or returns the memory of a NumPy array")
            graph.constants[value] = now
        if self.runs_user_code and self._kept(result):
            gc.collect()
            if self._kept(result):
                self.give_up("it keeps a tensor for later", retry=True)

    def _kept(self, result: Any) -> bool:
        """Whether the function stored a tensor that it made, which running the steps again would not do."""
        held = [*tensors_in(result), *self.graph.constants.values()]
        expected = {id(x) for x in held} | {id(x._view.base) for x in held if x._view is not None}
        alive = (tensor for ref in self.new.values() if (tensor := ref()) is not None)
        return any(id(tensor) not in expected for tensor in alive)


class RuleTracer(Tracer):
    """For our own code, such as gradient rules and forward passes."""

    runs_user_code = False


def _has_tensor_bound(item: slice) -> bool:
    return any(isinstance(bound, Tensor) for bound in (item.start, item.stop, item.step))


def _bytes(tensor: Tensor) -> bytes:
    return bytes(to_host(tensor._array).tobytes())


def active_tracer() -> Tracer | None:
    """The tracer at work in this thread or task."""
    tracer: Tracer | None = raw_reads.listener.get()
    return tracer


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Graph]:
    """`function(*args, **kwargs)` and its graph. Only the tensors among the arguments become inputs."""
    tracer = Tracer()
    return tracer.run(function, args, kwargs), tracer.graph
