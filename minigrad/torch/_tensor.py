"""The tensor: one native tensor in `.native`, its attributes, and the ways out of it."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._base.dtypes import is_bfloat16
from minigrad._core import tensor as core
from minigrad._core.mutation import spare_saved
from minigrad._core.tape import Leaf, Node, maker
from minigrad.torch import _devices, _dtypes
from minigrad.torch._missing import COVERAGE, unsupported


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return Size(tuple(self) * count)

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class GradFn:
    """A recorded op, as `Tensor.grad_fn` shows it. The ops are minigrad's, and so are their names."""

    def __init__(self, node: Node) -> None:
        self._node = maker(node)

    def name(self) -> str:
        if isinstance(self._node, Leaf):
            return "AccumulateGrad"
        return (
            "".join(word[:1].upper() + word[1:] for word in self._node.op.last_name.split("_")) + "Backward"
        )

    @property
    def next_functions(self) -> tuple[tuple[GradFn, int], ...]:
        return tuple((GradFn(parent), 0) for parent, _, _ in self._node.edges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GradFn) and self._node is other._node

    def __hash__(self) -> int:
        return id(self._node)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


# The tensors whose `.grad` has been handed out, so that `backward` can add to it in place.
with_shared_grad: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Tensor:
    """PyTorch's tensor. `native` is the `mg.Tensor` that holds its values, history and gradient."""

    __slots__ = ("__dict__", "__weakref__", "_shared_grad", "native")
    __array_priority__ = 1000
    __hash__ = object.__hash__
    native: mg.Tensor
    _shared_grad: Callable[[], Tensor | None]
    is_sparse_csr = is_quantized = is_meta = is_mps = is_xpu = is_nested = is_mkldnn = False

    if TYPE_CHECKING:  # `_methods.py` attaches the constructor, the operators and the functions.

        def __new__(cls, *args: Any, **kwargs: Any) -> Self: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def _operator(self, other: Any, /) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __pow__ = _operator
        __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = _operator

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` does the work, and is what subclasses override, as in PyTorch."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for hook in {"__torch_function__", "__torch_dispatch__"} & vars(cls).keys():
            if vars(cls)[hook] is not None:
                raise unsupported(cls.__name__, f"subclasses of Tensor with {hook}")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"minigrad.torch's {type(self).__name__} has no {name!r}. {COVERAGE}")

    @property
    def shape(self) -> Size:
        return Size(self.native.shape)

    @property
    def dtype(self) -> _dtypes.dtype:
        return _dtypes.BY_NATIVE[self.native.dtype]

    @property
    def device(self) -> _devices.device:
        return _devices.as_torch_device(self.native.device)

    @property
    def ndim(self) -> int:
        return self.native.ndim

    @property
    def is_sparse(self) -> bool:
        return self.native.stype != "dense"

    @property
    def layout(self) -> _devices.layout:
        return _devices.layout.sparse_coo if self.is_sparse else _devices.layout.strided

    @property
    def is_cuda(self) -> bool:
        return self.native.device is not CPU

    @property
    def is_cpu(self) -> bool:
        return self.native.device is CPU

    def dim(self) -> int:
        return self.native.ndim

    def size(self, dim: int | None = None) -> Any:
        shape = self.native.shape
        if dim is None:
            return Size(shape)
        if not -len(shape) <= dim < len(shape):
            raise IndexError(f"size: dim {dim} is out of range for a tensor of shape {list(shape)}")
        return shape[dim]

    def __len__(self) -> int:
        return len(self.native)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.native.ndim:
            raise TypeError("iteration over a 0-d tensor")
        rows: tuple[Tensor, ...] = self.unbind()
        return iter(rows)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self.native.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        try:
            self.native.requires_grad = wanted
        except TypeError:
            raise RuntimeError(
                f"only float and complex tensors can require gradients, got {self.dtype}; use .float()"
            ) from None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self.native.is_leaf

    @property
    def grad_fn(self) -> GradFn | None:
        node = self.native._current_node()
        return None if node is None or isinstance(node, Leaf) else GradFn(node)

    def _held_grad(self) -> Tensor | None:
        """What `.grad` last gave or was given, if that is still the gradient and anyone has it."""
        held = self._shared_grad() if id(self) in with_shared_grad else None
        return held if held is not None and held.native is self.native._grad else None

    @property
    def grad(self) -> Tensor | None:
        if (native := self.native.grad) is None:
            return None
        if (held := self._held_grad()) is None:
            held = wrap(native)
            self._shared_grad, with_shared_grad[id(self)] = weakref.ref(held), self
        return held

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is None:
            self.native.grad, self._shared_grad = None, type(None)
            return
        if not isinstance(value, Tensor):
            raise TypeError(f"grad must be a Tensor or None, got {type(value).__name__}")
        if (value.shape, value.dtype, value.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError(
                f"grad must match its tensor, {core.describe(self.native)} on {self.device}, "
                f"got {core.describe(value.native)} on {value.device}"
            )
        self.native._grad = value.native
        # It may be a view of a buffer that the caller keeps, so it is held although nobody else holds it.
        self._shared_grad, with_shared_grad[id(self)] = lambda: value, self

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    _grad = grad

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data must be a Tensor, got {type(value).__name__}")
        old, new = self.native, value.native
        if core.metadata(new) is core.metadata(old):
            return  # the second half of `x.data -= step`
        if old.is_leaf:
            old._replace(new._array)
            old._storage = new._storage
            old._storage.add_aliases(new._root(), old)
            if old.requires_grad:
                old._leaf.storage, old._storage.guarded = old._storage, True
        elif (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device):
            self.native = core.wrap(new._array.copy(), old._current_node())  # a straight-through estimator
        else:
            raise unsupported("data", "giving a result another shape, dtype or device")

    def detach(self) -> Tensor:
        alias = self.native.detach()
        alias._storage.keeps_history = True
        return wrap(alias)

    def detach_(self) -> Self:
        if self.is_leaf:
            self.requires_grad = False
        else:
            self.native = self.native.detach()
        return self

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Any:
        return self.native.register_hook(lambda g: None if (new := hook(wrap(g))) is None else new.native)

    # Ways out. As in PyTorch, a number has no gradient, and converting to one is never an error.

    def item(self) -> Any:
        if (size := self.native.size) != 1:
            raise RuntimeError(f"item: a Tensor with {size} elements cannot be converted to a number")
        return self.native.item()

    def tolist(self) -> Any:
        return self.native.tolist()

    def numpy(self, *, force: bool = False) -> np.ndarray[Any, Any]:
        x = self.native
        if x.requires_grad and mg.is_grad_enabled() and not force:
            raise RuntimeError("numpy: this Tensor requires gradients; use tensor.detach().numpy()")
        if x.device is not CPU and not force:
            raise TypeError(f"numpy: this Tensor is on {x.device}; use tensor.cpu().numpy()")
        if is_bfloat16(x.dtype):
            raise TypeError("numpy: NumPy has no bfloat16; use tensor.float().numpy()")
        array = x.numpy()
        if array.flags.writeable or x._storage.locked or not isinstance(x._array, np.ndarray):
            return array
        # The caller may write to it, so the tape takes copies, of what it has saved and of what it will.
        spare_saved(x._root())
        x._storage.exposed = True
        return x._array.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
        return wrap(mg.asarray(array.astype(np.uint8) if array.dtype == bool else array))

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("__dlpack__: this Tensor requires gradients; use tensor.detach()")
        return self.native.__dlpack__(**options)  # type: ignore[attr-defined]

    def __dlpack_device__(self) -> Any:
        return self.native.__dlpack_device__()  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        if (size := self.native.size) != 1:
            raise RuntimeError(f"the truth of a Tensor with {size} elements is ambiguous; use any() or all()")
        return bool(self.native)

    def _number(self) -> Any:
        if (size := self.native.size) != 1:
            raise ValueError(f"only one element tensors can be converted to numbers, got {size} elements")
        return self.native.item()

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.native.size != 1 or self.native.dtype.kind not in "biu":
            raise TypeError(f"only an integer tensor of one element is an index, got {core.describe(self)}")
        return int(self.native.item())

    def __format__(self, spec: str) -> str:
        return object.__format__(self, spec) if self.native.ndim else format(self.item(), spec)

    # Copies

    @staticmethod
    def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
        return _restore(cls, data.native.detach(), require_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (type(self), self.native.detach(), self.requires_grad)
        return _restore, fields, vars(self) or None

    def __copy__(self) -> Tensor:
        twin = _restore(type(self), self.native.detach(), self.requires_grad)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("deepcopy: only leaves can be copied; use tensor.clone() or tensor.detach()")
        twin = memo[id(self)] = _new(type(self))
        twin.native = copy.deepcopy(self.native, memo)
        if isinstance(self, Parameter):
            twin.native.grad = None
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


class Parameter(Tensor):
    """A tensor that modules register. It shares the memory of `data`, through an `mg.nn.Parameter`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a Tensor, got {type(data).__name__}")
        self = _new(cls)
        values = mg.empty(0, _dtypes.default_float()) if data is None else data.native
        self.native = mg.nn.Parameter(values, requires_grad=False)
        return self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


_new = object.__new__


def wrap(native: mg.Tensor) -> Tensor:
    """A new Tensor around `native`. Nothing is copied."""
    tensor = _new(Tensor)
    tensor.native = native
    return tensor


def _restore(cls: type[Tensor], native: mg.Tensor, requires_grad: bool) -> Tensor:
    tensor = _new(cls)
    tensor.native = mg.nn.Parameter(native, False) if issubclass(cls, Parameter) else native
    return tensor.requires_grad_(requires_grad)
