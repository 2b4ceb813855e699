"""Our layers are derived from the native ones, whose methods run on a view of our module.

The module keeps all state, by PyTorch's conventions. Its view is an instance of the native class that keeps
none: it converts each attribute as it is read or assigned. So whatever a program does to a layer, such as
replacing a weight or overriding `reset_parameters`, the native code sees.
"""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import minigrad as mg
from minigrad._base.devices import CPU, Device
from minigrad._base.dtypes import FLOAT32
from minigrad.torch import _devices, _dtypes
from minigrad.torch._tensor import Parameter, Tensor, wrap
from minigrad.torch._wrapping import _PLAIN, quietly, rewrap, unwrap
from minigrad.torch.nn._containers import ModuleList, Sequential
from minigrad.torch.nn._module import Module

Function = Callable[..., Any]

# Ours for each native class and function, and the other way for named tuples.
TWINS: dict[Any, Any] = {}
# The private methods that programs, or our own base classes, call and override.
_SHARED = frozenset({"__init__", "_checked", "_reset_parameters", "_sa_block", "_mha_block", "_ff_block"})
_PARAMETER_NAME = re.compile(r"(^|_)(weight|bias)(_|$)")

_get, _new = object.__getattribute__, object.__new__


def _converted(convert: Function, items: Any) -> Any:
    """A container stays the same object if its items do, so that appending to it works."""
    if isinstance(items, dict):
        changed = {key: new for key, old in items.items() if (new := convert(old)) is not old}
        items = copy.copy(items) if changed else items
        for key, new in changed.items():
            items[key] = new
        return items
    new = [convert(item) for item in items]
    if all(a is b for a, b in zip(new, items, strict=True)):
        return items
    kind = TWINS.get(type(items), type(items))
    return getattr(kind, "_make", kind)(new)


def to_native(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.native
    if isinstance(value, Module):
        return view_of(value)
    if type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value))):
        return value
    if isinstance(value, list | tuple | dict):
        return _converted(to_native, value)
    if isinstance(value, GeneratorType):
        return map(to_native, value)
    return _Callback(value) if callable(value) and not isinstance(value, type) else unwrap(value)


def to_torch(value: Any) -> Any:
    if isinstance(value, mg.Tensor):
        if not isinstance(value, mg.nn.Parameter):
            return wrap(value)
        parameter = _new(Parameter)
        parameter.native = value
        return parameter
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple | dict):
        return _converted(to_torch, value)
    if isinstance(value, _View | _Callback):
        return _get(value, "_original")
    if isinstance(value, mg.nn.Module):
        return _adopted(value)
    if isinstance(value, Device):
        return _devices.as_torch_device(value)
    return TWINS.get(value, value) if inspect.isfunction(value) else rewrap(value)


class _Callback:
    """A function of our tensors, for native code to call."""

    __slots__ = ("_original",)

    def __init__(self, function: Function) -> None:
        self._original = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        options = {key: to_torch(value) for key, value in kwargs.items()}
        return to_native(_get(self, "_original")(*map(to_torch, args), **options))


class _View:
    """The first base of a view's class. The second is the native layer."""

    __slots__ = ()
    # The native class's own private names, which our module lacks.
    _private: frozenset[str]

    def __getattribute__(self, name: str) -> Any:
        if name in type(self)._private:
            return _get(self, name)
        module = _get(self, "_original")
        if name in module._parameters:
            return None if (parameter := module._parameters[name]) is None else parameter.native
        if name == "__dict__":
            return vars(module) | to_native(module._parameters)
        return value if type(value := getattr(module, name)) in _PLAIN else to_native(value)

    def __setattr__(self, name: str, value: Any) -> None:
        _assign(_get(self, "_original"), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_get(self, "_original"), name)

    def __iter__(self) -> Any:
        return map(to_native, _get(self, "_original"))

    def __getitem__(self, key: Any) -> Any:
        return to_native(_get(self, "_original")[key])

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return view_of(copy.deepcopy(_get(self, "_original"), memo))

    __call__ = _Callback.__call__


def _assign(module: Module, name: str, value: Any) -> None:
    if value is None and _PARAMETER_NAME.search(name) and not hasattr(module, name):
        module.register_parameter(name, None)
    else:
        setattr(module, name, to_torch(value))


