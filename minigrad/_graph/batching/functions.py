"""A user's `Function`, which works on raw arrays, and so is called for each example unless it has a rule.

The example's node cannot use what one call saved for all of them. Its rule makes each call again, and pulls
that back. This is a function of tensors that can be looped in its turn, so every order works.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigrad._base.dtypes import DIFFERENTIABLE, Array, Shape
from minigrad._base.interrupts import contextmanager
from minigrad._base.trees import flatten
from minigrad._core.backward import conjugate
from minigrad._core.checks import Check
from minigrad._core.copy_on_write import same_values
from minigrad._core.operands import as_tensor, tensors_in
from minigrad._core.rules import constant
from minigrad._core.storage import keep
from minigrad._core.tape import Node, Operation, Saved, maker, output_node, pick
from minigrad._core.tensor import Tensor, metadata
from minigrad._core.watching import MethodName, watched
from minigrad._graph.batching.batches import Batches
from minigrad._graph.batching.call import batching, repeated, stacked
from minigrad._graph.batching.generated import for_batches, has_axes
from minigrad._ops import zeros_like
from minigrad.autograd._forward import jvp
from minigrad.autograd._function import CAPTURED, _Call
from minigrad.autograd._reverse import vjp

# The node of a call that was not batched may still get batched gradients.
batching(_Call.run_backward)(lambda *_: NotImplemented)


@contextmanager
def _outside(level: Batches) -> Iterator[None]:
    level.unusable = "a Function uses a batched tensor that it was not given", "Pass it to apply"
    try:
        with level.outside():
            yield
    finally:
        level.unusable = None


class _Rule(str):
    """The name under which a node's rule is called, with that rule for whole batches, if there is one."""

    whole: Callable[..., Any] | None


