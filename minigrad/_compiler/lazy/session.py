"""The watcher of one call. It puts off each op that it can, and lets the others run at once."""

from __future__ import annotations

import contextvars
import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from threading import get_ident
from typing import Any

import numpy as np

from minigrad._base import dispatch
from minigrad._base.trees import map_tree
from minigrad._compiler import names, report
from minigrad._compiler.lazy import eligible, statistics
from minigrad._compiler.lazy.cache import Cache
from minigrad._compiler.lazy.pending import CLOSED, Pending
from minigrad._compiler.lazy.shortcuts import shortcut
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.trie import Edge, Form, Link, Number, Slot
from minigrad._compiler.partition import DETACH
from minigrad._compiler.plan import ERRSTATE, IGNORE
from minigrad._core.autocast import Autocast
from minigrad._core.checks import Check
from minigrad._core.deferral import Deferring, undeferred
from minigrad._core.modes import recording
from minigrad._core.operands import PLAIN_OPERANDS, as_operands
from minigrad._core.tape import ModuleCall, module_call
from minigrad._core.tensor import Tensor
from minigrad._core.watching import Event, Watcher, watchers
from minigrad._graph.control.ops import Control
from minigrad._ops._indexing import Gathering
from minigrad._ops._ufunc import Ufunc

# Compile time and the memory that waiting ops hold both grow with their number.
LONGEST = 4096
# Microseconds lost against eager code: by a call, by an op that runs at once, and by a new one.
_CALL_COST, _OP_COST, _NEW_OP_COST = 8.0, 5.0, 20.0
# Looked up once, for `on_ufunc`.
_watchers, _errstate, _settings, _recording = watchers.get, ERRSTATE.get, dispatch.current, recording.get
_new, _reference = object.__new__, weakref.ref
_OVERWRITE = inspect.unwrap(Ufunc._overwrite)


