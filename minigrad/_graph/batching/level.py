"""One call of `vmap`, as the watcher of every op that the function applies.

An op with a batched input runs twice. On the example it gives the function a tensor of the right shape, the
errors that a loop would raise, and a tape for `grad` inside `vmap`. Then its rule runs on the batch, which
gives the values, and a tape for `grad` outside. An op with no batched input runs once, as it always does.

The watchers that were at work before the call never see the example. That is all that nesting takes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, ClassVar

import numpy as np

from minigrad._base.interrupts import setting
from minigrad._base.trees import map_tree
from minigrad._core import autocast
from minigrad._core.modes import recording
from minigrad._core.op import Op
from minigrad._core.operands import PLAIN_OPERANDS, as_operands, tensors_in
from minigrad._core.rules import known_all
from minigrad._core.sparse_fallback import is_sparse
from minigrad._core.tape import Leaf, Node, maker
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import Event, watchers, watching
from minigrad._graph import raw_reads, reasons
from minigrad._graph.batching import writes
from minigrad._graph.batching.batches import Batches, Context, Saved
from minigrad._graph.batching.call import Call, fill_examples
from minigrad._graph.batching.errors import (
    BatchingError,
    refusal_of_read,
    refuse,
    refuse_outside,
    refuse_shape,
)
from minigrad._graph.batching.examples import stamping_storages
from minigrad._graph.batching.functions import call_method
from minigrad._graph.speculation import Speculation
from minigrad._ops._indexing import _gather, _getitem
from minigrad.random import _streams

_OPERANDS = (Tensor, *PLAIN_OPERANDS)


class Level(Batches):
    # A watcher that the function starts, such as that of `jvp`, comes first, and its ops are batched too.
    rank: ClassVar[int] = 50
    allows_checkpoints: ClassVar[bool] = False
    inside = False

    def __init__(self, size: int) -> None:
        # Watchers that choose dtypes see the function's ops, and those that choose values see every op.
        outer = [w for w in watchers.get() if autocast.Autocast.rank < w.rank <= self.rank]
        super().__init__(size, tuple(outer), tuple([w for w in watchers.get() if w.rank > self.rank]))
        self.refusal: str | None = None  # of a conversion, since the last op
        self.caught: Op | None = None  # an op that began on batched values and did not finish

    @property
    def stages_control_flow(self) -> bool:
        return True

    @property
    def traces_rules(self) -> bool:
        return True

    @property
    def tracer(self) -> Any:
        """The tracer around this call and any other calls of `vmap`, or None."""
        outer = self.outer_listener
        return outer.tracer if isinstance(outer, Level) else outer

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # Only a tracer needs to hear of the reads of unbatched tensors.
        listening = setting(raw_reads.listener, self) if self.tracer is None else raw_reads.reporting_to(self)
        with listening, stamping_storages(), watching(self, without=tuple(map(type, self.outer))):
            try:
                result = function(*args, **kwargs)
            except (TypeError, ValueError, IndexError) as error:
                if self.refusal is None or isinstance(error, BatchingError):
                    raise
                # Code that tries a conversion, as NumPy does with a size, puts its own error over ours.
                raise BatchingError(self.refusal) from error
        if self.caught is not None:
            refuse(
                f"the function caught an error from {self.caught.name}, which not every example need raise",
                "Test for the case, and branch with mg.cond",
            )
        return result

    def _through(self, event: str, work: Callable[..., Any]) -> Callable[..., Any]:
        """`work`, inside the method `event` of the outer watchers."""
        for watcher in reversed(self.outer):
            work = functools.partial(getattr(watcher, event), work)
        return work

    def known_all(self, flags: Tensor, wait: bool) -> bool:
        """Nothing is replayed, so a shortcut is safe if it is for every example."""
        flags = self.outer_form(flags)
        with self.outside():
            return known_all(flags, wait=wait)

    def text(self, tensor: Tensor, show: Callable[[Tensor], str]) -> str:
        """A batched tensor prints as all its examples."""
        if self.unusable:
            return f"<a batched {describe(tensor)}, outside its call of vmap>"
        batch = self.batch(tensor)
        with self.outside():
            return f"batched({show(batch)})"

    # What `raw_reads` reports

    def made(self, tensor: Tensor, here: bool) -> None:
        if here and self.outer_listener is not None:
            self.outer_listener.made(tensor, True)

    def read(self, tensor: Tensor, frame: FrameType) -> None:
        if tensor._storage.level is self:
            refusal = refusal_of_read(frame, describe(tensor))
            self.refusal = None if frame.f_code.co_name == "__bool__" else refusal.args[0]
            raise refusal
        if (outer := self.outer_listener) is not None and not outer.inside:
            outer.read(self.outer_form(tensor), frame)

    def grad_used(self, tensor: Tensor, grad: Tensor | None, assigned: bool) -> None:
        if self.outer_listener is not None:
            if self.holds(tensor) or self.holds(grad):
                self.give_up("it uses .grad inside vmap")
            else:
                self.outer_listener.grad_used(tensor, grad, assigned)

    def give_up(self, reason: str, **details: Any) -> None:
        if self.outer_listener is not None:
            self.outer_listener.give_up(reason, **details)

    # What a watcher sees

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        self.refusal = None
        operands: list[Any] = []
        mapped: list[bool] = []
        for x in inputs:
            if not isinstance(x, _OPERANDS) and not op.sparse:
                return self.on_op(proceed, op, as_operands(op.name, *inputs), options)
            mapped.append(flag := isinstance(x, Tensor) and x._storage.level is self)
            operands.append(self.batch(x) if flag else self.outer_form(x) if self.outer else x)
        if options and op.float_options and any(map(self.holds, tensors_in(options))):
            refuse(f"{op.name} takes one plain value for an option, and got a batched tensor", "Use a number")
        if True not in mapped and not op.draws:
            with self.outside():
                results = self._through("on_op", proceed)(op, operands, options)
            if op.view and results[0]._view is not None:
                self.add_sharer(results[0])
            return results
        for i in reasons.deciding_inputs(op, inputs, options):
            if mapped[i]:
                refuse_shape("a boolean index" if op is _gather else options.get("routine", op.name))
        # If one example's values raise an error, a handler for it would run for all of them.
        caught, self.caught = self.caught, self.caught or (op if op.checks and op is not _getitem else None)
        with self.unseen():
            results = (_without_drawing(proceed) if op.draws else proceed)(op, inputs, options)
            if op.sparse and results and is_sparse(results[0]):
                refuse(f"{op.name} gives a sparse tensor, which cannot be batched", "Use tostype('dense')")
        self.caught = caught or op
        with self.outside():
            batches = Call(op, operands, mapped, self.size, results).run(options)
            if op.draws:
                fill_examples(results, batches)
        self.caught = caught
        node = None
        for tensor, batch in zip(results, batches, strict=True):
            self.add(tensor, batch)
            node = node or tensor._node
        if node is not None:
            self.save(maker(node), operands + batches, mapped + [True] * len(batches))
        return results

    def on_saved(self, node: Node, tensors: dict[Any, Tensor]) -> None:
        saved: Saved | None = node.saved.get(self)  # type: ignore[union-attr]
        if not tensors and node.time > self.started_at:  # perhaps the example's, which they never saw
            return
        if saved is None:
            with self.outside():
                for watcher in self.outer:
                    watcher.on_saved(node, tensors)
            return
        for name, value in saved.items():
            tensor = tensors[name]
            if tensor._node is None and value._node is not None and recording.get():
                with self.outside():
                    value = value.detach()
            if value.dtype != tensor.dtype:  # the tape holds operands in the dtype of the result
                with self.outside():
                    value = value.astype(tensor.dtype)
            if name in saved.batched:
                self.add(tensor, value)
            else:
                self.add(tensor).original = value

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        tensors = list(tensors_in((args, kwargs)))
        if any(map(self.holds, tensors)):
            with watching(
                self,
                without=tuple(
                    type(w) for w in watchers.get() if autocast.Autocast.rank < w.rank <= self.rank
                ),
            ):
                handler = writes.CALLS.get(function)
                if handler is None:  # its ops are batched one by one
                    return proceed(function, args, kwargs)
                return handler(self, functools.partial(proceed, function), *args, **kwargs)
        if self.outer:
            for tensor in tensors if function is not writes.DETACH else ():
                self.copy_saved(tensor._storage)
        given = map_tree(self.outer_form, (args, kwargs)) if self.outer else (args, kwargs)
        casting = filter(None, [autocast.current()])
        with self.outside(), watching(*casting):
            result = self._through("on_call", proceed)(function, *given)
        if function is writes.DETACH:
            self.add_sharer(result, args[0])
        return result

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not args and not kwargs:  # an optimizer's step
            return self._through("on_method", proceed)(name, args, kwargs)
        return call_method(self, proceed, name, args, kwargs)

    def on_rule(self, proceed: Callable[..., Any], walk: Any, node: Any, g: Any, *state: Any) -> None:
        if type(node) is Leaf and walk.needed is None and node.time < self.started_at and self.holds(g):
            refuse_outside(f"the .grad that backward() fills, unlike mg.grad, of a {describe(node)}")
        if not self.outer:
            proceed(walk, node, g, *state)
            return
        inside, outer = Context(watchers.get(), raw_reads.listener.get()), self.outer

        def visit(*args: Any) -> None:
            # An outer watcher may have put another in its place for the rule, as anomaly detection does.
            self.outer = tuple([w for w in watchers.get() if w not in self.inner])
            try:
                with inside:
                    proceed(*args)
            finally:
                self.outer = outer

        with self.outside():
            self._through("on_rule", visit)(walk, node, g, *state)

    def on_module(
        self, proceed: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self._through("on_module", proceed)(module, args, kwargs)

    def on_loop(self, proceed: Callable[..., Any], name: str) -> Any:
        return self._through("on_loop", proceed)(name)

    def on_read(self) -> None:
        for watcher in self.outer:
            watcher.on_read()

    def on_event(self, event: Event, detail: Any) -> None:
        for watcher in self.outer:
            watcher.on_event(event, detail)


class EmptyLevel(Level):
    """For an empty batch, with one example made up. That must raise no error, and run no endless loop."""

    def __init__(self) -> None:
        super().__init__(1)

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if not any(map(self.holds, inputs)):
            return super().on_op(proceed, op, inputs, options)
        inner, speculation = self.inner, Speculation()
        self.inner = (*inner, speculation)
        try:
            return super().on_op(functools.partial(speculation.on_op, proceed), op, inputs, options)
        finally:
            self.inner = inner


def _without_drawing(work: Callable[..., Any]) -> Callable[..., Any]:
    """`work`, on numbers that move no stream. So the batch gets those that a loop would."""
    return _streams._routed(lambda _, draw: draw(_spare_generator()))(work)


@functools.cache
def _spare_generator() -> Any:
    return np.random.default_rng(0)


def active_level() -> Level | None:
    """The innermost call of `vmap` at work, unless a trace inside it has suspended it."""
    level = raw_reads.listener.get()
    return level if isinstance(level, Level) else None


def is_batched(x: Any) -> bool:
    """Whether `x` is a tensor that differs between the examples of any call of `vmap`."""
    return isinstance(x, Tensor) and x._storage.level is not None
