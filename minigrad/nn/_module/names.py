"""What to call the modules and parameters that the tape knows only by reference."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from minigrad._core.tape import ModuleCall, module_call


def lineage(call: ModuleCall | None) -> list[ModuleCall]:
    """From the outermost call to this one."""
    calls = []
    while call is not None:
        calls.append(call)
        call = call[2]
    return calls[::-1]


def _identity(member: Any) -> int:
    """A wrapped module shares its attributes with the original, and goes by the same name."""
    return id(getattr(member, "__dict__", member))


class Scope(NamedTuple):
    """A module under its dotted name, which starts with the class of the outermost module called."""

    path: str
    parent: Scope | None

    def lineage(self) -> list[Scope]:
        """From the outermost scope to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]


class Names:
    """Lists each module's members once. It holds what it has named, so keep it only for one report."""

    def __init__(self) -> None:
        self._members: dict[int, tuple[Any, dict[int, str]]] = {}
        self._calls: dict[int, tuple[ModuleCall, Scope]] = {}
        self._paths: dict[int, tuple[Any, str]] = {}
        self._roots: dict[str, int] = {}

    def find(self, member: Any, calls: Iterable[ModuleCall]) -> str | None:
        """The dotted name of a module, parameter or buffer in the first of `calls` whose module has it."""
        for call in calls:
            if (owner := call[0]()) is None:
                continue
            if id(owner) not in self._members:
                pairs = (*owner.named_modules(), *owner.named_parameters(), *owner.named_buffers())
                self._members[id(owner)] = owner, {_identity(value): name for name, value in pairs}
            if name := self._members[id(owner)][1].get(_identity(member)):
                return name
        return None

    def local(self, call: ModuleCall) -> str | None:
        """The module's name in its caller. It has none if it is outermost, made on the spot or gone."""
        return self.find(call[0](), reversed(lineage(call[2])))

    def path(self, call: ModuleCall) -> str:
        """As `ResNet18.layer1.0.conv1`."""
        return self._scope(call).path

    def current_scope(self) -> Scope | None:
        return self.scope(module_call.get())

    def scope(self, call: ModuleCall | None) -> Scope | None:
        return None if call is None else self._scope(call)

    def _scope(self, call: ModuleCall) -> Scope:
        if id(call) not in self._calls:
            parent = self.scope(call[2])
            self._calls[id(call)] = call, Scope(self._path(call[0](), call[1].__name__, parent), parent)
        return self._calls[id(call)][1]

    def _path(self, module: Any, kind: str, parent: Scope | None) -> str:
        if module is not None and _identity(module) in self._paths:
            return self._paths[_identity(module)][1]
        if parent is not None:  # made on the spot, or held where its parent cannot list it
            root = f"{parent.path}.{kind}"
        else:
            self._roots[kind] = count = self._roots.get(kind, 0) + 1
            root = f"{kind}#{count}" if count > 1 else kind
        if module is not None:  # one that ran before the profile began may be gone
            for path, member in module.named_modules(prefix=root):
                self._paths.setdefault(_identity(member), (member, path))
        return root