@functools.cache
def _view_class(native: type) -> tuple[type, Function]:
    private = {name for name in (*dir(native), *dir(_View)) if name.startswith("_")} - _SHARED - {"__dict__"}
    members = {"__slots__": ("_original",), "_private": frozenset(private)}
    kind: Any = type(native.__name__, (_View, native), members)
    return kind, kind._original.__set__


def view_of(module: Module) -> Any:
    """`module` as native code takes it."""
    kind, point = _view_class(getattr(type(module), "_native_class", mg.nn.Module))
    view: Any = _new(kind)
    point(view, module)
    return view


def _adopted(native: Any) -> Module:
    """Our module in place of a layer that a native constructor made."""
    if isinstance(native, mg.nn.ModuleList):
        return ModuleList(map(to_torch, native))
    if isinstance(native, mg.nn.Sequential):
        return Sequential(dict(zip(native._item_names, map(to_torch, native), strict=True)))
    module: Module = _new(TWINS[type(native)])
    Module.__init__(module)
    for name, value in vars(native).items():
        if name in native._buffer_names:
            module.register_buffer(name, to_torch(value), native._buffer_names[name])
        elif name != "_buffer_names":
            _assign(module, name, value)
    return module


def with_natives(function: Function) -> Function:
    """`function`, which may take modules and callbacks, as a function of ours."""

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        natives = [x.native if type(x) is Tensor else to_native(x) for x in args]
        options = {key: to_native(x) for key, x in kwargs.items()} if kwargs else kwargs
        result = quietly(function, *natives, **options)
        if len(args) > 1 and result is natives[1]:  # a layer that works in place returns its input
            return args[1]
        return wrap(result) if type(result) is mg.Tensor else to_torch(result)

    return call


def _constructor(native: Any, kind: type) -> Function:
    signature, initialize = inspect.signature(native.__init__), with_natives(native.__init__)
    placed = {"device", "dtype"} <= signature.parameters.keys()
    # The classes between are only there for `isinstance`, and for programs to build on.
    top = next(base for base in kind.__mro__ if Module in base.__bases__)

    @functools.wraps(initialize)
    def __init__(self: Module, *args: Any, **kwargs: Any) -> None:
        super(top, self).__init__()  # type: ignore[arg-type]
        if native.__init__ is object.__init__:
            if args or kwargs:
                raise TypeError(f"{native.__name__}() takes no arguments, got {[*args, *kwargs]}")
        elif placed:
            bound = signature.bind(self, *args, **kwargs)
            given = bound.arguments
            if given.get("_weight") is None:
                device, dtype = _devices.native_device(given.get("device")), _dtypes.default_float()
                given["device"] = None if device is CPU else device
                given["dtype"] = given.get("dtype") or (None if dtype == FLOAT32 else dtype)
            initialize(**given)
        else:
            initialize(self, *args, **kwargs)

    return __init__


def _member(value: Any) -> Any:
    if isinstance(value, staticmethod):
        return staticmethod(with_natives(value.__func__))
    if isinstance(value, classmethod):
        function = with_natives(value.__func__)
        return classmethod(lambda cls, *args, **kwargs: function(functools.partial(cls), *args, **kwargs))
    if isinstance(value, property):
        return property(with_natives(value.__get__))
    return with_natives(value) if inspect.isfunction(value) else value


def derive(native: Any, base: type[Module] = Module) -> Any:
    """Our class for a native layer. What `base` and its own bases below `Module` define is left to them."""
    members: dict[str, Any] = {"extra_repr": native.extra_repr}
    for each in reversed(native.__mro__[: native.__mro__.index(mg.nn.Module)]):
        members |= {k: x for k, x in vars(each).items() if (k[0] != "_" or k in _SHARED) and x is not None}
    written = {name for each in base.__mro__[: base.__mro__.index(Module)] for name in vars(each)}
    members = {name: _member(x) for name, x in members.items() if name not in written}
    members |= {"_native_class": native, "__module__": "minigrad.torch.nn", "__doc__": native.__doc__}
    kind = TWINS[native] = type(native.__name__, (base,), members)
    kind.__init__ = _constructor(native, kind)  # type: ignore[misc]
    return kind
