"""Python's numbers as carries and operands: 0-d tensors that still take the dtype of what they meet.

So `scan(f, 0.0, xs)` sums float32 in float32, and a counter or a time does not widen the state beside it.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from minigrad._base.devices import CPU
from minigrad._base.dtypes import DType
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor
from minigrad._core.watching import Watcher, watchers
from minigrad._graph.control.ops import Control
from minigrad._ops import asarray

NUMBERS = (int, float, complex)
# The dtypes that Python's numbers have when they meet nothing, and so cannot widen.
_WIDEST = tuple(map(np.dtype, (bool, *NUMBERS)))


def promoted(weak: DType, other: DType) -> DType:
    """The dtype of a Python number, held as `weak`, combined with an array of the `other` dtype."""
    if other.kind == "V" and weak.kind != "c":  # bfloat16
        return other
    return np.result_type(other, weak.type(0).item())


class Weak(Watcher):
    """Knows which tensors stand for Python's numbers, and casts them as NumPy would the numbers."""

    rank: ClassVar[int] = -20

    def __init__(self) -> None:
        self.tensors: dict[int, weakref.ref[Tensor]] = {}  # by id, for as long as each lives
        # Whether any operand so far had a dtype or a device that a weak one would have to follow.
        self.needed = False

    def add(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            self.tensors[id(x)] = weakref.ref(x, functools.partial(self.tensors.pop, id(x)))

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        self.needed = self.needed or any(map(_is_narrow, inputs))
        if self.tensors.keys().isdisjoint(map(id, inputs)) or isinstance(op, Control):
            return proceed(op, inputs, options)
        strong = [x for x in inputs if hasattr(x, "dtype") and id(x) not in self.tensors]
        numeric = [x.dtype for x in strong if x.dtype != bool]
        casts = numeric and op.pattern == "elementwise" and op.forward is not np.ldexp
        device = next((x.device for x in strong if isinstance(x, Tensor)), None)

        def follow(x: Any) -> Any:
            if id(x) not in self.tensors or not (casts or device):
                return x
            return asarray(x, promoted(x.dtype, np.result_type(*numeric)) if casts else None, device=device)

        results = proceed(op, tuple(map(follow, inputs)), options)
        if not numeric and op.pattern in ("elementwise", "moves") and options.get("dtype") is None:
            self.add(x for x in results if not x.shape and x.dtype in _WIDEST[1:])
        return results


def _is_narrow(x: Any) -> bool:
    return getattr(x, "dtype", bool) not in _WIDEST or (isinstance(x, Tensor) and x.device != CPU)


def current() -> Weak | None:
    return next((watcher for watcher in watchers.get() if isinstance(watcher, Weak)), None)


def are_weak(values: Sequence[Any]) -> list[bool]:
    known = weak.tensors if watchers.get() and (weak := current()) else ()
    return [type(x) in NUMBERS or id(x) in known for x in values]
