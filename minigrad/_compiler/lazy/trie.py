"""The sequences of ops that a function has run, and the forms of their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import CPU, Device, activate, cupy, gpu, is_gpu_array
from minigrad._base.dtypes import Array, DType, Shape
from minigrad._compiler.parts import filled_like
from minigrad._core.tape import Node, Operation
from minigrad._core.tensor import Tensor, metadata, wrap

# From one place in a function, only this many different ops are remembered.
MOST_EDGES = 64
_INPUT = Operation("input")


class Form(NamedTuple):
    """All about a tensor but its values. Plain tuples, which are quicker to make, equal it."""

    shape: Shape
    dtype: DType
    strides: Shape
    tracked: bool
    scalar: bool
    gpu: int | None

    @property
    def device(self) -> Device:
        return CPU if self.gpu is None else gpu(self.gpu)


def form_of(x: Tensor) -> tuple[Any, ...] | None:
    """None for a tensor that no op can wait on: a sparse one, or a view that has yet to follow a write."""
    array, view = metadata(x), x._view
    if view is not None and view.recorded and view.base._node is not view.base_node:
        return None
    if type(array) is np.ndarray:
        return array.shape, array.dtype, array.strides, x._node is not None, x._storage.scalar, None
    if not is_gpu_array(array):
        return None
    return array.shape, array.dtype, array.strides, x._node is not None, x._storage.scalar, array.device.id


@functools.lru_cache(maxsize=1024)
def blank(shape: Shape, dtype: DType, index: int | None) -> Array:
    """An array of this shape, dtype and device that takes no memory."""
    with activate(CPU if index is None else gpu(index)):
        xp = np if index is None else cupy()
        return xp.broadcast_to(xp.zeros((), dtype), shape)


def stand_in(form: Form) -> Tensor:
    with activate(form.device):
        array = filled_like(np if form.gpu is None else cupy(), form, 1)
    made = wrap(array, Node(_INPUT, (), {}, {}, form.shape, form.dtype) if form.tracked else None)
    made._storage.scalar = form.scalar
    return made


class Slot(NamedTuple):
    """An operand: a result, counted from 0, or a tensor from outside, counted down from -1."""

    number: int


class Number(NamedTuple):
    """An operand that is one of Python's numbers. If it changes, it is passed as a 0-d tensor like this."""

    position: int
    dtype: DType
    device: Device


class Link:
    """One op, at the end of the sequence that its parents make. A root has none."""

    __slots__ = (
        "args", "caller", "edges", "gpu_checks", "inputs", "length", "numbers", "op", "options", "parent",
        "place", "quick", "recording", "slots", "stretches",
    )  # fmt: skip
    op: Any
    args: tuple[Any, ...]
    options: dict[str, Any]
    recording: bool
    place: str
    caller: str

    def __init__(self, parent: Link | None = None, inputs: int = 0, numbers: int = 0, slots: int = 0) -> None:
        self.parent = parent
        self.edges: dict[Hashable, Edge] = {}
        # The edges for ufuncs that take no new input, as the next link with its result's slot and form.
        self.quick: dict[Hashable, tuple[Link, int, Form]] = {}
        self.stretches: dict[Hashable, Any] = {}
        # How many of each the whole sequence has.
        self.length: int = 0 if parent is None else parent.length + 1
        self.inputs: int = inputs + (parent.inputs if parent else 0)
        self.numbers: int = numbers + (parent.numbers if parent else 0)
        self.slots: int = slots + (parent.slots if parent else 0)
        self.gpu_checks: int = parent.gpu_checks if parent else 0  # ops that may flag a bad index

    def sequence(self) -> list[Link]:
        links, link = [], self
        while link.parent is not None:
            links.append(link)
            link = link.parent
        return links[::-1]

    def unread_checks(self, wanted: tuple[int | None, ...]) -> tuple[int, ...]:
        """The slots of the `gpu_checks` that none of the `wanted` follows from. They must run anyway."""
        if (found := self.stretches.get(key := (Link, wanted))) is None:
            needed, found, link = set(wanted), (), self
            while (parent := link.parent) is not None and link.gpu_checks:
                is_read = not needed.isdisjoint(range(parent.slots, link.slots))
                if is_read or link.gpu_checks > parent.gpu_checks:
                    needed.update(x.number for x in link.args if type(x) is Slot)
                    found += () if is_read else (parent.slots,)
                link = parent
            self.stretches[key] = found
        return found

    def add(self, key: Hashable, edge: Edge) -> Edge:
        if len(self.edges) >= MOST_EDGES:
            self.edges, self.quick = dict(list(self.edges.items())[: MOST_EDGES // 2]), {}
        self.edges[key] = edge
        return edge


class Edge(NamedTuple):
    """The way to `link`: by its op alone, or by a call of ours that is known to lead there."""

    link: Link
    results: tuple[tuple[int, Form], ...]
    # The slots that share memory with another from now on.
    shared: tuple[int, ...] = ()
    # The rest is for calls. They give one tensor or a tuple, and take some of their tensors as new inputs.
    single: bool = True
    inputs: tuple[int, ...] = ()
    numbers: tuple[Any, ...] = ()
    # Checks of values that have to be made at once, each with the positions of its tensors.
    checks: tuple[tuple[Callable[..., Any], tuple[int, ...]], ...] = ()
