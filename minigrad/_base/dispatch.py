"""One table of fast kernels. Each overrides a plain reference, which runs whenever no kernel applies.

`MINIGRAD_KERNELS=0` turns the overrides off. `MINIGRAD_CHECK=1` runs both and compares them.
"""

from __future__ import annotations

import functools
import importlib
import logging  # noqa: F401  (imports may log, so a fork must take `loading` before the logging lock)
import math
import operator
import os
import threading
from collections.abc import Callable, Collection, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy import ndarray

from minigrad._base.caches import BoundedCache
from minigrad._base.comparing import Call as Call
from minigrad._base.comparing import compare
from minigrad._base.devices import is_array
from minigrad._base.dtypes import Array, DType
from minigrad._base.interrupts import setting, uninterrupted
from minigrad._base.warn_once import warn_once

Reference = TypeVar("Reference", bound=Callable[..., Any])
Postponed = tuple[
    Callable[..., Any], tuple[Any, ...], dict[str, Any]
]  # a function, its lists and its options


class Placeholder:
    """An array in a formula that is being traced. A function with a CPU kernel refuses it."""

    __slots__ = ()


class Settings(NamedTuple):
    kernels: bool
    check: bool
    any_size: bool = False  # ignore `min_size`, so that small tests reach the kernels
    log: list[Call] | None = None
    cudnn: tuple[tuple[str, Any], ...] = ()  # what the blocks of `backends.cudnn.flags` have changed


class Override(NamedTuple):
    device: str
    target: str
    dtypes: Collection[DType]
    min_size: int
    max_size: float
    refuses: Callable[..., str | None] | None
    reads_values: bool


def _switch(variable: str, default: bool) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in ("", "0", "1", "false", "true", "off", "on"):
        raise ValueError(f"{variable} must be 0 or 1, got {value!r}")
    return value in ("1", "true", "on") if value else default


_FROM_ENVIRONMENT = Settings(_switch("MINIGRAD_KERNELS", True), _switch("MINIGRAD_CHECK", False))
_settings = ContextVar("minigrad.dispatch", default=_FROM_ENVIRONMENT)
# Set while a first-order backward pass is traced. It runs a function of arrays on Tensors, as one step.
one_step: ContextVar[Callable[..., Any] | None] = ContextVar("minigrad.one_step", default=None)
# Set while updates of lists of arrays are only to be listed, so that a CUDA graph can launch them.
postponed: ContextVar[list[Postponed] | None] = ContextVar("minigrad.postponed", default=None)
table: dict[str, list[Override]] = {}
references: dict[str, Callable[..., Any]] = {}
planned: set[str] = set()  # the names that are `specialized`
# Each gives the state of further switches that a GPU kernel's `refuses` reads.
gpu_switches: list[Callable[[], Hashable]] = []
# Each is called before one of those changes for the whole process, for work that was put off until now.
before_switching: list[Callable[[], None]] = []
# The target that each signature got, or "" for the reference, or the function that was made for it.
# Clear it when a kernel is withdrawn.
choices: BoundedCache[Any] = BoundedCache()
_dispatchers: dict[Callable[..., Any], str] = {}
# The least `min_size` of each name's CPU kernels. Smaller calls need no signature.
_smallest: dict[str, float] = {}


def settings(**changes: Any) -> setting:
    """Change fields of `Settings` for this thread or task."""
    return setting(_settings, _settings.get()._replace(**changes))


current = _settings.get


def announce_switch() -> None:
    for function in before_switching:
        function()


def register(
    name: str,
    device: str,
    target: str,
    *,
    dtypes: Collection[DType],
    min_size: int = 0,
    max_size: float = math.inf,
    refuses: Callable[..., str | None] | None = None,
    reads_values: bool = False,
) -> None:
    """Use `target` ("module:function", imported on first use) in place of the reference `name`.

    It applies when the first argument is on a `device` of this type, has one of `dtypes`, and the largest
    argument has from `min_size` to `max_size` elements. `refuses` sees the call's arguments and may give a
    reason to decline. It is asked once for each signature, or every time if it `reads_values`.
    """
    table.setdefault(name, []).append(
        Override(device, target, dtypes, min_size, max_size, refuses, reads_values)
    )
    if device == "cpu":
        _smallest[name] = min(min_size, _smallest.get(name, math.inf))
    choices.clear()


