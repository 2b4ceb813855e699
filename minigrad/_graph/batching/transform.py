"""`vmap` itself: which axes of the arguments are mapped, and where they go in the results."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from minigrad import _ops
from minigrad._base.devices import CPU, Device, activate, is_array
from minigrad._base.dtypes import DIFFERENTIABLE
from minigrad._base.trees import MismatchError, Structure, flatten
from minigrad._core.deferral import entering, transform
from minigrad._core.operands import SCALARS, as_tensor
from minigrad._core.tape import dead_end
from minigrad._core.tensor import Tensor, describe, metadata, wrap
from minigrad._graph.batching.call import Call, moved, repeated
from minigrad._graph.batching.level import EmptyLevel, Level, active_level

_PAST_THE_EXAMPLE = (
    "backward: a pass inside vmap cannot go back past a mapped argument. Use mg.grad inside the function, or "
    "call backward() on the result of vmap."
)


def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """A function that applies `fun` to each slice along an axis and stacks the results, in one call of `fun`.

    `in_axes` is the mapped axis of every argument, or a tuple with one entry for each, which may be nested
    like its argument. None passes a value to every example as it is. Keyword arguments are mapped on axis 0.
    `out_axes` says the same of the result. `axis_size` is needed only when no argument is mapped.
    """
    if not callable(fun):
        raise TypeError(f"vmap: takes a function, got {describe(fun)}")
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if type(axes) is not int and not all(map(_is_integer, flatten(axes)[0])):
            raise TypeError(f"vmap: {name} must be an integer, None, or containers of those, got {axes!r}")
    if axis_size is not None and not (_is_integer(axis_size) and axis_size >= 0):
        raise ValueError(f"vmap: axis_size must be an integer that is at least 0, got {axis_size!r}")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        return _call(fun, args, kwargs, in_axes, out_axes, axis_size)

    return mapped


def _is_integer(x: Any) -> bool:
    return isinstance(x, int | np.integer) and not isinstance(x, bool)


def _call(
    fun: Callable[..., Any], args: Any, kwargs: Any, in_axes: Any, out_axes: Any, axis_size: int | None
) -> Any:
    if not isinstance(in_axes, tuple | list):
        if in_axes is not None and not _is_integer(in_axes):
            raise ValueError(f"vmap: in_axes needs an entry for each argument; write ({in_axes!r},) for one")
        in_axes = (in_axes,) * len(args)
    if len(in_axes) != len(args):
        raise ValueError(
            f"vmap: in_axes has {len(in_axes)} entries, but the call has {len(args)} positional argument(s)"
        )
    arguments = [_Argument(i, x, axes) for i, (x, axes) in enumerate(zip(args, in_axes, strict=True))]
    arguments += [_Argument(name, x, 0) for name, x in kwargs.items()]
    size = _common_size(arguments, axis_size)
    batches = [x if size else _padded(x) for argument in arguments for x in argument.batches.values()]
    # Under `compile` the other examples are known at once: labels for their checks, and NumPy's memory.
    waits = [
        x._waiting or (x.dtype in DIFFERENTIABLE and not every_example(x)._storage.exposed) for x in batches
    ]

    def on_examples(*found: Tensor) -> Any:
        level, rest = cast(Level, active_level()), iter(found)
        examples = (next(rest) if w else example_of(level, x) for x, w in zip(batches, waits, strict=True))
        given = [argument.filled(examples) for argument in arguments]
        return fun(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    device = batches[0].device if batches else CPU
    return _mapped(on_examples, list(itertools.compress(batches, waits)), size, out_axes, device)


@transform("vmap")
def _mapped(fun: Callable[..., Any], batches: list[Tensor], size: int, out_axes: Any, device: Device) -> Any:
    level = Level(size) if size else EmptyLevel()
    try:
        with np.errstate(all="ignore") if size == 0 else contextlib.nullcontext():
            result = level.run(fun, entering(lambda: [example_of(level, x) for x in batches]), {})
        return _results(level, result, out_axes, size, device)
    finally:
        level.close()


def _match(structure: Structure, axes: Any, name: str) -> list[Any]:
    try:
        return structure.match(axes, name, prefix=True)
    except MismatchError as error:
        raise ValueError(f"vmap: {error}") from None


class _Argument:
    def __init__(self, key: int | str, value: Any, axes: Any) -> None:
        self.value, self.name = value, f"args[{key}]" if isinstance(key, int) else key
        self.batches: dict[int, Tensor] = {}  # by the leaf's position, with the mapped axis first
        if axes is None:
            return
        self.leaves, self.structure = flatten(value)
        self.axes = _match(self.structure, axes, f"in_axes[{key}]")
        for i, (leaf, axis) in enumerate(zip(self.leaves, self.axes, strict=True)):
            if axis is None:
                continue
            if not (isinstance(leaf, Tensor) or hasattr(leaf, "shape")) or not -leaf.ndim <= axis < leaf.ndim:
                fix = "None in in_axes" if isinstance(key, int) else "functools.partial"
                raise ValueError(
                    f"vmap: {self.path(i)} has no axis {axis} to map: it is {describe(leaf)}. Use {fix} for "
                    "a value that all examples share, and an array, not a list, for one that they do not."
                )
            self.batches[i] = moved(as_tensor(leaf, "vmap"), operator.index(axis), 0)

    def path(self, position: int) -> str:
        return self.structure.paths(self.name)[position]

    def filled(self, examples: Iterator[Tensor]) -> Any:
        if not self.batches:
            return self.value
        leaves = list(self.leaves)
        for i in self.batches:
            leaves[i] = next(examples)
        return self.structure.unflatten(leaves)


def _common_size(arguments: list[_Argument], axis_size: int | None) -> int:
    sizes = {batch.shape[0] for argument in arguments for batch in argument.batches.values()}
    if axis_size is not None:
        sizes.add(int(axis_size))
    if not sizes:
        raise ValueError("vmap: no argument is mapped, so the number of examples is unknown; pass axis_size")
    if len(sizes) > 1:
        found = [] if axis_size is None else [f"axis_size is {axis_size}"]
        seen = set()
        for argument in arguments:
            for i, batch in argument.batches.items():
                if (size := batch.shape[0]) not in seen:
                    seen.add(size)
                    leaf = describe(argument.leaves[i])
                    found.append(f"axis {argument.axes[i]} of {argument.path(i)} ({leaf}) has {size}")
        raise ValueError(
            f"vmap: the mapped axes must have one size, but {', and '.join(found)}. "
            "Give None in in_axes for a value that all examples share."
        )
    return sizes.pop()


def _padded(batch: Tensor) -> Tensor:
    """An empty batch with one example, which is valid as an index, a probability or a matrix to invert."""
    shape = batch.shape[1:]
    values = np.full(shape, 0.5 if batch.dtype in DIFFERENTIABLE else 0)
    if batch.dtype in DIFFERENTIABLE and len(shape) >= 2:
        values += np.eye(shape[-2], shape[-1]) / 4
    return _ops.concatenate([batch, _ops.asarray(values[None], batch.dtype, device=batch.device)])


def example_of(level: Level, batch: Tensor) -> Tensor:
    with level.outside():
        node = batch._current_node()
    with level.unseen(), activate(batch.device):
        example = wrap(batch._array[0, ...].copy(order="K"))
    example._storage.scalar = example.ndim == 0  # as in a loop, `x += 1` then leaves the batch alone
    if node is not None:
        example._node = dead_end(_PAST_THE_EXAMPLE, [node], metadata(example))
    level.add(example, batch)
    return example


def every_example(x: Tensor) -> Tensor:
    """The tensor that holds the memory of `x`, outside all calls of `vmap`."""
    while (level := x._storage.level) is not None:
        x = level.batch(x)
    return x


def _results(level: Level, result: Any, out_axes: Any, size: int, device: Device) -> Any:
    leaves, structure = flatten(result)
    found = []
    for i, (leaf, axis) in enumerate(zip(leaves, _match(structure, out_axes, "out_axes"), strict=True)):
        batched = level.holds(leaf)
        if axis is None and batched:
            raise ValueError(
                f"vmap: out_axes is None for {structure.paths('result')[i]}, which differs between examples"
            )
        if axis is not None and not (isinstance(leaf, (Tensor, *SCALARS)) or is_array(leaf)):
            raise TypeError(
                f"vmap: {structure.paths('result')[i]} is {describe(leaf)}, which cannot be stacked; "
                "return tensors in lists, tuples, dicts and dataclasses, or give it None in out_axes"
            )
        y = level.outer_form(leaf)
        if axis is not None:
            y = y if batched else repeated(as_tensor(y, "vmap", device), level.size).copy()
            if not -y.ndim <= axis < y.ndim:
                raise ValueError(
                    f"vmap: out_axes is {axis} for {structure.paths('result')[i]}, which has only "
                    f"{y.ndim} axes with the mapped one"
                )
            y = moved(y if size else y[:0], 0, operator.index(axis))
        found.append(y)
    return structure.unflatten(found)


Call.mapper = staticmethod(vmap)
