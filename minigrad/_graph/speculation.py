"""Running a function on stand-in values to learn its forms. The values must not matter, nor leave a mark."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from minigrad._base.devices import CPU, activate, move
from minigrad._base.dtypes import Array
from minigrad._base.trees import leaves, map_tree
from minigrad._core.checks import Check
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import Watcher, announce

_VALUE_ERRORS = (ValueError, IndexError, ArithmeticError, RuntimeError)


class Speculation(Watcher):
    """Gives every op a result of the right form. One that refuses its values gets harmless ones instead."""

    rank: ClassVar[int] = 100

    def __init__(self) -> None:
        self.guesses = 0  # how many results did not come from the inputs' values

    def on_op(
        self, proceed: Callable[..., Any], op: Op, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if hasattr(op, "bodies"):  # a loop may never end on these values
            if op.draws:
                announce("draw")
            self.guesses += 1
            return op.execute(inputs, [], options, op.zeros)  # type: ignore[attr-defined]
        if isinstance(op, Check):
            with activate(inputs[0].device):
                return op.execute(inputs, [], options, lambda **_: metadata(inputs[0]).copy())
        # A GPU reports a bad value later, when it is too late to take it back.
        late = op.checks and any(isinstance(x, Tensor) and x.device != CPU for x in inputs)
        return self.attempt(lambda given: proceed(op, given, options), tuple(inputs), (), late)

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # The first tensor may be a destination, so only indices are replaced.
        tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
        spared = [x for i, x in enumerate(tensors) if i == 0 or x.dtype.kind not in "iu"]
        return self.attempt(lambda given: proceed(function, given, kwargs), args, spared, False)

    def attempt(self, work: Callable[[Any], Any], args: Any, spared: Sequence[Tensor], skip: bool) -> Any:
        """`work(args)`, with other values for the tensors not `spared` if it fails, or at once if `skip`."""
        first = None
        for given in self._candidates(args, set(map(id, spared)), skip):
            try:
                return work(given)
            except _VALUE_ERRORS as error:
                first = first or error
        assert first is not None
        raise first  # the forms are at fault

    def _candidates(self, args: Any, spared: set[int], skip: bool) -> Iterator[Any]:
        if not skip:
            yield args
        self.guesses += 1
        for fill in (_identity, _increasing):
            yield map_tree(functools.partial(_filled, fill, spared), args)


def _filled(fill: Callable[[Tensor], Array], spared: set[int], x: Any) -> Any:
    """A tensor with other values, in the place of `x` on the tape."""
    if not isinstance(x, Tensor) or x.dtype == bool or id(x) in spared:
        return x
    return wrap(move(np.array(np.broadcast_to(fill(x), x.shape), x.dtype), x.device), x._current_node())


def _identity(x: Tensor) -> Array:
    """Valid as an index, a label, a scale, or a matrix to factor."""
    return 0 if x.dtype.kind in "iu" else np.eye(x.shape[-2], x.shape[-1]) if x.ndim > 1 else 1


def _increasing(x: Tensor) -> Array:
    """Valid as a count, as edges, or as probabilities."""
    ranks = np.arange(1, x.shape[-1] + 1) if x.ndim else np.array(1)
    return ranks if x.dtype.kind in "iu" else ranks / ranks.sum()
