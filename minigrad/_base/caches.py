"""A cache for what is worked out once for each signature."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

Value = TypeVar("Value")


class BoundedCache(dict[Hashable, Value]):
    """A program's shapes may never repeat, so this starts afresh when it is full. A hit costs no Python."""

    LIMIT = 4096

    def add(self, key: Hashable, value: Value) -> Value:
        if len(self) >= self.LIMIT:
            self.clear()
        self[key] = value
        return value
