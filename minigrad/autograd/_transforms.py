"""Derivatives of functions, in the style of JAX.

Arguments and results may be nested in lists, tuples and dicts. A result stays on the tape only if it depends
on something tracked outside the call, such as an enclosing transform's argument. So transforms nest, and the
outermost pays for no second order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE
from minigrad._base.trees import MismatchError, flatten, leaves, map_tree
from minigrad._core.backward import Pass
from minigrad._core.cuts import Arguments, CutError, collecting_reads
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import SCALARS, as_tensor, as_tensors, is_tracked
from minigrad._core.storage import tick
from minigrad._core.tape import Leaf, Node, Operation, history
from minigrad._core.tensor import Tensor, describe, metadata, wrap

Argnums: TypeAlias = int | Sequence[int]
Tree: TypeAlias = Any

_COTANGENT = Operation("cotangent")


def rebuild(tree: Tree, values: Any) -> Tree:
    return flatten(tree)[1].unflatten(values)


class _Trace:
    """One recorded call of `function(*primals)`, which can be pulled back any number of times."""

    def __init__(
        self, caller: str, function: Callable[..., Any], primals: Sequence[Tree], has_aux: bool
    ) -> None:
        self.caller, self.primals, start = caller, tuple(primals), tick()
        self.source = Arguments(caller)
        self.inputs = [self._argument(x) for x in leaves(self.primals)]
        arguments = rebuild(self.primals, self.inputs)
        # The function may write to its arguments, which gives them other nodes.
        self.inputs = [wrap(metadata(x), x._node) for x in self.inputs]
        try:
            with collecting_reads(instead_of_marks=False) as reads, GradMode(True):
                result = function(*arguments)
        except ValueError as error:  # NumPy says "setting an array element with a sequence" over ours
            if isinstance(error.__cause__, CutError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            self.source.running = False
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"{caller}: with has_aux the function must return (result, aux), got {describe(result)}"
            )
        self.result: Tree = result[0] if has_aux else result
        self.aux: Tree = result[1] if has_aux else None
        self.outputs = [as_tensor(y, caller) for y in leaves(self.result)]
        if reads and not any(y.requires_grad for y in self.outputs):
            self._require_constant([read.node for read in reads], start)
        everything = (y for y in (*self.outputs, *leaves(self.aux)) if isinstance(y, Tensor))
        self.nodes = history(filter(None, map(Tensor._current_node, everything)), start)
        self.nested = recording.get() and any(
            isinstance(node, Leaf) or node.time < start or any(edge[0].time < start for edge in node.edges)
            for node in self.nodes
        )

    def _require_constant(self, reads: list[Node], start: int) -> None:
        """Catch `return loss.item()`. Zero is what a flat branch returns, whatever it has logged."""
        if any(node.op is self.source for node in history(reads, start)) and any(map(_ops.any, self.outputs)):
            raise TypeError(
                f"{self.caller}: the result is off the tape, after a tensor ({describe(reads[0])}) became a "
                "number or a NumPy array, so its derivative is lost. Return a tensor, without .item() or "
                ".numpy(). If the result is a constant, read x.detach()."
            )

    def _argument(self, value: Any) -> Tensor:
        """A copy with a node of its own, so that other uses of the same tensor do not count."""
        x = as_tensor(value, self.caller)
        if x.dtype not in DIFFERENTIABLE:
            raise TypeError(
                f"{self.caller}: can only differentiate with respect to floats and complex numbers, got "
                f"{describe(x)}. Write 1.0 for 1, or leave this argument out with argnums."
            )
        source = x._current_node() if recording.get() else None
        edges = () if source is None else ((source, lambda g, _: g, "x"),)
        copy = x.copy()
        copy._node = Node(self.source, edges, {}, {}, x.shape, x.dtype)
        copy._storage.scalar = isinstance(value, SCALARS) or x._storage.scalar
        return copy

    def released(self, tree: Tree) -> Tree:
        """`tree` as the caller should get it: off the tape, unless something outside needs it there."""
        return tree if self.nested else map_tree(lambda y: y.detach() if isinstance(y, Tensor) else y, tree)

    def value(self) -> Tree:
        return self.released(rebuild(self.result, self.outputs))

    def with_aux(self, has_aux: bool, *results: Any) -> Any:
        results = (*results, self.released(self.aux)) if has_aux else results
        return results if len(results) > 1 else results[0]

    def matched(self, role: str, given: Tree, like: Tree, models: list[Tensor]) -> list[Tensor]:
        """The leaves of `given`, checked against those of `like`."""
        try:
            values = flatten(like)[1].match(given)
        except MismatchError:
            raise TypeError(
                f"{self.caller}: the {role} must be nested like {map_tree(describe, like)}"
            ) from None
        found = []
        for value, model in zip(values, models, strict=True):
            _, x = as_tensors(self.caller, model, value)
            if x.shape != model.shape or (x.dtype in COMPLEXES and model.dtype not in COMPLEXES):
                raise ValueError(
                    f"{self.caller}: the {role} for {describe(model)} must match it, got {describe(x)}"
                )
            found.append(x)
        return found

    def transposed(self) -> tuple[list[Tensor], list[Tensor]]:
        """The pullback of placeholder cotangents. It is linear, so its own pullback is forward mode."""
        cotangents = [_ops.zeros_like(y) for y in self.outputs]
        for u in cotangents:
            u._node = Node(_COTANGENT, (), {}, {}, u.shape, u.dtype) if u.dtype in DIFFERENTIABLE else None
        return _pull(self.outputs, cotangents, self.inputs, create_graph=True), cotangents


def _pull(
    outputs: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    inputs: Sequence[Tensor],
    create_graph: bool,
    retain_graph: bool = True,
) -> list[Tensor]:
    """The gradient for each input, with zeros where nothing depends on it."""
    with GradMode(create_graph):
        pairs = ((y._current_node(), v) for y, v in zip(outputs, cotangents, strict=True))
        seeds = [(node, v.astype(node.dtype, copy=False)) for node, v in pairs if node is not None]
    targets = [x._node for x in inputs if x._node is not None]
    walk = Pass(seeds, targets, retain_graph=retain_graph or create_graph, create_graph=create_graph)
    walk.run(walk.order)
    return [walk.results[x._node] if x._node in walk.results else _ops.zeros_like(x) for x in inputs]


def _trace_call(
    caller: str, function: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> _Trace:
    wanted = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if any(not -len(args) <= i < len(args) for i in wanted):
        raise TypeError(f"{caller}: argnums={argnums}, but the call has {len(args)} positional argument(s)")
    positions = [i % len(args) for i in wanted]
    if len(set(positions)) != len(positions):
        raise ValueError(f"{caller}: argnums={argnums} names an argument twice")

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return function(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return _Trace(caller, partial, [args[i] for i in positions], has_aux)


def _like_arguments(trace: _Trace, argnums: Argnums, values: list[Tensor]) -> Tree:
    trees = rebuild(trace.primals, values)
    return trees if isinstance(argnums, Sequence) else trees[0]


def _named(caller: str, function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    if not callable(function):
        raise TypeError(
            f"{caller}: takes a function, got {describe(function)}; for a result that is already computed, "
            "use mg.autograd.grad(output, inputs)"
        )
    return functools.wraps(function, updated=())


def value_and_grad(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""

    @_named("grad", fun)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        trace = _trace_call("grad", fun, argnums, has_aux, args, kwargs)
        y = None if isinstance(trace.result, list | tuple | dict | None) else trace.outputs[0]
        if (
            y is None
            or y.size != 1
            or y.dtype in COMPLEXES
            or (y.dtype not in DIFFERENTIABLE and y is trace.result)
        ):
            raise TypeError(
                f"grad: the function must return one real float (a scalar), got {describe(trace.result)}. "
                "Sum it, use mg.jacobian, or pass has_aux=True if it returns (loss, something else)."
            )
        gradients = _pull([y], [_ops.ones_like(y)], trace.inputs, trace.nested, retain_graph=False)
        return trace.with_aux(has_aux, trace.value()), _like_arguments(trace, argnums, gradients)

    return both


def grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a scalar function with respect to the arguments `argnums`, as a function.

    With `has_aux`, `fun` returns `(value, aux)` and the new function returns `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux)

    @_named("grad", fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def vjp(fun: Callable[..., Any], *primals: Tree, has_aux: bool = False) -> Any:
    """`(fun(*primals), pullback)`, where `pullback(cotangent)` gives a tuple of gradients, one per primal."""
    trace = _Trace("vjp", fun, primals, has_aux)

    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        seeds = trace.matched("cotangent", cotangent, trace.result, trace.outputs)
        create_graph = recording.get() and (trace.nested or is_tracked(seeds))
        return tuple(rebuild(trace.primals, _pull(trace.outputs, seeds, trace.inputs, create_graph)))

    # A copy, so that changing the value cannot spoil what the pullback saved.
    return trace.with_aux(has_aux, map_tree(_ops.copy, trace.value()), pullback)


def _arguments(values: Tree) -> tuple[Tree, ...]:
    return values if isinstance(values, tuple) else (values,)


def jvp(fun: Callable[..., Any], primals: Tree, tangents: Tree, has_aux: bool = False) -> Any:
    """`(fun(*primals), its derivative along tangents)`. Both are tuples of arguments, or one argument."""
    trace = _Trace("jvp", fun, _arguments(primals), has_aux)
    directions = trace.matched("tangents", _arguments(tangents), trace.primals, trace.inputs)
    pulled, cotangents = trace.transposed()
    changes = _pull(pulled, directions, cotangents, trace.nested or is_tracked(directions))
    return trace.with_aux(has_aux, trace.value(), rebuild(trace.result, changes))


def hvp(fun: Callable[..., Any], primals: Tree, tangents: Tree) -> Tree:
    """The Hessian of a scalar function times `tangents`, for the cost of a few gradients.

    The arguments are as for `jvp`. The result is nested like the one primal, or is a tuple for several.
    """
    count = len(_arguments(primals))
    trace = _Trace("hvp", grad(fun, tuple(range(count))), _arguments(primals), False)
    directions = trace.matched("tangents", _arguments(tangents), trace.primals, trace.inputs)
    products = _pull(trace.outputs, directions, trace.inputs, trace.nested or is_tracked(directions), False)
    return _like_arguments(trace, 0 if count == 1 else (), products)


def _blocks(outputs: list[Tensor], inputs: list[Tensor], create_graph: bool) -> list[list[Tensor]]:
    """For each real output and each input, the Jacobian of shape `output.shape + input.shape`."""
    blocks = []
    for y in outputs:
        one = _ops.ones((), y.dtype, device=y.device)
        # Indexing, unlike a one-hot cotangent, keeps the other elements' infinite slopes out of a row.
        with GradMode(True):
            rows = [_pull([y[index]], [one], inputs, create_graph) for index in np.ndindex(y.shape)]
        blocks.append([
            _ops.stack([row[i] for row in rows]).reshape(y.shape + x.shape) if rows
            else _ops.zeros_like(x, shape=y.shape + x.shape)
            for i, x in enumerate(inputs)
        ])  # fmt: skip
    return blocks


def _jacobian_blocks(trace: _Trace, holomorphic: bool) -> list[list[Tensor]]:
    outputs, inputs = trace.outputs, trace.inputs
    complex_in, complex_out = (any(x.dtype in COMPLEXES for x in group) for group in (inputs, outputs))
    if holomorphic and any(x.dtype not in COMPLEXES for x in (*inputs, *outputs)):
        raise TypeError("jacobian: holomorphic=True needs complex arguments and results")
    if complex_out:
        if complex_in and not holomorphic:
            raise TypeError("jacobian: a complex function of complex arguments needs holomorphic=True")
        with GradMode(True):
            parts = [y.real for y in outputs], [y.imag for y in outputs]
        real = _blocks(parts[0], inputs, trace.nested)
        if holomorphic:
            return [[block.conj() for block in row] for row in real]
        imaginary = _blocks(parts[1], inputs, trace.nested)
        return [
            [a + 1j * b for a, b in zip(*rows, strict=True)] for rows in zip(real, imaginary, strict=True)
        ]
    # A tall Jacobian takes fewer passes by columns. That differentiates rules, which a user's may not allow.
    tall = sum(y.size for y in outputs) > 2 * sum(x.size for x in inputs)
    if not tall or complex_in or any(node.op.joint or node.hooks for node in trace.nodes):
        return _blocks(outputs, inputs, trace.nested)
    columns = _blocks(*trace.transposed(), trace.nested)
    if any(_ops.isnan(block).any() for column in columns for block in column):
        return _blocks(outputs, inputs, trace.nested)  # a zero tangent may have met an infinite slope
    return [
        [
            _ops.moveaxis(column[j], range(x.ndim), range(-x.ndim, 0))
            .astype(x.dtype, copy=False)
            .to(x.device)
            for x, column in zip(inputs, columns, strict=True)
        ]
        for j in range(len(outputs))
    ]


def jacobian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian as a function: for each result, for each argument, a block with both their shapes."""

    @_named("jacobian", fun)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        trace = _trace_call("jacobian", fun, argnums, has_aux, args, kwargs)
        rows = [_like_arguments(trace, argnums, row) for row in _jacobian_blocks(trace, holomorphic)]
        return trace.with_aux(has_aux, rebuild(trace.result, rows))

    return matrix


def hessian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The second derivatives as a function: the Jacobian of the Jacobian."""
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)