def call_method(
    level: Batches, proceed: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    # Batched tensors in containers or keywords get no gradient, but each example still has its own.
    values, structure = flatten((args, kwargs))
    method = name.whole if isinstance(name, _Rule) else None
    if isinstance(name, MethodName) and getattr(name.owner, "generate_vmap_rule", False):
        method = for_batches(name.owner).apply
    if sum(map(has_axes, values)) > sum(map(has_axes, args)):
        method = None

    def one(*given: Any) -> Any:
        return watched("on_method", proceed)(name, *structure.unflatten(given))

    def whole(*given: Any) -> Any:
        args, kwargs = structure.unflatten(given)
        return method(*args, **kwargs)  # type: ignore[misc]

    return _call(level, name, one, method and whole, values)


def _call(
    level: Batches,
    name: str,
    function: Callable[..., Any],
    whole: Callable[..., Any] | None,
    args: Sequence[Any],
) -> Any:
    """`function(*args)`, which gives a tensor or a tuple of them. `whole` does the same for batches."""
    mapped, operands = list(map(level.holds, args)), list(map(level.outer_form, args))
    if True not in mapped:
        with _outside(level):
            return function(*operands)

    def each(i: int) -> list[Tensor]:
        given = [x[i, ...] if flag else x for x, flag in zip(operands, mapped, strict=True)]
        return list(tensors_in(function(*given)))

    with level.unseen():
        result = function(*args)
    examples = list(tensors_in(result))
    with _outside(level):
        if whole is None:
            batches = watched("on_loop", lambda _: stacked(list(map(each, range(level.size)))))(name)
        else:
            full = [
                x if flag or not has_axes(x) else repeated(as_tensor(x, name), level.size)
                for x, flag in zip(operands, mapped, strict=True)
            ]
            batches = list(tensors_in(whole(*full)))
    for tensor, batch in zip(examples, batches, strict=True):
        level.add(tensor, batch)
    if any(y._node is not None for y in examples):
        node = _Repeated(level, name, function, whole, args, examples).record(args, examples)
        level.save(node, [*operands, *batches], [*mapped, *(True for _ in batches)])
    return result


@Check
def _check_repeatable(again: Array, first: Array, *, name: str) -> None:
    if not same_values(again, first):
        raise RuntimeError(
            f"vmap: {name} gave another result when it was run again for its gradient. Inside vmap it must "
            "depend only on its arguments: draw random numbers with mg.random, and pass them in."
        )


def _with_replaced(
    function: Any, args: Sequence[Any], positions: list[int], *replaced: Tensor
) -> list[Tensor]:
    new = dict(zip(positions, replaced, strict=True))
    return list(tensors_in(function(*(new.get(i, x) for i, x in enumerate(args)))))


class _Repeated(Operation):
    """Its node saves the arguments and then the results, each under its position."""

    joint = True

    def __init__(
        self,
        level: Batches,
        name: str,
        function: Callable[..., Any],
        whole: Callable[..., Any] | None,
        args: Sequence[Any],
        results: list[Tensor],
    ) -> None:
        super().__init__(name)
        self.level, self.function, self.whole = level, function, whole
        self.args = [None if isinstance(x, Tensor) else x for x in args]
        self.tracked = [i for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
        self.outputs = tuple(range(len(args), len(args) + len(results)))

    def record(self, args: Sequence[Any], results: list[Tensor]) -> Node:
        saved, storages = {}, {}
        with self.level.unseen():
            for i, x in enumerate((*args, *results)):
                if isinstance(x, Tensor):
                    saved[i], storages[i] = keep(x._array, x._storage)
        edges = tuple([(args[i]._current_node(), pick(place), i) for place, i in enumerate(self.tracked)])
        # What `forward` used without getting it as an argument keeps the edge that says so.
        made = next(maker(y._node) for y in results if y._node is not None)
        edges += tuple([edge for edge in made.edges if edge[2] is None])
        node = Node(self, edges, saved, storages, results[0].shape, results[0].dtype)
        for position, y in enumerate(results):
            if y.dtype in DIFFERENTIABLE:
                y._node = node if len(results) == 1 else output_node(node, position, metadata(y))
        return node

    def gradients(self, g: Any, saved: Saved) -> Any:
        args, results = [saved.get(i, x) for i, x in enumerate(self.args)], [saved[i] for i in self.outputs]
        parts = g if isinstance(g, tuple) else (g,)
        # The pass holds conjugates of what `vjp` takes and gives.
        seeds = [
            zeros_like(y) if part is None else conjugate(part) for part, y in zip(parts, results, strict=True)
        ]
        given = (*args, *map(constant, results), *seeds)
        return list(map(conjugate, self._apply(self._pull_back, given)))

    def push(self, tangents: dict[Any, Array], saved: Saved, lead: Shape) -> Any:
        if None in tangents:  # it used a tensor that is no argument
            raise RuntimeError(CAPTURED.format("jvp", self.name))
        args, results = [saved.get(i, x) for i, x in enumerate(self.args)], [saved[i] for i in self.outputs]
        given = (*args, *map(constant, results), *tangents.values())
        found = self._apply(functools.partial(self._push_forward, list(tangents)), given)
        return found if len(found) > 1 else found[0]

    def _apply(self, rule: Callable[..., Any], given: tuple[Any, ...]) -> Any:
        name = _Rule(self.name)
        name.whole = self.whole and functools.partial(rule, self.whole)
        return watched("on_method", lambda _, args, __: rule(self.function, *args))(name, given, {})

    def _push_forward(self, moving: list[int], function: Any, *given: Any) -> tuple[Tensor, ...]:
        args, results = given[: len(self.args)], given[len(self.args) : -len(moving)]
        call = functools.partial(_with_replaced, function, args, moving)
        again, changes = jvp(call, tuple([args[i] for i in moving]), given[-len(moving) :])
        for pair in zip(again, results, strict=True):
            _check_repeatable(*pair, name=self.name)
        return tuple(changes)

    def _pull_back(self, function: Any, *given: Any) -> tuple[Tensor, ...]:
        args, count = list(given[: len(self.args)]), len(self.outputs)
        results, seeds = given[len(args) : -count], given[-count:]
        call = functools.partial(_with_replaced, function, args, self.tracked)
        again, pullback = vjp(call, *[args[i] for i in self.tracked])
        for pair in zip(again, results, strict=True):
            _check_repeatable(*pair, name=self.name)
        return pullback(list(seeds))  # type: ignore[no-any-return]
