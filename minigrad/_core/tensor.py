"""The Tensor: an array, its place on the tape, and the ways out to NumPy."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy import ndarray

from minigrad._base.callers import is_formatting, is_matplotlib_type_check, scipy_entry, wants_plain_arrays
from minigrad._base.devices import CPU, Device, DeviceLike, activate, device_of, move, to_host
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DType, DTypeLike, Shape, is_bfloat16
from minigrad._base.printing import is_abridged, plain, values_text
from minigrad._base.pytorch_names import advice, is_about_to_call
from minigrad._core.cuts import Arguments, note_read
from minigrad._core.deferral import run_readers, run_waiting, waiting
from minigrad._core.hooks import Handle, Retainer
from minigrad._core.journal import replaying
from minigrad._core.modes import GradMode, recording
from minigrad._core.storage import Storage, read_only, tick
from minigrad._core.tape import Leaf, Node, Untaped, dead_end, maker, unchanged
from minigrad._core.watching import announce, trace_as_one_step, watchers

# A Tensor, an array, a number or nested sequences of them.
ArrayLike: TypeAlias = Any


_SCALAR = (np.generic, int, float, complex)


class Step(NamedTuple):
    """One view op, linked to those before it."""

    previous: Step | None
    op: Any
    options: dict[str, Any]


class View(NamedTuple):
    """How a view was made from the tensor that owns its memory."""

    base: Tensor
    last_step: Step
    # The base's node when the view's own was made. A recorded write replaces it.
    base_node: Node | None
    # False for a view of a tracked tensor taken under no_grad.
    recorded: bool


def replay(last_step: Step | None, x: Array) -> Array:
    """Take the same view of `x`."""
    steps = []
    while last_step is not None:
        steps.append(last_step)
        last_step = last_step.previous
    for step in reversed(steps):
        x = step.op(x, **step.options)
    return x


class Tensor:
    """An array that can carry gradients. `Tensor(data)` copies, as `mg.tensor` does."""

    __slots__ = ("__weakref__", "_array", "_grad", "_leaf", "_node", "_storage", "_view")
    _array: Array
    _grad: Tensor | None
    _leaf: Leaf  # set once gradients are first required, and kept so that freezing for a while loses none
    _node: Node | None
    _storage: Storage
    _view: View | None

    if TYPE_CHECKING:  # The ops are built on Tensor, so `_ops/_methods.py` and `autograd` attach these.

        def _method(self, /, *args: Any, **kwargs: Any) -> Tensor: ...
        def _procedure(self, /, *args: Any, **kwargs: Any) -> Any: ...
        def _operator(self, other: Any, /) -> Tensor: ...
        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __iter__(self) -> Iterator[Tensor]: ...
        def __len__(self) -> int: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _operator
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _operator
        __pow__ = __rpow__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __lt__ = __le__ = __gt__ = __ge__ = _operator
        __getitem__ = _replace_contents = _operator
        __neg__ = __pos__ = __abs__ = __invert__ = all = any = argmax = argmin = conj = conjugate = _method
        cumsum = cumprod = max = min = mean = std = var = sum = prod = argsort = argpartition = _method
        searchsorted = choose = take = clip = round = repeat = diagonal = dot = trace = compress = _method
        ravel = squeeze = swapaxes = view = reshape = transpose = flatten = astype = copy = _method
        to = tostype = to_device = cpu = cuda = _method
        __setitem__ = __contains__ = __divmod__ = __rdivmod__ = __round__ = _procedure
        backward = nonzero = put = sort = partition = fill = _procedure
        T: Tensor
        mT: Tensor
        real: Tensor
        imag: Tensor
        flat: Any
        _copy_of: ClassVar[staticmethod[..., Tensor]]
        _stack: ClassVar[staticmethod[..., Tensor]]
        _zeros_like: ClassVar[staticmethod[..., Tensor]]

    def __init__(
        self,
        data: ArrayLike,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> None:
        made = self._copy_of(data, dtype, device=device)
        self._node, self._storage = made._node, made._storage
        self._view = self._grad = None
        if (level := made._storage.level) is None:
            self._array = made._array
        else:
            self._array = metadata(made)
            level.add(self, level.batch(made.detach() if requires_grad else made))
        if requires_grad:
            self._node = None
            self.requires_grad = True

    @property
    def shape(self) -> Shape:
        return self._array.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._array.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._array.shape)

    @property
    def size(self) -> int:
        # A callable subclass of int could say this too, but NumPy would promote float32 by it.
        if is_about_to_call(sys._getframe(1)):
            raise TypeError(
                f"size: is the number of elements, not a method. {advice('x.shape[0] or x.shape')}"
            )
        return int(self._array.size)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return int(self._array.nbytes)

    @property
    def strides(self) -> Shape:
        if self.stype != "dense":
            raise AttributeError(f"a {self.stype} tensor has no strides")
        return tuple(self._array.strides)

    @property
    def device(self) -> Device:
        return device_of(self._array)

    @property
    def stype(self) -> str:
        """How the elements are stored: "dense", "csr" or "row_sparse"."""
        return getattr(self._array, "stype", "dense")

    # Gradients

    def _current_node(self) -> Node | None:
        """This tensor's node, after catching up with any recorded write to the tensor it is a view of."""
        view = self._view
        if view is not None and view.base._node is not view.base_node and view.recorded:
            if view.base._storage is self._storage:
                with GradMode(True):
                    again = replay(view.last_step, view.base)
                self._node, self._view = again._node, again._view
            else:
                self._view = None
        return self._node

    def _root(self) -> Tensor:
        """The tensor that this is a view of, or itself."""
        view = self._view
        return view.base if view is not None and view.base._storage is self._storage else self

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return self._current_node() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and (node := self._current_node()) is not None and type(node.op) is Untaped:
            source = Arguments("requires_grad", running=False)  # `jvp` keeps the tape from here on
            self._node = Node(source, ((node, unchanged, "x"),), {}, {}, node.shape, node.dtype)
        if bool(wanted) == self.requires_grad:
            return
        announce("tracking", self)
        if waiting:
            run_readers(self._storage)
        if not self.is_leaf:
            raise RuntimeError("requires_grad can only be turned off on a leaf; use x.detach() on a result")
        if wanted and self.dtype not in DIFFERENTIABLE:
            raise TypeError(
                f"only float and complex tensors can require gradients, got {self.dtype}; "
                "write the values as floats or pass dtype=mg.float32"
            )
        if self._view is not None:
            self._storage.add_aliases(self._root(), self)
            self._view = None
        self._storage.guarded, self._storage.scalar = True, False
        if wanted and not hasattr(self, "_leaf"):
            self._leaf = Leaf(self)
        self._node = self._leaf if wanted else None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad` and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. `backward` fills `.grad` on leaves."""
        node = self._current_node()
        return node is None or isinstance(node, Leaf)

    @property
    def grad(self) -> Tensor | None:
        """What `backward` has added up: this tensor's shape, dtype and device, in a buffer of its own."""
        return self._grad

    @grad.setter
    def grad(self, value: ArrayLike) -> None:
        if value is not None and value is not self._grad:
            value = self._copy_of(value, self.dtype)
            if (value.shape, value.device) != (self.shape, self.device):
                raise RuntimeError(
                    f"grad must match its tensor, {describe(self)} on {self.device}, "
                    f"got {describe(value)} on {value.device}"
                )
        self._grad = value

    def _clear_grad(self, set_to_none: bool) -> None:
        if set_to_none or self._grad is None:
            self._grad = None
        elif self._grad.stype == "dense":
            self._grad = self._zeros_like(self)
        else:
            self._grad = wrap(self._grad._array.emptied())

    def register_hook(self, hook: Callable[[Tensor], ArrayLike]) -> Handle:
        """Call `hook(gradient)` in each backward pass. What it returns, unless None, is used instead."""
        if (node := self._current_node()) is None:
            raise RuntimeError(f"register_hook: this {describe(self)} does not require gradients")
        if not callable(hook):
            raise TypeError(f"register_hook: the hook must be callable, got {describe(hook)}")
        announce("untraceable", "it registers a gradient hook")
        if node.hooks is None:
            node.hooks = {}
        handle = Handle({} if replaying.get() else node.hooks, hook)
        if (level := self._storage.level) is not None and not isinstance(hook, Retainer):
            level.hook_batch(self, hook, handle)
        return handle

    def retain_grad(self) -> None:
        """Have backward passes fill `.grad` of this result, as they do for leaves."""
        node = self._current_node()
        if not isinstance(node, Leaf) and not any(
            isinstance(h, Retainer) for h in ((node and node.hooks) or {}).values()
        ):
            self.register_hook(Retainer(self))

    @trace_as_one_step
    def detach(self) -> Tensor:
        """The same memory, cut off from the tape."""
        alias, root = wrap(self._array, None, self._storage), self._root()
        self._storage.add_aliases(root, alias)
        if root._node is not None:
            self._storage.guarded = True
        return alias

    @property
    def data(self) -> Tensor:
        """`detach()`, under PyTorch's name. Assigning to it swaps in a copy of other values."""
        return self.detach()

    @data.setter
    def data(self, value: ArrayLike) -> None:
        if isinstance(value, Tensor) and metadata(value) is metadata(self):
            return  # the second half of `x.data -= step`
        if self._storage.locked:
            raise ValueError(f"data: {self._storage.locked}")
        if not self.is_leaf:
            raise RuntimeError("data can only be replaced on a leaf; use x[...] = values on a result")
        with GradMode(False):
            self._replace(self._copy_of(value)._array)

    def _replace(self, array: Array, storage: Storage | None = None) -> None:
        """Make this leaf hold `array`, which is fresh or has `storage`. Recorded graphs keep the old one."""
        if waiting:
            run_readers(self._storage)
        old, node = self._array, self._current_node()
        if node is not None and array.dtype not in DIFFERENTIABLE:
            raise TypeError(f"a tensor that requires gradients cannot hold {array.dtype} data")
        if self._storage.aliases is not None:
            self._storage.aliases.pop(id(self), None)
        self._array, self._storage, self._view, self._node = array, storage or Storage(), None, None
        if (old.shape, old.dtype, device_of(old)) != (array.shape, array.dtype, device_of(array)):
            self._grad = None
            if hasattr(self, "_leaf"):
                hooks, self._leaf = self._leaf.hooks, Leaf(self)
                self._leaf.hooks = hooks
        elif hasattr(self, "_leaf"):
            self._leaf.storage = self._storage  # those graphs still deliver their gradients here
            self._storage.written_at = tick()
        self.requires_grad = node is not None

    # What only a tensor can do whose ops are still waiting: see `deferral`

    _waiting: ClassVar[bool] = False

    def _take(self, result: Tensor) -> bool:
        """Become `result`, in place of having it written here, and say whether it did."""
        return False

    def _gradients_at(self, targets: list[Node]) -> dict[Node, Tensor] | None:
        """Compute this loss and its gradients together, if it depends on no other nodes than `targets`."""
        return None

    # Ways out

    def _is_guarded(self) -> bool:
        """Whether a write that we cannot see could corrupt a gradient, or be lost."""
        if waiting:
            run_readers(self._storage)
        return self._storage.guarded or bool(self._storage.locked) or self._root()._node is not None

    def _note_read(self, converted_to: str | None = None) -> None:
        """The values leave the tape: on request, or implicitly, as they are `converted_to` a type."""
        if recording.get() and (node := self._current_node()) is not None:
            if waiting and converted_to:
                run_waiting()
            note_read(node, converted_to)

    def numpy(self) -> np.ndarray[Any, Any]:
        """The values as a NumPy array: a copy from a GPU or a sparse tensor, shared memory on the CPU.

        Shared memory is read-only once a gradient depends on it. `.copy()` it to write.
        """
        self._note_read()
        return self._on_host()

    def _on_host(self) -> np.ndarray[Any, Any]:
        array = _read(self._array)
        if type(self._array) is not np.ndarray:
            array = read_only(array) if self._storage.locked else array
        elif self._is_guarded():
            array = read_only(array)
        else:
            self._storage.exposed = True
            array = array.view()
        return array  # type: ignore[no-any-return]

    def to_numpy(self) -> np.ndarray[Any, Any]:
        """`np.asarray(x)`, with bfloat16 as float32. It has pandas' name, which matplotlib looks for."""
        return plain(np.asarray(self))  # type: ignore[no-any-return]

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if scipy_entry(sys._getframe(1), "sparse") in ("__matmul__", "__mul__", "dot"):
            return np.array(None)  # the one answer that makes SciPy hand the operator back to us
        if dtype is None or np.dtype(dtype).kind not in "biuSU":  # rounding has no gradient to lose
            self._note_read("a NumPy array")
        if copy is False and type(self._array) is not np.ndarray:
            raise ValueError(
                f"a {self.stype} tensor on {self.device} cannot become a NumPy array without a copy"
            )
        if dtype is None and is_bfloat16(self.dtype) and wants_plain_arrays(sys._getframe(1)):
            return plain(self._on_host())  # type: ignore[no-any-return]
        if copy or (dtype is not None and dtype != self.dtype):
            return np.array(_read(self._array), dtype, copy=copy)
        return self._on_host()

    def item(self, *index: Any) -> Any:
        """One element as a Python number."""
        self._note_read()
        return _read(self._array).item(*index)

    def tolist(self) -> Any:
        self._note_read()
        return _read(self._array).tolist()

    def tobytes(self, order: str = "C") -> bytes:
        return bytes(_read(self._array).tobytes(order))

    def __floor__(self) -> int:
        return math.floor(_read(self._array).item())  # type: ignore[no-any-return]

    def __ceil__(self) -> int:
        return math.ceil(_read(self._array).item())  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        return bool(_read(self._array))

    def __int__(self) -> int:
        return int(_read(self._array))

    def __float__(self) -> float:
        if not is_formatting(sys._getframe(1)):
            self._note_read("a float")
        return float(_read(self._array))

    def __complex__(self) -> complex:
        self._note_read("a complex")
        return complex(_read(self._array))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer tensor can be used as an integer, got {describe(self)}")
        return int(self)

    def __format__(self, spec: str) -> str:
        """A 0-d tensor formats as its number. In any other, `spec` applies to each element."""
        if (level := self._storage.level) is not None:
            return level.text(self, lambda batch: format(batch, spec))  # type: ignore[no-any-return]
        if self.ndim == 0:
            return format(_read(self._array).item(), spec) if spec else str(_read(self._array)[()])
        if not spec:
            return str(self)
        return values_text(self._array if self.stype == "dense" else _read(self._array), spec=spec)

    def __repr__(self) -> str:
        if (level := self._storage.level) is not None:
            return level.text(self, repr)  # type: ignore[no-any-return]
        if self.stype == "dense":
            parts = [values_text(self._array, "tensor(")]
        else:
            parts = [f"stype={self.stype!r}", f"stored={self._array.values.size}"]
        if (self.size == 0 and self.ndim > 1) or self.stype != "dense" or is_abridged(self._array):
            parts.append(f"shape={self.shape}")
        if self.size == 0 or self.dtype not in (np.float64, np.int64, np.bool_, np.complex128):
            parts.append(f"dtype={self.dtype}")
        if self.device.type != "cpu":
            parts.append(f"device={self.device!r}")
        if (node := self._current_node()) is not None:
            parts.append("requires_grad=True" if self.is_leaf else f"op={maker(node).op.last_name}")
        return f"tensor({', '.join(parts)})"

    def __copy__(self) -> Tensor:
        """`copy.copy` of an array copies its values, so for a tracked tensor it stays on the tape."""
        if self.requires_grad and recording.get():
            return self.copy("K")
        restore, fields, attributes = self.__reduce__()
        twin: Tensor = restore(*fields)
        getattr(twin, "__dict__", {}).update(attributes or {})
        return twin

    @property
    def __pandas_priority__(self) -> int:
        """Above a DataFrame's while a gradient is at stake, so that `series - x` is left to us."""
        return 5000 if self.requires_grad and recording.get() else 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """matplotlib wants a `numbers.Real` for such options as `alpha`. To it, a 0-d tensor is one."""
        if (
            self._array.shape
            or "matplotlib" not in sys.modules
            or not is_matplotlib_type_check(sys._getframe(1))
        ):
            return type(self)
        return type(_read(self._array).item())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling and `deepcopy` keep the values, device and gradient, but not a result's history."""
        grad = None if self._grad is None else self._grad.detach()
        fields = (type(self), move(self._array, CPU), str(self.device), self.requires_grad, grad)
        history = () if self.is_leaf else (_LostHistory(self._node),)
        return _restore, fields + history, getattr(self, "__dict__", None)


class _LostHistory:
    """The node of a result that was copied. It stays behind when pickled, and is never copied itself."""

    message = (
        "backward: this result was pickled or deep-copied, which keeps its values but not its "
        "history. Use x.copy() to keep the graph, or detach() the copy to treat it as a constant."
    )

    def __init__(self, node: Node | None = None) -> None:
        self.node = node

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.node is not None and recording.get():  # a transform could not reach the copy's dead end
            note_read(self.node, "a pickle", mark=False)
        return _LostHistory, ()


def _read(array: Array) -> Array:
    """`to_host`, where values leave a tensor."""
    for watcher in watchers.get():
        watcher.on_read()
    return to_host(array)


def _restore(
    cls: type[Tensor],
    values: Array,
    device: str,
    requires_grad: bool,
    grad: ArrayLike,
    history: _LostHistory | None = None,
) -> Tensor:
    tensor = object.__new__(cls)
    Tensor.__init__(tensor, wrap(values), device=device, requires_grad=requires_grad)
    with activate(tensor.device):
        tensor.grad = grad
    if history is not None:
        tensor._node = dead_end(history.message, [history.node or tensor._leaf], tensor._array)
    return tensor


_new = object.__new__


def wrap(array: Array, node: Node | None = None, storage: Storage | None = None) -> Tensor:
    """A tensor over `array`, unchecked and uncopied. Without a `storage`, nothing else may hold `array`."""
    tensor = _new(Tensor)
    tensor._array = array
    tensor._node = node
    tensor._storage = storage or Storage()
    tensor._view = tensor._grad = None
    return tensor


def wrap_result(value: Array) -> Tensor:
    """`wrap`, for what a NumPy function returned, which may be a scalar."""
    if type(value) is ndarray or not isinstance(value, _SCALAR):
        return wrap(value)
    tensor = wrap(np.asarray(value))
    tensor._storage.scalar = True
    return tensor


def raw(x: Any) -> Any:
    """The array inside a tensor, or anything else as it is."""
    return x._array if isinstance(x, Tensor) else x


def metadata(x: Any) -> Any:
    """`raw(x)`, only to look at its device, dtype or memory layout. A tracer allows that."""
    return x._array if isinstance(x, Tensor) else x


def describe(x: Any) -> str:
    """An operand as error messages show it, such as `float32[2, 3]`."""
    if hasattr(x, "dtype") and hasattr(x, "shape"):
        return f"{x.dtype}{list(x.shape)}"
    return repr(x) if x is None or isinstance(x, int | float | complex) else type(x).__name__