class Session(Deferring):
    """The first call of a function only learns what each op gives. Later ones can then put ops off."""

    exact = True

    def __init__(self, cache: Cache, call: ModuleCall | None) -> None:
        self.cache, self.call, self.learning = cache, call, not cache.calls
        cache.calls += 1
        self.number, self.thread = cache.calls, get_ident()
        self.settings, self.errstate = dispatch.current(), ERRSTATE.get()
        self.root = cache.root(self.settings)
        self.pending = Pending(self, self.root)
        self.alone: tuple[Watcher, ...] | None = None if self.learning else (self,)
        self.missed = self.learning  # whether an op of this call was new
        self.settled = True  # whether all that could be compiled was
        self.gain = -_CALL_COST
        # For finding out whether a function of ours did nothing but put ops off and make checks.
        self.effects = 0
        self.checks: list[tuple[Callable[..., Any], Sequence[Tensor]]] | None = None

    @property
    def stages_control_flow(self) -> bool:
        return self.thread == get_ident()

    def close(self) -> None:
        """Put nothing off from now on. A context that was copied in the call still has this watcher."""
        watchers.set(tuple([other for other in watchers.get() if other is not self]))
        self.thread, self.alone = -1, None
        self.pending = Pending(self, CLOSED) if self.pending.results else self.pending
        self.pending.session = None  # type: ignore[assignment]

    def is_in_charge(self) -> bool:
        """Whether ops may be put off, in this thread and in the modes of this moment."""
        if self.thread != get_ident() or dispatch.current() != self.settings:
            return False
        found = watchers.get()
        if found is not self.alone and not (
            found[-1:] == (self,) and all(type(other) is Autocast or other.passive for other in found[:-1])
        ):
            return False
        if (errstate := ERRSTATE.get()) is not self.errstate:
            if eligible.reacts_to_floating_point():
                return False
            self.errstate = errstate
        return True

    def _open(self) -> Pending:
        if (pending := self.pending).link.length >= LONGEST:
            pending.run()
        if pending.link is CLOSED:
            pending = self.pending = Pending(self, self.root)
        return pending

    # Ops

    def on_ufunc(self, op: Any, a: Any, b: Any, otherwise: Callable[[Any, Any], Any]) -> Any:
        """`on_op` for the most common ops, once they are in the trie. It spells out `Pending.follow`."""
        if not (
            _watchers() is self.alone
            and _errstate() is self.errstate
            and _settings() is self.settings
            and get_ident() == self.thread
        ):
            return otherwise(a, b)
        pending, number = self.pending, None
        if type(a) is Lazy and a._pending is pending:
            first = a._slot
        elif (first := pending.slots.get(id(a))) is None:
            first, number = eligible.number_kind(a), a
        if op.nin == 1:
            second: Any = 0
        elif type(b) is Lazy and b._pending is pending:
            second = b._slot
        elif (second := pending.slots.get(id(b))) is None and number is None:
            second, number = eligible.number_kind(b), b
        link = pending.link
        if (edge := link.quick.get((op, _recording(), first, second))) is None:
            return self._on_new_operand(op, a, b, otherwise, (op, _recording(), first, second))
        lazy = _new(Lazy)
        following, lazy._slot, lazy._form = edge
        lazy._pending, lazy._later_grad = pending, None
        references = (_reference(lazy),)
        # With no call from here on, neither another thread nor Ctrl-C can come between, so it needs no lock.
        if pending.link is not link:
            return otherwise(a, b)
        pending.link = following
        pending.results += references
        if number is not None:
            pending.numbers += (number,)
        return lazy

    def _on_new_operand(self, op: Any, a: Any, b: Any, otherwise: Any, quick: tuple[Any, ...]) -> Any:
        pending, fresh, numbers = self.pending, [], []  # type: ignore[var-annotated]
        with pending.lock:
            key = op, quick[1], pending.operand(a, fresh) if isinstance(a, Tensor) else _number(a, numbers)
            if op.nin == 2:
                key += (pending.operand(b, fresh) if isinstance(b, Tensor) else _number(b, numbers),)  # type: ignore[assignment]
            if (edge := pending.link.edges.get(key)) is not None:
                if not fresh and None not in quick and pending.results:
                    pending.link.quick[quick] = edge.link, *edge.results[0]
                return pending.follow(edge, fresh, numbers)[0]
        return otherwise(a, b)

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if self.is_in_charge():
            if not op.checks:  # an op that is in the trie has been found fit to wait
                pending, key, fresh = self.pending, [op, recording.get()], []  # type: ignore[var-annotated]
                with pending.lock:
                    if pending.describe(inputs, key, fresh, []) and _with_options(pending, options, key):
                        edge = pending.link.edges.get(tuple(key))
                        if edge is not None:
                            return tuple(pending.follow(edge, fresh, ()))
            if not all(isinstance(x, (Tensor, *PLAIN_OPERANDS)) for x in inputs) and not op.sparse:
                inputs = as_operands(op.name, *inputs)
            if isinstance(op, Check):
                self._check(functools.partial(op._place, options=options), inputs)
                return (inputs[0],)
            if (
                isinstance(op, Control) and op.checks and not op.draws
            ):  # alone, so that its errors are its own
                self.effects += 1
                self.pending.run()
                results = self._defer(proceed, op, inputs, options)
                self.pending.run()
                return results
            if not eligible.runs_at_once(op, inputs, options):
                return self._defer(proceed, op, inputs, options)
        self.effects += 1
        self.gain -= _OP_COST
        return undeferred(proceed, op, inputs, options)

    def _check(self, test: Callable[..., Any], operands: Sequence[Any]) -> None:
        test(operands)
        if self.checks is not None:
            self.checks.append((test, operands))

    def _defer(self, proceed: Any, op: Any, given: Sequence[Any], options: dict[str, Any]) -> Any:
        inputs = eligible.private(given)
        if inputs is not given:
            self.effects += 1
        if op.checks and isinstance(op, Gathering) and inputs[0].device.index is None:
            try:
                self._check(eligible.bounds_check(op, inputs[0], options), inputs[1:])
            except IndexError:  # the op words its own error
                return undeferred(proceed, op, given, options)
        pending = self._open()
        with pending.lock:
            if (found := self._match(pending, op, inputs, options)) is not None:
                return tuple(found)
        self.effects += 1
        return self._run_new(proceed, op, given, inputs, options)

    def _run_new(self, proceed: Any, op: Any, given: Any, inputs: Any, options: Any) -> Any:
        self.gain -= _NEW_OP_COST
        key = self.cache.key(op, inputs, options)
        results = undeferred(proceed, op, given, options)
        self.missed |= self.cache.learn(key, inputs, results, self.learning)
        return results

    def _match(self, pending: Pending, op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        """The op's results as lazy tensors, or None if their forms are not known."""
        if self.learning or pending.link is CLOSED:
            return None
        key: list[Any] = [op, recording.get()]
        fresh: list[Tensor] = []
        numbers: list[Any] = []
        for x, varies in zip(inputs, eligible.may_vary(op, inputs), strict=True):
            if varies:
                key.append(_number(x, numbers))
            elif not pending.describe((x,), key, fresh, []):
                return None
        if not _with_options(pending, options, key):
            return None
        if (edge := pending.link.edges.get(tuple(key))) is None:
            if (forms := self._forms(op, inputs, options)) is None:
                return None
            edge = pending.link.add(tuple(key), self._extend(pending, op, inputs, options, fresh, forms))
        return pending.follow(edge, fresh, numbers)

    def _forms(self, op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Sequence[Form] | None:
        return self.cache.results.get(self.cache.key(op, inputs, options))

    def _extend(
        self, pending: Pending, op: Any, inputs: Sequence[Any], options: Any, fresh: list[Any], forms: Any
    ) -> Edge:
        """A new link for this op, after the ones that are waiting."""
        parent, args, numbers = pending.link, list[Any](), 0
        for position, (x, varies) in enumerate(zip(inputs, eligible.may_vary(op, inputs), strict=True)):
            if varies:
                dtype: Any = eligible.number_dtype(op, inputs, position)
                args.append(Number(parent.numbers + numbers, dtype, forms[0].device))
                numbers += 1
            else:
                args.append(Slot(pending.operand(x, fresh)) if isinstance(x, Tensor) else x)
        return self._link(parent, op, args, options, len(fresh), forms)

    def _link(self, parent: Link, op: Any, args: list[Any], options: Any, inputs: int, forms: Any) -> Edge:
        link = Link(parent, inputs, sum(type(x) is Number for x in args), len(forms))
        link.op, link.args, link.options = op, tuple(args), map_tree(_private, options)
        link.recording, link.place = recording.get(), report.place()
        link.caller = getattr(op, "caller", None) or names.caller(op)
        if forms and forms[0].gpu is not None:
            link.gpu_checks += getattr(op, "checks", False) or getattr(op, "flags", False)
        self.cache.links += 1
        shared = (args[0].number, parent.slots) if op is DETACH or op.view else ()
        return Edge(link, tuple(enumerate(forms, parent.slots)), shared)

    # Functions

    def on_function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Skip the function's Python, if from here it has led to nothing but ops that wait."""
        found, pending = watchers.get(), self.pending
        quick = (
            found is self.alone and ERRSTATE.get() is self.errstate and dispatch.current() is self.settings
        )
        if not (get_ident() == self.thread if quick else self._may_skip(found)):
            return function(*args, **kwargs)
        if pending.link is CLOSED:
            pending = self._open()
        key = [function, recording.get(), () if found is self.alone else found[:-1], len(kwargs), *kwargs]
        tensors: list[Tensor] = []
        with pending.lock:
            start = pending.link
            described = pending.describe((*args, *kwargs.values()) if kwargs else args, key, [], tensors)
            if described and (edge := start.edges.get(tuple(key))) is not None:
                try:
                    for test, positions in edge.checks:
                        self._check(test, [tensors[i] for i in positions])
                except IndexError:  # the op words its own error
                    described = False
                else:
                    results = pending.follow(edge, map(tensors.__getitem__, edge.inputs), edge.numbers)
                    return results[0] if edge.single else tuple(results)
        if not described:
            return function(*args, **kwargs)
        outer, effects, self.checks = self.checks, self.effects, []
        try:
            result = function(*args, **kwargs)
        finally:
            checks, self.checks = self.checks, None if outer is None else outer + self.checks
        with pending.lock:
            plain = effects == self.effects and pending.link is not CLOSED
            if plain and (edge := shortcut(pending, start, tensors, result, checks)) is not None:
                start.add(tuple(key), edge)
        return result

    def _may_skip(self, found: tuple[Watcher, ...]) -> bool:
        """A passive watcher has to see each op."""
        return not self.learning and not any(other.passive for other in found) and self.is_in_charge()

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if function is DETACH and (found := self._detached(args[0])) is not None:
            return found
        self.effects += 1
        self.gain -= _OP_COST
        if function is statistics.UPDATE and self.is_in_charge():
            with (pending := self.pending).lock:
                if statistics.postpone(pending, args):
                    return None
        if function is _OVERWRITE:
            self._learn_in_place(*args)
        return undeferred(proceed, function, args, kwargs)

    def _detached(self, x: Any) -> Any:
        if type(x) is Lazy and self.is_in_charge():
            with (pending := self.pending).lock:
                if type(x) is Lazy and x._pending is pending and pending.link is not CLOSED:
                    if (edge := pending.link.edges.get(key := (DETACH, x._slot))) is None:
                        forms = [x._form._replace(tracked=False)]
                        edge = pending.link.add(key, self._extend(pending, DETACH, [x], {}, [], forms))
                    return pending.follow(edge, (), ())[0]
        return None

    def _learn_in_place(self, op: Any, target: Tensor, operands: list[Any], options: dict[str, Any]) -> None:
        """Where `y += x` can wait, it does as `y + x`, which would otherwise be new to the next call."""
        if options or operands[0] is not target or target.requires_grad or not target.shape:
            return
        fits = all(
            getattr(x, "shape", ()) == target.shape[target.ndim - getattr(x, "ndim", 0) :] for x in operands
        )
        if fits and target.dtype is eligible.result_dtype(op, operands):
            self.cache.learn(self.cache.key(op, operands, options), operands, [target], self.learning)

    def on_method(
        self, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self.effects += 1
        self.pending.run()  # a `Function` tells its own nodes from earlier ones by the tape's clock
        return undeferred(proceed, name, args, kwargs)

    def on_unplanned(self) -> None:
        self.effects += 1

    def on_read(self) -> None:
        self.effects += 1

    def on_event(self, event: Event, detail: Any) -> None:
        self.effects += 1
        if event == "untraceable":  # a gradient that is waiting must not meet a later hook
            self.pending.run()

    # Running

    def run(self, pending: Pending, live: tuple[int, ...], loss: int | None) -> Any:
        """The tensors in the slots `live`, and each input with its gradient of the slot `loss`."""
        last: Any = pending.last
        computed = live + last.unread_checks((*live, loss)) if last.gpu_checks else live
        if not computed:
            return [], []
        tensors, gradients = contextvars.Context().run(self._run, pending, computed, loss)
        return tensors[: len(live)], gradients

    def _run(self, pending: Pending, live: tuple[int, ...], loss: int | None) -> Any:
        dispatch._settings.set(self.settings)
        ERRSTATE.set(IGNORE)
        module_call.set(self.call)
        inputs = pending.inputs
        stretch, version = self.cache.stretch(self, pending, live, loss)
        results = stretch(version, inputs, pending.numbers)
        self.gain += stretch.gain(version, len(inputs))
        self.settled &= version is not None or stretch.problem is not None or stretch.is_one_op
        if loss is None:
            return results, []
        return results[: len(live)], list(
            zip(map(inputs.__getitem__, stretch.graded), results[len(live) :], strict=True)
        )


def _number(x: Any, numbers: list[Any]) -> Hashable:
    """The key of a number whose value may change from call to call, or None if it cannot."""
    if (kind := eligible.number_kind(x)) is not None:
        numbers.append(x)
    return kind


def _with_options(pending: Pending, options: dict[str, Any], key: list[Any]) -> bool:
    if not options:
        return True
    key += options
    tensors: list[Tensor] = []
    return pending.describe(options.values(), key, [], tensors) and not tensors


def _private(option: Any) -> Any:
    return option.copy() if type(option) is np.ndarray else option
