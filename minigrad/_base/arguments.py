"""Checking plain arguments, with errors that name the caller and the argument."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from numpy.lib.array_utils import normalize_axis_index

from minigrad._base.dtypes import Shape

# One number for every spatial axis, or one for each.
Size: TypeAlias = int | Sequence[int]


def as_integer(caller: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{caller}: {name} must be an integer, got {value!r}") from None


def as_count(caller: str, name: str, value: Any, least: int = 0) -> int:
    if (count := as_integer(caller, name, value)) < least:
        raise ValueError(f"{caller}: {name} must be at least {least}, got {value!r}")
    return count


def as_axis(caller: str, name: str, value: Any, ndim: int) -> int:
    return normalize_axis_index(as_integer(caller, name, value), ndim, caller)


def as_real(caller: str, name: str, value: Any) -> float:
    """An option as a float. A tracked tensor is refused, because it would silently never be trained."""
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise TypeError(f"{caller}: {name} gets no gradient; pass {name}.item(), or apply it with tensor ops")
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError):
            return float(value)
    raise TypeError(f"{caller}: {name} must be a number, got {value!r}")


def as_probability(caller: str, name: str, value: Any) -> float:
    # True is most likely a `training` flag in the wrong place, and would drop everything.
    if value is True or not 0 <= (p := as_real(caller, name, value)) <= 1:
        raise ValueError(f"{caller}: {name} must be a probability between 0 and 1, got {value!r}")
    return p


def check_choice(caller: str, name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices[:-1])) + " or " * (len(choices) > 1) + repr(choices[-1])
        raise ValueError(f"{caller}: {name} must be {listed}, got {value!r}")


def per_axis(caller: str, name: str, value: Size, rank: int, least: int = 1) -> Shape:
    """`value` as one integer for each of `rank` spatial axes."""
    several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    values: tuple[Any, ...] = tuple(value) if several else (value,)  # type: ignore[arg-type]
    if len(values) not in (1, rank):
        raise ValueError(f"{caller}: {name} must be one integer or {rank} of them, got {value!r}")
    return tuple([as_count(caller, name, item, least) for item in values]) * (rank // len(values))
