"""One op on a whole batch: by its rule, by its pattern, or else in a loop."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy import ndarray

from minigrad._base.devices import activate
from minigrad._base.dtypes import Shape
from minigrad._core.op import Function, Op
from minigrad._core.operands import tensors_in
from minigrad._core.rules import Opaque
from minigrad._core.tensor import Tensor, metadata, wrap
from minigrad._core.watching import watched, watchers
from minigrad._graph.batching.errors import BatchingError
from minigrad._ops._conversion import _copy
from minigrad._ops._indexing import getitem
from minigrad._ops._joining import _stack
from minigrad._ops._shape import _broadcast_to, _reshape, _transpose
from minigrad._ops._ufunc import Ufunc

Rule: TypeAlias = Callable[..., Any]
# The rules of the functions that a traced backward pass runs as `Opaque` steps.
_OPAQUE_RULES: dict[Callable[..., Any], Rule] = {}


def batching(*targets: Any) -> Callable[[Function], Function]:
    """Register one rule for several ops, or for `overridable` and `opaque` functions."""

    def register(rule: Function) -> Function:
        for target in targets:
            if isinstance(target, Op):
                target.batching(rule)
            else:
                _OPAQUE_RULES[target] = _OPAQUE_RULES[inspect.unwrap(target)] = rule
        return rule

    return register


def reshaped(x: Tensor, *shape: int) -> Tensor:
    return x if x.shape == shape else _reshape.apply(x, shape=shape)


def regrouped(x: Tensor, *shape: int) -> Tensor:
    """`reshaped`, for an operand or a fresh result. Unless a tape or a watcher needs it, that takes no op."""
    if x._node is None and x._view is None and not watchers.get() and type(array := x._array) is ndarray:
        return wrap(array.reshape(shape), None, x._storage)
    return reshaped(x, *shape)


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """`moveaxis`, for two axes that are in range."""
    if source == destination:
        return x
    rank = x.ndim
    source, destination = source % rank, destination % rank
    if source == destination:
        return x
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return _transpose.apply(x, axes=tuple(order))


def repeated(x: Tensor, size: int) -> Tensor:
    """A read-only view of `x` for each of `size` examples."""
    return _broadcast_to.apply(x, shape=(size, *x.shape))


class Call:
    """What a rule is given before the op's own arguments, in which the batch is a new first axis.

    It returns the results, each with the batch first, or `NotImplemented` to have the op looped. A result
    with the right elements in the right order need not have the right shape.
    """

    __slots__ = ("examples", "inputs", "mapped", "op", "size")

    def __init__(
        self, op: Op, inputs: Sequence[Any], mapped: Sequence[bool], size: int, examples: Sequence[Tensor]
    ) -> None:
        if type(op) is Opaque:  # its rule sees all the function's arguments
            args, flags = list(op.args), [False] * len(op.args)
            for place, x, flag in zip(op.places, inputs, mapped, strict=True):
                args[place], flags[place] = x, flag
            inputs, mapped = args, flags
        self.op, self.inputs, self.mapped, self.size = op, inputs, mapped, size
        self.examples = examples  # the op's results for one example

    def apply(self, *inputs: Any, **options: Any) -> tuple[Tensor, ...]:
        """The same op on other arguments."""
        if type(op := self.op) is not Opaque:
            return op.apply_many(*inputs, **options)
        places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor)]
        return Opaque(op.function, inputs, places).apply_many(*[inputs[i] for i in places], **options)

    def shape(self, position: int) -> Shape:
        """One example's shape of an input."""
        return tuple(getattr(self.inputs[position], "shape", ())[self.mapped[position] :])

    def full(self, position: int) -> Any:
        """An input with a batch axis, even if all examples share it. None stays None."""
        x = self.inputs[position]
        return x if self.mapped[position] or not hasattr(x, "shape") else repeated(x, self.size)

    def aligned(self, position: int, rank: int) -> Any:
        """An input that broadcasts against a batch of examples with `rank` axes."""
        x = self.inputs[position]
        if not self.mapped[position] or (missing := rank + 1 - x.ndim) <= 0:
            return x
        return _reshape.apply(x, shape=(self.size, *(1,) * missing, *x.shape[1:]))

    def only(self, *positions: int) -> bool:
        """Whether no other input is batched."""
        return all(i in positions for i, flag in enumerate(self.mapped) if flag)

    def vmap(self, function: Callable[..., Any]) -> Any:
        """The results of `function`, which computes the same from other ops, given one example's inputs."""
        return self.mapper(function, tuple([0 if flag else None for flag in self.mapped]))(*self.inputs)

    mapper: Callable[..., Any]  # `vmap`, which is built on this class and so attaches itself

    def run(self, options: dict[str, Any]) -> list[Tensor]:
        op, rule = self.op, self.op.batch
        if type(op) is Opaque:
            function = getattr(op.function, "__func__", op.function)
            rule = _OPAQUE_RULES.get(function) or _OPAQUE_RULES.get(inspect.unwrap(function), by_reference)
        elif rule is None and op.pattern == "elementwise":
            rule = elementwise
        found = NotImplemented if rule is None else rule(self, *self.inputs, **options)
        if found is NotImplemented:
            found = watched("on_loop", lambda _: self._loop(options))(op.name)
        results = [found] if isinstance(found, Tensor) else list(found)
        return [self._fitted(*pair) for pair in zip(results, self.examples, strict=True)]

    def _fitted(self, result: Tensor, example: Tensor) -> Tensor:
        if result.shape != (shape := (self.size, *example.shape)):
            result = (regrouped if example._view is None else reshaped)(result, *shape)
        if result.dtype != example.dtype:
            raise BatchingError(
                f"vmap: {self.op.name} gave {example.dtype} for one example and {result.dtype} for all"
            )
        if example._view is None:  # `x[0]` of a vector is a copy, and `x[:, 0]` of its batch is not
            for x in self.inputs:
                if isinstance(x, Tensor) and x._storage is result._storage:
                    return _copy.apply(result, order="K")
        return result

    def example(self, index: int) -> list[Any]:
        """The inputs of one example."""
        pairs = zip(self.inputs, self.mapped, strict=True)
        return [getitem(x, (index, ...)) if flag else x for x, flag in pairs]

    def _loop(self, options: dict[str, Any]) -> list[Tensor]:
        return stacked([self.apply(*self.example(i), **options) for i in range(self.size)])


