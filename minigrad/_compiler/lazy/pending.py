"""The ops that are waiting, as a place in the trie and the tensors that they read."""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Iterable, Sequence
from operator import call
from typing import Any, Protocol

import numpy as np

from minigrad._base.devices import Device
from minigrad._base.dtypes import COMPLEXES
from minigrad._compiler.lazy import statistics
from minigrad._compiler.lazy.tensor import Lazy, adopt
from minigrad._compiler.lazy.trie import Edge, Form, Link, form_of
from minigrad._core.cuts import check_cuts
from minigrad._core.deferral import waiting
from minigrad._core.modes import recording
from minigrad._core.storage import Storage
from minigrad._core.tape import Leaf, Node
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.transform import every_example
from minigrad.autograd import _gradients

# Where a list of ops stands once it has run. No edge leaves it.
CLOSED = Link()
_PLAIN = frozenset({type(None), type(...), bool, int, str, type, Device, range})
# A longer list or array is data, and not an option.
_LONGEST = 1024
_new = object.__new__


class Owner(Protocol):
    """The session that the ops belong to."""

    effects: int
    settings: Any

    def is_in_charge(self) -> bool: ...
    def run(self, pending: Pending, live: tuple[int, ...], loss: int | None) -> Any: ...


class Pending:
    """Any thread may run it, so whoever adds to it holds `lock`."""

    # Inside transforms: the lists around this one, innermost first, and the one that is open inside it.
    outers: tuple[Pending, ...] = ()
    inner: Any = None
    reference: Any = None

    def __init__(self, session: Owner, root: Link) -> None:
        self.session, self.link, self.lock = session, root, threading.RLock()
        self.inputs: list[Tensor] = []
        self.slots: dict[int, int] = {}  # of the inputs, by id
        self.storages: set[Storage] = set()
        self.numbers: list[Any] = []
        self.results: list[weakref.ref[Any]] = []
        self.shared: set[int] = set()
        self.last: Link | None = None  # the end of the sequence, from when it is closed until it has run
        self.computed: list[tuple[Any, Tensor]] | None = None
        self.error: Exception | None = None
        self.updates: list[tuple[Any, ...]] = []  # of running statistics, to make afterwards

    def operand(self, x: Tensor, fresh: list[Tensor]) -> Any:
        """The slot of `x`; or its form, with `x` added to `fresh`; or None if no op can wait on it."""
        if type(x) is Lazy:
            if x._pending is self:
                return x._slot
            if x._pending not in self.outers:
                return None
        if (slot := self.slots.get(id(x))) is not None:
            return slot
        for other in fresh:  # `in` and `index` would compare values
            if other is x:
                return -1 - len(self.inputs) - list(map(id, fresh)).index(id(x))
        fresh.append(x)
        if type(x) is Lazy:
            return x._form
        if (storage := x._storage).exposed or type(x) is statistics.Awaited:
            return None
        if storage.level is not None:
            form = None if every_example(x)._storage.exposed else form_of(x)
            return form and (form, "batched")
        if x._view is None and type(array := x._array) is np.ndarray:  # `form_of`, at less cost
            return array.shape, array.dtype, array.strides, x._node is not None, storage.scalar, None
        return form_of(x)

    def describe(self, values: Iterable[Any], key: list[Any], fresh: list[Any], tensors: list[Any]) -> bool:
        """Add `values` to a key, and say whether equal keys are then sure to mean the same."""
        for x in values:
            if (kind := type(x)) is Lazy and x._pending is self:
                key.append(x._slot)
                tensors.append(x)
            elif kind in _PLAIN:
                key += kind, x
            elif isinstance(x, Tensor):
                if (found := self.operand(x, fresh)) is None:
                    return False
                key.append(found)
                tensors.append(x)
            elif kind is slice:
                key.append(slice)
                if not self.describe((x.start, x.stop, x.step), key, fresh, tensors):
                    return False
            elif isinstance(x, tuple | list):
                key += kind, len(x)
                if len(x) > _LONGEST or not self.describe(x, key, fresh, tensors):
                    return False
            elif isinstance(x, float | complex | np.generic):
                key += kind, x if x and x == x else repr(x)  # -0.0 equals 0.0, and NaN nothing
            elif isinstance(x, np.dtype | enum.Enum | np.ufunc):
                key += kind, x
            elif kind is np.ndarray and x.size <= _LONGEST and x.dtype.kind in "biu":
                key += kind, (x.dtype, x.shape, x.tobytes())
            else:
                return False
        return True

    def follow(self, edge: Edge, inputs: Iterable[Tensor], numbers: Iterable[Any]) -> list[Any]:
        """Add the ops that `edge` stands for, and give their results."""
        if self.reference is None:
            waiting.add(reference := weakref.ref(self, waiting.discard))
            self.reference = reference
        try:
            for x in inputs:
                self.inputs.append(x)
                self.slots[id(x)] = -len(self.inputs)
                if type(x) is not Lazy:
                    self.storages.add(x._storage)
            self.numbers += numbers
            self.link = edge.link
        except BaseException:  # Ctrl-C, which the function may catch
            del self.inputs[self.link.inputs :], self.numbers[self.link.numbers :]
            self.slots = {id(x): -position for position, x in enumerate(self.inputs, 1)}
            raise
        if edge.shared:
            self.shared.update(edge.shared)
        found = []
        for slot, form in edge.results:
            lazy = _new(Lazy)
            lazy._pending, lazy._slot, lazy._form, lazy._later_grad = self, slot, form, None
            self.results.append(weakref.ref(lazy))
            found.append(lazy)
        return found

    def is_alone(self, x: Any) -> bool:
        """Whether nothing else reaches the memory of `x`, and a write to it would keep its history whole."""
        return x._slot not in self.shared and self.inner is None and (recording.get() or not x._form.tracked)

    def rebind(self, target: Any, result: Any) -> bool:
        """Write to `target` by making it stand for `result`, if nobody could tell. `result` is used up."""
        with self.lock:
            if self.link is CLOSED or type(result) is not Lazy or result._pending is not self:
                return False
            old, new = target._form, result._form
            if self.results[-1]() is not result:  # only a result that was just made has no other holder
                return False
            if not (self.is_alone(target) and self.is_alone(result)) or old[:3] != new[:3] or not old.shape:
                return False
            self.session.effects += 1
            target._slot, target._form = result._slot, new
            self.results.pop()
            return True

    def run(self, loss: Any = None) -> list[tuple[Tensor, Tensor]]:
        """Compute the results that are still alive. Given a `loss`, return the inputs' gradients too."""
        with self.lock:
            if not self.results:
                self.wake_inner()
                return []
            if self.link is not CLOSED:
                self.last, self.link = self.link, CLOSED
            gradients: list[tuple[Tensor, Tensor]] = []
            if self.computed is None:
                alive = [x for x in map(call, self.results) if x is not None]
                slots = tuple([x._slot for x in alive])
                try:
                    tensors, gradients = self.session.run(self, slots, None if loss is None else loss._slot)
                except Exception as error:  # after Ctrl-C they go on waiting
                    self.error = error
                    statistics.finish(self, None)
                    self.release()
                    raise
                self.computed = list(zip(alive, tensors, strict=True))
            adopt(self.computed)
            if self.updates:
                statistics.finish(self, self.session.settings)
            self.release()
            self.wake_inner()
            return gradients

    def wake_inner(self) -> None:
        """A transform's ops cannot wait longer than their inputs, which could then be written to."""
        if (inner := self.inner) is not None:
            self.inner = None
            inner.catch_up()

    def release(self) -> None:
        self.results, self.computed, self.inputs, self.slots, self.storages = [], None, [], {}, set()
        waiting.discard(self.reference)

    def gradients(self, loss: Any, accepts: Any) -> list[tuple[Tensor, Tensor]] | None:
        """The gradient of each tracked input, computed with the ops, if it `accepts` all their nodes."""
        with self.lock:
            form: Form = loss._form
            if self.link is CLOSED or not form.tracked or form.dtype in COMPLEXES or loss.size != 1:
                return None
            nodes: Sequence[Node] = [node for x in self.inputs if (node := x._node) is not None]
            if (
                not all(map(accepts, nodes))
                or len(set(nodes)) < len(nodes)
                or not self.session.is_in_charge()
            ):
                return None
            return self.run(loss)

    def backward(self, loss: Any) -> bool:
        """`loss.backward()`, if its whole tape is still waiting. Say whether it was."""
        if _gradients.averaging_for is not None or (found := self.gradients(loss, is_plain_leaf)) is None:
            return False
        check_cuts("backward", [loss._node], ())
        pairs = [(leaf, g) for x, g in found if (leaf := x._node.tensor()) is not None]  # type: ignore[union-attr]
        _gradients.accumulate(pairs, False)
        return True


def is_plain_leaf(node: Node) -> bool:
    return type(node) is Leaf and not node.hooks and not node.cuts
