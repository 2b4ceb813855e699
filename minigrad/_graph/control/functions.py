"""`scan`, `cond` and `while_loop`. Each has a plain form, and a staged one that falls back on it."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad import _ops
from minigrad._base.devices import Device
from minigrad._base.trees import Tree, is_data
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad._core.watching import watchers
from minigrad._graph.batching import BatchingError
from minigrad._graph.control import weak
from minigrad._graph.control.arguments import (
    Leaves,
    common_results,
    converted,
    device_for_numbers,
    following_numbers,
    next_carry,
)
from minigrad._graph.control.body import Form, row_of
from minigrad._graph.control.side_effects import without_effects
from minigrad._graph.control.staging import stage_cond, stage_scan, stage_while
from minigrad._graph.control.tracing import Traced, Untraceable, trace

Function: TypeAlias = Callable[..., Any]


def scan(f: Function, init: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False) -> Any:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Gives `(carry, stacked ys)`.

    `length` is the number of steps, and is needed only without `xs`. With `reverse` the steps go from the
    last row to the first, and each `y` still lands in the row of its `x`. The carry must keep its structure,
    shapes and dtypes, and a Python number in `init` takes the dtype that `f` gives it.
    """
    _require_functions("scan", f=f)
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
            traced, first, y = _traced_loop(step, carry, list(map(row_of, rows.tensors)))
        found = stage_scan(traced, first.tensors, rows.tensors, length, reverse)
        return first.tree(found[: len(first.tensors)]), y.structure.unflatten(found[len(first.tensors) :])

    def plain(reason: Untraceable | None) -> Any:
        if reason is not None and length == 0:
            return _refuse("scan: with no steps to show the form of y, f", reason, ValueError)
        return _plain_scan(step, carry, rows, range(length)[:: -1 if reverse else 1])

    return _either("scan", staged, plain, length == 0)


def while_loop(cond_fn: Function, body_fn: Function, init: Tree) -> Any:
    """Run `carry = body_fn(carry)` for as long as `cond_fn(carry)` is true, and give the last carry.

    The carry is as for `scan`. Gradients flow through the trips that ran, and under `vmap` each example
    stops by itself.
    """
    _require_functions("while_loop", cond_fn=cond_fn, body_fn=body_fn)
    device = device_for_numbers(init)
    carry = Leaves.of("while_loop", "carry", init, device)

    def test(given: Tree) -> Tensor:
        return _predicate("while_loop", "cond_fn must return", cond_fn(given))

    def step(body: Function, carry: Leaves, given: Tree, _: Any) -> tuple[Leaves, Leaves]:
        return next_carry("while_loop", carry, body(given), device), Leaves.of("", "", None, device)

    def staged() -> Any:
        with following_numbers(carry):
            body, first, _ = _traced_loop(functools.partial(step, body_fn), carry, [])
            goes_on = trace(lambda *xs: [test(first.tree(xs))], first.tensors, from_user=True)
        return first.tree(stage_while(goes_on, body, first.tensors))

    def plain(reason: Untraceable | None) -> Any:
        last = carry
        with contextlib.ExitStack() as stack:
            watcher = stack.enter_context(following_numbers(carry))
            while _decide("while_loop", test(last.copied()), reason):
                last = step(body_fn, last, last.copied(), ())[0]
                if watcher is not None and not watcher.needed:
                    stack.close()
            if last is carry and any(carry.weak):  # only the body knows their dtypes
                with contextlib.suppress(Untraceable):
                    last = _traced_loop(functools.partial(step, without_effects(body_fn)), carry, [])[1]
        return last.copied()

    return _either("while_loop", staged, plain)


