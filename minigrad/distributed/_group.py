"""What the rest of the package needs from a group of processes, and the group of one."""

from __future__ import annotations

from typing import Any

from minigrad._base.dtypes import Array


class Transfer:
    """A sum that is under way. This one is already done."""

    def poll(self) -> None:
        """Let it make progress, without waiting."""

    def wait(self) -> None:
        """Return once the array may be read."""


class Group:
    """One process on its own. Arrays are contiguous vectors, which these methods may overwrite."""

    rank, size, local_rank = 0, 1, 0

    def agree_on(self, call: str) -> None:
        """Wait for every rank, and raise on all unless all describe the same `call`. Precedes any data."""

    def start_sum(self, values: Array) -> Transfer:
        """Replace `values` by their sum over the ranks. They are real, and at least 32 bits wide."""
        return Transfer()

    def broadcast(self, data: Array, source: int) -> None:
        """Replace the bytes `data` by those of rank `source`."""

    def gather(self, data: Array) -> Array:
        """Every rank's bytes, a row for each."""
        return data[None]

    def gather_objects(self, value: Any) -> list[Any]:
        return [value]
