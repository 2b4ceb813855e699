"""Names for the module calls that the tape records, for the tools that report on a model."""

from __future__ import annotations

from typing import Any, NamedTuple

from minigrad._core.tape import ModuleCall, module_call
from minigrad.nn._module.wrappers import identity


class Scope(NamedTuple):
    """A module under its dotted name, which starts with the class of the outermost module called."""

    path: str
    parent: Scope | None

    def lineage(self) -> list[Scope]:
        """From the outermost scope to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]


class Scopes:
    """It holds what it has named, which keeps the ids from being reused."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[ModuleCall, Scope]] = {}
        self._paths: dict[int, tuple[Any, str]] = {}
        self._roots: dict[str, int] = {}

    def current(self) -> Scope | None:
        return self.of(module_call.get())

    def of(self, call: ModuleCall | None) -> Scope | None:
        if call is None:
            return None
        if id(call) not in self._calls:
            parent = self.of(call[2])
            self._calls[id(call)] = call, Scope(self._path(call[0](), call[1].__name__, parent), parent)
        return self._calls[id(call)][1]

    def _path(self, module: Any, kind: str, parent: Scope | None) -> str:
        if module is not None and identity(module) in self._paths:
            return self._paths[identity(module)][1]
        if parent is not None:  # made on the spot, or held where its parent cannot list it
            root = f"{parent.path}.{kind}"
        else:
            self._roots[kind] = count = self._roots.get(kind, 0) + 1
            root = f"{kind}#{count}" if count > 1 else kind
        if module is not None:  # one that ran before the profile began may be gone
            for path, member in module.named_modules(prefix=root):
                self._paths.setdefault(identity(member), (member, path))
        return root
