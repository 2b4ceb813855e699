"""Reverse-mode derivatives of functions, in the style of JAX.

A result stays on the tape only if it depends on something tracked outside the call, such as an enclosing
transform's argument. So transforms nest, and the outermost pays for no second order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE
from minigrad._base.trees import Tree, flatten
from minigrad._core.backward import Pass
from minigrad._core.cuts import Arguments
from minigrad._core.deferral import transform
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import is_tracked, tensors_in
from minigrad._core.tape import Leaf, Node, history
from minigrad._core.tensor import Tensor, describe
from minigrad.autograd._calls import Argnums, Call, as_arguments, map_tensors, named_after, with_chosen


class Recording(Call):
    """One recorded call of `function(*primals)`, which can be pulled back any number of times."""

    def __init__(
        self,
        caller: str,
        function: Callable[..., Any],
        primals: Sequence[Tree],
        has_aux: bool,
        once: bool = False,
    ) -> None:
        """With `once`, only the gradient of its one result is wanted, which may then be in `gradients`."""
        super().__init__(Arguments(caller), primals)
        self.has_aux = has_aux
        self.run(function, has_aux)
        only = self.outputs[0] if once and self.structure.kind == "leaf" else None
        self.gradients = None if only is None else only._gradients_at(self.targets)
        start, everything = self.source.time, [*self.outputs, *tensors_in(flatten(self.aux)[0])]
        self.nodes = history(filter(None, map(Tensor._current_node, everything)), start)
        self.nested = recording.get() and _reaches_outside(self.nodes, start)

    def released(self, tree: Tree) -> Tree:
        """`tree` as the caller should get it: off the tape, unless something outside needs it there."""
        return tree if self.nested else map_tensors(Tensor.detach, tree)

    def value(self) -> Tree:
        return self.released(self.structure.unflatten(self.outputs))

    def with_aux(self, *results: Any) -> Any:
        results = (*results, self.released(self.aux)) if self.has_aux else results
        return results if len(results) > 1 else results[0]

    def like_arguments(self, argnums: Argnums, values: Sequence[Tensor]) -> Tree:
        trees = self.arguments.unflatten(values)
        return trees if isinstance(argnums, Sequence) else trees[0]

    def pull(
        self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor], *, retain_graph: bool = True
    ) -> list[Tensor]:
        """The gradient for each input, with zeros where nothing depends on it."""
        create_graph = recording.get() and (self.nested or is_tracked(cotangents))
        with GradMode(create_graph):
            pairs = ((y._current_node(), v) for y, v in zip(outputs, cotangents, strict=True))
            seeds = [(node, v.astype(node.dtype, copy=False)) for node, v in pairs if node is not None]
        walk = Pass(seeds, self.targets, retain_graph=retain_graph or create_graph, create_graph=create_graph)
        walk.run(walk.order)
        self.source.needs_tape = retain_graph
        return self.for_inputs(walk.results)

    def for_inputs(self, gradients: dict[Node, Tensor]) -> list[Tensor]:
        return [
            gradients[node] if node in gradients else _ops.zeros_like(x)
            for node, x in zip(self.targets, self.inputs, strict=True)
        ]


def _reaches_outside(nodes: list[Node], start: int) -> bool:
    for node in nodes:
        if node.time < start or type(node) is Leaf:
            return True
        for parent, _, _ in node.edges:
            if parent.time < start:
                return True
    return False


def value_and_grad(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""

    @named_after("grad", fun)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        return _value_and_grad(*with_chosen("grad", fun, argnums, args, kwargs), argnums, has_aux)

    return both


@transform("grad")
def _value_and_grad(
    fun: Callable[..., Any], primals: list[Tree], argnums: Argnums, has_aux: bool
) -> tuple[Any, Tree]:
    call = Recording("grad", fun, primals, has_aux, once=True)
    y = call.outputs[0] if call.structure.kind == "leaf" else None
    if (
        y is None
        or y.size != 1
        or y.dtype in COMPLEXES
        or (y.dtype not in DIFFERENTIABLE and y is call.result)
    ):
        raise TypeError(
            f"grad: the function must return one real float (a scalar), got {describe(call.result)}. "
            "Sum it, use mg.jacobian, or pass has_aux=True if it returns (loss, something else)."
        )
    if call.gradients is None:
        gradients = call.pull([y], [_ops.ones_like(y)], retain_graph=False)
    else:
        gradients = call.for_inputs(call.gradients)
    return call.with_aux(call.value()), call.like_arguments(argnums, gradients)


def grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a function with one element in its result, by the arguments `argnums`, as a function.

    With `has_aux`, `fun` returns `(value, aux)` and the new function returns `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux)

    @named_after("grad", fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(fun: Callable[..., Any], *primals: Tree, has_aux: bool = False) -> Any:
    """`(fun(*primals), pullback)`, where `pullback(cotangent)` gives a tuple of gradients, one per primal."""
    call = Recording("vjp", fun, primals, has_aux)

    def pullback(cotangent: Tree) -> Tree:
        seeds = call.matched("cotangent", cotangent, call.structure, call.outputs)
        return call.arguments.unflatten(call.pull(call.outputs, seeds))

    # A copy, so that changing the value cannot spoil what the pullback saved.
    return call.with_aux(map_tensors(_ops.copy, call.value()), pullback)


def hvp(fun: Callable[..., Any], primals: Tree, tangents: Tree) -> Tree:
    """The Hessian of a scalar function times `tangents`, for the cost of a few gradients.

    The arguments are as for `jvp`. The result is nested like the one primal, or is a tuple for several.
    """
    primals = as_arguments(primals)
    values, structure = flatten(as_arguments(tangents))
    # They are used after `fun` has run, which may have written to them.
    tangents = structure.unflatten([t.copy() if hasattr(t, "copy") else t for t in values])
    return _hvp(grad(fun, tuple(range(len(primals)))), primals, tangents)


@transform("hvp")
def _hvp(gradient: Callable[..., Any], primals: tuple[Tree, ...], tangents: tuple[Tree, ...]) -> Tree:
    call = Recording("hvp", gradient, primals, False)
    directions = call.matched("tangents", tangents, call.arguments, call.inputs)
    products = call.pull(call.outputs, directions, retain_graph=False)
    return call.like_arguments(0 if len(primals) == 1 else (), products)
