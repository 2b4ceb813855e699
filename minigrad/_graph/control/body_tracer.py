"""The tracer of a body, which stops at once where a replay would differ."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from minigrad._base.interrupts import setting
from minigrad._base.trees import Structure, flatten, map_tree
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor, metadata
from minigrad._core.watching import Event
from minigrad._graph import raw_reads
from minigrad._graph.control.calls import EagerCall, HiddenInput, call_eagerly
from minigrad._graph.graph import Value
from minigrad._graph.speculation import Speculation
from minigrad._graph.tracer import RuleTracer
from minigrad._graph.writes import assigned
from minigrad._ops._assignment import _as_value, assign
from minigrad._ops._conversion import asarray
from minigrad._ops._indexing import _parse

_ASSIGN = inspect.unwrap(assign)


class Untraceable(BaseException):
    """Stops a trace before made-up values reach Python. The body's `except Exception` must not catch it.

    If the body raised, that error is the `__cause__`. `kept` are the tensors of the trace that it stored.
    """

    def __init__(self, reason: str, kept: Sequence[weakref.ref[Tensor]] = ()) -> None:
        super().__init__(reason)
        self.kept = kept


class BodyTracer(RuleTracer):
    allows_checkpoints: ClassVar[bool] = False

    def __init__(self, exact: bool) -> None:
        super().__init__()
        self.exact = exact
        self.speculation, self.handling = Speculation(), sys.exception()
        self.stand_ins: dict[int, Tensor] = {}

    def _known(self, x: Any) -> Any:
        """`x`, or a stand-in for it if `compile` has yet to compute it. A trace needs no values."""
        if not (isinstance(x, Tensor) and x._waiting):
            return x
        if id(x) not in self.stand_ins:
            with setting(raw_reads.listener, None):
                made = self.stand_ins[id(x)] = x._stand_in()  # type: ignore[attr-defined]
            self.graph.captured[self._add(made)] = x
        return self.stand_ins[id(x)]

    def _value(self, tensor: Tensor) -> Value:
        return super()._value(self._known(tensor))

    def give_up(self, reason: str, *, retry: bool = False) -> None:
        super().give_up(reason, retry=retry)
        if sys.exception() is self.handling:  # an op's own error says more
            raise Untraceable(str(self.graph.problem))

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        before = self.speculation.guesses
        results = super().on_op(proceed, op, list(map(self._known, inputs)), options)
        if self.speculation.guesses != before:
            self.fixed.difference_update(self.values.get(id(x)) for x in results)
        return results

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        args, kwargs = map_tree(self._known, (args, kwargs))
        if function is not _ASSIGN or self.inside:
            return super().on_call(proceed, function, args, kwargs)
        target, index, value = args
        value, (key, indices) = _as_value(target, value), _parse(index, False)[0].split()
        if indices:  # a gradient taken in the body reads them, so they have to be the inputs of an op
            value = asarray(value, target.dtype, device=target.device)
            index, value = ..., assigned.apply(target, value, *indices, key=key)
        return super().on_call(proceed, function, (target, index, value), kwargs)

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        places = [i for i, x in enumerate(args) if isinstance(x, Tensor)]
        if self.inside or self.exact or not places:
            return proceed(name, args, kwargs)
        # The op must not keep the tensors of the trace.
        inputs, others = [args[i] for i in places], [None if i in places else x for i, x in enumerate(args)]
        structures: list[Structure] = []

        def function(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(places, tensors, strict=True))
            found, structure = flatten(
                proceed(name, tuple([given.get(i, x) for i, x in enumerate(others)]), kwargs)
            )
            structures[:] = [structure]
            return found

        def tried(tensors: Sequence[Tensor]) -> list[Value]:
            return list(map(Value, call_eagerly(name, function, list(map(metadata, tensors)), strict=True)))

        try:
            with setting(raw_reads.listener, None):
                results = self.speculation.attempt(tried, inputs, (), False)
        except HiddenInput as error:
            raise Untraceable(str(error)) from None
        return structures[0].unflatten(
            EagerCall(name, function, list(map(Value, inputs)), results).invoke(*inputs)
        )

    def on_event(self, event: Event, detail: Any) -> None:
        super().on_event(event, detail)
        if event != "write":
            return
        root = self.roots.get(detail._storage)
        if root in self.graph.captured or root in self.shared:
            self.give_up("it writes to a tensor from outside; make that part of the carry or of the result")
        if not recording.get() and detail._root().requires_grad:
            self.give_up("it writes under no_grad to a tensor that may need its gradient")

    def kept(self) -> list[weakref.ref[Tensor]]:
        """The tensors with made-up values that are still alive."""
        self.nodes, self.roots = {}, {}  # which hold tangents, batches and linked copies
        values = ((ref, self.values.get(key)) for key, ref in self.new.items() if ref() is not None)
        return [ref for ref, x in values if x is not None and x.root not in self.fixed]
