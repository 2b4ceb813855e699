"""Checking a function's arguments once for each signature.

A layer's function mostly checks shapes, promotes dtypes and works out options, and then applies an op or two.
All of that follows from its signature: the plain arguments, the tensors without their values, and the modes.
So the second call with a signature notes which ops it applied, and later calls only apply those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy import ndarray

from minigrad._base import dispatch
from minigrad._base.caches import BoundedCache
from minigrad._base.channels_last import has_channels_innermost
from minigrad._base.devices import Device, is_gpu_array
from minigrad._core import autocast
from minigrad._core.modes import recording
from minigrad._core.op import Op, explain
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import Event, Watcher, watchers, watching

Function = TypeVar("Function", bound=Callable[..., Any])

_PLAIN = frozenset({type(None), type(...), bool, int, str, type, Device})
_INT = frozenset({int})
_NUMPY_VALUES = (np.dtype, np.generic)
# A longer list is data, and not an option.
_LONGEST = 256


class _Step(NamedTuple):
    """`run(inputs, options)` takes some of a plan's values, and gives a tuple of further ones."""

    run: Callable[[Sequence[Any], dict[str, Any]], tuple[Any, ...]]
    inputs: Callable[[list[Any]], Sequence[Any]]
    options: dict[str, Any]
    results: slice
    last_uses: list[int]


class _Plan(NamedTuple):
    """Its values are the tensors among the arguments, then the `others`: constants, and room for results."""

    steps: list[tuple[Any, ...]]  # each `_Step` as a plain tuple, which unpacks faster
    others: list[Any]
    result: int
    # Where nothing is recorded, and the result is new memory on the CPU, no step needs tensors.
    on_arrays: list[tuple[Any, ...]] | None


# None for a signature that has been seen once, and () for one that can have no plan.
plans: BoundedCache[_Plan | tuple[()] | None] = BoundedCache()


def _describe(values: Iterable[Any], signature: list[Any], tensors: list[Tensor]) -> bool:
    """Add to a signature and to its tensors, and say whether `values` are of kinds that allow it."""
    for x in values:
        if (kind := type(x)) in _PLAIN:
            signature += kind, x
        elif isinstance(x, Tensor):
            if type(array := x._array) is not ndarray:
                if not is_gpu_array(array):
                    return False
                signature.append(array.data.device_id)
            untracked = (x._node if x._view is None else x._current_node()) is None
            signature += array.dtype.type, array.shape, array.strides, untracked
            tensors.append(x)
        elif kind is float or isinstance(x, _NUMPY_VALUES):
            signature += kind, x or repr(x)  # -0.0 equals 0.0
        elif isinstance(x, (tuple, list)) and len(x) <= _LONGEST:
            signature += kind, len(x)
            if not _describe(x, signature, tensors):
                return False
        elif kind is not slice or not _describe([slice, x.start, x.stop, x.step], signature, tensors):
            return False
    return True


