"""Transforms that wait. The ops of the transformed function are noted, and the whole call becomes one op.

The transform starts for real, but with waiting tensors for its arguments, so its watchers have yet to see an
op. If the function needs a value, the ops so far go through those watchers and the call goes on eagerly. If
it returns first, the transform is abandoned, and is applied to the noted ops when they run.
"""

from __future__ import annotations

import contextvars
import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from operator import call
from threading import get_ident
from typing import Any, cast

from minigrad._base.callers import users_line
from minigrad._base.devices import is_array
from minigrad._base.interrupts import setting
from minigrad._base.trees import Structure, flatten
from minigrad._compiler.lazy import eligible, gradients, stand_ins
from minigrad._compiler.lazy.pending import CLOSED, Pending
from minigrad._compiler.lazy.session import LONGEST, Session
from minigrad._compiler.lazy.tensor import Lazy
from minigrad._compiler.lazy.transformed import (
    Transformed,
    active_levels,
    apply_links,
    hand_over,
    tensors_among,
)
from minigrad._compiler.lazy.trie import Edge, Form, Link, Slot, form_of
from minigrad._compiler.partition import DETACH
from minigrad._core.checks import Check
from minigrad._core.deferral import Deferring, entry
from minigrad._core.modes import recording
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor
from minigrad._core.watching import Event, watchers
from minigrad._graph.batching.level import active_level

# Microseconds lost against eager code: by a transform that waits, and by one that has to catch up.
_WAIT_COST, _CATCH_UP_COST = 50.0, 100.0


class _Abandoned(BaseException):
    """Leaves a transform whose function has returned with all its ops still waiting."""


class _Inner(Pending):
    """The ops of a transformed function. Their inputs may be waiting too, in the lists around this one."""

    def __init__(self, region: Region, outer: Pending) -> None:
        super().__init__(region, region.root)
        self.outers, self.lock = (outer, *outer.outers), outer.lock

    def gradients(self, loss: Any, accepts: Any) -> None:
        return None

    def run(self, loss: Any = None) -> list[tuple[Tensor, Tensor]]:
        with self.lock:
            if self.link is not CLOSED:
                self.outers[0].run()  # which ends by calling `catch_up`
        return []

    def catch_up(self) -> None:
        last, self.link = self.link, CLOSED
        region, links = cast(Region, self.session), last.sequence()[1:]
        region.alone, region.thread = None, -1
        heirs, start, context = self.alive(), region.start, region.context
        levels = context.run(active_levels)
        owners = [level.thread for level in levels]
        try:
            for level in levels:  # any thread may be the one that needs a value
                level.thread = get_ident()
            if start is not None:
                values = {-position: x for position, x in enumerate(self.inputs, 1)}
                values.update(context.run(hand_over, enumerate(start()), heirs))
                context.run(apply_links, links, values, self.numbers, (), heirs)
        except Exception as error:
            self.error = error
            raise
        finally:
            for level, owner in zip(levels, owners, strict=True):
                level.thread = owner
            self.release()
        self.wake_inner()

    def alive(self) -> dict[int, Any]:
        return {x._slot: x for x in map(call, self.results) if type(x) is Lazy}


class Transforming(Session):
    """A session in which transforms and gradients can wait too."""

    on_gradient = gradients.on_gradient

    def on_transform(self, name: str, driver: Callable[..., Any], function: Any, args: Any) -> Any:
        self.effects += 1
        cache, outermost = self.cache, not self.pending.outers
        site = (name, users_line()) if outermost else None
        # A first derivative is better off without: it is compiled in pieces if its function needs a value.
        wanted = not outermost or cache.transforms.get(site, math.inf if name == "grad" else 0) <= cache.calls
        if wanted and watchers.get() is self.alone and self.is_in_charge():
            region = Region(self, name, driver)
            if (given := region.begin(args)) is not None:
                result, waits = region.attempt(function, given)
                self.gain -= _WAIT_COST if waits else _CATCH_UP_COST
                if outermost and not waits:
                    cache.transforms[site] = 2 * cache.calls + 2
                return result
        if not outermost or name in ("jvp", "vmap"):  # their watchers need each op's result at once
            self.pending.run()
            with setting(watchers, _others()):
                return driver(function, *args)
        result = driver(function, *args)
        if site not in cache.transforms and any(x.requires_grad for x in tensors_among(flatten(result)[0])):
            cache.transforms[site] = 0
        return result


