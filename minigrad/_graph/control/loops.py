"""`scan` and `while_loop`, each as a plain loop and as one op."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

from minigrad import _ops
from minigrad._base.trees import Tree, flatten
from minigrad._core.tensor import Tensor, describe
from minigrad._graph.control import weak
from minigrad._graph.control.arguments import (
    Leaves,
    converted,
    copy_of,
    device_for_numbers,
    following_numbers,
    next_carry,
)
from minigrad._graph.control.body import Form, row_of
from minigrad._graph.control.body_tracer import Untraceable
from minigrad._graph.control.choice import (
    Function,
    as_predicate,
    decide,
    refuse,
    require_functions,
    staged_or_plain,
)
from minigrad._graph.control.staging import around_unchanged, stage_scan, stage_while
from minigrad._graph.control.tracing import Traced, trace


def scan(f: Function, init: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False) -> Any:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Gives `(carry, stacked ys)`.

    `length` is the number of steps, and is needed only without `xs`. With `reverse` the steps go from the
    last row to the first, and each `y` still lands in the row of its `x`. The carry must keep its structure,
    shapes and dtypes, and a Python number in `init` takes the dtype that `f` gives it.
    """
    require_functions("scan", f=f)
    device = device_for_numbers(init, xs)
    carry, rows = Leaves.of("scan", "carry", init, device), Leaves.of("scan", "xs", xs, device)
    length, reverse = _length(rows, length), bool(reverse)

    def step(carry: Leaves, given: Tree, x: list[Tensor]) -> tuple[Leaves, Leaves]:
        result = f(given, rows.structure.unflatten(x))
        if not isinstance(result, tuple | list) or len(result) != 2:
            got = f"{len(result)} values" if isinstance(result, tuple | list) else describe(result)
            raise TypeError(
                f"scan: f must return a pair (carry, y), got {got}. With no y, return (carry, None)."
            )
        return next_carry("scan", carry, result[0], device), Leaves.of("scan", "y", result[1], device)

    def staged() -> Any:
        with following_numbers(carry):
            traced, first, y = _traced_loop(f, step, carry, list(map(row_of, rows.tensors)))
        found = stage_scan(traced, first.tensors, rows.tensors, length, reverse)
        return first.tree(found[: len(first.tensors)]), y.structure.unflatten(found[len(first.tensors) :])

    def plain(reason: Untraceable | None) -> Any:
        if reason is not None and length == 0:
            refuse("scan: with no steps to show the form of y, f", reason, ValueError)
        return _plain_scan(step, carry, rows, range(length)[:: -1 if reverse else 1])

    return staged_or_plain("scan", staged, plain, length == 0)


def while_loop(cond_fn: Function, body_fn: Function, init: Tree) -> Any:
    """Run `carry = body_fn(carry)` for as long as `cond_fn(carry)` is true, and give the last carry.

    The carry is as for `scan`. Gradients flow through the trips that ran, and under `vmap` each example
    stops by itself.
    """
    require_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    device = device_for_numbers(init)
    carry = Leaves.of("while_loop", "carry", init, device)

    def test(given: Tree) -> Tensor:
        return as_predicate("while_loop", "cond_fn must return", cond_fn(given))

    def step(carry: Leaves, given: Tree, _: Any) -> tuple[Leaves, Leaves]:
        return next_carry("while_loop", carry, body_fn(given), device), Leaves.of("", "", None, device)

    def staged() -> Any:
        with following_numbers(carry):
            body, first, _ = _traced_loop(body_fn, step, carry, [])
            goes_on = trace(lambda *xs: [test(first.tree(xs))], first.tensors, source=cond_fn)
        return first.tree(_stage_while(goes_on, body, first.tensors))

    def plain(reason: Untraceable | None) -> Any:
        last = carry
        with contextlib.ExitStack() as stack:
            watcher = stack.enter_context(following_numbers(carry))
            while decide("while_loop", test(given := last.copied()), reason):
                if any(x._storage.written_at for x in flatten(given)[0]):  # the copies were the test's own
                    given = last.copied()
                last = step(last, given, ())[0]
                if watcher is not None and not watcher.needed:
                    stack.close()
        return last.copied()

    return staged_or_plain("while_loop", staged, plain)