def per_signature(function: Function) -> Function:
    """Run the Python of `function` only until a signature has a plan.

    Outside its ops, it may read raw arrays only in functions marked `trace_as_one_step`, and before it warns
    it must call `forgo_plan`. Anything else that a plan could not repeat is noticed, and means no plan.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        short_key = None
        if not (recording.get() or watchers.get()) and (settings := dispatch.current()).log is None:
            # A plan on bare arrays is found again by a shorter signature, since it ignores the tape.
            short: list[Any] = [function, settings, *kwargs]
            arrays: list[Any] = []
            for x in (*args, *kwargs.values()) if kwargs else args:
                if (kind := type(x)) in _PLAIN:
                    short += kind, x
                elif kind is tuple and _INT.issuperset(map(type, x)):
                    short.append(x)
                elif kind is float:
                    short += kind, x or repr(x)
                elif isinstance(x, Tensor) and type(array := x._array) is ndarray and array.flags.aligned:
                    short += array.dtype, array.shape, array.strides
                    arrays.append(array)
                elif not _describe((x,), short, nested := []) or nested:  # type: ignore[var-annotated]
                    break
            else:
                if (plan := dispatch.choices.get(short_key := tuple(short))) is not None:
                    return _run_on_arrays(plan, arrays)
        tensors: list[Tensor] = []
        signature = [function, recording.get(), *kwargs]
        for watcher in watchers.get():
            if not isinstance(watcher, autocast.Autocast):  # the others want to see every op
                return watcher.on_function(function, args, kwargs)
            signature.append((watcher.cpu and watcher.cpu.type, watcher.cuda and watcher.cuda.type))
        if not dispatch.current().kernels or not _describe(
            (*args, *kwargs.values()) if kwargs else args, signature, tensors
        ):
            return function(*args, **kwargs)
        if len(set(map(id, tensors))) < len(tensors):  # one tensor is several of the arguments
            ids, short_key = list(map(id, tensors)), None
            signature += map(ids.index, ids)
        if plan := plans.get(key := tuple(signature)):
            if plan.on_arrays:
                if short_key is not None:
                    dispatch.choices.add(short_key, _with_kernel(plan, arrays))
                return _run_on_arrays(plan, [x._array for x in tensors])
            values: list[Any] = tensors + plan.others
            for run, inputs, options, results, last_uses in plan.steps:
                values[results] = run(inputs(values), options)
                for position in last_uses:
                    values[position] = None
            return values[plan.result]
        if plan is None and key in plans:
            with watching(planner := _Planner(tensors)):
                result = function(*args, **kwargs)
            plans.add(key, planner.finish(result))
            return result
        plans.add(key, plan)
        return function(*args, **kwargs)

    return cast(Function, call)


def _run_on_arrays(plan: _Plan, values: list[Any]) -> Tensor:
    _, others, result, steps = plan
    values += others
    for forward, inputs, options, results, last_uses, op in steps:  # type: ignore[union-attr]
        try:
            found = forward(*inputs(values), **options) if options else forward(*inputs(values))
        except (ValueError, TypeError, IndexError) as error:
            raise explain(error, op.name, inputs(values)) from None
        values[results] = found if type(found) is tuple else (found,)
        for position in last_uses:
            values[position] = None
    return wrap(values[result])


def _with_kernel(plan: _Plan, values: list[Any]) -> _Plan:
    """`plan`, with a kernel chosen for its first step that is no view. Later layouts may vary."""
    steps, values = list(plan.on_arrays or ()), values + plan.others
    for i, (forward, inputs, options, results, *rest) in enumerate(steps):
        if not rest[-1].view:
            steps[i] = (dispatch.resolve(forward, *inputs(values), **options), inputs, {}, results, *rest)
            break
        values[results] = (forward(*inputs(values), **options),)
    return plan._replace(on_arrays=steps)


def run_prepared(prepare: Callable[..., Any], *tensors: Any, option: Any = None) -> Tensor | None:
    """A layer's shortest way under `no_grad` on the CPU. None leaves the call to its ops, and their errors.

    `prepare(option, *arrays)` is asked once for each signature. It returns None, or a function of the arrays
    that gives a new one with axes. Any of the tensors may be None.
    """
    if recording.get() or watchers.get():
        return None
    signature: list[Any] = [prepare, option, settings := dispatch.current()]
    arrays = []
    for x in tensors:
        if x is None:
            signature.append(x)
        elif isinstance(x, Tensor) and type(x := x._array) is ndarray:
            signature += x.dtype, x.shape, x.strides, x.flags.aligned
        else:
            return None
        arrays.append(x)
    if settings.log is not None:
        run = prepare(option, *arrays)
    elif (run := dispatch.choices.get(key := tuple(signature))) is None:
        run = dispatch.choices.add(key, prepare(option, *arrays) or ())
    return wrap(run(*arrays)) if run else None


def creates(function: Function) -> Function:
    """Mark a function that makes a tensor from plain arguments, so that a plan can make it afresh."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for watcher in watchers.get():
            if isinstance(watcher, _Planner):
                return watcher.on_call(lambda *_: function(*args, **kwargs), function, args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)


def forgo_plan() -> None:
    """Say that the running call does something that a plan would leave out."""
    for watcher in watchers.get():
        watcher.on_unplanned()


