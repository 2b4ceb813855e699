"""Helpers that model files import from here."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from minigrad.torch.nn import functional
from minigrad.torch.nn._containers import ModuleList


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _get_clones(module: Any, N: int) -> ModuleList:
    return ModuleList([copy.deepcopy(module) for _ in range(N)])


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation should be relu or gelu, got {activation!r}")
    return getattr(functional, activation)


def _reverse_repeat_tuple(t: Any, n: int) -> tuple[Any, ...]:
    return tuple(x for x in reversed(t) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    for entries in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in [key for key in entries if key.startswith(prefix)]:
            entries[key.removeprefix(prefix)] = entries.pop(key)
