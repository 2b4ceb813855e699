"""Functions that see a tensor's gradient on its way back."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Self

from minigrad._core.storage import tick


class Handle:
    """Removes a hook: call `remove`, or use the handle in a `with` block."""

    def __init__(self, hooks: dict[int, Any], hook: Callable[..., Any]) -> None:
        self._hooks, self._key = hooks, tick()
        self._twin: Handle | None = None  # of the same hook on the batch, under `vmap`
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)
        if self._twin is not None:
            self._twin.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Retainer:
    """The hook behind `retain_grad`. It holds its tensor weakly, since the tensor's node holds it."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = weakref.ref(tensor)

    def __call__(self, grad: Any) -> None:
        if (tensor := self.tensor()) is not None:
            tensor._grad = grad.copy() if tensor._grad is None else tensor._grad + grad