class _Planner(Watcher):
    """Notes the ops of one call, as autocast left them, and where each input came from."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.arguments, self.modes = len(tensors), _modes()
        self.values: list[Any] = list(tensors)  # held, so that no id is used again
        self.positions = {id(x): position for position, x in enumerate(tensors)}
        self.steps: list[_Step] = []
        self.last_uses: dict[int, _Step] = {}
        self.possible, self.inside = True, False

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return self._note(op._place, inputs, options, lambda: proceed(op, inputs, options))

    def on_call(
        self, proceed: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        run = functools.partial(_call if autocast.current() else _call_uncast, function)
        return self._note(run, args, kwargs, lambda: (proceed(function, args, kwargs),))[0]

    def on_unplanned(self) -> None:
        self.possible &= self.inside

    def on_read(self) -> None:
        forgo_plan()

    def on_event(self, event: Event, detail: Any) -> None:
        forgo_plan()

    def _note(self, run: Any, inputs: Sequence[Any], options: dict[str, Any], work: Callable[[], Any]) -> Any:
        if self.inside:
            return work()
        positions, possible = list(map(self._position, inputs)), self.possible
        self.possible, self.inside = False, True  # it stays impossible if the function catches an error
        try:
            results = work()
        finally:
            self.inside = False
        tensors_only = all(x is None or isinstance(x, Tensor) for x in results)
        self.possible = possible and tensors_only and _is_plain(options) and _modes() == self.modes
        self._add(run, positions, options, results)
        return results

    def _add(self, run: Any, inputs: list[int], options: dict[str, Any], results: Sequence[Any]) -> None:
        start, first = len(self.values), min(inputs, default=0)
        self.values += results
        self.positions.update({id(x): i for i, x in enumerate(results, start) if isinstance(x, Tensor)})
        fetch = itemgetter(*inputs) if len(inputs) > 1 else itemgetter(slice(first, first + len(inputs)))
        self.steps.append(step := _Step(run, fetch, options, slice(start, len(self.values)), []))
        self.last_uses.update(dict.fromkeys([*inputs, *range(start, len(self.values))], step))

    def _position(self, x: Any) -> int:
        if id(x) in self.positions:
            return self.positions[id(x)]
        if type(x) in (tuple, list) and (type(x) is list or not _is_plain(x)):
            self._add(functools.partial(_pack, type(x)), list(map(self._position, x)), {}, [None])
        else:
            self.possible &= _is_plain(x)  # a tensor that no step made may have come from anything
            self.values.append(x)
        return len(self.values) - 1

    def finish(self, result: Any) -> _Plan | tuple[()]:
        position = self._position(result)
        # A tensor that no step took was given as an option.
        self.possible &= all(
            self._position(x) in (position, *self.last_uses) for x in self.values[: self.arguments]
        )
        for value, step in self.last_uses.items():
            if value != position and step is not self.steps[-1]:
                step.last_uses.append(value)
        others = [None if isinstance(x, Tensor) else x for x in self.values[self.arguments :]]
        if not self.possible:
            return ()
        return _Plan(list(map(tuple, self.steps)), others, position, self._on_arrays(result))

    def _on_arrays(self, result: Any) -> list[tuple[Any, ...]] | None:
        tensors = [x for x in self.values if isinstance(x, Tensor)]
        if recording.get() or not isinstance(result, Tensor) or not all(_is_host_array(x) for x in tensors):
            return None
        if any(x._storage is result._storage for x in tensors[: self.arguments]):
            return None
        array, root = result._array, result._root()._array
        # A view loses its base here, which must make no difference to `linked_copies`.
        alike = has_channels_innermost(array) and has_channels_innermost(root)
        if root is not array and not array.flags.c_contiguous and not alike:
            return None
        values, steps = list(map(metadata, self.values)), []
        for run, inputs, options, results, last_uses in self.steps:
            if not isinstance(op := getattr(run, "__self__", None), Op) or any(
                x is None for x in self.values[results]
            ):
                return None
            arrays = inputs(values)
            if (forward := op.forward_for(arrays)) is None or any(type(x) in (tuple, list) for x in arrays):
                return None
            forward = op.forward if options else forward
            steps.append((forward, inputs, options, results, last_uses, op))
        return steps


def _is_host_array(x: Tensor) -> bool:
    return type(x._array) is ndarray and x._array.ndim > 0


def _modes() -> tuple[Any, ...]:
    """A plan runs all its steps in its caller's modes."""
    return recording.get(), np.geterr(), dispatch.current()


def _is_plain(value: Any) -> bool:
    tensors: list[Tensor] = []
    return _describe(value.values() if type(value) is dict else [value], [], tensors) and not tensors


def _call(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any]:
    return (function(*args, **kwargs),)


def _call_uncast(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any]:
    """`_call`, for one that was made with autocast off, as it is inside `amp_class`."""
    if not watchers.get():
        return (function(*args, **kwargs),)
    with watching(without=autocast.Autocast):
        return (function(*args, **kwargs),)


def _pack(kind: type, items: Sequence[Any], _: dict[str, Any]) -> tuple[Any]:
    return (kind(items),)
