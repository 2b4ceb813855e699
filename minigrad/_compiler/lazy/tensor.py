"""A tensor whose values have yet to be computed.

It keeps its op's place in the slots that will hold its array and its history. Reading any of those runs the
waiting ops, which fill them in and make it a plain `Tensor`. So no other code has to know of it.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._compiler.lazy.trie import Form, blank, stand_in
from minigrad._core import operands, sparse_fallback
from minigrad._core.autocast import Autocast
from minigrad._core.deferral import Deferring
from minigrad._core.tape import Node
from minigrad._core.tensor import Tensor, metadata, raw
from minigrad._core.watching import watchers
from minigrad._graph import raw_reads
from minigrad._ops import _indexing, _shape

_FUNCTIONS = (
    operands.as_tensor, operands.as_tensors, operands.as_operands, operands.common_device,
    operands.device_if_ready, sparse_fallback.is_sparse, Autocast.dtype_for,
)  # fmt: skip
# The code that looks only at an array's type, shape, dtype and device, and the code that copies its layout.
_BLIND = frozenset(code for f in _FUNCTIONS for code in raw_reads.with_nested(f.__code__))
_LIKE = frozenset(raw_reads.with_nested(_ops.zeros_like.__code__))


def _computed(name: str) -> property:
    def get(self: Any) -> Any:
        compute(self)
        return getattr(self, name)

    def put(self: Any, value: Any) -> None:
        compute(self)
        setattr(self, name, value)

    return property(get, put)


def _known(name: str, of_form: Callable[[Any], Any]) -> property:
    def get(self: Any) -> Any:
        try:
            return of_form(self._form)
        except AttributeError:  # another thread has just computed it
            return getattr(self, name)

    return property(get, vars(Tensor)[name].fset)


def _shortened(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that only applies ops, so that a session may skip its Python."""

    def method(*args: Any, **kwargs: Any) -> Any:
        for watcher in watchers.get():
            if isinstance(watcher, Deferring):
                return watcher.on_function(function, args, kwargs)
        return function(*args, **kwargs)

    return method


def _in_place(name: str, ufunc: Any) -> Callable[[Any, Any], Any]:
    plain = vars(Tensor)[name]

    def method(self: Any, other: Any) -> Any:
        if type(self) is Lazy and isinstance(other, Tensor | int | float):
            form = self._form
            if form.scalar and not form.shape and self._pending.is_alone(self):
                return NotImplemented
            if self._pending.is_alone(self) and self._take(ufunc(self, other)):
                return self
        return plain(self, other)

    return method


def _is_row_major(form: Form) -> bool:
    step = form.dtype.itemsize
    for size, stride in zip(form.shape[::-1], form.strides[::-1], strict=True):
        if size > 1 and stride != step:
            return False
        step *= size
    return True