def cond(pred: ArrayLike, true_fn: Function, false_fn: Function, *operands: Tree) -> Any:
    """`true_fn(*operands)` if the scalar `pred` is true, and otherwise `false_fn(*operands)`.

    Both must return the same structure, shapes and dtypes. Under `vmap` each example takes its own branch,
    and the other one gives it no error and no NaN, in values or in gradients.
    """
    _require_functions("cond", true_fn=true_fn, false_fn=false_fn)
    device = device_for_numbers(operands, pred)
    given = Leaves.of("cond", "operands", operands, device)
    predicate = _predicate("cond", "pred must be", pred)

    def staged() -> Any:
        with following_numbers(given):
            if_true, true = _traced_branch(true_fn, given, device)
            if_false, false = _traced_branch(false_fn, given, device)
        order, forms = common_results(true, false)
        branches = _fitted(if_true, range(len(forms)), forms), _fitted(if_false, order, forms)
        true.weak = [true.weak[i] and false.weak[j] for i, j in enumerate(order)]
        return true.tree(stage_cond(predicate, *branches, given.tensors))

    def plain(reason: Untraceable | None) -> Any:
        taken = _decide("cond", predicate, reason)
        with following_numbers(given) as watcher:
            result = Leaves.of("cond", "result", (true_fn if taken else false_fn)(*given.copied()), device)
            # A weak result needs the other branch's dtype now, unless it can stay weak in a loop around this.
            numbers = any(result.weak) and (watcher is not None or weak.current() is None)
            compared = _compared(_signature(true_fn, false_fn, given, result), taken)
            if reason is None and (numbers or not compared):
                _compare(result, taken, false_fn if taken else true_fn, given, device)
                compared[:] = [True]
        return result.tree(result.tensors)

    return _either("cond", staged, plain)


def _either(caller: str, staged: Callable[[], Any], plain: Function, always: bool = False) -> Any:
    """`staged()` if a watcher wants one op and the bodies can be traced, and otherwise `plain(why not)`."""
    if not always and not any(watcher.stages_control_flow for watcher in watchers.get()):
        return plain(None)
    try:
        return staged()
    except Untraceable as error:
        reason = error.with_traceback(None)
    result = plain(reason)
    # A tensor that the body stored in a variable has been replaced by now, but one in a list has not.
    if any(kept() is not None for kept in reason.kept):
        gc.collect()
        if any(kept() is not None for kept in reason.kept):
            raise RuntimeError(
                f"{caller}: under vmap or compile a function is traced on stand-in values, and this one kept "
                "some of them, in a list, an attribute or a closure. Return what you want to keep."
            )
    return result


def _decide(caller: str, predicate: Tensor, reason: Untraceable | None) -> bool:
    try:
        return bool(predicate)
    except (BatchingError, Untraceable) as error:
        if reason is None:
            raise
        inside_a_body = isinstance(error, Untraceable)
    if inside_a_body:
        raise reason
    return _refuse(
        f"{caller}: the examples of vmap decide differently, so each function", reason, BatchingError
    )


def _refuse(subject: str, reason: Untraceable, kind: type[Exception]) -> Any:
    if reason.__cause__ is not None:
        raise reason.__cause__
    raise kind(f"{subject} has to be traced, but {reason}")


