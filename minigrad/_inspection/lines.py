"""Reading the call stack: which of our functions the user called, and what it returns."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from minigrad._base.callers import module_of

# Where functions of tensors are made of ops, and the two places among them that run other people's code.
_COMPOSING = re.compile(r"numpy|minigrad\.(_base|_core|_ops|linalg|fft|nn|random|sparse|_inspection)\b")
_DRIVERS = ("minigrad.nn._module.hooks", "minigrad._core.backward")


@dataclass
class _Waiting:
    """A profile function, which is how Python tells of a running function's result."""

    frame: FrameType
    then: Callable[[Any], None]

    def __call__(self, frame: FrameType, event: Any, result: Any, /) -> None:
        if frame is self.frame and event == "return":
            sys.setprofile(None)
            self.then(result)


def is_waiting() -> bool:
    return isinstance(sys.getprofile(), _Waiting)


def when_our_call_returns(then: Callable[[Any], None]) -> bool:
    """Give `then` the result of the function of ours that is running, or None if that raises.

    Says False, and does nothing, if a profiler has the hook that this needs.
    """
    if sys.getprofile() is not None:
        return False
    frame = sys._getframe(1)
    while (
        (caller := frame.f_back) and _COMPOSING.match(module_of(caller)) and module_of(caller) not in _DRIVERS
    ):
        frame = caller
    sys.setprofile(_Waiting(frame, then))
    return True
