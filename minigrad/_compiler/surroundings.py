"""The Python state that a traced function can be seen to depend on, and a quick test that it is unchanged.

That is all that its code names: globals, closure variables, attributes of those, and so on through the
functions and methods among them. Modules and arguments count in full, and so do objects that hold tensors.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib.util
import io
import itertools
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from minigrad._core.tensor import Tensor
from minigrad._graph.reasons import PLAIN, random_state
from minigrad.nn import Module
from minigrad.random._streams import Stream

# A longer container is data, and would take too long to check in every call.
LONGEST = 1024
# How many plain objects deep to look for what no code names.
DEEPEST = 2
_LIBRARIES = sys.stdlib_module_names | {"minigrad", "numpy", "scipy", "cupy"}
# Our own classes whose methods read numbers that change as training goes on.
_STATEFUL = ("minigrad.amp.", "minigrad.optim.")
# Methods that run without being named.
_IMPLICIT = ("__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "forward")


def _is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _is_followed(module_name: object) -> bool:
    return not _is_library(module_name) or str(module_name).startswith(_STATEFUL)


def _is_installed(module: ModuleType) -> bool:
    return _is_library(module.__name__) or "-packages" in (vars(module).get("__file__") or "")


@functools.lru_cache(1024)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and the attributes that `code` names. Strings count, for `getattr`."""
    lines = [(line.opname, line.argval) for line in dis.get_instructions(code)]
    variables = {name for kind, name in lines if kind.endswith("_GLOBAL")}
    attributes = {name for kind, name in lines if kind.endswith(("_ATTR", "_METHOD", "IMPORT_FROM"))}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            variables |= _names(constant)[0]
            attributes |= _names(constant)[1]
        elif isinstance(constant, str):
            attributes.add(constant)
    return frozenset(variables), frozenset(attributes)