def overridable(reference: Reference) -> Reference:
    """Route calls through the table under the function's name: arrays by position, options by keyword.

    Tensors get the reference, which is how a fused gradient is differentiated again. In a traced first-order
    pass the call is one step instead, so that a replay reaches the kernels.
    """
    name = reference.__name__.lstrip("_")
    references[name] = reference

    @functools.wraps(reference)
    def dispatch(*arrays: Any, **options: Any) -> Any:
        first, current, size = arrays[0], _settings.get(), 0
        if name not in table or not (type(first) is ndarray or is_array(first)):
            if (step := one_step.get()) is not None and any(hasattr(x, "_node") for x in arrays):
                return step(dispatch, arrays, options)
            if isinstance(first, Placeholder) and name in _smallest:
                raise TypeError(f"{name} has a kernel of its own")
            return reference(*arrays, **options)
        for array in arrays:
            if array is not None and array.size > size:
                size = array.size
        if current.log is not None:
            target = _choose(name, arrays, first, size, options, current)
        elif type(first) is ndarray and size < _smallest.get(name, math.inf) and not current.any_size:
            return reference(*arrays, **options)
        elif type(first) is ndarray and (found := _prepare_once(name, arrays, options, current)):
            return found[0](*arrays) if found[1] else found[0](*arrays, **options)
        else:
            target = _choose_once(name, arrays, size, options, current)
        if not target or (kernel := _load(target)) is None:
            return reference(*arrays, **options)
        result = kernel(*arrays, **options)
        if current.check:
            compare(Call(name, target, ()), result, _plainly(reference, arrays, options))
        return result

    _dispatchers[dispatch] = name
    return cast(Reference, dispatch)


def prepares(function: Callable[..., Any]) -> Callable[[Reference], Reference]:
    """Give a CPU kernel, or an op's forward function, a way to make its choices once for each signature.

    That takes the call's arguments, all aligned, and returns a function of the arrays alone, or None. It must
    keep none of the arrays.
    """

    def register(prepare: Reference) -> Reference:
        function.prepare = prepare  # type: ignore[attr-defined]
        return prepare

    return register


def resolve(function: Callable[..., Any], *arrays: Any, **options: Any) -> Callable[..., Any]:
    """`function` with these options, for every call with these settings and arrays laid out as these are."""
    current, name, prepared = _settings.get(), _dispatchers.get(function, ""), None
    if current.log is None and type(arrays[0]) is ndarray:
        if name in table and (found := _prepare_once(name, arrays, options, current)):
            function, prepared = found[0], found[0] if found[1] else None
        else:
            prepared = _prepare(function, arrays, options)
    return prepared or (functools.partial(function, **options) if options else function)


def _prepare(function: Any, arrays: tuple[Any, ...], options: dict[str, Any]) -> Callable[..., Any] | None:
    if hasattr(function, "prepare") and all(x is None or x.flags.aligned for x in arrays):
        return function.prepare(*arrays, **options)  # type: ignore[no-any-return]
    return None


def _prepare_once(name: str, arrays: tuple[Any, ...], options: dict[str, Any], current: Settings) -> Any:
    """The function for this signature and whether it knows the options, or () for an unusual call."""
    signature: list[Any] = [name, current, *options.items()]
    for x in options.values():
        if isinstance(x, float) and not x:  # -0.0 equals 0.0
            signature.append(repr(x))
    for x in arrays:
        if type(x) is ndarray:
            signature += x.dtype, x.shape, x.strides, x.flags.aligned
        elif x is None:
            signature.append(x)
        else:
            return ()
    try:
        return choices[key := tuple(signature)]
    except TypeError:  # an option is an array
        return ()
    except KeyError:
        pass
    if current.check or any(each.reads_values for each in table[name] if each.device == "cpu"):
        return choices.add(key, ())
    size = max([x.size for x in arrays if x is not None])
    target = _choose(name, arrays, arrays[0], size, options, current)
    function = (_load(target) if target else None) or references[name]
    prepared = _prepare(function, arrays, options)
    return choices.add(key, (prepared or function, prepared is not None))


def multi_tensor(reference: Reference) -> Reference:
    """`overridable` for a function of lists of arrays, which it may change in place.

    The lists are equally long, and each has one dtype and device. The first is not empty, and its total size
    is what `min_size` sees. The other positional arguments may also be None, or single arrays that are read.
    """
    name = reference.__name__.lstrip("_")
    references[name] = reference

    @functools.wraps(reference)
    def dispatch(*lists: Any, **options: Any) -> Any:
        current, size = _settings.get(), sum([array.size for array in lists[0]])
        target = name in table and _choose(name, lists, lists[0][0], size, options, current)
        kernel = _load(target) if target else None
        if (later := postponed.get()) is not None:
            return later.append((kernel or reference, lists, options))
        if kernel is None:
            return reference(*lists, **options)
        if not current.check:
            return kernel(*lists, **options)
        copies = tuple(
            [x.copy(order="K") for x in each] if isinstance(each, list) else each for each in lists
        )
        result, call = kernel(*lists, **options), Call(name, str(target), ())
        if (expected := _plainly(reference, copies, options)) is not None:
            compare(call, result, expected)
        for changed, copied in zip(lists, copies, strict=True):
            if isinstance(changed, list):
                compare(call, tuple(changed), tuple(copied))
        return result

    return cast(Reference, dispatch)


