"""Noticing that a body drew from a generator that is not ours, since a trace would freeze the draw."""

from __future__ import annotations

import contextlib
import inspect
import pickle
import random
from types import FunctionType
from typing import Any

import numpy as np


class ForeignRandom:
    """Python's and NumPy's global generators, and those that `function` names."""

    def __init__(self, function: Any) -> None:
        named = []
        if isinstance(function := inspect.unwrap(function), FunctionType):
            named = list(map(function.__globals__.get, function.__code__.co_names))
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is not assigned yet
                    named.append(cell.cell_contents)
        self.python: list[Any] = [random, *(x for x in named if type(x) is random.Random)]
        self.numpy: list[Any] = [np.random.get_bit_generator()]  # type: ignore[attr-defined]
        self.numpy += [x.bit_generator for x in named if type(x) is np.random.Generator]
        self.numpy += [x._bit_generator for x in named if type(x) is np.random.RandomState]
        self.before = self.states()

    def states(self) -> bytes:
        return pickle.dumps([x.getstate() for x in self.python] + [x.state for x in self.numpy])

    def restore(self) -> None:
        states = iter(pickle.loads(self.before))
        for x in self.python:
            x.setstate(next(states))
        for x in self.numpy:
            x.state = next(states)
