"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import check_choice
from minigrad._base.channels_last import channels_to_last, channels_to_second, is_channels_last
from minigrad._base.devices import DeviceLike
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, DTypeLike, accumulator, as_dtype, bfloat16
from minigrad._base.interrupts import contextmanager
from minigrad._core.deferral import stateful
from minigrad._core.journal import before_change
from minigrad._core.modes import GradMode
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._conversion import device_and_dtype
from minigrad.nn._module.hooks import Hookable
from minigrad.nn._module.loading import EXTRA_STATE, Loading, load_own, undone_on_error
from minigrad.nn._module.parameter import Parameter
from minigrad.nn._module.snapshot import Snapshot, overridden_state, writable
from minigrad.nn._module.wrappers import Wrapping, identity, module_behind, with_closures, wrapped

Notes = TypeVar("Notes")
Member = TypeVar("Member")
_CONTAINERS = (list, tuple, dict)

# Some methods recur through the children's own, which may be overridden. These hold what they have visited.
_switching: ContextVar[tuple[set[int], dict[bool, set[int]]]] = ContextVar("minigrad.train")
_saving: ContextVar[Snapshot] = ContextVar("minigrad.state_dict")
_printing: ContextVar[set[int]] = ContextVar("minigrad.repr")
# The ids of the tensors that `functional_call` has put in the place of parameters.
standing_in: ContextVar[frozenset[int]] = ContextVar("minigrad.standing_in", default=frozenset())


def _is_parameter(value: Any) -> bool:
    return isinstance(value, Parameter) or id(value) in standing_in.get()


@contextmanager
def _shared(variable: ContextVar[Notes], fresh: Notes) -> Iterator[Notes]:
    """The notes of the outermost call."""
    token = variable.set(variable.get(fresh))
    try:
        yield variable.get()
    finally:
        variable.reset(token)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join(prefix: str, name: object) -> str:
    return f"{prefix}.{name}" if prefix else str(name)