def specialized(reference: Reference) -> Reference:
    """`overridable` for NumPy arrays and numbers, with a kernel that plans once for each signature.

    That kernel takes the call's arguments, and returns a function of the positional ones, or None to decline.
    Numbers are part of the signature. A reference that returns None writes to its first argument.
    """
    name = reference.__name__.lstrip("_")
    references[name] = reference
    planned.add(name)

    def plan(operands: tuple[Any, ...], options: dict[str, Any], current: Settings) -> Callable[..., Any]:
        arrays, plain = [x for x in operands if type(x) is ndarray], functools.partial(reference, **options)
        largest = max(arrays, key=np.size)
        target = _choose(name, operands, largest, largest.size, options, current)
        if not target or not all(x.flags.aligned for x in arrays) or (kernel := _load(target)) is None:
            return plain
        run = kernel(*operands, **options) or plain
        return functools.partial(_checked, Call(name, target, ()), run, plain) if current.check else run

    @functools.wraps(reference)
    def dispatch(*operands: Any, **options: Any) -> Any:
        signature = [name, current := _settings.get(), *options.values()]
        if current.log is not None:
            return plan(operands, options, current)(*operands)
        for x in operands:
            if type(x) is ndarray:
                signature += x.dtype, x.shape, x.strides, x.flags.aligned
            else:
                signature += type(x), x or repr(x)  # -0.0 equals 0.0
        if (run := choices.get(key := tuple(signature))) is None:
            run = choices.add(key, plan(operands, options, current))
        return run(*operands)

    prepares(dispatch)(lambda *operands, **options: plan(operands, options, _settings.get()))
    return cast(Reference, dispatch)


def _checked(call: Call, run: Callable[..., Any], plain: Callable[..., Any], *operands: Any) -> Any:
    first = operands[0]
    spare = first.copy(order="K") if type(first) is ndarray else first
    if (expected := _plainly(plain, (spare, *operands[1:]), {})) is None:
        run(*operands)
        return compare(call, first, spare)
    compare(call, result := run(*operands), expected)
    return result


def _plainly(reference: Callable[..., Any], arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
    with settings(kernels=False, log=None), np.errstate(all="ignore"):
        return reference(*arrays, **options)


def note(call: Call) -> None:
    if (log := _settings.get().log) is not None:
        log.append(call)


def sparse_kernel(name: str) -> tuple[Call, Callable[..., Any], bool] | None:
    """The kernel for sparse operands of `name`, if one is on, and whether to check it."""
    current = _settings.get()
    for override in table.get(name, ()) if current.kernels else ():
        if override.device == "sparse" and (kernel := _load(override.target)) is not None:
            return Call(name, override.target, ()), kernel, current.check
    return None


def _choose_once(
    name: str, arrays: tuple[Any, ...], size: int, options: dict[str, Any], current: Settings
) -> str:
    """`_choose`, for each signature: the settings, the options, and the arrays without their values."""
    signature: list[Any] = [name, current, *options.items()]
    for x in arrays:
        signature.append(x if x is None else (type(x), x.dtype, x.shape, x.strides))
    if on_host := isinstance(first := arrays[0], ndarray):
        signature.append(first.flags.aligned)
    else:
        signature += first.data.device_id, *map(operator.call, gpu_switches)
    try:
        return choices[key := tuple(signature)]  # type: ignore[no-any-return]
    except KeyError:
        lasting = not any(o.reads_values and (o.device == "cpu") == on_host for o in table[name])
    except TypeError:  # an option is an array
        lasting = False
    target = _choose(name, arrays, first, size, options, current)
    return choices.add(key, target) if lasting else target


def _choose(
    name: str, arrays: tuple[Any, ...], first: Array, size: int, options: dict[str, Any], current: Settings
) -> str:
    """The target of the first kernel that takes this call, or "". Only a log gets the reasons."""
    log, device = current.log, "cpu" if isinstance(first, np.ndarray) else "cuda"
    refusals: tuple[str, ...] = () if current.kernels else ("kernels are turned off",)
    for override in table[name] if current.kernels else ():
        if override.device != device or size > override.max_size:
            continue
        if first.dtype not in override.dtypes:
            refusals += () if log is None else (f"no kernel for {first.dtype}",)
        elif size < override.min_size and not current.any_size:
            refusals += () if log is None else (f"fewer than {override.min_size} elements",)
        elif override.refuses and (reason := override.refuses(*arrays, **options)):
            refusals += (reason,)
        elif _load(override.target) is None:
            refusals += (f"{override.target} did not import",)
        else:
            if log is not None:
                note(Call(name, override.target, refusals))
            return override.target
    if log is not None:
        note(Call(name, None, refusals or (f"no kernel for {device}",)))
    return ""


class _Loading:
    """Held while a kernel is imported or compiled.

    A child forked midway would wait forever for that to finish, and Ctrl-C would leave a module half set up.
    """

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        self._blocks: list[uninterrupted] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )

    def __enter__(self) -> None:
        block = uninterrupted()
        block.__enter__()
        self._lock.acquire()
        self._blocks.append(block)

    def __exit__(self, *exception: object) -> None:
        block = self._blocks.pop()
        self._lock.release()
        block.__exit__()


loading = _Loading()


@functools.cache
def _load(target: str) -> Callable[..., Any] | None:
    module, function = target.split(":")
    try:
        with loading:
            return cast(Callable[..., Any], getattr(importlib.import_module(module), function))
    except ImportError as error:
        message = f"minigrad is using its slower reference code, because a kernel did not import: {error}"
        warn_once(message, RuntimeWarning)
        return None