def _stage_while(test: Traced, body: Traced, init: list[Tensor]) -> list[Tensor]:
    """A carry that the body hands on as it is becomes a constant."""
    sources = [x if a is b else None for x, a, b in zip(init, body.inputs, body.outputs, strict=True)]

    def changed(places: list[int]) -> list[Tensor]:
        def narrowed(part: Traced, outputs: list[Any]) -> Traced:
            fixed = {value: x for value, x in zip(part.inputs, sources, strict=True) if x is not None}
            return Traced([part.inputs[i] for i in places], part.steps, outputs, part.captured | fixed)

        step = narrowed(body, [body.outputs[i] for i in places])
        return stage_while(narrowed(test, test.outputs), step, [init[i] for i in places])

    return around_unchanged(changed, sources)


def _length(rows: Leaves, length: Any) -> int:
    sizes: dict[int, int] = {}
    if length is not None:
        if not hasattr(length, "__index__"):
            raise TypeError(f"scan: length must be an integer, got {describe(length)}")
        if (length := operator.index(length)) < 0:
            raise ValueError(f"scan: length must be at least 0, got {length}")
        sizes[length] = -1
    for i, x in enumerate(rows.tensors):
        if not x.shape:
            raise ValueError(
                f"scan: {rows.path(i)} has no axis to scan over: it is {rows.describe(i)}. Pass an array and "
                "not a list of numbers, and let f capture a value that all steps share."
            )
        sizes.setdefault(x.shape[0], i)
    if not sizes:
        raise ValueError("scan: there are no xs, so the number of steps is unknown; pass length")
    if len(sizes) > 1:
        found = [f"length is {n}" if i < 0 else f"{rows.path(i)} has {n} rows" for n, i in sizes.items()]
        raise ValueError(f"scan: there must be one number of steps, but {' and '.join(found)}")
    return next(iter(sizes))


def _plain_scan(step: Function, carry: Leaves, rows: Leaves, order: range) -> Any:
    ys: list[Leaves] = []
    numbers = any(carry.weak)
    with contextlib.ExitStack() as stack:
        watcher = stack.enter_context(following_numbers(carry))
        for i in order:
            carry, y = step(carry, carry.copied(), [copy_of(x[i]) for x in rows.tensors])
            # State from outside that the body writes to would change its earlier results.
            y.tensors = [copy_of(x) if x._storage.written_at else x for x in y.tensors]
            ys.append(y)
            if watcher is not None and not watcher.needed:
                stack.close()
    last = ys[-1]
    columns: list[list[tuple[Tensor, bool]]] = [[] for _ in last.tensors]
    for y in ys[:: order.step]:
        for i, j in enumerate(last.order_of(y, "scan: y must be nested alike in every step")):
            x, model = y.tensors[j], last.tensors[i]
            if x.shape != model.shape or (
                x.dtype != model.dtype and not numbers and not y.weak[j] | last.weak[i]
            ):
                raise TypeError(
                    f"scan: y must keep its shapes and dtypes, but {last.path(i)} is {y.describe(j)} in one "
                    f"step and {last.describe(i)} in another"
                )
            columns[i].append((x, y.weak[j]))
    return carry.copied(), last.structure.unflatten(map(_stacked, columns))


def _stacked(column: list[tuple[Tensor, bool]]) -> Tensor:
    """Numbers among the rows take the others' dtype."""
    model = next((x for x, is_weak in column if not is_weak), None)
    if model is None:
        return _ops.stack([x for x, _ in column])
    return _ops.stack(
        [converted(x, weak.promoted(x.dtype, model.dtype), model.device) if w else x for x, w in column]
    )


def _traced_loop(
    source: Function, step: Function, carry: Leaves, x: list[Form]
) -> tuple[Traced, Leaves, Leaves]:
    """The traced step, the first carry in the dtypes that the step keeps, and the forms of its `y`."""
    results: list[Leaves] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        count = len(carry.tensors)
        found = step(carry, carry.tree(inputs[:count]), list(inputs[count:]))
        results[:] = map(Leaves.forms, found)
        return [tensor for part in found for tensor in part.tensors]

    while True:
        traced = trace(flat, [*carry.tensors, *x], source=source)
        (new, y), watcher = results, weak.current()
        # A number that has met a tensor is a tensor from the second step on, and so must be in the first.
        settled = new.tensors == carry.forms().tensors and (
            new.weak == carry.weak or not (watcher and watcher.needed)
        )
        tensors = [converted(a, b.dtype, b.device) for a, b in zip(carry.tensors, new.tensors, strict=True)]
        carry = Leaves(carry.name, carry.structure, tensors, new.weak)
        if settled:
            return traced, carry, y
