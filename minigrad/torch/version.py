"""The release of PyTorch whose behaviour this layer follows."""

from __future__ import annotations

import operator
import re
from typing import Any


def _numbers(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    return (*map(int, re.findall(r"\d+", re.split(r"[^\d.]", text)[0])), 0, 0, 0)[:3]


def _comparing(compare: Any) -> Any:
    return lambda self, other: compare(_numbers(self), _numbers(other))


class TorchVersion(str):
    """A string that compares as a version, so that "2.13" comes after "2.8"."""

    __lt__, __le__, __eq__ = map(_comparing, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparing, (operator.gt, operator.ge, operator.ne))
    __hash__ = str.__hash__


__version__ = TorchVersion("2.13.0+minigrad")
# The toolkits that PyTorch was built with. Nothing was built here.
cuda = hip = None
