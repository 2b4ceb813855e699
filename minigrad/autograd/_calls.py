"""What the transforms share: taking arguments, calling the user's function and checking what it returns."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE
from minigrad._base.trees import MismatchError, Structure, Tree, flatten, is_data
from minigrad._core.cuts import Arguments, CutError, collecting_reads
from minigrad._core.deferral import entering, undeferred
from minigrad._core.modes import GradMode
from minigrad._core.operands import SCALARS, as_tensor, as_tensors
from minigrad._core.tape import Node, history, unchanged
from minigrad._core.tensor import Tensor, describe

Argnums: TypeAlias = int | Sequence[int]


def variables_of(tree: Tree) -> tuple[list[Any], Structure]:
    """`flatten`, where a count or a flag in a dataclass is a setting, and is not differentiated."""
    return flatten(tree, lambda x: is_data(x) and not isinstance(x, numbers.Integral))


class Call:
    """One call of a function on `inputs`: copies of the leaves of `primals`, with nodes of their own.

    So other uses of the same tensors do not count, and the function may write to its arguments.
    """

    def __init__(self, source: Arguments, primals: Sequence[Tree]) -> None:
        self.source, self.caller = source, source.caller
        values, self.arguments = variables_of(tuple(primals))
        self.inputs: list[Tensor] = entering(lambda: undeferred(self._enter, values))

    def _enter(self, values: list[Any]) -> list[Tensor]:
        self.source.start()
        inputs = list(map(self._argument, values, range(len(values))))
        # The function may write to its arguments, which gives them other nodes.
        self.targets: list[Node] = [x._node for x in inputs if x._node is not None]
        return inputs

    def _argument(self, value: Any, position: int) -> Tensor:
        x = as_tensor(value, self.caller)
        if x.dtype not in DIFFERENTIABLE:
            path = self.arguments.paths("primals")[position]
            if "]." in path:
                remedy = 'mark a dataclass\'s field with metadata={"static": True}'
            elif self.caller in ("jvp", "vjp", "hvp"):
                remedy = "bind this argument with a lambda"
            else:
                remedy = "leave this argument out with argnums"
            raise TypeError(
                f"{self.caller}: can only differentiate with respect to floats and complex numbers, got "
                f"{describe(x)} for {path}. Write 1.0 for 1, or {remedy}."
            )
        copy = x.copy()
        edges = () if copy._node is None else ((copy._node, unchanged, "x"),)
        copy._node = Node(self.source, edges, {}, {}, x.shape, x.dtype)
        copy._storage.scalar = isinstance(value, SCALARS) or x._storage.scalar
        return copy

    def run(self, function: Callable[..., Any], has_aux: bool) -> None:
        """Call `function`, and set `result`, its `structure` and `outputs`, and `aux`."""
        try:
            with collecting_reads(instead_of_marks=False) as reads, GradMode(True):
                result = function(*self.arguments.unflatten(self.inputs))
        except ValueError as error:  # NumPy says "setting an array element with a sequence" over ours
            if isinstance(error.__cause__, CutError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            self.source.running = False
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"{self.caller}: with has_aux the function must return (result, aux), got {describe(result)}"
            )
        self.result: Tree = result[0] if has_aux else result
        self.aux: Tree = result[1] if has_aux else None
        values, self.structure = variables_of(self.result)
        with GradMode(True):
            self.outputs = [as_tensor(y, self.caller) for y in values]
        if reads and not any(y.requires_grad for y in self.outputs):
            self._require_constant([read.node for read in reads])

    def _require_constant(self, reads: list[Node]) -> None:
        """Catch `return loss.item()`. Zero is what a flat branch returns, whatever it has logged."""
        sources = (node.op for node in history(reads, self.source.time))
        if self.source in sources and any(map(_ops.any, self.outputs)):
            raise TypeError(
                f"{self.caller}: the result is off the tape, after a tensor ({describe(reads[0])}) became a "
                "number or a NumPy array, so its derivative is lost. Return a tensor, without .item() or "
                ".numpy(). If the result is a constant, read x.detach()."
            )

    def matched(self, role: str, given: Tree, like: Structure, models: Sequence[Tensor]) -> list[Tensor]:
        """The leaves of `given`, checked against `models`, which are those of `like`."""
        try:
            values = like.match(given, role)
        except MismatchError as error:
            shown = like.unflatten(map(describe, models))
            raise TypeError(f"{self.caller}: the {role} must be nested like {shown}, so {error}") from None
        found = []
        for position, (value, model) in enumerate(zip(values, models, strict=True)):
            if value is None:
                raise TypeError(f"{self.caller}: {like.paths(role)[position]} is None; pass zeros for it")
            _, x = as_tensors(self.caller, model, value)
            if x.shape != model.shape or (x.dtype in COMPLEXES and model.dtype not in COMPLEXES):
                raise ValueError(
                    f"{self.caller}: {like.paths(role)[position]} must match {describe(model)}, "
                    f"got {describe(x)}"
                )
            found.append(x)
        return found


def map_tensors(convert: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    """`tree` with its tensors converted. With none in it, it is the same object."""
    values, structure = flatten(tree)
    if not any(isinstance(x, Tensor) for x in values):
        return tree
    return structure.unflatten(convert(x) if isinstance(x, Tensor) else x for x in values)


def as_arguments(values: Tree) -> tuple[Tree, ...]:
    return values if isinstance(values, tuple) else (values,)


def with_chosen(
    caller: str, function: Callable[..., Any], argnums: Argnums, args: Any, kwargs: Any
) -> tuple[Callable[..., Any], list[Tree]]:
    """`function` as one of only the arguments `argnums`, and those arguments."""
    wanted = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(hasattr(i, "__index__") for i in wanted):
        raise TypeError(f"{caller}: argnums must be a position or a tuple of positions, got {argnums!r}")
    if any(not -len(args) <= i < len(args) for i in wanted):
        raise TypeError(f"{caller}: argnums={argnums}, but the call has {len(args)} positional argument(s)")
    positions = [i % len(args) for i in wanted]
    if len(set(positions)) != len(positions):
        raise ValueError(f"{caller}: argnums={argnums} names an argument twice")

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return function(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return partial, [args[i] for i in positions]


def named_after(caller: str, function: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`functools.wraps`, for what has to be a function."""
    if not callable(function):
        raise TypeError(
            f"{caller}: takes a function, got {describe(function)}; for a result that is already computed, "
            "use mg.autograd.grad(output, inputs)"
        )
    return functools.wraps(function, updated=())
