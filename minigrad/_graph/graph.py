"""What a trace holds: values, and the steps that made them, in the order that they ran."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigrad._base.trees import leaves, map_tree
from minigrad._core.autocast import Autocast
from minigrad._core.op import Op
from minigrad._core.tensor import Tensor, wrap


class Value:
    """One tensor of the traced run. A write changes it for the steps that come later, as it did then."""

    __slots__ = ("base", "device", "dtype", "scalar", "shape", "shares", "step", "strides", "weak")

    def __init__(self, tensor: Tensor, step: Step | None = None, base: Value | None = None) -> None:
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device
        self.strides = tensor.strides if tensor.stype == "dense" else ()
        self.scalar = tensor._storage.scalar
        self.step = step  # None for an input, a captured tensor or a constant
        self.base = base  # the value whose memory this one may share, if it is a view or an alias
        self.shares = False  # whether it did share memory with an earlier value
        self.weak = False  # whether it is one of Python's numbers, which take the dtype of what they meet

    @staticmethod
    def number(x: bool | int | float | complex) -> Value:
        """An input that is a Python number of the type of `x`, and is passed as the number itself."""
        value = Value(wrap(np.zeros((), type(x))))
        value.weak = True
        return value

    def like(self, step: Step) -> Value:
        """A value of the same form, as the one result of `step`."""
        value = copy.copy(self)
        value.step, step.results = step, (value,)
        return value

    @property
    def root(self) -> Value:
        return self.base or self

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(eq=False, slots=True)
class Step:
    """`results = function(*args, **options)`, with a `Value` wherever there was a tensor.

    For an `Op`, each of `args` is a value, a number or None, the options hold no values, and the results are
    its outputs and then its residuals. Any other function is one that `trace_as_one_step` marks, such as
    `assign` or `detach`. Its arguments may be nested, and its results are the tensors that it returned.
    """

    function: Op | Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    # The grad mode, and the arguments that the step's node sends gradients to.
    recording: bool
    tracked: frozenset[Value]
    results: tuple[Value, ...] = ()
    # The roots of the values that it wrote to.
    writes: tuple[Value, ...] = ()
    draws: bool = False
    # The values that its node saved for the rules, by the names that it saved them under.
    saved: dict[Any, Value] = field(default_factory=dict)
    # What the ops inside an opaque call ran under. For an op, the casts are steps of their own.
    autocast: Autocast | None = None
    # Where it ran, for the tracers that name steps in their errors.
    place: str = ""
    # What the user's line called, by its public name.
    caller: str = ""

    @property
    def name(self) -> str:
        return self.function.name if isinstance(self.function, Op) else self.function.__name__.lstrip("_")

    @property
    def operands(self) -> list[Value]:
        if isinstance(self.function, Op):
            return [x for x in self.args if type(x) is Value]
        return values_in((self.args, self.options))

    def rename(self, new: Callable[[Any], Any]) -> None:
        """Use `new(x)` for each argument `x`."""
        if isinstance(self.function, Op):
            self.args = tuple(map(new, self.args))
        else:
            self.args, self.options = map_tree(new, (self.args, self.options))
        self.tracked, self.writes = frozenset(map(new, self.tracked)), tuple(map(new, self.writes))
        self.saved = {name: new(x) for name, x in self.saved.items()}
        for result in self.results:
            result.base = new(result.base)

    @property
    def pure(self) -> bool:
        """Whether it only computes its results. An opaque call may also check, draw or write."""
        return isinstance(self.function, Op) and not self.draws


@dataclass(eq=False)
class Graph:
    # The distinct tensors among the arguments, in the order of `_base.trees.leaves((args, kwargs))`.
    inputs: list[Value] = field(default_factory=list)
    # Tensors that existed before the call and were not arguments: parameters, buffers and globals.
    captured: dict[Value, Tensor] = field(default_factory=dict)
    # Tensors that the function made from nothing traced, as they were when first used.
    constants: dict[Value, Tensor] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    # What the function returned, with values for its tensors.
    result: Any = None
    # Why running the steps again would not be the same as calling the function. They then stop short.
    problem: str | None = None

    @property
    def outputs(self) -> list[Value]:
        return values_in(self.result)

    def live_steps(self) -> list[Step]:
        """The steps, without the pure ones whose results nothing uses."""
        return needed(self.steps, self.outputs)


def needed(steps: Sequence[Step], outputs: Iterable[Value], known: Collection[Value] = ()) -> list[Step]:
    """The impure `steps`, and those that it takes to get `outputs` from the values that are `known`."""
    used, live = set(outputs), []
    for step in reversed(steps):
        if not step.pure or any(x in used and x not in known for x in step.results):
            used.update(step.operands)
            live.append(step)
    return live[::-1]


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in leaves(tree) if type(leaf) is Value]


def frozen(x: Any) -> Any:
    """A key that is equal only for arguments that are sure to act alike."""
    if isinstance(x, tuple | list):
        return type(x), *map(frozen, x)
    if isinstance(x, dict):
        return dict, *((frozen(name), frozen(item)) for name, item in x.items())
    if isinstance(x, slice):
        return slice, *map(frozen, (x.start, x.stop, x.step))
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    if isinstance(x, float | complex):
        return type(x), repr(x)
    return (type(x), x) if isinstance(x, Hashable) else id(x)
