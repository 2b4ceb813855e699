"""Noticing that a body drew from a generator that is not ours, since a trace would freeze the draw."""

from __future__ import annotations

import contextlib
import inspect
import random
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from minigrad._base.trees import leaves


class ForeignRandom:
    """Python's and NumPy's global generators, and those that `function` names or that its objects hold."""

    def __init__(self, function: Any) -> None:
        named = [function, bound := getattr(function, "__self__", None), type(bound)]
        if isinstance(function := inspect.unwrap(getattr(function, "__func__", function)), FunctionType):
            named += map(function.__globals__.get, function.__code__.co_names)
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is not assigned yet
                    named.append(cell.cell_contents)
        owners = [x for x in named if not isinstance(x, ModuleType)]
        named += [x for owner in owners for x in getattr(owner, "__dict__", {}).values()]
        self.python: list[Any] = [random, *(x for x in named if type(x) is random.Random)]
        self.numpy: list[Any] = [np.random.get_bit_generator()]  # type: ignore[attr-defined]
        self.numpy += [x.bit_generator for x in named if type(x) is np.random.Generator]
        self.numpy += [x._bit_generator for x in named if type(x) is np.random.RandomState]
        self.before = self._states()

    def _states(self) -> tuple[list[Any], list[Any]]:
        return [x.getstate() for x in self.python], [x.state for x in self.numpy]

    def moved(self) -> bool:
        (python, numpy), (old_python, old_numpy) = self._states(), self.before
        return python != old_python or _comparable(numpy) != _comparable(old_numpy)

    def restore(self) -> None:
        for x, state in zip(self.python, self.before[0], strict=True):
            x.setstate(state)
        for x, state in zip(self.numpy, self.before[1], strict=True):
            x.state = state


def _comparable(states: list[Any]) -> list[Any]:
    return [x.tobytes() if isinstance(x, np.ndarray) else x for x in leaves(states)]
