"""Switches for the whole process."""

from __future__ import annotations

from typing import Any

import minigrad as mg

_chosen: dict[str, Any] = {"precision": "highest", "deterministic": False}


def set_float32_matmul_precision(precision: str) -> None:
    """Permit float32 products to be less precise. They stay at the highest, which every setting allows."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"the precision must be 'highest', 'high' or 'medium', got {precision!r}")
    _chosen["precision"] = precision


def get_float32_matmul_precision() -> str:
    return str(_chosen["precision"])


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Choose only those of cuDNN's algorithms that give the same bits on every run. The CPU's always do."""
    _chosen["deterministic"] = mg.backends.cudnn.deterministic = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    return bool(_chosen["deterministic"])


def set_num_interop_threads(count: int, /) -> None:
    """A limit on how many ops run at once. Here that is always one."""


def set_flush_denormal(mode: bool, /) -> bool:
    """False, which is PyTorch's answer where subnormal numbers cannot be flushed to zero."""
    return False