def _members(name: str, value: Any, inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The parameters, modules and other callables in an attribute, looking into lists, tuples and dicts."""
    if _is_parameter(value) or callable(value):
        yield name, value
    elif isinstance(value, _CONTAINERS) and id(value) not in inside:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, (Tensor, *_CONTAINERS)) or callable(item):
                yield from _members(_join(name, key), item, (*inside, id(value)))


def _unique(pairs: Iterator[tuple[str, Any]], key: Callable[[Any], int] = id) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in pairs:
        if key(value) not in seen:
            seen.add(key(value))
            yield name, value


def _require(kind: type[Member], found: Any, module: Module, noun: str, target: str) -> Member:
    if not isinstance(found, kind):
        raise AttributeError(f"{type(module).__name__} has no {noun} named {target!r}")
    return found


def _follow(value: Any, path: str) -> Any:
    """What has the dotted name `path` inside a module or a plain container, or None."""
    if not path:
        return value
    head, _, rest = path.partition(".")
    if isinstance(value, list | tuple):
        return _follow(value[int(head)], rest) if head.isdecimal() and int(head) < len(value) else None
    items = value if isinstance(value, dict) else vars(m) if (m := module_behind(value)) is not None else {}
    if head in items and (found := _follow(items[head], rest)) is not None:
        return found
    for key, item in items.items():  # a key that is no string, or that holds dots
        if key != head and f"{path}.".startswith(f"{key}."):
            return _follow(item, path[len(f"{key}.") :])
    return None


def _laid_out(x: Tensor, channels_last: bool) -> Tensor:
    if is_channels_last(x._array) == channels_last or x.shape[1] == 1:
        return x
    laid_out: Tensor = channels_to_second(channels_to_last(x).copy("C")) if channels_last else x.copy("C")
    return laid_out


class Module(Hookable):
    """A layer or model. Assign parameters and other modules to attributes, and write `forward`.

    Those inside plain lists, tuples and dicts are found too.
    """

    training: bool = True
    # Each buffer's name, and whether it belongs in the state dict. Replaced, never changed in place.
    _buffer_names: Mapping[str, bool] = {}
    # The buffers that a state dict may lack.
    _optional_state: tuple[str, ...] = ()
    # Buffers that stay in float32 when the module is cast to 16 bits.
    _wide_buffers: tuple[str, ...] = ()
    # The attributes that `repr` shows.
    _shown: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{type(self).__name__}.{name} is a Parameter, and a {type(value).__name__} there would "
                f"not be trained. Assign nn.Parameter(values), or write .{name}[...] = values under no_grad."
            )
        if isinstance(value, Module | Parameter):
            self._forget_buffer(name)
        elif name in self._buffer_names and value is not None:
            value = writable(_ops.asarray(value))
            before_change((id(self), name), lambda: partial(vars(self).update, {name: vars(self).get(name)}))
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._forget_buffer(name)

    def __getstate__(self) -> object:
        return with_closures(super().__getstate__(), self._own())

    def _has_own(self, method: str) -> bool:
        return method in vars(self) or getattr(type(self), method) is not getattr(Module, method)

    def _called_through(self, wrap: Callable[[Any], Any], call: Callable[..., Any], *methods: str) -> Any:
        """This module, with `call` in place of its own call. `wrap` does the same for a copy."""
        return wrapped(Wrapping(self, wrap, call), *methods)

    def _forget_buffer(self, name: str) -> None:
        if name in self._buffer_names:
            self._buffer_names = {other: kept for other, kept in self._buffer_names.items() if other != name}

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(
                f"{type(self).__name__}: a name must be a nonempty string without dots, got {name!r}"
            )
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}: {name} must be a {kind.__name__}, got {type(value).__name__}"
            )
        if hasattr(type(self), name):
            raise KeyError(f"{type(self).__name__}: {name!r} is already an attribute of the class")
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: ArrayLike, persistent: bool = True) -> None:
        """Keep a tensor that is not trained but moves with the module, and is saved if `persistent`."""
        self._register(name, None if tensor is None else writable(_ops.asarray(tensor)), Tensor)
        self._buffer_names = {**self._buffer_names, name: persistent}

    # Walking the tree

    def _own(self) -> list[tuple[str, Any]]:
        return [pair for name, value in list(vars(self).items()) for pair in _members(name, value)]

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [pair for pair in self._own() if isinstance(pair[1], Tensor)]

    def _own_modules(self) -> list[tuple[str, Module]]:
        """The children under every name. One behind a decorated function counts, unless it is held anyway."""
        members = [pair for pair in self._own() if not isinstance(pair[1], Tensor)]
        held = {identity(self), *(identity(x) for _, x in members if isinstance(x, Module))}
        return [
            (name, child)
            for name, x in members
            if (child := module_behind(x)) is not None and (child is x or identity(child) not in held)
        ]

    def _own_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, x) for name in self._buffer_names if (x := getattr(self, name, None)) is not None)

    def _walk(self, prefix: str, once: bool) -> Iterator[tuple[str, Module]]:
        """Every module, `once` or under each name that it has. A link back to an ancestor is not followed."""
        closed: set[int] = set()
        stack: list[tuple[int, Iterator[tuple[str, Module]], str]] = [(0, iter([(prefix, self)]), "")]
        while stack:
            parent, children, path = stack[-1]
            for name, child in children:
                if (key := identity(child)) not in closed:
                    closed.add(key)
                    yield (name := _join(path, name)), child
                    stack.append((key, iter(child._own_modules()), name))
                    break
            else:
                stack.pop()
                if not once:
                    closed.discard(parent)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _unique(iter(self._own_modules()), identity)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        return self._walk(prefix, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named(
        self, own: Callable[[Module], Any], prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        modules = self._walk(prefix, remove_duplicate) if recurse else [(prefix, self)]
        pairs = ((_join(path, name), value) for path, module in modules for name, value in own(module))
        return _unique(pairs) if remove_duplicate else pairs

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named(Module._own_parameters, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named(Module._own_buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module that `named_modules` calls `target`."""
        return _require(Module, module_behind(_follow(self, target)), self, "module", target)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter that `named_parameters` calls `target`."""
        return _require(Parameter, _follow(self, target), self, "parameter", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer that `named_buffers` calls `target`."""
        path, _, name = target.rpartition(".")
        owner = module_behind(_follow(self, path))
        found = getattr(owner, name, None) if name in getattr(owner, "_buffer_names", ()) else None
        return _require(Tensor, found, self, "buffer", target)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children before their parent."""
        seen = {identity(self)}

        def visit(module: Module) -> None:
            for child in module.children():
                if identity(child) not in seen:
                    seen.add(identity(child))
                    visit(child)
            fn(module)

        visit(self)
        return self

    # Modes and placement

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        with _shared(_switching, (set[int](), {True: set[int](), False: set[int]()})) as (inside, done):
            done[not mode].clear()  # an override may be undoing part of what was done
            inside.add(identity(self))
            for child in self.children():
                if identity(child) not in inside and identity(child) not in done[mode]:
                    child.train(mode)
                    done[mode].add(identity(child))
            inside.discard(identity(self))
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    @stateful
    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter._clear_grad(set_to_none)

    def to(
        self,
        target: DeviceLike | DTypeLike = None,
        /,
        dtype: DTypeLike = None,
        *,
        device: DeviceLike = None,
        non_blocking: bool = False,
        memory_format: str | None = None,
    ) -> Self:
        """Move parameters and buffers, or cast the floats among them. Each stays the same object.

        Under a real dtype, complex ones stay complex and take its precision, or at least float32's.
        `non_blocking` is a hint that changes nothing, as in `Tensor.to`. A `memory_format` of
        "channels_last" or "contiguous_format" lays out those with 4 or 5 axes, as convolutions' weights have.
        """
        device, dtype = device_and_dtype(target, device, dtype)
        if dtype is not None and as_dtype(dtype) not in DIFFERENTIABLE:
            raise TypeError(f"to: a module's dtype must be a float or complex one, got {as_dtype(dtype)}")
        if memory_format is not None:
            check_choice("to", "memory_format", memory_format, ("channels_last", "contiguous_format"))
        wide = {getattr(module, name) for module in self.modules() for name in module._wide_buffers}
        with GradMode(False):
            for tensor in (*self.parameters(), *self.buffers()):
                wanted = dtype if tensor.dtype in DIFFERENTIABLE else None
                if wanted is not None and tensor.dtype in COMPLEXES:
                    wanted = np.result_type(accumulator(as_dtype(wanted)), np.complex64)
                elif wanted is not None and tensor in wide:
                    wanted = accumulator(as_dtype(wanted))
                moved = tensor.to(dtype=wanted, device=device)
                if memory_format is not None and moved.ndim in (4, 5):
                    moved = _laid_out(moved, memory_format == "channels_last")
                grad = tensor.grad
                if moved is not tensor:
                    tensor._replace(moved._array)
                    tensor.grad = None if grad is None else grad.to(moved)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | None = None) -> Self:
        return self.to("cuda" if device is None else f"cuda:{device}")

    def float(self) -> Self:
        return self.to(dtype=np.float32)

    def double(self) -> Self:
        return self.to(dtype=np.float64)

    def half(self) -> Self:
        return self.to(dtype=np.float16)

    def bfloat16(self) -> Self:
        return self.to(dtype=bfloat16())

    # State

    def _own_state(self) -> list[tuple[str, Tensor]]:
        return [*self._own_parameters(), *(x for x in self._own_buffers() if self._buffer_names[x[0]])]

    def _named_state(self) -> dict[str, Tensor]:
        return dict(self._named(Module._own_state, "", True, False))

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """A read-only snapshot of the parameters and buffers, which training leaves alone. Ties stay tied.

        With `keep_vars` they are the tensors themselves. What a module's `get_extra_state` returns is added,
        and a child that has its own `state_dict` is asked for its part.
        """
        destination = {} if destination is None else destination
        with _shared(_saving, Snapshot()) as snapshot:

            def add(part: dict[str, Any]) -> None:
                destination.update(part if keep_vars else {key: snapshot.of(x) for key, x in part.items()})

            own: dict[str, Any] = {}
            self._save_to_state_dict(own, prefix, keep_vars)
            add(own)
            snapshot.inside.add(identity(self))
            try:
                for name, child in self._own_modules():
                    if identity(child) in snapshot.inside:
                        continue
                    if child._has_own("state_dict"):
                        add(overridden_state(child, destination, f"{prefix}{name}.", keep_vars))
                    else:
                        child.state_dict(destination, f"{prefix}{name}.", keep_vars)
            finally:
                snapshot.inside.discard(identity(self))
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own entries, without its children's. Subclasses may extend it, as in PyTorch."""
        with _shared(_saving, Snapshot()) as snapshot:
            destination.update({prefix + k: x if keep_vars else snapshot.of(x) for k, x in self._own_state()})
        if (get := getattr(self, "get_extra_state", None)) is not None:
            destination[prefix + EXTRA_STATE] = get()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers. If any key is wrong, nothing changes.

        A tied tensor needs only one of its names. A child with its own `load_state_dict` gets its part.
        With `assign` nothing is copied: each tensor stays the same object, but takes its entry's memory, with
        that entry's device and precision.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping of names, got {type(state_dict).__name__}")
        with GradMode(False), undone_on_error(self):
            loading = Loading(self, state_dict, strict, assign)
            keys = IncompatibleKeys(loading.missing, loading.unexpected)
            labelled = zip(("missing", "unexpected"), keys, strict=True)
            if (
                problems := [f"{label} {names}" for label, names in labelled if strict and names]
                + loading.errors
            ):
                raise RuntimeError(
                    f"load_state_dict: {type(self).__name__} is unchanged: " + "; ".join(problems)
                )
            for restore in loading.postponed:
                restore()
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, before its children's. Subclasses may extend it, as in PyTorch."""
        reports = (missing_keys, unexpected_keys) if strict else ([], [])
        for restore in load_own(self, state_dict, prefix, *reports, error_msgs):
            restore()

    def extra_repr(self) -> str:
        """What `repr` shows between this module's brackets."""
        values = ((name, getattr(self, name)) for name in self._shown)
        return ", ".join(
            f"{name}={(value is not None) if name == 'bias' else value!r}" for name, value in values
        )

    def __repr__(self) -> str:
        if not (children := self._own_modules()):
            return f"{type(self).__name__}({self.extra_repr()})"
        with _shared(_printing, set()) as shown:
            if identity(self) in shown:  # a shared block is spelled out once
                return f"{type(self).__name__}(...)"
            shown.add(identity(self))
            lines = [f"({name}): {child!r}" for name, child in children]
        body = "\n".join(filter(None, [self.extra_repr(), *lines]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"
