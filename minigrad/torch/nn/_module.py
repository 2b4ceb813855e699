"""`Module`, with PyTorch's conventions and the private names that libraries reach into."""

from __future__ import annotations

import functools
import itertools
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from minigrad._core.deferral import stateful
from minigrad._core.journal import before_change
from minigrad._core.modes import GradMode
from minigrad.torch import _dtypes
from minigrad.torch._tensor import Parameter, Tensor
from minigrad.torch.compiler import compiled_function
from minigrad.torch.nn._calling import CALL_HOOKS, Calling
from minigrad.torch.nn._state import STATE_HOOKS, State
from minigrad.torch.nn.parameter import Buffer

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _unique(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in pairs:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def _fresh() -> dict[str, Any]:
    registries: dict[str, Any] = {name: {} for name in _REGISTRIES} | {"_non_persistent_buffers_set": set()}
    return {"training": True} | registries | {name: OrderedDict() for name in CALL_HOOKS + STATE_HOOKS}


class Module(Calling, State):
    """A layer or model. Its attributes are registered, but not what is inside plain lists."""

    training: bool
    call_super_init = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(_fresh())
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments, got {[*args, *kwargs]}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_call_impl"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_fresh() | state)
        # `torch.load` gives plain dicts.
        vars(self).update(
            {name: OrderedDict(x) for name in CALL_HOOKS + STATE_HOOKS if type(x := state.get(name)) is dict}
        )

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for registry in ("_modules", "_parameters", "_buffers"):
            if name in (found := own.get(registry, ())):
                return found[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if isinstance(value, Parameter) or name in own.get("_parameters", ()):
            self._vacate(name, value, Parameter, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or name in own.get("_modules", ()):
            self._vacate(name, value, Module, "_modules")
            self._modules[name] = value
        elif name in own.get("_buffers", ()) or isinstance(value, Buffer):
            kept = (
                value.persistent
                if isinstance(value, Buffer)
                else name not in self._non_persistent_buffers_set
            )
            self.register_buffer(name, value, kept)
        else:
            super().__setattr__(name, value)

    def _vacate(self, name: str, value: Any, kind: type, registry: str) -> None:
        """Take `name` from wherever else it is, for `value` to go in `registry`."""
        self._check_member(name, value, kind)
        for other in (vars(self), *(vars(self)[each] for each in _REGISTRIES if each != registry)):
            other.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in vars(self)[registry]:
                del vars(self)[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = [*super().__dir__(), *self._parameters, *self._buffers, *self._modules]
        return [name for name in names if not name[0].isdigit()]

    def _check_member(self, name: str, value: Any, kind: type) -> None:
        if "_parameters" not in vars(self):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() call")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"cannot assign a {type(value).__name__} to {name!r}: it takes a {kind.__name__} or None"
            )

    def _enter_member(self, registry: str, name: str, value: Any, kind: type) -> None:
        self._check_member(name, value, kind)
        if not isinstance(name, str):
            raise TypeError(f"a {kind.__name__}'s name must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {kind.__name__}'s name must be nonempty and without dots, got {name!r}")
        if name not in vars(self)[registry] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        vars(self)[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._enter_member("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        if name in (buffers := vars(self).get("_buffers", {})):  # a checkpoint's second run needs the old one
            before_change(
                (id(self), name), lambda: functools.partial(buffers.update, {name: buffers.get(name)})
            )
        self._enter_member("_buffers", name, tensor, Tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        self._enter_member("_modules", name, module, Module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _unique(pair for pair in self._modules.items() if pair[1] is not None)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self, get_members_fn: Any, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        modules = (
            self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
            if recurse
            else [(prefix, self)]
        )
        pairs = (
            (_join(path, k), x)
            for path, module in modules
            for k, x in get_members_fn(module)
            if x is not None
        )
        return _unique(pairs) if remove_duplicate else pairs

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        found = functools.reduce(getattr, target.split(".") if target else (), self)
        if not isinstance(found, Module):
            raise AttributeError(f"{target!r} is not an nn.Module")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        path, _, name = target.rpartition(".")
        if not name or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: needs a name and a Module, got {target!r} and {type(module).__name__}"
            )
        if strict or hasattr(self.get_submodule(path), name):
            self.get_submodule(target)
        setattr(self.get_submodule(path), name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"{target!r} is not an nn.Parameter")
        return found

    def get_buffer(self, target: str) -> Any:
        path, _, name = target.rpartition(".")
        if name not in (buffers := self.get_submodule(path)._buffers):
            raise AttributeError(f"{target!r} is not a buffer")
        return buffers[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and placement

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with GradMode(False):
            for parameter in self._parameters.values():
                if parameter is not None and (moved := fn(parameter)) is not parameter:
                    grad, parameter.data = parameter.grad, moved
                    parameter.grad = None if grad is None else fn(grad)
        for name, buffer in self._buffers.items():
            if isinstance(buffer, Buffer):  # which keeps its class, since it may be a lazy one
                buffer.data = fn(buffer)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        layout = kwargs.pop("memory_format", None)
        device, dtype = kwargs.pop("device", None), kwargs.pop("dtype", None)
        for target in (*args, kwargs.pop("tensor", None)):
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, _dtypes.dtype) or target is float:
                dtype = target
            elif not isinstance(target, bool | None):
                device = target
        if isinstance(dtype, _dtypes.dtype) and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"to: a module's dtype must be a float or complex one, got {dtype}")

        def convert(x: Tensor) -> Any:
            kind = dtype if x.dtype.is_floating_point or x.dtype.is_complex else None
            return x.to(
                device=device, dtype=kind, memory_format=layout if x.ndim in (4, 5) else None, **kwargs
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        return self._apply(lambda x: x.new_empty(x.shape, device=device), recurse)

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda x: x.cuda(device))

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: x.type(dst_type))

    def _cast_floats(self, name: str) -> Self:
        return self._apply(lambda x: x.to(_dtypes.BY_NAME[name]) if x.dtype.is_floating_point else x)

    def float(self) -> Self:
        return self._cast_floats("float32")

    def double(self) -> Self:
        return self._cast_floats("float64")

    def half(self) -> Self:
        return self._cast_floats("float16")

    def bfloat16(self) -> Self:
        return self._cast_floats("bfloat16")

    def _optimized(self, call: Callable[..., Any]) -> Module:
        """What `torch.compile` returns."""
        return OptimizedModule(self, call)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ""

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        own, children = self.extra_repr().splitlines(), self._child_lines()
        if len(own) < 2 and not children:
            return f"{self._get_name()}({''.join(own)})"
        body = textwrap.indent("\n".join(itertools.chain(own, children)), "  ")
        return f"{self._get_name()}(\n{body}\n)"


@stateful
def clear_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if not set_to_none and (held := parameter._held_grad()) is not None and not held.is_sparse:
            held.detach_().zero_()  # in place, since the program has it
        else:
            parameter.native._clear_grad(set_to_none)


class OptimizedModule(Module):
    """A compiled module. It reads and writes the attributes of the original, `_orig_mod`, as its own."""

    def __init__(self, module: Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        vars(self)["forward"] = call
        del vars(self)["training"]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_modules" not in vars(self):
            raise AttributeError(name)
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod" or name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {"module": self._orig_mod}

    def __setstate__(self, state: dict[str, Any]) -> None:
        OptimizedModule.__init__(self, state["module"], compiled_function(state["module"]))
