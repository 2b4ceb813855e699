"""Helpers that model files import from here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


TUPLES = {name: _ntuple(n) for n, name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1)}
globals().update(TUPLES)


def _reverse_repeat_tuple(t: Any, n: int) -> tuple[Any, ...]:
    return tuple(x for x in reversed(t) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    for entries in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in [key for key in entries if key.startswith(prefix)]:
            entries[key.removeprefix(prefix)] = entries.pop(key)