def _require_functions(caller: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{caller}: {name} must be a function, got {describe(function)}")


def _predicate(caller: str, subject: str, value: Any) -> Tensor:
    if not is_data(value) or (x := as_tensor(value, caller)).shape:
        raise TypeError(
            f"{caller}: {subject} one boolean, got {describe(value)}. Reduce it with any() or all(), or use "
            "mg.where or mg.vmap to decide for each element."
        )
    return x if x.dtype == bool else x != 0


def _length(rows: Leaves, length: Any) -> int:
    sizes = {}
    if length is not None:
        if not hasattr(length, "__index__"):
            raise TypeError(f"scan: length must be an integer, got {describe(length)}")
        if (length := operator.index(length)) < 0:
            raise ValueError(f"scan: length must be at least 0, got {length}")
        sizes[length] = -1
    for i, x in enumerate(rows.tensors):
        if not x.shape:
            raise ValueError(
                f"scan: {rows.path(i)} has no axis to scan over: it is {rows.describe(i)}. Pass an "
                "array and not "
                "a list of numbers, and let f capture a value that all steps share."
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
            carry, y = step(carry, carry.copied(), [x[i].copy("K") for x in rows.tensors])
            # State from outside that the body writes to would change its earlier results.
            y.tensors = [x.copy("K") if x._storage.written_at else x for x in y.tensors]
            ys.append(y)
            if watcher is not None and not watcher.needed:
                stack.close()
    last, columns = ys[-1], [[] for _ in ys[-1].tensors]
    for y in ys[:: order.step]:
        for i, j in enumerate(last.order_of(y, "scan: y must be nested alike in every step")):
            x, model = y.tensors[j], last.tensors[i]
            if x.shape != model.shape or (
                x.dtype != model.dtype and not numbers and not y.weak[j] | last.weak[i]
            ):
                raise TypeError(
                    f"scan: y must keep its shapes and dtypes, but {last.path(i)} is {y.describe(j)} "
                    "in one step "
                    f"and {last.describe(i)} in another"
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


def _traced_loop(step: Function, carry: Leaves, x: list[Form]) -> tuple[Traced, Leaves, Leaves]:
    """The traced step, the first carry in the dtypes that the step keeps, and the forms of its `y`."""
    results: list[Leaves] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        count = len(carry.tensors)
        found = step(carry, carry.tree(inputs[:count]), list(inputs[count:]))
        results[:] = map(_forms_of, found)
        return [tensor for part in found for tensor in part.tensors]

    while True:
        traced = trace(flat, [*carry.tensors, *x], from_user=True)
        (new, y), watcher = results, weak.current()
        # A number that has met a tensor is a tensor from the second step on, and so must be in the first.
        settled = new.tensors == _forms_of(carry).tensors and (
            new.weak == carry.weak or not (watcher and watcher.needed)
        )
        tensors = [converted(a, b.dtype, b.device) for a, b in zip(carry.tensors, new.tensors, strict=True)]
        carry = Leaves(carry.name, carry.structure, tensors, new.weak)
        if settled:
            return traced, carry, y


def _forms_of(leaves: Leaves) -> Leaves:
    forms = [Form(x.shape, x.dtype, x.device) for x in leaves.tensors]
    return Leaves(leaves.name, leaves.structure, forms, leaves.weak)


def _traced_branch(function: Function, given: Leaves, device: Device) -> tuple[Traced, Leaves]:
    results: list[Leaves] = []

    def flat(*inputs: Tensor) -> list[Tensor]:
        found = Leaves.of("cond", "result", function(*given.tree(inputs)), device)
        results.append(_forms_of(found))
        return found.tensors

    return trace(flat, given.tensors, from_user=True), results[0]


def _fitted(branch: Traced, order: Any, forms: list[tuple[Any, Device]]) -> Traced:
    """The branch with its results in this order, and with these dtypes and devices."""
    branch.outputs = [branch.outputs[i] for i in order]
    if [(x.dtype, x.device) for x in branch.outputs] == forms:
        return branch
    return trace(
        lambda *xs: [converted(x, *form) for x, form in zip(branch(*xs), forms, strict=True)], branch.inputs
    )


def _compare(result: Leaves, taken: bool, other_fn: Function, given: Leaves, device: Device) -> None:
    """Check an eager result against the other branch, and give its numbers that one's dtypes."""
    try:
        other = _traced_branch(without_effects(other_fn), given, device)[1]
    except Untraceable:
        return
    order, forms = common_results(*((result, other) if taken else (other, result)))
    for i, (j, form) in enumerate(zip(order, forms, strict=True)):
        mine, theirs = (i, j) if taken else (j, i)
        result.tensors[mine] = converted(result.tensors[mine], *form)
        result.weak[mine] &= other.weak[theirs]


def _signature(true_fn: Function, false_fn: Function, given: Leaves, result: Leaves) -> int:
    codes = [getattr(function, "__code__", type(function)) for function in (true_fn, false_fn)]
    return hash((*codes, result.structure, *((x.shape, x.dtype) for x in given.tensors + result.tensors)))


@functools.lru_cache(4096)
def _compared(signature: int, taken: bool) -> list[bool]:
    """Not empty once these branches are known to agree, since tracing costs far more than running."""
    return []
