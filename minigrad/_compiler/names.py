"""The names by which users know steps. An op's own name, such as `tanh_slope`, is often not one of them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from minigrad import _ops, fft, linalg, random
from minigrad._base.callers import module_of
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor
from minigrad._graph.control.ops import Control
from minigrad._graph.graph import Step
from minigrad._ops._indexing import getitem
from minigrad._ops._ufunc import Ufunc
from minigrad.nn import functional, utils

# What users wrote, for the steps that are no ops. Those with no name are a part of the next.
_CALLS = {
    "accumulate": "backward's update of .grad", "get_grad": ".grad", "set_grad": ".grad =", "begin_write": "",
    "overwrite": "an in-place operator", "assign": "an assignment", "begin_backward": "the scaler's scale",
    "clip_norm": "clip_grad_norm_", "clip_values": "clip_grad_value_", "count_batch": "",
}  # fmt: skip


@functools.cache
def _public() -> dict[CodeType, str]:
    found = {inspect.unwrap(getitem).__code__: "indexing"}
    for home in (Tensor, random.Generator, random, fft, linalg, utils, _ops, functional):
        for name, function in vars(home).items():
            code = getattr(inspect.unwrap(function), "__code__", None)
            if name[0] != "_" and code is not None and code.co_name == name:
                found[code] = name
    return found


def caller(op: Any) -> str:
    """The outermost public function between the user's running line and `op`."""
    name = _own_name(op)
    outer: FrameType | None = sys._getframe(1)
    while outer is not None and module_of(outer).startswith(("minigrad.", "numpy.")):
        name, outer = _public().get(outer.f_code, name), outer.f_back
    return name


def _own_name(op: Any) -> str:
    name = op.name if isinstance(op, Op) else ""
    return name if isinstance(op, Ufunc | Control) or name in _public().values() else ""


def name_of(step: Step) -> str:
    """It is empty for a step that is only a part of something."""
    if step.name in _CALLS or hasattr(step.function, "stateful"):
        return _CALLS.get(step.name, step.name)
    return step.caller or _own_name(step.function)


def names_of(steps: Iterable[Step]) -> str:
    """A list of them to end a line with, such as ": exp, sum"."""
    names = ", ".join(dict.fromkeys(filter(None, map(name_of, steps))))
    return names and f": {names}"
