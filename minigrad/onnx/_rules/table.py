"""The rules, by their op."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
# Which 16-bit floats reach a rule as they are: both, float16 alone, or neither. Others come as float32.
Takes: TypeAlias = Literal["any", "float16", "wide"]


class Rule(NamedTuple):
    translate: Callable[..., Any]
    takes: Takes


RULES: dict[Any, Rule] = {}


def rule(*ops: Any, takes: Takes = "wide") -> Callable[[Function], Function]:
    """Register a rule for ops, or for functions marked `trace_as_one_step`."""

    def register(translate: Function) -> Function:
        for op in ops:
            RULES[inspect.unwrap(op)] = Rule(translate, takes)
        return translate

    return register