class Lazy(Tensor):
    __slots__ = ()
    # The same slots, under the names of what they hold for now.
    _pending: Any = raw_reads.DATA
    _slot: Any = vars(Tensor)["_node"]
    _form: Any = vars(Tensor)["_storage"]
    _later_view: Any = vars(Tensor)["_view"]
    _later_grad: Any = raw_reads.GRAD
    _class: Any = vars(object)["__class__"]
    _waiting = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return Tensor(*args, **kwargs)  # as in `type(x)(values)`

    def _get_array(self) -> Any:
        frame: Any = sys._getframe(1)
        code = frame.f_back.f_code if frame.f_code is raw.__code__ else frame.f_code
        if type(self) is Lazy:
            form = self._form
            if code in _BLIND or (code in _LIKE and _is_row_major(form)):
                return blank(form.shape, form.dtype, form.gpu)
        compute(self)
        return self._array

    def _get_view(self) -> Any:
        if sys._getframe(1).f_code is _shape._reshaped.__code__:
            return ...  # whether it has to link a copy is found out when the op runs
        compute(self)
        return self._view

    _array = property(_get_array, _computed("_array").fset)
    _view = property(_get_view, _computed("_view").fset)
    _node, _storage = _computed("_node"), _computed("_storage")
    strides = _computed("strides")

    shape = _known("shape", attrgetter("shape"))
    dtype = _known("dtype", attrgetter("dtype"))
    ndim = _known("ndim", lambda form: len(form.shape))
    size = _known("size", lambda form: math.prod(form.shape))
    nbytes = _known("nbytes", lambda form: math.prod(form.shape) * form.dtype.itemsize)
    device = _known("device", lambda form: form.device)
    stype = _known("stype", lambda form: "dense")
    requires_grad = _known("requires_grad", attrgetter("tracked"))
    is_leaf = _known("is_leaf", lambda form: not form.tracked)
    __class__ = property(lambda self: Tensor)

    def _current_node(self) -> Node | None:
        if not self.requires_grad:
            return None
        compute(self)
        return self._current_node()

    def __reduce__(self) -> tuple[Any, ...]:
        compute(self)
        return self.__reduce__()

    def __copy__(self) -> Tensor:
        compute(self)
        return copy.copy(self)

    def __deepcopy__(self, memo: Any) -> Tensor:
        compute(self)
        return copy.deepcopy(self, memo)

    def _stand_in(self) -> Tensor:
        return stand_in(self._form)

    def _take(self, result: Tensor) -> bool:
        return type(self) is Lazy and bool(self._pending.rebind(self, result))

    def _gradients_at(self, targets: list[Node]) -> dict[Node, Tensor] | None:
        ends = {node for node in targets if not node.edges and not node.hooks}
        found = self._pending.gradients(self, ends.__contains__) if type(self) is Lazy else None
        return None if found is None else {x._node: g for x, g in found}

    def backward(self, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False) -> None:
        plain = gradient is None and not retain_graph and not create_graph
        if not (plain and type(self) is Lazy and self._pending.backward(self)):
            Tensor.backward(self, gradient, retain_graph, create_graph)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if len(inputs) == 1 and method == "__call__" and not kwargs and ufunc in _UNARY:
            return _UNARY[ufunc](self)
        return Tensor.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)  # type: ignore[attr-defined]

    __getitem__ = _shortened(_indexing.getitem)
    __iadd__, __isub__ = _in_place("__iadd__", _ops.add), _in_place("__isub__", _ops.subtract)
    __imul__, __itruediv__ = _in_place("__imul__", _ops.multiply), _in_place("__itruediv__", _ops.divide)
    T, mT = property(_shortened(_ops.transpose)), property(_shortened(_ops.matrix_transpose))


for _name in (
    "__matmul__", "__rmatmul__", "reshape", "transpose", "swapaxes", "ravel", "flatten", "squeeze", "astype",
    "copy", "sum", "mean", "max", "min", "var", "std", "clip", "dot", "cumsum",
):  # fmt: skip
    setattr(Lazy, _name, _shortened(vars(Tensor)[_name]))
Lazy.__name__, Lazy.__qualname__, Lazy.__module__ = "Tensor", "Tensor", Tensor.__module__
raw_reads.FORWARDING.add(Lazy._get_array.__code__)

_UNARY = {
    getattr(np, name): ours.plain_call
    for name, ours in vars(_ops).items()
    if getattr(ours, "nin", 0) == 1 and getattr(ours, "forward", None) is getattr(np, name, ...)
}


def compute(x: Any) -> None:
    if type(x) is Lazy:
        (pending := x._pending).run()
        if type(x) is Lazy:
            raise RuntimeError("mg.compile: the ops behind this tensor have failed") from pending.error


def adopt(pairs: Sequence[tuple[Any, Tensor]]) -> None:
    """Make each lazy tensor the computed one beside it, also to the views and copies that refer to that."""
    heirs = None
    for lazy, tensor in pairs:
        view, storage = tensor._view, tensor._storage
        if view is not None or storage.aliases is not None or storage.linked_copies:
            heirs = heirs or {id(tensor): lazy for lazy, tensor in pairs}
            if view is not None and id(view.base) in heirs:
                view = view._replace(base=heirs[id(view.base)])
            if storage.aliases is not None and id(tensor) in storage.aliases:
                storage.add_aliases(lazy)
            for link in storage.linked_copies:
                link.replace(tensor, lazy)
        array, node = metadata(tensor), tensor._node
        if type(lazy) is Lazy:
            # With no call among these, neither another thread nor Ctrl-C can come between them.
            lazy._pending, lazy._slot, lazy._form, lazy._later_view = array, node, storage, view
            lazy._class = Tensor
