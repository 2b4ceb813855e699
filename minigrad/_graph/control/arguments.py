"""Users' trees as lists of tensors, and the errors for those that do not match."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from minigrad import _ops
from minigrad._base.devices import CPU, Device, device_of, is_array
from minigrad._base.trees import MismatchError, Structure, Tree, flatten, is_data
from minigrad._core.operands import SCALARS, as_tensor
from minigrad._core.tensor import Tensor, describe
from minigrad._core.watching import watching
from minigrad._graph.control import weak
from minigrad._graph.control.body import Form
from minigrad._graph.control.weak import Weak, are_weak, promoted
from minigrad._ops._conversion import _copy


@dataclasses.dataclass
class Leaves:
    """The leaves of a tree, which errors call `name`. Those that are `weak` stand for Python's numbers."""

    name: str
    structure: Structure
    tensors: list[Any]
    weak: list[bool]

    @staticmethod
    def of(caller: str, name: str, tree: Tree, device: Device) -> Leaves:
        """Numbers are put on `device`."""
        values, structure = flatten(tree)
        found = Leaves(name, structure, values, are_weak(values))
        for i, x in enumerate(values):
            if not isinstance(x, Tensor) and not is_data(x):
                raise TypeError(
                    f"{caller}: {found.path(i)} must be a tensor, an array or a number, got {describe(x)}. "
                    "Let the function capture anything else."
                )
            values[i] = as_tensor(x, caller, device)
            if isinstance(x, SCALARS):
                values[i]._storage.scalar = True
        return found

    def path(self, position: int) -> str:
        return self.structure.paths(self.name)[position]

    def tree(self, tensors: Sequence[Tensor]) -> Tree:
        """The tree with `tensors` for its leaves, which are weak where these are."""
        if any(self.weak) and (watcher := weak.current()) is not None:
            watcher.add(x for x, flag in zip(tensors, self.weak, strict=True) if flag)
        return self.structure.unflatten(tensors)

    def forms(self) -> Leaves:
        """The same without the tensors, which a trace must not outlive."""
        forms = [Form(x.shape, x.dtype, x.device) for x in self.tensors]
        return Leaves(self.name, self.structure, forms, self.weak)

    def copied(self) -> Tree:
        """The tree for a body that may write to it."""
        return self.tree(list(map(copy_of, self.tensors)))

    def order_of(self, other: Leaves, problem: str) -> Sequence[int]:
        """Where each leaf is among those of `other`. A list matches a tuple, and keys go in any order."""
        positions = range(len(other.tensors))
        if self.structure is other.structure or self.structure == other.structure:
            return positions
        try:
            order = self.structure.match(other.structure.unflatten(positions), self.name)
            if all(type(i) is int for i in order) and _statics(self.structure) == _statics(other.structure):
                return order
            difference = self.structure.difference(other.structure, self.name)
        except MismatchError as error:
            difference = str(error)
        raise TypeError(f"{problem}: {difference}")

    def describe(self, position: int) -> str:
        x = self.tensors[position]
        text = f"a Python {type(x.dtype.type(0).item()).__name__}" if self.weak[position] else describe(x)
        return text if x.device == CPU else f"{text} on {x.device}"

    def common_form(self, position: int, other: Leaves, place: int) -> tuple[Any, Device] | None:
        """The dtype and device for a leaf and one of `other`, if any. A weak one gives way."""
        a, b = self.tensors[position], other.tensors[place]
        if a.shape != b.shape:
            return None
        if self.weak[position] and other.weak[place]:
            return promoted(a.dtype, b.dtype), a.device
        if self.weak[position] or other.weak[place]:
            number, array = (a, b) if self.weak[position] else (b, a)
            return (array.dtype, array.device) if promoted(number.dtype, array.dtype) == array.dtype else None
        return (a.dtype, a.device) if a.dtype == b.dtype and a.device == b.device else None


def _statics(structure: Structure) -> dict[Any, Any]:
    """The parts that are not leaves, by their keys."""
    if structure.kind == "static":
        return {(): structure}
    return {
        (key, *path): x for key, child in structure.children.items() for path, x in _statics(child).items()
    }


def copy_of(x: Tensor) -> Tensor:
    return _copy.apply(x, order="K")


def converted(x: Tensor, dtype: Any, device: Device) -> Tensor:
    return x if x.dtype == dtype and x.device == device else _ops.asarray(x, dtype, device=device)


def device_for_numbers(*trees: Tree) -> Device:
    arrays = (x for x in flatten(trees)[0] if isinstance(x, Tensor) or is_array(x))
    return next((x.device if isinstance(x, Tensor) else device_of(x) for x in arrays), CPU)


def next_carry(caller: str, carry: Leaves, returned: Tree, device: Device) -> Leaves:
    """What the body `returned`, in the order of `carry` and checked against it."""
    new = Leaves.of(caller, carry.name, returned, device)
    order = carry.order_of(new, f"{caller}: the body must return a carry that is nested like the one it gets")
    found = Leaves(carry.name, carry.structure, [], [])
    for i, j in enumerate(order):
        if (form := carry.common_form(i, new, j)) is None:
            same_shape = carry.tensors[i].shape == new.tensors[j].shape
            fix = "Convert it in the body" if same_shape else "Keep its shape fixed"
            raise TypeError(
                f"{caller}: the carry must keep its shapes, dtypes and devices, but {carry.path(i)} "
                "goes in as "
                f"{carry.describe(i)} and comes out as {new.describe(j)}. {fix}, or start it as it comes out."
            )
        found.tensors.append(converted(new.tensors[j], *form))
        found.weak.append(carry.weak[i] and new.weak[j])
    return found


def common_results(true: Leaves, false: Leaves) -> tuple[Sequence[int], list[tuple[Any, Device]]]:
    """Where each result of `true_fn` is among those of `false_fn`, and the dtype and device for both."""
    order = true.order_of(false, "cond: false_fn must return a result that is nested like that of true_fn")
    forms = []
    for i, j in enumerate(order):
        if (form := true.common_form(i, false, j)) is None:
            raise TypeError(
                f"cond: the branches must return the same shapes, dtypes and devices, but {true.path(i)} is "
                f"{true.describe(i)} in true_fn and {false.describe(j)} in false_fn. Convert one of them."
            )
        forms.append(form)
    return order, forms


@contextlib.contextmanager
def following_numbers(leaves: Leaves) -> Iterator[Weak | None]:
    """Let weak leaves follow what they meet. It gives the watcher, if it had to start one."""
    if not any(leaves.weak) or weak.current() is not None:
        yield None
        return
    with watching(watcher := Weak()):
        yield watcher
