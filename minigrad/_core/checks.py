"""Checks on values, as ops, so that they are made again when a trace is replayed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad._base.dtypes import Array
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import watchers


class Check(Op):
    """Runs `test` on its inputs' arrays, to raise or to warn, and gives its first input back.

    The caller goes on with that result, which is what keeps the check among a graph's steps.
    """

    checks = True

    def __init__(self, test: Callable[..., None]) -> None:
        super().__init__(
            self._tested, amp="unchanged", name=test.__name__.lstrip("_"), inputs=("x", "others")
        )
        self.test, self.variadic, self.float_options = test, True, False
        self.gradient("x")(lambda g: g)

    def _tested(self, x: Array, *others: Any, **options: Any) -> Array:
        self.test(x, *others, **options)
        return x.copy(order="K")

    def __call__(self, x: Any, /, *others: Any, **options: Any) -> Any:
        if isinstance(x, Tensor) and watchers.get():
            return self.apply(x, *others, **options)
        self.test(raw(x), *map(raw, others), **options)
        return x