@functools.lru_cache(1024)
def _imports(code: CodeType, package: str | None) -> frozenset[str]:
    """The modules that `code` imports as it runs, with their parents."""
    lines = [line for line in dis.get_instructions(code) if line.opname != "EXTENDED_ARG"]
    found = set().union(*(_imports(x, package) for x in code.co_consts if isinstance(x, CodeType)))
    for level, line in zip(lines, lines[2:], strict=False):
        if line.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                parts = importlib.util.resolve_name("." * level.argval + line.argval, package).split(".")
                found.update(itertools.accumulate(parts, "{}.{}".format))
    return frozenset(name for name in found if not _is_library(name))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class Surroundings:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.seen: dict[tuple[int, bool, int], tuple[Any, bool]] = {}
        # Live views of containers, with the lengths and the items that they had.
        self.containers: list[Any] = []
        self.lengths: list[int] = []
        self.items: list[Any] = []
        self.getters: list[Callable[[], Any]] = []
        self.variables: list[Any] = []
        # What is compared by value: the bytes of small arrays, and how many attributes an object has.
        self.measures: list[Callable[[], Any]] = []
        self.measured: list[Any] = []
        # What gives something new each time that it is used.
        self.generators: list[tuple[Any, bytes]] = []
        self.iterators: list[Any] = []
        # The attribute names in the code so far, and the attributes that wait for theirs.
        self.names = set(_IMPLICIT)
        self.unnamed: defaultdict[str, list[Callable[[], Any]]] = defaultdict(list)
        self.named: list[Callable[[], Any]] = []
        self.done: dict[tuple[int, str], Any] = {}
        for root in roots:
            self.add(root)

    def unchanged(self) -> bool:
        return (
            list(map(len, self.containers)) == self.lengths
            and all(map(operator.is_, itertools.chain.from_iterable(self.containers), self.items))
            and all(map(operator.is_, map(operator.call, self.getters), self.variables))
            and list(map(operator.call, self.measures)) == self.measured
        )

    @property
    def size(self) -> int:
        return len(self.items) + len(self.variables)

    def add(self, root: Any) -> None:
        self._add(root, True, 0)
        while self.named:
            self.getters.append(get := self.named.pop())
            self.variables.append(value := get())
            self._add(value, True, DEEPEST)
            self._add(value, False, 0)

    def _add(self, x: Any, always: bool, depth: int) -> bool:
        """Watch what is inside `x`: `always`, or else only if it leads to tensors. Say whether it does."""
        if isinstance(x, Tensor):
            self.tensors[id(x)] = x
            return True
        if isinstance(x, (*PLAIN, Stream)) and not isinstance(x, type):
            return False
        key = id(x), always, depth
        if key not in self.seen:
            self.seen[key] = x, False
            self.seen[key] = x, self._look_into(x, always, depth)
        return self.seen[key][1]

    def _look_into(self, x: Any, always: bool, depth: int) -> bool:
        if isinstance(x, FunctionType):
            self._add_function(x)
            return False
        if isinstance(x, MethodType):
            return self._add(x.__func__, True, 0) | self._add(x.__self__, always, depth)
        if isinstance(x, BuiltinMethodType) and random_state(x.__self__) is not None:
            return self._add(x.__self__, always, depth)
        if isinstance(x, functools.partial):
            return self._add((x.func, x.args, x.keywords), always, depth)
        if isinstance(x, property | functools.cached_property | staticmethod | classmethod):
            parts = tuple(getattr(x, name, None) for name in ("fget", "func", "__func__"))
            return self._add(parts, always, depth)
        if always or isinstance(x, Module):
            self._open(x)
        if isinstance(x, Module):
            if self._is_new(x, "module"):
                self._add_items(vars(x), vars(x).values(), True, 0)
            return True
        if isinstance(x, list | tuple | dict | set | deque):
            return len(x) <= LONGEST and self._add_items(
                x, x.values() if isinstance(x, dict) else x, always, depth
            )
        if depth < DEEPEST and type(getattr(x, "__dict__", None)) is dict and not isinstance(x, ModuleType):
            return self._add_items(vars(x), vars(x).values(), always, depth + 1)
        return False

    def _add_items(self, owner: Any, live: Any, always: bool, depth: int) -> bool:
        items = list(live)
        leads = sum(self._add(item, always, depth) for item in items) > 0
        if (always or leads) and not isinstance(live, tuple) and self._is_new(owner, "items"):
            self._watch_items(live, items)
        return leads

    def _watch_items(self, live: Any, items: list[Any]) -> None:
        self.containers.append(live)
        self.lengths.append(len(items))
        self.items += items

    def _is_new(self, x: Any, aspect: str) -> bool:
        """Whether this is the first time, since one object can be reached in several ways."""
        key = id(x), aspect
        return key not in self.done and self.done.setdefault(key, x) is x

    def _measure(self, measure: Callable[[], Any]) -> None:
        self.measures.append(measure)
        self.measured.append(measure())

    def _open(self, x: Any) -> None:
        """Watch the state of `x` that its items do not show, and the attributes that code names."""
        if not self._is_new(x, "attributes"):
            return
        if isinstance(x, np.ndarray):
            if x.size <= LONGEST:
                self._measure(x.tobytes)
        elif isinstance(x, ModuleType):
            self._offer({} if _is_installed(x) else vars(x))
        elif isinstance(x, type):
            self._offer(vars(x) if _is_followed(x.__module__) else {})
            for base in x.__bases__:
                self._open(base)
        elif (state := random_state(x)) is not None:
            self.generators.append((x, state))
        else:
            self._open_instance(x)

    def _open_instance(self, x: Any) -> None:
        self._open(type(x))
        if isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            self.iterators.append(x)
        if isinstance(x, dict) and len(x) <= LONGEST:
            self._watch_items(x.keys(), list(x))
        if not isinstance(x, Module) and isinstance(getattr(x, "__dict__", None), dict):
            self._measure(vars(x).__len__)
            self._offer(vars(x))
            self._add(vars(x).get("__wrapped__"), True, 0)
        for base in type(x).__mro__:
            for name, member in vars(base).items() if _is_followed(base.__module__) else ():
                if isinstance(member, MemberDescriptorType):
                    self._wait(name, functools.partial(getattr, x, name, None))

    def _offer(self, attributes: Mapping[str, Any]) -> None:
        for name in list(attributes):
            self._wait(name, functools.partial(attributes.get, name))

    def _wait(self, name: str, get: Callable[[], Any]) -> None:
        (self.named if name in self.names else self.unnamed[name]).append(get)

    def _add_function(self, function: FunctionType) -> None:
        if not self._is_new(function, "names"):
            return
        self.named += [functools.partial(_contents, cell) for cell in function.__closure__ or ()]
        scope = function.__globals__
        variables, attributes = _names(function.__code__)
        if not _is_library(scope.get("__name__")):
            self.named += [functools.partial(scope.get, name) for name in sorted(variables & scope.keys())]
            modules = sorted(_imports(function.__code__, scope.get("__package__")))
            self.named += [functools.partial(sys.modules.get, name) for name in modules]
        if _is_followed(scope.get("__name__")):
            self.names |= attributes
            for name in attributes:
                self.named += self.unnamed.pop(name, ())
        self._add((function.__defaults__, function.__kwdefaults__), True, 0)
