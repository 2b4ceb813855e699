"""Taking back what running or loading a model changed."""

from __future__ import annotations

from typing import Any

from minigrad._core.journal import Journal
from minigrad._core.tensor import Tensor


class Undo:
    """Writes made while its `journal` is open, and any changes to the modules that it remembers."""

    def __init__(self, *roots: Any) -> None:
        self.journal = Journal()
        self._contents: list[tuple[Any, Any]] = []
        self._arrays: list[tuple[Tensor, Any, Tensor | None]] = []
        for root in roots:
            self.remember(root)

    def remember(self, root: Any) -> None:
        """Note the attributes of a module and its children, the containers among them, and their arrays."""
        containers: list[Any] = [vars(module) for module in root.modules()]
        containers += [x for held in containers for x in held.values() if type(x) in (list, dict, set)]
        self._contents += [(container, container.copy()) for container in containers]
        self._arrays += [(x, x._array, x._grad) for x in (*root.parameters(), *root.buffers())]

    def restore(self) -> None:
        self.journal.undo()
        for tensor, array, grad in reversed(self._arrays):
            if tensor._array is not array:  # its `data` was assigned
                tensor._replace(array.copy())
                tensor._grad = grad
        for container, items in reversed(self._contents):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(items)
