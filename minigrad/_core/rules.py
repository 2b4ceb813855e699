"""What a gradient rule needs to serve raw arrays, Tensors and a trace alike.

A traced rule is replayed on other values. So it never reads `raw(x)` and never branches on values, except
in an op or in an `opaque` function.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from minigrad._base.devices import is_array, is_gpu_array
from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import Array, Shape
from minigrad._base.trees import leaves, map_tree
from minigrad._core.modes import recording
from minigrad._core.op import Function, Op, op
from minigrad._core.operands import tensors_in
from minigrad._core.tensor import Tensor, metadata, raw, wrap_result
from minigrad._core.watching import is_traced, watched, watchers


def constant(x: Array) -> Array:
    """`x`, as something that higher derivatives do not go through."""
    return x.detach() if isinstance(x, Tensor) and recording.get() and x.requires_grad else x


def known_all(flags: Array, *, wait: bool = False) -> bool:
    """Whether a shortcut may count on all of `flags`. A trace may not, and a GPU is asked only to `wait`."""
    if isinstance(flags, Tensor):
        if tracing := [watcher for watcher in watchers.get() if watcher.traces_rules]:
            return len(tracing) == 1 and tracing[0].known_all(flags, wait)
        flags = flags._array
    if type(flags) is np.ndarray:
        return bool(np.count_nonzero(flags) == flags.size)  # quicker than `all` on a small array
    return (wait or not is_gpu_array(flags)) and bool(flags.all())


def behind_lead(t: Array, lead: Shape, ndim: int) -> Array:
    """A tangent with axes of size 1 after its `lead`, so that it broadcasts to `ndim` further axes."""
    if not lead or t.ndim > ndim:
        return t
    return t.reshape(lead + (1,) * (ndim + 1 - t.ndim) + t.shape[1:])


@op(amp="unchanged", pattern="elementwise")
def usually_all(mask: Array) -> Array:
    return mask.copy()


def likely_all(mask: Array) -> Array:
    """`mask`, where `known_all` may not say yes. If it is true throughout, a compiler may bet on that."""
    if (
        isinstance(mask, Tensor)
        and type(flags := metadata(mask)) is np.ndarray
        and is_traced()
        and flags.all()
    ):
        return usually_all.apply(mask)
    return mask


def _is_data(x: Any) -> bool:
    return is_array(x) or isinstance(x, np.generic)


class Opaque(Op):
    """One call of `function` on raw arrays, as an op with no gradient. Inputs go to `places` in `args`."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], places: Sequence[int]) -> None:
        super().__init__(self._flat, amp="unchanged", name=function.__name__.lstrip("_"), inputs=())
        self.function, self.places = function, places
        self.args = [None if i in places else x for i, x in enumerate(args)]

    def nested(self, arrays: Sequence[Array], options: dict[str, Any]) -> Any:
        args = self.args.copy()
        for place, array in zip(self.places, arrays, strict=True):
            args[place] = array
        return self.function(*args, **options)

    def _flat(self, *arrays: Array, **options: Any) -> Any:
        result = self.nested(arrays, options)
        return result if type(result) is np.ndarray else tuple(filter(_is_data, leaves(result)))


def run_as_one_step(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`function` of the arrays in the tensors among `args`. A tracer sees one `Opaque` op."""
    places = [i for i, x in enumerate(args) if isinstance(x, Tensor)]
    if not places:
        return function(*args, **options)
    result = None

    def run(op: Opaque, inputs: Sequence[Tensor], options: dict[str, Any]) -> tuple[Tensor, ...]:
        nonlocal result
        found = op.nested(list(map(raw, inputs)), options)
        if type(found) is np.ndarray:
            return (result := wrap_result(found),)
        result = map_tree(lambda x: wrap_result(x) if _is_data(x) else x, found)
        return tuple(tensors_in(result))

    watched("on_op", run)(Opaque(function, args, places), [args[i] for i in places], options)
    return result


def opaque(function: Function) -> Function:
    """Have a traced first-order pass run `function` on raw arrays, as one step, as it does an `overridable`.

    It may then look at values and write to its temporaries, but the structure and shapes of its result must
    not depend on values. Arrays are passed by position. Under `create_graph` it gets Tensors.
    """

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        step = one_step.get()
        return function(*args, **options) if step is None else step(function, args, options)

    return cast(Function, call)
