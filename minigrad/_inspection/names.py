"""What to call the modules and parameters that the tape knows only by reference."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from minigrad._core.tape import ModuleCall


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


class Names:
    """Lists each module's members once. It holds the modules, so keep it only while writing a report."""

    def __init__(self) -> None:
        self._members: dict[int, tuple[Any, dict[int, str]]] = {}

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
        return ".".join(self.local(step) or step[1].__name__ for step in lineage(call))
