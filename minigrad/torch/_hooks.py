"""What registering a hook returns."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from typing import Any, Self

_ids = itertools.count()


class RemovableHandle:
    """Takes `id` out of the dicts that it was given: call `remove`, or use it in a `with` block."""

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        self._dicts = [hooks_dict, *([extra_dict] if isinstance(extra_dict, dict) else extra_dict or ())]
        # A module that was loaded from a file has hooks from another process's count.
        self.id = next(key for key in _ids if key not in hooks_dict)

    def remove(self) -> None:
        for hooks in self._dicts:
            hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    hooks: OrderedDict[int, Any], hook: Any, prepend: bool = False, *marks: tuple[dict[int, Any], bool]
) -> RemovableHandle:
    """Register `hook`. Each of `marks` is a dict of the hooks that have an option, and whether it does."""
    handle = RemovableHandle(hooks, extra_dict=[marked for marked, _ in marks])
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for marked, wanted in marks:
        if wanted:
            marked[handle.id] = True
    return handle