def fill_examples(examples: Sequence[Tensor], batches: Sequence[Tensor]) -> None:
    """Give stand-ins the first example's real values, which later ops may check."""
    for example, batch in zip(examples, batches, strict=True):
        with activate(example.device):
            metadata(example)[...] = metadata(batch)[0]


def stacked(rows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Each result of all the examples, from all the results of each."""
    return [_stack.apply(*column, axis=0) for column in zip(*rows, strict=True)]


def elementwise(call: Call, *inputs: Any, **options: Any) -> Any:
    """The rule of an op whose inputs broadcast against one another."""
    shape = call.examples[0].shape
    if len(inputs) > 1:
        operands = [call.aligned(i, len(shape)) for i in range(len(inputs))]
        if not isinstance(call.op, Ufunc):  # a fused kernel may count on its operands' having one shape
            for i, x in enumerate(inputs):
                if not call.mapped[i] and isinstance(x, Tensor) and x.shape == shape:
                    operands[i] = call.full(i)
        return call.apply(*operands, **options)
    return call.apply(*inputs, **options)


def by_reference(call: Call, *args: Any, **options: Any) -> Any:
    """Batch the ops in a function's reference, which takes Tensors as it does under `create_graph`."""
    function = call.op.function if type(call.op) is Opaque else call.op.forward
    reference = getattr(function, "__wrapped__", function)
    try:
        results = list(tensors_in(call.vmap(lambda *given: reference(*given, **options))))
    except BatchingError:
        return NotImplemented
    if len(results) != len(call.examples):
        return NotImplemented
    # On raw arrays it may have taken a shortcut, in a narrower dtype.
    return [y.astype(x.dtype, copy=False) for y, x in zip(results, call.examples, strict=True)]
