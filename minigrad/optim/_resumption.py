"""Lets an optimizer and its schedules be made and loaded in any order."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

Groups: TypeAlias = list[dict[str, Any]]


class Resumption:
    """What making schedules has done to an optimizer's options, since it was loaded or a schedule stepped."""

    def __init__(self, *, loaded: bool, rates: list[Any] | None = None) -> None:
        self.loaded, self.rates = loaded, rates or []  # as they were loaded
        self._before: Groups = []
        self._after: Groups = []
        # For schedules made with `last_epoch`: the rates they found, and each one's last two factors.
        self._found: list[float] = []
        self._factors: list[list[tuple[float, float]]] = []

    def note(self, groups: Groups) -> None:
        """Call before and after a schedule sets its first rates."""
        self._after = [dict(group) for group in groups]
        self._before = self._before or self._after

    def undo(self, groups: Groups) -> None:
        """Put back the options that making schedules replaced, unless the user has set them since."""
        for group, before, after in zip(groups, self._before, self._after, strict=False):
            group.update({key: old for key, old in before.items() if group.get(key) is after.get(key)})
        self._before = self._after = []

    def continued(
        self, present: list[float], initial: list[float], previous: list[float], due: list[float]
    ) -> list[float]:
        """The rates for a schedule that would by itself have gone from `initial` to `previous`, then `due`.

        The optimizer normally has its rates already, with whatever else scaled them. They are moved on only
        if they are the initial ones, or just what the schedules gave one step earlier.
        """
        if len(self._found) != len(present):
            self._found, self._factors = present, [[] for _ in present]
        rates = []
        columns = self._found, self._factors, initial, previous, due
        for found, factors, base, last, now in zip(*columns, strict=True):
            others = [math.prod(pair[i] for pair in factors) for i in (0, 1)]
            behind = found == base or math.isclose(found, last * others[0])
            rates.append(now * others[1] if behind else found)
            factors.append((last / base, now / base) if base else (1, 1))
        return rates