class Region(Transforming):
    """The watcher of one call of a transformed function. It is ahead of the transforms' own watchers."""

    def __init__(self, outer: Session, name: str, driver: Callable[..., Any]) -> None:
        self.outer, self.name, self.driver = outer, name, driver
        self.cache, self.root, self.settings = outer.cache, outer.root, outer.settings
        self.thread, self.errstate, self.alone = outer.thread, outer.errstate, None
        self.learning, self.missed, self.gain, self.effects, self.checks = False, False, 0.0, 0, None
        self.pending: _Inner = _Inner(self, outer._open())
        self.start: Callable[[], list[Tensor]] | None = None  # makes the arguments for real
        self.context: Any = contextvars.Context()  # with the transforms' watchers at work
        self.first: Any = None  # the edge for the arguments, and its inputs
        self.operands: list[Any] = []

    @property
    def stages_control_flow(self) -> bool:
        return True

    def _open(self) -> Pending:
        if self.pending.link.length >= LONGEST:
            self.pending.run()
        return self.pending

    def _forms(self, op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Sequence[Form] | None:
        """An op cannot run at once to show them, since that would end the wait."""
        if (key := self.cache.key(op, inputs, options)) is None:
            return None
        results = self.cache.results
        forms = results.get(key) or results.get((Region, key))
        if forms is None and (forms := stand_ins.forms(op, inputs, options)) is not None:
            results.add((Region, key), forms)
        self.cache.note_numbers(inputs)
        return forms

    def _run_new(self, proceed: Any, op: Any, given: Any, inputs: Any, options: Any) -> Any:
        self.pending.run()
        return proceed(op, given, options)

    def on_op(self, proceed: Any, op: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
        if self.alone is None or isinstance(op, Check):  # only `vmap` can check a batch
            self.effects += 1
            return proceed(op, inputs, options)
        return super().on_op(proceed, op, inputs, options)

    def on_call(self, proceed: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is DETACH and (found := self._detached(args[0])) is not None:
            return found
        self.effects += 1
        if function is not DETACH:
            self.pending.run()
        return proceed(function, args, kwargs)

    def on_event(self, event: Event, detail: Any) -> None:
        self.effects += 1
        if event != "draw":
            self.pending.run()

    # The call

    def begin(self, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """Note the transform's arguments. Gives those to call it with, or None if it cannot wait on them."""
        leaves, structure = flatten(args)
        given = eligible.private([as_tensor(x) if _is_numeric_array(x) else x for x in leaves])
        pending, key, fresh = self.pending, [self.driver, recording.get()], list[Tensor]()
        if not _describe_tree(pending, structure, given, key, fresh):
            return None
        if any(a is not b for a, b in zip(given, leaves, strict=True)):
            args = structure.unflatten(given)
        if (edge := self.root.edges.get(tuple(key))) is None:
            template = [Slot(pending.operand(x, fresh)) if isinstance(x, Tensor) else x for x in given]
            if (forms := stand_ins.argument_forms(self.driver, structure, given)) is None:
                return None
            link = Link(self.root, len(fresh), 0, len(forms))
            link.op, link.args, link.options = self.driver, tuple(template), {"structure": structure}
            edge = self.root.add(tuple(key), Edge(link, tuple(enumerate(forms)), tuple(range(len(forms)))))
        self.first = edge, fresh
        return args

    def attempt(self, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, bool]:
        """The transform's result, and whether it is waiting."""
        pending = self.pending
        try:
            try:
                with setting(watchers, _others()), setting(entry, [self._enter]):
                    return self.driver(functools.partial(self._call, function), *args), False
            except _Abandoned:
                self.start = None
            return self._finish()
        finally:
            if pending.outers[0].inner is pending:
                pending.outers[0].inner = None
            pending.link, pending.session = CLOSED, None  # type: ignore[assignment]
            pending.release()
            self.start, self.context, self.operands, self.first = None, None, [], None

    def _enter(self, work: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Waiting tensors for the arguments that `work` would make."""
        context, pending, (edge, fresh) = contextvars.copy_context(), self.pending, self.first
        self.start, pending.outers[0].inner = lambda: context.run(work), pending
        return pending.follow(edge, fresh, ())

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """What the transform calls in place of `function`."""
        self.context, mode, others = contextvars.copy_context(), recording.get(), watchers.get()
        self.exact = active_level() is None  # under `vmap`, control flow is staged in eager code too
        alone = self, *others
        if self.pending.link is not CLOSED:
            self.alone = alone
        try:
            with setting(watchers, alone):
                result = function(*args)
        except BaseException:  # even Ctrl-C: the ops cannot go on waiting once the transform is gone
            self.pending.run()
            raise
        finally:
            self.alone, self.thread = None, -1
        if mode is recording.get() and self._end(result):
            raise _Abandoned
        self.pending.run()
        return result

    def _end(self, result: Any) -> bool:
        """Find the op that stands for the call, and its operands."""
        pending, (leaves, structure), fresh = self.pending, flatten(result), list[Tensor]()
        level, key = active_level() if self.name == "vmap" else None, list[Any]()
        with pending.lock:
            if pending.link is CLOSED or not _describe_tree(pending, structure, leaves, key, fresh):
                return False
            if any(type(x) is not Lazy or x._pending is not pending for x in tensors_among(leaves)):
                return False
            if self.name != "vmap" and _has_plain_aux(result):
                return False
            self.operands, mapped = list(pending.inputs), []
            for i, x in enumerate(self.operands if level else ()):
                if type(x) is not Lazy and level.holds(x):  # type: ignore[union-attr]
                    self.operands[i] = level.batch(x)  # type: ignore[union-attr]
                    mapped.append(i)
            ending: Hashable = tuple(key), tuple(mapped)
            if (op := pending.link.stretches.get(ending)) is None:
                returned = [Slot(x._slot) if type(x) is Lazy else x for x in leaves]
                op = Transformed(self.name, pending.link.sequence(), mapped, structure, returned)
                pending.link.stretches[ending] = op
            self.op, pending.link, pending.outers[0].inner = op, CLOSED, None
        return True

    def _finish(self) -> tuple[Any, bool]:
        """After the transform was abandoned."""
        op, outer, pending = self.op, self.outer, self.pending
        # The function has kept a tensor if one is alive, now that the transform has let go of them.
        if not (heirs := pending.alive()) and (found := self._wait()) is not None:
            return found
        outer.pending.run()
        with setting(watchers, _others()):
            return op.call(self.operands, pending.numbers, heirs), False

    def _wait(self) -> tuple[Any, bool] | None:
        op, numbers, inputs = self.op, self.pending.numbers, self.operands
        pending, key, fresh = self.outer._open(), [op, recording.get()], list[Tensor]()
        with pending.lock:
            if pending.link is CLOSED or not pending.describe(inputs, key, fresh, []):
                return None
            if (edge := pending.link.edges.get(tuple(key))) is None:
                forms = recording.get(), *[x._form if type(x) is Lazy else form_of(x) for x in inputs]
                if (known := op.results.get(forms) or stand_ins.result_of(op, inputs, numbers)) is None:
                    return None
                op.results[forms], op.result = known, known[:2]
                parent = pending.link
                args: list[Any] = [Slot(pending.operand(x, fresh)) for x in inputs]
                args += [x._replace(position=parent.numbers + x.position) for x in op.numbers]
                edge = parent.add(tuple(key), self._link(parent, op, args, {}, len(fresh), known[2]))
            found = iter(pending.follow(edge, fresh, numbers))
        structure, leaves = op.result
        return structure.unflatten([next(found) if x is None else x for x in leaves]), True


def _others() -> tuple[Any, ...]:
    return tuple([watcher for watcher in watchers.get() if not isinstance(watcher, Deferring)])


def _is_numeric_array(x: Any) -> bool:
    return is_array(x) and x.dtype.kind in "fc"


def _has_plain_aux(result: Any) -> bool:
    """Whether it may be a pair whose `aux` is a container of no tensors, which has to come back as itself."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    leaves, structure = flatten(result[1])
    return structure.kind not in ("leaf", "static") and not tensors_among(leaves)


def _describe_tree(pending: Pending, tree: Structure, leaves: Any, key: list[Any], fresh: list[Any]) -> bool:
    """`Pending.describe`, for leaves and for the containers around them."""
    parts, plain = [tree], list[Any]()
    for part in parts:
        if part.kind == "dict" and type(part.model) not in (dict, OrderedDict):
            return False
        if part.kind == "leaf":
            plain.append(...)
        else:
            plain += type(part.model) if part.kind == "dict" else part.model, part.kind, tuple(part.children)
            parts += part.children.values()
    tensors: list[Tensor] = []
    if not pending.describe(plain, key, [], tensors) or tensors:
        return False
    return not any(map(is_array, leaves)) and pending.describe(leaves, key, fresh, [])
